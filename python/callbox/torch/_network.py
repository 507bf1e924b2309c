"""What the trainers of every PyTorch framework share."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .. import _fingerprints
from .._errors import ConfigError
from .._fit import network_structure
from .._tensors import weight_collection
from . import _optimizers, _tensors
from ._answers import NetworkAnswers
from ._group import current_group

WEIGHTS = "model.pt"
Switches = dict[tuple[str, str, str], bool]


class Network:
    """A subclass gives the parts, and adds `save` and `load`."""

    checkpoint = Path()
    """The trainer's folder in the checkpoint that this attempt resumes from, if it does."""
    _declares_directions = False
    _switches_at_start: Switches

    def callbox_resumes_from(self, checkpoint: Path | None) -> None:
        self.checkpoint = checkpoint or Path()

    @functools.cached_property
    def answers(self) -> NetworkAnswers:
        """What plugins' questions go to."""
        return NetworkAnswers(self)

    def load(self, folder: Path) -> None:
        raise NotImplementedError

    def _module(self) -> Any:
        raise NotImplementedError

    def _optimizers(self) -> list[Any]:
        raise NotImplementedError

    def _schedulers(self) -> list[Any]:
        raise NotImplementedError

    def _hyperparameters(self) -> dict[str, object]:
        raise NotImplementedError

    def _details(self) -> dict[str, str]:
        return {}

    def _length(self) -> object:
        """How long training is to go on, which a search may vary."""
        return None

    def _example_inputs(self) -> Any:
        return None

    def _modules(self) -> dict[str, Any]:
        return {"model": self._module()}

    def reload(self) -> None:
        self.load(self.checkpoint)

    def refuse_if_sharded(self) -> None:
        module = self._module()
        kinds = {type(part).__name__ for part in [*module.modules(), *module.parameters()]}
        kinds.update(type(optimizer).__name__ for optimizer in self._optimizers())
        if kinds & {"DTensor", "FullyShardedDataParallel", "ZeroRedundancyOptimizer"}:
            raise sharded()

    def callbox_options(self) -> dict[str, object]:
        self.refuse_if_sharded()
        weights = list(self._module().parameters())
        is_lazy = any(torch.nn.parameter.is_lazy(weight) for weight in weights)
        return {
            "structure": None if is_lazy else network_structure(each.shape for each in weights),
            "hyperparameters": self._hyperparameters(),
            "details": self._details(),
            "length": self._length(),
            "declares_directions": self._declares_directions,
            "group": current_group,
        }

    def export(self, folder: Path) -> None:
        module, inputs = self._module(), self._example_inputs()
        if inputs is None:
            torch.save(module.state_dict(), folder / WEIGHTS)
            return
        modes = [(part, part.training) for part in module.modules()]
        try:
            keywords = dict(inputs) if isinstance(inputs, Mapping) else {}
            arguments = () if keywords else inputs if isinstance(inputs, tuple) else (inputs,)
            sizes = torch.export.ShapesCollection()
            for tensor in (*arguments, *keywords.values()):
                if torch.is_tensor(tensor) and tensor.dim():
                    sizes[tensor] = {0: torch.export.Dim.AUTO}
            program = torch.export.export(module.eval(), arguments, keywords, dynamic_shapes=sizes)
            torch.export.save(program, folder / "model.pt2")
        finally:
            for part, mode in modes:
                part.training = mode

    def snapshot(self) -> dict[str, Any]:
        weights = self._module().state_dict()
        for name, value in weights.items():
            is_tensor = torch.is_tensor(value)
            weights[name] = value.to("cpu", copy=True) if is_tensor else copy.deepcopy(value)
        return weights  # type: ignore[no-any-return]

    def restore(self, weights: dict[str, Any]) -> None:
        self._module().load_state_dict(weights)

    def get(self, name: str) -> object:
        return _optimizers.get(self._optimizers(), name)

    def set(self, name: str, value: Any) -> None:
        _optimizers.set(self._optimizers(), self._schedulers(), name, value)

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        return weight_collection(name, dict(self._module().named_parameters()))

    def notes(self) -> dict[str, Any]:
        """What `save` adds to the framework's own checkpoint, as plain data."""
        names = {id(weight): name for name, weight in self._weights().items()}
        groups = [
            [[names.get(id(weight)) for weight in group["params"]] for group in each.param_groups]
            for each in self._optimizers()
        ]
        return {"format": 1, "fingerprints": self.fingerprints(), "groups": groups}

    def add_late_groups(self, notes: Mapping[str, Any]) -> None:
        for optimizer, groups in zip(self._optimizers(), notes.get("groups", ()), strict=False):
            _optimizers.add_late_groups(optimizer, groups, self._weights())

    def check(self, notes: Mapping[str, Any], folder: Path) -> None:
        if "fingerprints" in notes:
            _fingerprints.check(notes["fingerprints"], self.fingerprints(), folder)

    def fingerprints(self) -> dict[str, dict[str, str]]:
        found = {name: _tensors.of_module(module) for name, module in self._modules().items()}
        for number, optimizer in enumerate(self._optimizers()):
            found[f"optimizer {number}"] = _tensors.of_optimizer(optimizer)
        return found

    def group_counts(self) -> list[int]:
        return [len(optimizer.param_groups) for optimizer in self._optimizers()]

    def switches(self) -> Switches:
        """What freezing and thawing change, and no `state_dict` holds."""
        found = {}
        for owner, module in self._modules().items():
            for name, weight in module.named_parameters():
                found[owner, name, "requires_grad"] = weight.requires_grad
            for name, part in module.named_modules():
                for key in vars(part).keys() & {"training", "track_running_stats"}:
                    found[owner, name, key] = getattr(part, key)
        return found

    def changed_switches(self) -> Switches:
        """Only those that training has changed, so that the others follow today's script."""
        at_start = self._switches_at_start
        return {key: is_on for key, is_on in self.switches().items() if at_start.get(key) != is_on}

    def set_switches(self, changed: Switches) -> None:
        switches = {**self._switches_at_start, **changed}
        for owner, module in self._modules().items():
            parts = {**dict(module.named_modules()), **dict(module.named_parameters())}
            for (whose, name, key), is_on in switches.items():
                if whose == owner and name in parts:
                    setattr(parts[name], key, is_on)

    def _weights(self) -> dict[str, Any]:
        modules = self._modules().items()
        return {
            f"{owner}.{name}": w for owner, each in modules for name, w in each.named_parameters()
        }


