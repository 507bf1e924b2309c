"""Data sets and loaders. Reading one leaves training's order of batches as it is."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch.utils.data import DataLoader

from ....torch._private import forget_workers
from ...rules import DATA_SETS, InRole, Kind, Refused, call, classes, read

if TYPE_CHECKING:
    from ...session import Session

_SAMPLERS = "sampler", "batch_sampler"


def as_dataset(rows: object) -> object:
    """A data set may be a plain list or an array, which would cross whole and with no grant."""
    is_plain = type(rows) in (list, tuple, dict) or isinstance(rows, torch.Tensor | numpy.ndarray)
    return InRole(rows, "torch.Rows") if is_plain else rows


def as_loader(batches: Any) -> object:
    """A framework takes one loader, several, or a plain list of batches."""
    if isinstance(batches, dict):
        return {name: as_loader(each) for name, each in batches.items()}
    if type(batches) in (list, tuple) and all(isinstance(each, DataLoader) for each in batches):
        return batches
    return as_dataset(batches)


def apart(thing: Any) -> Any:
    """A copy of a loader or a sampler that has generators of its own."""
    thing = copy.copy(thing)
    for name, value in list(getattr(thing, "__dict__", {}).items()):
        if isinstance(value, torch.Generator):
            vars(thing)[name] = value.clone_state()
        elif name in _SAMPLERS and value is not None:
            vars(thing)[name] = apart(value)
    return thing


def _begin_reading(session: Session) -> None:
    session.budget.allow_model_time()
    session.keep_random_state()


def _read(session: Session, source: Any) -> InRole:
    _begin_reading(session)
    # accelerate's wrapper keeps in step with the other ranks, and tells the Trainer of its end.
    device, source = getattr(source, "device", None), getattr(source, "base_dataloader", source)
    if not isinstance(source, DataLoader):
        return InRole(iter(source), "torch.Batches")
    loader = apart(source)
    vars(loader)["persistent_workers"] = False
    forget_workers(loader)
    batches = iter(loader) if device is None else _on_device(loader, device)
    return InRole(batches, "torch.Batches")


def _on_device(loader: Any, device: Any) -> Iterator[object]:
    from accelerate.utils import send_to_device

    return (send_to_device(batch, device) for batch in loader)


def _next(session: Session, batches: Iterator[object]) -> object:
    _begin_reading(session)
    return _charged(session, next(batches))


def _row(session: Session, rows: Any, key: Any) -> object:
    _begin_reading(session)
    is_many = type(rows) in (list, tuple) and isinstance(key, slice)
    return as_dataset(rows[key]) if is_many else _charged(session, rows[key])


def _charged(session: Session, batch: Any) -> object:
    """A batch's tensors count as the plugin's memory, but may be views of the data set's."""
    parts = batch.values() if hasattr(batch, "values") and not torch.is_tensor(batch) else [batch]
    for part in parts:
        if torch.is_tensor(part):
            session.charge(part, part.numel() * part.element_size())
        elif isinstance(part, list | tuple | dict):
            for each in part.values() if isinstance(part, dict) else part:
                _charged(session, each)
    return batch


def _loader(_: Session, dataset: Any, batch_size: int = 1, **options: Any) -> object:
    if options.pop("collate_fn", None) is not None:
        raise Refused("a `collate_fn` is not offered in the sandbox; give the loader as a setting")
    if not isinstance(batch_size, int) or batch_size > 2**20:
        raise Refused("that batch size is too large")
    # Workers change no result, and a plugin must not start processes.
    kept = {name: options[name] for name in options.keys() & {"shuffle", "drop_last"}}
    return DataLoader(dataset, batch_size, **kept)


_READ = call("", "__iter__", "samples", run=_read)
DATASET_ROWS = [
    _READ,
    call("", "__len__", is_open=True),
    call("", "__getitem__", "samples", run=_row),
]
LOADER_ROWS = [
    _READ,
    call("", "__len__"),
    read("", "batch_size drop_last num_workers"),
    read("", "dataset", run=lambda _, loader, name: as_dataset(loader.dataset)),
]
_LOADER_OPTIONS = "dataset batch_size shuffle drop_last num_workers pin_memory collate_fn"

NAMES = [
    call(
        "torch.utils.data",
        "DataLoader",
        "compute",
        keywords=_LOADER_OPTIONS,
        takes=DATA_SETS,
        run=_loader,
    ),
    call(
        "torch.utils.data",
        "Subset TensorDataset",
        "compute",
        keywords="dataset indices",
        takes=DATA_SETS,
    ),
    classes("torch.utils.data", "Dataset IterableDataset"),
]
KINDS = [
    Kind("DataLoader", LOADER_ROWS, is_handed=True),
    Kind("Dataset", DATASET_ROWS, is_handed=True, guard="samples"),
    Kind("Rows", DATASET_ROWS, guard="samples"),
    Kind("Batches", [call("", "__next__", "samples", run=_next), call("", "__iter__")]),
]
