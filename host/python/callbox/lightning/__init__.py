"""callbox for PyTorch Lightning."""

from ._callback import Callback

__all__ = ["Callback"]