class RepeatedEpochStart:
    """Keeps the code at the start of an epoch from acting twice, after a resume inside that epoch.

    That code must run again, since it may set up things that no checkpoint holds. But it may also
    step a scheduler, add a group to an optimizer or prune the weights. Make this before it runs.
    """

    def __init__(self, network: Network, group_counts: list[int]) -> None:
        self._network = network
        self._fingerprints, self._switches = network.fingerprints(), network.switches()
        self._schedulers = [(each, _copy(each.state_dict())) for each in network._schedulers()]
        self._groups = [
            (optimizer, [(group, _copy(group)) for group in optimizer.param_groups])
            for optimizer in network._optimizers()
        ]
        for optimizer, count in zip(network._optimizers(), group_counts, strict=False):
            del optimizer.param_groups[count:]

    def undo(self) -> None:
        for optimizer, groups in self._groups:
            optimizer.param_groups[:] = [group for group, _ in groups]
            for group, values in groups:
                group.update(values)
        for scheduler, state in self._schedulers:
            scheduler.load_state_dict(state)
        self._network.set_switches(self._switches)
        if self._network.fingerprints() != self._fingerprints:
            self._network.reload()


def sharded() -> ConfigError:
    return ConfigError("a sharded model or optimizer (FSDP, DeepSpeed, ZeRO) cannot be saved")


def _copy(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: copy.deepcopy(value) for name, value in state.items() if name != "params"}
