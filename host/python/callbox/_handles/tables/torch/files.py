"""`torch.save`, which gives the plugin the bytes to write in its own folder."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy
import torch

from ...rules import Refused, call
from .guard import storage_of

if TYPE_CHECKING:
    from ...session import Session

_PLAIN = type(None) | int | float | str | bytes | numpy.ndarray | numpy.generic


def _tensors_in(value: object) -> Iterator[Any]:
    """Refuses any other object, whose pickle would hold all that it leads to."""
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _tensors_in(each)
    elif not isinstance(value, _PLAIN):
        raise Refused(f"`torch.save` takes tensors and plain values, not a {type(value).__name__}")


def _encode(session: Session, value: object) -> bytes:
    sizes = {}
    for tensor in _tensors_in(value):
        if vars(tensor) and not all(isinstance(each, _PLAIN) for each in vars(tensor).values()):
            raise Refused("`torch.save` would also store the objects that a tensor refers to")
        storage = storage_of(tensor)
        size = sizes[id(storage)] = 0 if storage is None else storage.nbytes()
        # A single number needs no grant, but the whole of the storage that it views is saved.
        if tensor.numel() == 1 and size > tensor.nbytes:
            session.require("data samples")
    session.budget.check_answer(sum(sizes.values()))
    session.budget.allow_model_time()
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


NAMES = [call("torch", "save", "compute", positional=1, run=_encode)]
