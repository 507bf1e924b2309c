"""callbox for a training loop on JAX."""

from ._state import State

__all__ = ["State"]
