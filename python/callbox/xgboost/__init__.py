"""callbox for XGBoost."""

from ._callback import Callback

__all__ = ["Callback"]
