"""All that callbox uses of torch that torch does not document."""

from __future__ import annotations

import collections
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils.data import DataLoader

from .._framework import Framework

TORCH = Framework("torch", "2.6", "2.16")
MODULE_BOOKKEEPING = frozenset((*vars(torch.nn.Module()), "_hparams_initial", "_hparams_name"))
"""The attributes that torch and Lightning give to a module without an assignment."""


def check() -> None:
    """Raises a `ConfigError` if this release of torch lacks a name that every run needs."""
    TORCH.warn_if_untested()
    TORCH.require(DataLoader, "_get_iterator")
    TORCH.require(torch.Tensor, "_version")
    TORCH.require(torch.nn.Module(), "_non_persistent_buffers_set")


def uncompiled(model: Any) -> Any:
    """The model inside the wrapper that `torch.compile` returns."""
    return getattr(model, "_orig_mod", model)


def uncompiled_name(name: str) -> str:
    """A weight's name without what `torch.compile` puts into it."""
    return name.replace("_orig_mod.", "")


def wrapped_attribute(module: object) -> str | None:
    """The attribute under which a compiled module, DDP or `DataParallel` holds what it wraps."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in getattr(module, "_modules", ()) else None


def renamed(weights: Mapping[str, Any], rename: Callable[[str], str]) -> Any:
    """A state dict under other names. It keeps its modules' versions, which loading reads."""
    result: Any = collections.OrderedDict((rename(name), each) for name, each in weights.items())
    if (versions := getattr(weights, "_metadata", None)) is not None:
        # A module's path is renamed as that of a weight inside it would be.
        result._metadata = collections.OrderedDict(
            (rename(f"{path}.weight".lstrip(".")).rpartition(".")[0], version)
            for path, version in versions.items()
        )
    return result


def bare_name(name: str) -> str:
    """A weight's name without any wrapper, which may be on in one attempt and off in the next."""
    return uncompiled_name(name).replace("_checkpoint_wrapped_module.", "")


def is_persistent_buffer(module: Any, name: str) -> bool:
    return name not in module._non_persistent_buffers_set


def write_count(tensor: Any) -> int:
    """A number that goes up whenever the tensor is changed in place."""
    return int(tensor._version)


def unwrapped(tensor: Any) -> Any:
    """The plain tensor inside a DTensor. Unlike `to_local`, this always gives the same object."""
    return getattr(tensor, "_local_tensor", tensor)


def takes_step_hooks(optimizer: object) -> bool:
    """A wrapper that never called `Optimizer.__init__` has the methods, but they fail."""
    return hasattr(optimizer, "_optimizer_step_post_hooks")


def takes_load_hooks(optimizer: object) -> bool:
    return hasattr(optimizer, "_optimizer_load_state_dict_post_hooks")


def inner_schedulers(scheduler: object) -> list[Any] | None:
    """Those that a `SequentialLR` or a `ChainedScheduler` is made of."""
    return getattr(scheduler, "_schedulers", None)


def default_store() -> Any:
    """The key-value store through which the ranks of the default group found one another."""
    return torch.distributed.distributed_c10d._get_default_store()


def side_group_timeout() -> timedelta:
    """The longest that the script's own group waits, or gloo's default if that is longer."""
    c10d = torch.distributed.distributed_c10d
    world = c10d._get_default_group()
    options = (getattr(world._get_backend(each), "options", None) for each in world._device_types)
    timeouts: list[timedelta] = [each._timeout for each in options if each is not None]
    return max([*timeouts, c10d.default_pg_timeout])


def is_collective(operator: Any) -> bool:
    """Whether an operator of the dispatcher exchanges tensors with other ranks."""
    return "c10d" in getattr(operator, "namespace", "")


def fsdp_parts(module: Any) -> list[Any]:
    """The parts of a model that `fully_shard` was called on."""
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    return [part for part in module.modules() if isinstance(part, kind)] if kind else []


def holds_unreduced_gradients(fsdp_part: Any) -> bool:
    """After `set_requires_gradient_sync(False)`, FSDP2 keeps gradients where `.grad` shows none."""
    state = fsdp_part._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    for group in filter(None, groups):
        if group._partial_reduce_output is not None:
            return True
        for weight in group.fsdp_params:
            gradient = getattr(getattr(weight, "_unsharded_param", None), "grad", None)
            if gradient is not None or weight.unsharded_accumulated_grad is not None:
                return True
    return False


def has_live_workers(loader: Any) -> bool:
    """Whether a loader with persistent workers has started them."""
    return loader._iterator is not None


def forget_workers(loader: Any) -> None:
    """Has a loader with persistent workers start new ones for its next pass."""
    vars(loader)["_iterator"] = None


def pass_starters() -> Iterator[tuple[type, Callable[[Any], Any]]]:
    """Each loader class that has its own method for starting a pass, with that method."""
    for kind in (DataLoader, *DataLoader.__subclasses__()):
        if start := vars(kind).get("_get_iterator"):
            yield kind, start


def set_pass_starter(kind: Any, start: Callable[[Any], Any]) -> None:
    kind._get_iterator = start


def loop_variables() -> dict[str, Any]:
    """Those of the script's function that has called callbox, and the globals that it mentions."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "callbox":
        frame = frame.f_back
    if frame is None:
        return {}
    mentioned = frame.f_globals.keys() & frame.f_code.co_names
    return {**{name: frame.f_globals[name] for name in sorted(mentioned)}, **frame.f_locals}
