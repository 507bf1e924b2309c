"""Keras: its models, optimizers and variables, `keras.ops`, and the source of its callbacks."""

from ...rules import Table
from . import functions, models

_CALLBACKS = """CSVLogger EarlyStopping LambdaCallback LearningRateScheduler ModelCheckpoint
ProgbarLogger ReduceLROnPlateau TerminateOnNaN"""

TABLE = Table(
    names=[*functions.NAMES, *models.NAMES],
    kinds=models.KINDS,
    sources=" ".join(
        ["keras.utils.Progbar", *(f"keras.callbacks.{each}" for each in _CALLBACKS.split())]
    ),
)
