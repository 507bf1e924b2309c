"""Models and their parts."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from ....torch._private import fsdp_parts
from ...attributes import is_plain, read_data, set_plain
from ...rules import ANY, Kind, Refused, call, classes, read, write
from .guard import Guard, guarded

if TYPE_CHECKING:
    from ...session import Session

_TABLES = "_parameters", "_buffers", "_modules"
_PACKAGES = "torch", "peft"
# Running a model that has one of these in it waits for the other ranks.
_SPREAD = {"DistributedDataParallel", "FullyShardedDataParallel", "DeepSpeedEngine"}


def _read(session: Session, module: Any, name: str) -> object:
    for table in _TABLES:
        if name in vars(module)[table]:
            return vars(module)[table][name]
    try:
        value = read_data(session, module, name)
    except AttributeError:
        # The wrappers of `torch.compile` and PEFT hand on what the model within has.
        inner = list(module.children())
        is_wrapper = type(module).__getattr__ is not torch.nn.Module.__getattr__
        if is_wrapper and _is_librarys(module) and len(inner) == 1:
            return _read(session, inner[0], name)
        raise
    is_data = value is not None and (is_plain(value) or not hasattr(value, "__dict__"))
    if is_data and not _is_librarys(module):
        session.require("hyperparameters|attributes")
    return value


def _is_librarys(module: object) -> bool:
    return type(module).__module__.partition(".")[0] in _PACKAGES


def _write(session: Session, module: Any, name: str, value: object) -> None:
    if name == "training" or any(name in vars(module)[table] for table in _TABLES):
        raise Refused(f"`{name}` is no plain attribute, so it cannot be set from the sandbox")
    set_plain(session, module, name, value)


def _in_passing(session: Session, module: Any) -> contextlib.AbstractContextManager[None]:
    """The modes, and whatever else the block assigns to the modules, are put back with the hook."""
    if session.may_change_training():
        return contextlib.nullcontext()
    parts = [vars(part) for part in module.modules()]
    return session.assignments.noting([*parts, *(part[t] for part in parts for t in _TABLES)])


def _switch(session: Session, function: Any, module: Any, arguments: Any, options: Any) -> Any:
    switches = session.scratch.get("switches") or _Switches(session)
    with _in_passing(session, module), switches.noting(module):
        return guarded(session, function, module, arguments, options)


class _Switches:
    """Warns of a switch of mode that was meant to outlast its hook, and is undone."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._modes: dict[int, tuple[Any, bool]] = {}
        """Each module with its mode before the hook's first switch."""
        self._evaluated: set[int] = set()
        self._tidied: set[int] = set()
        session.scratch["switches"] = self
        if not session.has("weights"):
            session.at_hook_end(self._warn)

    @contextlib.contextmanager
    def noting(self, module: Any) -> Iterator[None]:
        parts = list(module.modules())
        self._modes = {id(part): (part, part.training) for part in parts} | self._modes
        yield
        # `eval()` and then `train()` is how a callback tidies up, whatever the mode was before.
        if not module.training:
            self._evaluated.add(id(module))
            self._tidied.difference_update(map(id, parts))
        elif id(module) in self._evaluated:
            self._tidied.update(map(id, parts))

    def _warn(self) -> None:
        left = {
            key
            for key, (part, was_training) in self._modes.items()
            if part.training != was_training and key not in self._tidied
        }
        roots = self._session.offer.roots(self._session.name) if left else {}
        if "control" in roots:
            # Transformers' Trainer sets its model's mode before each step and each evaluation.
            left -= set(map(id, roots["model"].modules()))  # type: ignore[attr-defined]
        if left:
            self._session.warn(
                "its `train()` or `eval()` ends with the hook, so the model runs on in the mode "
                "that it had; for the switch to last, give it the `weights` grant"
            )


def refuse_shards(session: Session, module: Any) -> None:
    if session.has_peers and (
        fsdp_parts(module) or any(type(each).__name__ == "DTensor" for each in module.parameters())
    ):
        raise Refused("the model is sharded, and this rank has only a part of it")


