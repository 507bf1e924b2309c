"""callbox for LightGBM."""

from ._callback import Callback, train

__all__ = ["Callback", "train"]
