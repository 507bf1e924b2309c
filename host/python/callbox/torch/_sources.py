"""The random generators and epoch counters that a loader holds, however deep."""

from __future__ import annotations

import collections
import copy
import functools
import gc
import types
from collections.abc import Iterator
from typing import Any

import torch

from .._random import is_generator, is_same, set_state, state_of

State = dict[str, Any]

_COUNTERS = ("epoch", "_epoch", "iteration")
# Some samplers and collators make their generator when it is first needed.
_LATE = ("generator", "rng", "_rng")
_OPAQUE = (type, types.ModuleType, types.FunctionType, torch.nn.Module, torch.Tensor, str)
# A data set may refer to millions of rows, or to the whole trainer.
_DEPTH, _MOST_OBJECTS, _MOST_ITEMS = 6, 500, 16


class Sources:
    """What decides the order and the augmentation of some data, beside the global random state."""

    def __init__(self, data: object) -> None:
        self._places: dict[str, tuple[dict[Any, Any], Any]] = {}
        """Each source's dict and key, by its path from `data`."""
        queue, seen = collections.deque([("", data, 0)]), {id(data)}
        while queue:
            path, holder, depth = queue.popleft()
            members = _members(holder)
            for name, value in members.items():
                is_counter = name in _COUNTERS and type(value) is int
                if is_generator(value) or is_counter or (name in _LATE and value is None):
                    self._places[f"{path}.{name}"] = members, name
                elif _may_hold(name, value) and id(value) not in seen and depth < _DEPTH:
                    seen.add(id(value))
                    if len(seen) < _MOST_OBJECTS:
                        queue.append((f"{path}.{name}", value, depth + 1))

    def __bool__(self) -> bool:
        return any(members[name] is not None for members, name in self._places.values())

    def capture(self) -> State:
        return {path: _copy(members[name]) for path, (members, name) in self._places.items()}

    def restore(self, state: State) -> None:
        for path, (members, name) in self._places.items():
            if path in state:
                saved, live = state[path], members[name]
                if is_generator(live) and type(live) is type(saved):
                    set_state(live, state_of(saved))
                else:
                    members[name] = _copy(saved)


def unchanged(one: State, other: State) -> set[str]:
    """The paths at which two captures agree."""
    return {path for path in one if path in other and _is_equal(one[path], other[path])}


def _copy(value: Any) -> Any:
    return value.clone_state() if isinstance(value, torch.Generator) else copy.deepcopy(value)


def _is_equal(one: object, other: object) -> bool:
    if is_generator(one) and is_generator(other):
        return is_same(state_of(one), state_of(other))
    return one == other


def _may_hold(name: object, value: object) -> bool:
    # A loader's running iterator holds nothing that the loader does not.
    if name in ("_iterator", "trainer") or isinstance(value, _OPAQUE):
        return False
    return hasattr(value, "__dict__") or isinstance(value, list | tuple | dict | Iterator)


def _members(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder)) if len(holder) <= _MOST_ITEMS else {}
    if isinstance(holder, dict):
        return holder if len(holder) <= _MOST_ITEMS else {}
    if isinstance(holder, functools.partial):
        return {"func": holder.func, "args": holder.args, "keywords": holder.keywords}
    if isinstance(holder, types.MethodType):
        return {"self": holder.__self__}
    if isinstance(holder, types.GeneratorType):
        # Only its arguments: its other variables come and go.
        frame, code = holder.gi_frame, holder.gi_code
        names = (*code.co_varnames[: code.co_argcount], *code.co_freevars)
        return {f"({name})": frame.f_locals.get(name) for name in names} if frame else {}
    if isinstance(holder, zip | enumerate | map):
        return dict(enumerate(gc.get_referents(holder)))
    return vars(holder) if hasattr(holder, "__dict__") else {}
