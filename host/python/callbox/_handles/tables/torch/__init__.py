"""torch: its functions and tensors, models, optimizers and data."""

from ...rules import Table
from ..tensorboard import WRITER, encoding
from . import data, files, modules, optimizers, tensors

TABLE = Table(
    names=[
        *tensors.NAMES,
        *modules.NAMES,
        *optimizers.NAMES,
        *data.NAMES,
        *files.NAMES,
        encoding("torch.utils.tensorboard"),
    ],
    kinds=[*tensors.KINDS, *modules.KINDS, *optimizers.KINDS, *data.KINDS, WRITER],
)
