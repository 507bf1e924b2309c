"""Answers plugins' questions about a PyTorch model, and makes their changes to it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy
import torch

from .. import _random
from .._errors import UsageError
from .._validation import as_inputs
from . import _private
from ._alone import alone
from ._frozen import FrozenBase
from ._live import Live
from ._optimizers import weights_of
from ._precision import Precision
from ._private import bare_name, forget_workers, fsdp_parts, takes_step_hooks
from ._tensors import is_shard, tensors_in_place


class NetworkAnswers:
    """For a hand-written loop. A framework's subclass knows its data, and when it clips."""

    def __init__(self, live: Live, base: FrozenBase) -> None:
        self._live, self._base = live, base
        self.precision = Precision(live)
        self._norms: dict[str, Any] = {}
        self._trainable: Mapping[str, bool] = {}
        self._adopted: list[Any] = []
        """The unfrozen weights that no optimizer had, and that were added to one."""
        self._has_optimizers = True

    @contextlib.contextmanager
    def watching_gradients(self) -> Iterator[None]:
        """Notes the norms at each step, since the loop may clear them before a plugin asks."""
        with contextlib.ExitStack() as hooks:
            for optimizer in filter(takes_step_hooks, self._live.optimizers):
                hooks.enter_context(optimizer.register_step_pre_hook(self.note_gradients))
            yield

    def predict(self, inputs: Any) -> Any:
        with self._undisturbed():
            return self._forward(self._to_tensors(as_inputs(inputs)))

    def get_weights(self) -> dict[str, Any]:
        """With the buffers that a checkpoint holds, and tied weights once."""
        if fsdp_parts(self._live.module):
            # Only rank 0 is here, and `state_dict` would reshard the model.
            tensors = tensors_in_place(self._live.module)
            return {bare_name(name): each for name, each in tensors.items()}
        unique: dict[int, tuple[str, Any]] = {}
        for name, value in self._live.module.state_dict(keep_vars=True).items():
            if torch.is_tensor(value):
                unique.setdefault(id(value), (name, value))
        return dict(unique.values())

    def real_objects(self) -> dict[str, object]:
        live = self._live
        return {"model": live.module, "optimizers": live.optimizers, "schedulers": live.schedulers}

    def note_write(self, tensor: Any) -> None:
        """A plugin is about to change this tensor in place, and it may be of the frozen base."""
        if self._base.names:
            address, weights = _address(tensor), self.get_weights().items()
            self._base.thaw([name for name, each in weights if _address(each) == address])

    def is_trainable(self, name: str, weight: Any) -> bool:
        return bool(weight.requires_grad)

    def set_weights(self, arrays: Mapping[str, Any]) -> None:
        self._base.thaw(arrays)
        weights = self.get_weights()
        with torch.no_grad():
            for name, array in arrays.items():
                weights[name].copy_(torch.from_numpy(array))

    def set_trainable(self, wanted: Mapping[str, bool]) -> None:
        if torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
            raise UsageError("DistributedDataParallel fixes which weights train when it is made")
        self._trainable = wanted
        if self._has_optimizers:
            self._apply_trainable()

    def take_up_optimizers(self) -> None:
        """For a framework: call this when it has made its optimizers, and before it loads them."""
        if not self._has_optimizers:
            self._has_optimizers = True
            self._apply_trainable()

    def gradient_norms(self) -> dict[str, Any]:
        if not self._norms:
            raise UsageError("no optimizer has stepped yet in this attempt")
        # One copy from the device for all of them.
        norms = torch.stack([norm.float().cpu() for norm in self._norms.values()])
        return dict(zip(self._norms, norms.tolist(), strict=True))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def note_gradients(self, optimizer: Any, *_: object) -> None:
        """Takes the norms of what an optimizer is about to step with, and waits for no device."""
        if any(map(is_shard, weights_of(optimizer))):
            return  # The norm of a shard needs every rank, and only those with the plugin are here.
        own = {id(weight) for weight in weights_of(optimizer)}
        # A fused optimizer gets gradients that a GradScaler has not scaled back.
        scale = getattr(optimizer, "grad_scale", None)
        for name, weight in self._live.module.named_parameters():
            if id(weight) in own and weight.grad is None:
                self._norms.pop(name, None)
            elif id(weight) in own:
                gradient = weight.grad.coalesce().values() if weight.grad.is_sparse else weight.grad
                norm = torch.linalg.vector_norm(gradient.detach().float())
                self._norms[name] = norm if scale is None else norm / scale.reshape(())

    def _apply_trainable(self) -> None:
        """The optimizers end up the same whether the changes come one by one or, on a resume, all
        at once."""
        if not self._trainable:
            return
        optimizers, weights = self._live.optimizers, self.get_weights()
        groups = [group for each in optimizers for group in each.param_groups]
        earlier = {id(weight) for weight in self._adopted}
        for group in groups:
            group["params"][:] = [each for each in group["params"] if id(each) not in earlier]
        known = {id(weight) for group in groups for weight in group["params"]}
        self._adopted = []
        for name, is_trainable in self._trainable.items():
            weight = weights[name]
            if not isinstance(weight, torch.nn.Parameter) or not weight.is_floating_point():
                continue
            weight.requires_grad_(is_trainable)
            if not is_trainable:
                # With a gradient left over, momentum and weight decay would go on changing it.
                weight.grad = None
                self._norms.pop(name, None)
                if id(weight) in earlier:
                    optimizers[0].state.pop(weight, None)
            elif id(weight) not in known and len(optimizers) != 1:
                raise UsageError(f"no optimizer has `{name}`, so give it to the one that is to")
            elif id(weight) not in known:
                self._group_for(name, groups)["params"].append(weight)
                self._adopted.append(weight)

    def _group_for(self, name: str, groups: list[Any]) -> Any:
        """A group of its own would not fit the scheduler."""
        return groups[0]

    @contextlib.contextmanager
    def _undisturbed(self) -> Iterator[None]:
        module = self._live.module
        with (
            _random.kept(),
            torch.no_grad(),
            evaluating(module),
            alone(module),
            self.precision.applied(),
        ):
            yield

    def _forward(self, inputs: Any) -> Any:
        module = self._live.module
        if isinstance(inputs, Mapping):
            return module(**inputs)
        return module(*inputs) if isinstance(inputs, list | tuple) else module(inputs)

    def _to_tensors(self, inputs: Any) -> Any:
        """On the model's device, and floats in the model's own type."""
        if isinstance(inputs, Mapping):
            return {name: self._to_tensors(each) for name, each in inputs.items()}
        if isinstance(inputs, list | tuple):
            return [self._to_tensors(each) for each in inputs]
        if not isinstance(inputs, numpy.ndarray | torch.Tensor):
            return inputs
        tensor, weights = torch.as_tensor(inputs), self._live.module.parameters()
        like = next((weight for weight in weights if weight.is_floating_point()), tensor)
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


def _address(tensor: Any) -> int:
    return id(tensor if tensor.is_sparse or is_shard(tensor) else tensor.untyped_storage())


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Gives each part its own mode back afterwards, since a script may keep some in `eval`."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def borrowed(loader: Iterable[Any]) -> Iterable[Any]:
    """A loader to read from, which leaves the script's own workers and generator as they are."""
    if type(loader) is not torch.utils.data.DataLoader:
        return loader
    loader = copy.copy(loader)
    vars(loader).update(persistent_workers=False, generator=None)
    forget_workers(loader)
    return loader


def check_not_sharded(module: Any) -> None:
    """For a save outside training, when the other ranks are not waiting to take part."""
    is_split = any(type(each).__name__ == "DTensor" for each in module.parameters())
    if is_split or _private.fsdp_parts(module):
        raise UsageError("the model is sharded, and rank 0 has only a part")
