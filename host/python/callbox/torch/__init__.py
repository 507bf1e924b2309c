"""callbox for a PyTorch loop of your own."""

from ._state import State

__all__ = ["State"]
