"""callbox for Keras 3."""

from ._backup import add_backup_callback
from ._callback import Callback

__all__ = ["Callback", "add_backup_callback"]
