"""What the trainers of every PyTorch framework share."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._adapter import network_structure
from .._errors import ConfigError
from .._tensors import weight_collection
from ._group import current_group

WEIGHTS = "model.pt"


class Network:
    """A subclass gives the parts, and adds `save` and `load`."""

    def _module(self) -> Any:
        raise NotImplementedError

    def _optimizers(self) -> list[Any]:
        raise NotImplementedError

    def _schedulers(self) -> list[Any]:
        raise NotImplementedError

    def _hyperparameters(self) -> dict[str, object]:
        raise NotImplementedError

    def _example_inputs(self) -> Any:
        return None

    def callbox_options(self) -> dict[str, object]:
        module = self._module()
        kinds = {type(part).__name__ for part in [*module.modules(), *module.parameters()]}
        kinds.update(type(optimizer).__name__ for optimizer in self._optimizers())
        if kinds & {"DTensor", "FullyShardedDataParallel", "ZeroRedundancyOptimizer"}:
            raise sharded()
        weights = list(module.parameters())
        is_lazy = any(torch.nn.parameter.is_lazy(weight) for weight in weights)
        return {
            "structure": None if is_lazy else network_structure(each.shape for each in weights),
            "hyperparameters": self._hyperparameters(),
            "group": current_group(),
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
        values = (each.param_groups[0].get(_key(name)) for each in self._optimizers())
        return next(values, None)

    def set(self, name: str, value: Any) -> None:
        groups = [group for each in self._optimizers() for group in each.param_groups]
        if not groups or _key(name) not in groups[0]:
            raise KeyError(f"the optimizer has no `{name}`")
        if _key(name) != "lr":
            for group in groups:
                group[name] = tuple(value) if isinstance(value, list) else value
            return
        # Groups keep their ratios, and a schedule goes on from the new level.
        old = float(groups[0]["lr"])
        for group in groups:
            group["lr"] = value if old in (0, group["lr"]) else group["lr"] * (value / old)
        for scheduler in self._schedulers() if old else ():
            for each in getattr(scheduler, "_schedulers", [scheduler]):
                if hasattr(each, "base_lrs"):
                    each.base_lrs = [rate * (value / old) for rate in each.base_lrs]

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        return weight_collection(name, dict(self._module().named_parameters()))


def sharded() -> ConfigError:
    return ConfigError("a sharded model or optimizer (FSDP, DeepSpeed, ZeRO) cannot be saved")


def _key(name: str) -> str:
    return "lr" if name == "learning_rate" else name
