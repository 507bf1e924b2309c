"""`torch.save`, which gives the plugin the bytes to write in its own folder."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy
import torch

from ...rules import Refused, call
from .guard import is_own, storage_of

if TYPE_CHECKING:
    from ...session import Session

_PLAIN = type(None) | int | float | str | bytes | numpy.ndarray | numpy.generic


def _map_tensors(value: object, change: Callable[[Any], object]) -> object:
    """Refuses any other object, whose pickle would hold all that it leads to."""
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return change(value)
    if type(value) is dict:
        return {_map_tensors(k, change): _map_tensors(each, change) for k, each in value.items()}
    if isinstance(value, list | tuple | set) and type(value) in (list, tuple, set):
        return type(value)(_map_tensors(each, change) for each in value)
    if not isinstance(value, _PLAIN):
        raise Refused(f"`torch.save` takes tensors and plain values, not a {type(value).__name__}")
    return value


def _encode(session: Session, value: object) -> bytes:
    sizes: dict[int, int] = {}

    def checked(tensor: Any) -> object:
        if vars(tensor) and not all(isinstance(each, _PLAIN) for each in vars(tensor).values()):
            raise Refused("`torch.save` would also store the objects that a tensor refers to")
        storage = storage_of(tensor)
        size = 0 if storage is None else storage.nbytes()
        # torch saves the whole storage of a view, though the plugin was given only this part.
        is_part = size > tensor.nbytes and not is_own(session, tensor)
        sizes[id(tensor if is_part else storage)] = tensor.nbytes if is_part else size
        session.budget.check_answer(sum(sizes.values()))
        return tensor.detach().clone() if is_part else tensor

    value = _map_tensors(value, checked)
    session.budget.allow_model_time()
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


NAMES = [call("torch", "save", "compute", positional=1, run=_encode)]
