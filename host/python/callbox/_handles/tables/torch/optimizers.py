"""Optimizers and schedulers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...attributes import is_plain
from ...rules import ANY, InRole, Kind, Refused, call, classes, read
from ...wire import Copy

if TYPE_CHECKING:
    from ...session import Session


def _groups(optimizer: Any) -> list[InRole]:
    return [InRole(group, "torch.ParamGroup") for group in optimizer.param_groups]


def _parts(optimizer: Any) -> Iterator[tuple[str, object]]:
    return ((f"group {at}", group) for at, group in enumerate(_groups(optimizer)))


def _state(_: Session, optimizer: Any, name: str) -> InRole:
    return InRole(optimizer.state, "torch.OptimizerState")


def _state_of(_: Session, state: Any, weight: Any, default: object = None) -> object:
    """The real mapping makes an entry for a key that it lacks."""
    return Copy(state[weight]) if weight in state else default


def _set(session: Session, group: dict[str, Any], name: str, value: Any) -> None:
    """The optimizer's own state has its groups, so the value survives a resume."""
    value = value.item() if getattr(value, "shape", None) == () else value
    is_text = isinstance(value, str) or isinstance(group.get(name), str)
    if is_text or not isinstance(name, str) or not is_plain([value, group.get(name)]):
        raise Refused("only the numbers of an optimizer's group can be set from the sandbox")
    if session.begin_change("hyperparameters"):
        group[name] = value


def _copied(_: Session, function: Any, __: object, arguments: Any, options: Any) -> Copy:
    return Copy(function(*arguments, **options))


def _zero_grad(session: Session, function: Any, _: object, arguments: Any, options: Any) -> None:
    if session.begin_change("weights"):
        function(*arguments, **options)


_MAPPING = "__getitem__ __contains__ __len__ get keys values items"
_KEYS = call("", "__iter__", "hyperparameters", run=lambda _, mapping: list(mapping))

NAMES = [classes("torch.optim", ANY), classes("torch.optim.lr_scheduler", ANY)]
KINDS = [
    Kind(
        "Optimizer",
        [
            read("", "param_groups", "hyperparameters", run=lambda _, it, name: _groups(it)),
            read("", "defaults", "hyperparameters"),
            read("", "state", "data", run=_state),
            read("", "optimizer"),
            call("", "zero_grad", "weights", keywords="set_to_none", through=_zero_grad),
            call("", "__repr__ __str__", "hyperparameters"),
        ],
        is_lasting=True,
        is_handed=True,
        parts=_parts,
    ),
    Kind(
        "ParamGroup",
        [
            _KEYS,
            call("", _MAPPING, "hyperparameters", through=_copied, guard="data"),
            call("", "__setitem__", "hyperparameters", run=_set),
        ],
    ),
    Kind(
        "OptimizerState",
        [
            call("", "__contains__ __len__ keys values items", "data", through=_copied),
            call("", "get", "data", run=_state_of),
            call("", "__getitem__", "data", run=functools.partial(_state_of, default=Copy({}))),
        ],
    ),
    Kind(
        "LRScheduler",
        [
            read("", "last_epoch optimizer"),
            read("", "base_lrs", "hyperparameters"),
            call("", "get_last_lr", "hyperparameters", through=_copied),
        ],
        is_lasting=True,
        is_handed=True,
    ),
]