@contextlib.contextmanager
def running(session: Session, module: Any) -> Iterator[None]:
    """For running a model's own code."""
    if session.has_peers:
        # A part of a sharded model looks whole while the model is in the middle of a step.
        for whole in (session.offer.roots(session.name).get("model", module), module):
            refuse_shards(session, whole)
        for part in module.modules():
            is_synced = isinstance(part, torch.nn.SyncBatchNorm) and part.training
            if is_synced or type(part).__name__ in _SPREAD:
                session.refuse_collective(f"running a {type(part).__name__}")
    session.budget.allow_model_time()
    session.keep_random_state()
    with _in_passing(session, module):
        yield


def run(session: Session, function: Any, module: Any, arguments: Any, options: Any) -> Any:
    with running(session, module), Guard(session):
        return function(*arguments, **options)


def _state_dict(session: Session, function: Any, module: Any, arguments: Any, options: Any) -> Any:
    refuse_shards(session, module)
    return function(**options)


def _change(session: Session, function: Any, module: Any, arguments: Any, options: Any) -> Any:
    refuse_shards(session, module)
    if function.__name__ in ("requires_grad_", "freeze", "unfreeze") and session.has_peers:
        raise Refused("DistributedDataParallel fixes which weights train when it is made")
    is_due = session.begin_change("weights")
    return guarded(session, function, module, arguments, options) if is_due else module


def _stay(_: Session, module: Any, device: Any) -> Any:
    """Callbacks often move the model to where it already is."""
    there = torch.empty(0, device=device).device
    if any(each.device != there for each in module.parameters()):
        raise Refused("moving the model is not offered in the sandbox")
    return module


def _submodule(_: Session, module: Any, target: str) -> object:
    """torch's own method would read any attribute that the name leads through."""
    found = dict(module.named_modules(remove_duplicate=False))
    if target not in found:
        raise AttributeError(f"{type(module).__name__} has no module `{target}`")
    return found[target]


def _parts(module: Any) -> Iterator[tuple[str, object]]:
    for table in _TABLES:
        yield from vars(module)[table].items()
    for name in ("config", "generation_config"):
        yield name, inspect.getattr_static(module, name, None)


_LISTING: dict[str, Any] = {"keywords": "prefix recurse remove_duplicate", "guard": "data"}
CHANGE: dict[str, Any] = {"keywords": "strict requires_grad set_to_none", "through": _change}
_CONTAINER = [
    call("", "__len__ __getitem__ __contains__ keys values items"),
    call("", "__iter__", run=lambda _, parts: list(parts)),
]
_CONTAINERS = "Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"
_CLIPPING = "clip_grad_norm_ clip_grad_value_ parameters_to_vector get_total_norm"

NAMES = [
    classes("torch.nn", ANY),
    classes("torch.nn.parallel", "DistributedDataParallel DataParallel"),
    classes("torch.nn.modules.batchnorm", "_BatchNorm"),
    call("torch.nn.utils", _CLIPPING, "compute", keywords=ANY, through=guarded),
]
KINDS = [
    Kind(
        "Module",
        [
            read("", ANY, run=_read, guard="data"),
            read("", "training"),
            write("", ANY, "attributes", run=_write),
            call("", "parameters named_parameters", "data|weights", **_LISTING),
            call("", "buffers named_buffers", "data|weights", **_LISTING),
            call("", "modules named_modules children named_children __repr__ __str__"),
            call("", "get_submodule", keywords="target", run=_submodule),
            call("", "state_dict", "data", keywords="prefix keep_vars", through=_state_dict),
            call("", "train eval", keywords="mode", through=_switch),
            call("", "to", keywords="device", run=_stay),
            call("", "__call__ forward", "predict", keywords=ANY, through=run),
            call("", "load_state_dict requires_grad_ zero_grad", "weights", positional=2, **CHANGE),
        ],
        is_lasting=True,
        is_handed=True,
        parts=_parts,
    ),
    *(Kind(name, _CONTAINER) for name in _CONTAINERS),
]
