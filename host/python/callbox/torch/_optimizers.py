"""Optimizers as scripts have them: several, wrapped, or given more groups along the way."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from .._log import warn_inexact
from ._private import (
    fsdp_parts,
    holds_unreduced_gradients,
    inner_schedulers,
    takes_load_hooks,
    takes_step_hooks,
    unwrapped,
    write_count,
)
from ._tensors import is_shard, local

# An optimizer that is stepped in some way of its own never calls the hook.
_MOST_BATCHES_TO_A_FIRST_STEP = 256
_UNREDUCED = "unreduced"
_SCHEDULED = "lr", "initial_lr", "max_lr", "min_lr", "momentum", "betas", "weight_decay"


def with_inner(optimizers: Iterable[Any]) -> list[Any]:
    """Each optimizer, and those that it wraps, as Lookahead, SAM and accelerate do."""
    found: dict[int, Any] = {}
    for optimizer in optimizers:
        found[id(optimizer)] = optimizer
        if is_zero(optimizer):
            continue  # ZeRO keeps its inner optimizer up to date by itself.
        inner = [each for each in vars(optimizer).values() if _is_new_optimizer(each, found)]
        found.update((id(each), each) for each in with_inner(inner))
    return list(found.values())


def is_zero(optimizer: object) -> bool:
    return any(kind.__name__ == "ZeroRedundancyOptimizer" for kind in type(optimizer).__mro__)


def load(optimizer: Any, state: dict[str, Any]) -> None:
    optimizer.load_state_dict(state)
    if is_zero(optimizer):
        # ZeRO would keep a second copy of this rank's state, which it never uses.
        optimizer.state.clear()


def load_earlier(part: Any, state: Any) -> None:
    """Loads any part. An optimizer's state may be from before some of its groups were added."""
    is_optimizer = hasattr(part, "param_groups") and "param_groups" in state
    later = part.param_groups[len(state["param_groups"]) :] if is_optimizer else []
    if later:
        del part.param_groups[-len(later) :]
    load(part, state)
    if later:
        part.param_groups.extend(later)


@contextlib.contextmanager
def keeping_rates(optimizers: list[Any]) -> Iterator[None]:
    """Keeps what a schedule sets as it is now, while earlier moments are loaded."""
    kept = [
        {key: group[key] for key in _SCHEDULED if key in group} for group in _groups(optimizers)
    ]
    yield
    for group, settings in zip(_groups(optimizers), kept, strict=False):
        group.update(settings)


@contextlib.contextmanager
def keeping_types(optimizers: list[Any]) -> Iterator[None]:
    """Undoes torch's cast of loaded state to its weight's type, such as of float32 to bfloat16."""
    loading: dict[int, Any] = {}

    def note(optimizer: Any, state: dict[str, Any]) -> None:
        loading[id(optimizer)] = state

    def cast_back(optimizer: Any) -> None:
        saved = loading.pop(id(optimizer))
        indices = (index for group in saved["param_groups"] for index in group["params"])
        for index, weight in zip(indices, weights_of(optimizer), strict=False):
            state, loaded = saved["state"].get(index), optimizer.state.get(weight)
            for key in state.keys() & loaded.keys() if isinstance(loaded, dict) and state else ():
                if torch.is_tensor(state[key]) and state[key].dtype != loaded[key].dtype:
                    loaded[key] = state[key].to(loaded[key].device, copy=True)

    with contextlib.ExitStack() as hooks:
        for each in with_inner(optimizers):
            # torch's own optimizers count on the cast.
            if takes_load_hooks(each) and not type(each).__module__.startswith("torch."):
                hooks.enter_context(each.register_load_state_dict_pre_hook(note))
                hooks.enter_context(each.register_load_state_dict_post_hook(cast_back))
        yield


def load_in_place(part: Any, state: dict[str, Any]) -> None:
    """Loads an optimizer and keeps its very groups, which a wrapper may count on sharing."""
    groups = getattr(part, "param_groups", None)
    load(part, state)
    if groups is not None:
        for group, loaded in zip(groups, part.param_groups, strict=True):
            group.update(loaded)
        part.param_groups = groups


def _is_new_optimizer(value: object, found: Mapping[int, object]) -> bool:
    return isinstance(value, torch.optim.Optimizer) and id(value) not in found


def get(optimizers: list[Any], name: str) -> object:
    return next((group[_key(name)] for group in _groups(optimizers) if _key(name) in group), None)


def set(optimizers: list[Any], schedulers: list[Any], name: str, value: Any) -> None:
    groups = [group for group in _groups(optimizers) if _key(name) in group]
    if not groups:
        raise KeyError(f"the optimizer has no `{name}`")
    if _key(name) != "lr":
        for group in groups:
            group[name] = tuple(value) if isinstance(value, list) else value
        return
    # Groups keep their ratios, and a schedule goes on from the new level.
    old = float(groups[0]["lr"])
    if old == value:
        return
    for group in groups:
        set_rate_of(group, value if old in (0, group["lr"]) else group["lr"] * (value / old))
        if old and "max_lr" in group:
            for key in group.keys() & {"initial_lr", "max_lr", "min_lr"}:
                group[key] = group[key] * (value / old)
    for scheduler in leaf_schedulers(schedulers) if old else ():
        for key in vars(scheduler).keys() & {"base_lrs", "max_lrs"}:
            setattr(scheduler, key, [rate * (value / old) for rate in getattr(scheduler, key)])


