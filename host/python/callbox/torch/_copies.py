"""Copies of a training state that another thread can write while training goes on."""

from __future__ import annotations

import contextlib
import copy
import io
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from ._tensors import identity, is_dense, local


class Copy:
    """Anything that `torch.save` takes, as it was when this was made.

    Its tensors are on the CPU. They go into the `spare` buffers of an earlier copy where those fit,
    since the pages of a new buffer cost more than the copying does. The buffers for a GPU's tensors
    are pinned, so all their copies are queued at once and waited for together.
    """

    def __init__(self, state: object, spare: Sequence[Any] = ()) -> None:
        self._spare = list(reversed(spare))
        self._tensors: list[Any] = []
        self._places: dict[Hashable, int] = {}
        # A tensor that is freed could otherwise leave its address to another.
        self._originals: list[Any] = []
        self._rest = _pickle(state, self._add)
        for device in {each.device for each in self._originals if _is_queued(each)}:
            torch.cuda.current_stream(device).synchronize()
        self._spare, self._originals = [], []

    def release(self) -> list[Any]:
        """Gives up the buffers, once this copy has been written."""
        buffers, self._tensors = self._tensors, []
        return buffers

    def of(self, tensor: Any) -> Any:
        """The copy of a live tensor, if the state held it."""
        place = self._places.get(identity(tensor))
        return None if place is None else self._tensors[place]

    def open(self) -> Any:
        reader = pickle.Unpickler(io.BytesIO(self._rest))
        reader.persistent_load = self._tensors.__getitem__  # type: ignore[method-assign]
        return reader.load()

    def _add(self, tensor: Any) -> int:
        place = self._places.setdefault(identity(tensor), len(self._tensors))
        if place == len(self._tensors):
            self._originals.append(tensor)
            self._tensors.append(_copy(tensor, self._spare.pop() if self._spare else None))
        return place


def copy_weights(weights: Mapping[str, Any]) -> dict[str, Any]:
    """A state dict on the CPU, in which tied weights are still one tensor."""
    copies: dict[Hashable, Any] = {}
    result: Any = copy.copy(weights)
    for name, value in weights.items():
        if not torch.is_tensor(value):
            result[name] = copy.deepcopy(value)
            continue
        if identity(value) not in copies:
            copies[identity(value)] = value.detach().to("cpu", copy=True)
        result[name] = copies[identity(value)]
    return result  # type: ignore[no-any-return]


def tensors_in(state: object) -> list[Any]:
    """Every tensor that saving `state` would write, in whatever object."""
    found: list[Any] = []
    _pickle(state, lambda tensor: found.append(tensor) or 0)  # type: ignore[func-returns-value]
    return found


def saved_tensors(path: str, owner: Any) -> dict[str, Any]:
    """The tensors in an object's state dict, by path."""
    try:
        return _tensors_by_path(f"{path}.state_dict()", owner.state_dict())
    except Exception:
        return {}  # Before training begins, it may have nothing to give.


def _tensors_by_path(path: str, state: object) -> dict[str, Any]:
    if isinstance(state, Mapping | list | tuple):
        pairs = state.items() if isinstance(state, Mapping) else enumerate(state)
        found = (_tensors_by_path(f"{path}.{key}", each).items() for key, each in pairs)
        return dict(pair for each in found for pair in each)
    return {path: state} if torch.is_tensor(state) else {}


def _pickle(state: object, set_aside: Callable[[Any], int]) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return set_aside(value) if isinstance(value, torch.Tensor) else None

    file = io.BytesIO()
    Pickler(file, pickle.HIGHEST_PROTOCOL).dump(state)
    return file.getvalue()


def _copy(tensor: Any, spare: Any) -> Any:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return copy.deepcopy(tensor)
    if spare is not None and is_dense(local(tensor)) and _form(spare) == _form(tensor):
        local(spare).detach().copy_(local(tensor).detach(), non_blocking=_is_queued(tensor))
        return spare
    result = _new_buffer(tensor.detach())
    if type(tensor) is torch.nn.Parameter:
        return torch.nn.Parameter(result, tensor.requires_grad)
    return result


def _new_buffer(tensor: Any) -> Any:
    if _is_queued(tensor):
        # torch pins the buffer of a copy that does not block. A system may limit pinned memory.
        with contextlib.suppress(RuntimeError):
            return tensor.to("cpu", copy=True, non_blocking=True)
    return tensor.to("cpu", copy=True)


def _is_queued(tensor: Any) -> bool:
    """Whether the tensor's copy is left to its GPU's stream."""
    return bool(tensor.is_cuda) and is_dense(local(tensor))


def _form(tensor: Any) -> object:
    part = local(tensor)
    if not is_dense(part):
        return None
    layout = getattr(tensor, "device_mesh", None), getattr(tensor, "placements", None)
    return type(tensor), tensor.dtype, tensor.shape, part.shape, part.stride(), layout
