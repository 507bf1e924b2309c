"""callbox for the Hugging Face Trainer."""

from ._callback import Callback

__all__ = ["Callback"]