def set_rate_of(group: dict[str, Any], rate: Any) -> None:
    # A compiled step holds on to a rate that is a tensor.
    group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate


def add_late_groups(optimizer: Any, groups: list[list[Any]], weights: Mapping[str, Any]) -> None:
    """Adds the groups that a fine-tuning script added after it made the optimizer."""
    for names in groups[len(optimizer.param_groups) :]:
        if all(name in weights for name in names):
            optimizer.add_param_group({"params": [weights[name] for name in names]})


class Gradients:
    """Tells gradients that are accumulating from those that a step has used."""

    def __init__(self, optimizers: list[Any], modules: Iterable[Any] = ()) -> None:
        self._sharded = [part for module in modules for part in fsdp_parts(module)]
        self._optimizers = [each for each in with_inner(optimizers) if takes_step_hooks(each)]
        self._used: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._has_stepped = self._has_ever_stepped = False
        self._batches = 0
        self._hooks = [each.register_step_post_hook(self._note_step) for each in self._optimizers]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def are_accumulating(self) -> bool:
        """Whether the batch since the last call has left gradients, and taken no step."""
        has_stepped, self._has_stepped = self._has_stepped, False
        self._batches += 1
        if self.are_unreduced():
            return True
        if has_stepped:
            return False
        is_hooked = self._has_ever_stepped or self._batches < _MOST_BATCHES_TO_A_FIRST_STEP
        return is_hooked and any(self._is_pending(each) for each in self._optimizers)

    def are_unreduced(self) -> bool:
        """Whether FSDP2 is accumulating gradients of its own, which no checkpoint can hold."""
        return any(map(holds_unreduced_gradients, self._sharded))

    def capture(self) -> dict[object, Any]:
        lost: dict[object, Any] = {_UNREDUCED: True} if self.are_unreduced() else {}
        return lost | {
            (number, index): local(weight.grad).cpu()
            for number, optimizer in enumerate(self._optimizers)
            if self._is_pending(optimizer)
            for index, weight in enumerate(weights_of(optimizer))
            if weight.grad is not None and (weight.grad.is_sparse or _matters(weight.grad))
        }

    def restore(self, gradients: Mapping[object, Any]) -> None:
        if _UNREDUCED in gradients:
            warn_inexact("training ended while FSDP was accumulating gradients without syncing")
        for number, optimizer in enumerate(self._optimizers):
            for index, weight in enumerate(weights_of(optimizer)):
                saved = gradients.get((number, index))
                # A shard from another number of ranks does not fit.
                if saved is None or saved.shape != local(weight).shape:
                    # In a notebook, the weight may still have the gradient of an interrupted step.
                    weight.grad = None
                elif is_shard(weight):
                    weight.grad = torch.zeros_like(weight)
                    local(weight.grad).copy_(saved)
                else:
                    weight.grad = saved.to(weight.device)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _note_step(self, optimizer: Any, *_: object) -> None:
        self._has_stepped = self._has_ever_stepped = True
        if (gradient := _first_gradient(optimizer)) is not None:
            # A weak reference to a shard itself would make `model.to` fail.
            self._used[id(optimizer)] = weakref.ref(unwrapped(gradient)), write_count(gradient)

    def _is_pending(self, optimizer: Any) -> bool:
        gradient, used = _first_gradient(optimizer), self._used.get(id(optimizer))
        if gradient is None:
            return False
        return not used or used[0]() is not unwrapped(gradient) or used[1] != write_count(gradient)


def weights_of(optimizer: Any) -> Iterator[Any]:
    return (weight for group in optimizer.param_groups for weight in group["params"])


def _matters(gradient: Any) -> bool:
    """A shard of zeros does, since every rank must have a gradient if one has."""
    return is_shard(gradient) or bool(gradient.any())


def _first_gradient(optimizer: Any) -> Any:
    return next((weight.grad for weight in weights_of(optimizer) if weight.grad is not None), None)


def _groups(optimizers: list[Any]) -> list[dict[str, Any]]:
    """Each group once, though a wrapper shares those of the optimizer inside it."""
    groups = (group for each in with_inner(optimizers) for group in each.param_groups)
    return list({id(group): group for group in groups}.values())


def leaf_schedulers(schedulers: Iterable[Any]) -> Iterator[Any]:
    for scheduler in schedulers:
        scheduler = getattr(scheduler, "scheduler", scheduler)
        inner = inner_schedulers(scheduler)
        yield from [scheduler] if inner is None else leaf_schedulers(inner)


def _key(name: str) -> str:
    return "lr" if name == "learning_rate" else name
