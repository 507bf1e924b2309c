"""callbox for XGBoost."""

from ._callback import Callback
from ._debugging import add_debugging
from ._sagemaker import get_callbacks

__all__ = ["Callback", "add_debugging", "get_callbacks"]
