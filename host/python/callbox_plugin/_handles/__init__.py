"""The trainer's real objects, and its libraries, as a plugin sees them.

A `Handle` forwards whatever is done to it. Nothing here is trusted: the rules are on the trainer's
side, in `callbox._handles`.
"""

from . import subsets as subsets
from .handle import Handle, invoke, is_a, read, root, serves
from .wire import Refusal

__all__ = ["Handle", "Refusal", "invoke", "is_a", "read", "root", "serves"]
