"""accelerate, as Transformers' Trainer shows it."""

from ..rules import Kind, Table, call, read
from .torch.data import LOADER_ROWS

_PLACE = "device is_main_process is_local_main_process num_processes process_index mixed_precision"

TABLE = Table(
    kinds=[
        Kind("Accelerator", [read("", _PLACE), read("", "sync_gradients")], is_lasting=True),
        Kind("AcceleratedScheduler", [call("", "get_last_lr", "hyperparameters")]),
        Kind("DataLoaderAdapter", LOADER_ROWS, is_handed=True),
    ]
)
