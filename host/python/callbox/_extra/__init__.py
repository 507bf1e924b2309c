"""Extra state: whatever training has changed, and is in no file that the framework saves.

`roles` says what each class is to the walk, `survey` walks, and `baseline` judges what it found.
`capture` turns what has changed into a record, which `store` writes and `restore` puts back.
`state` joins these for one attempt, and `trainer` hands its records to the host.
"""

from .state import ExtraState, by_class
from .trainer import Carrier, read_model

__all__ = ["Carrier", "ExtraState", "by_class", "read_model"]
