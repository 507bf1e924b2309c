"""What a plugin may ask about a Lightning fit."""

from __future__ import annotations

from typing import Any

import torch

from .._facts import attribute_fact, module_fact, plain_entries

_TRAINER = """global_step current_epoch max_epochs max_steps min_epochs sanity_checking training
validating testing fast_dev_run is_global_zero global_rank local_rank world_size num_devices
num_training_batches num_val_batches is_last_batch accumulate_grad_batches should_stop
estimated_stepping_batches log_every_n_steps check_val_every_n_epoch val_check_interval"""
_MODULE = "current_epoch global_step global_rank training"
# These facts change once training begins, so the record of the sanity check keeps their values.
_CHANGING = """trainer.sanity_checking trainer.training trainer.validating trainer.callback_metrics
trainer.logged_metrics pl_module.training"""


class Facts:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.sanity_check: list[tuple[str, dict[str, Any], dict[str, object]]] = []
        """The hooks of the check, which comes before training begins, with their values."""

    def fact(self, name: str) -> object:
        trainer, module = self._trainer, self._trainer.lightning_module
        owner, _, attribute = name.partition(".")
        if name in ("trainer.callback_metrics", "trainer.logged_metrics"):
            shown = getattr(trainer, attribute).items()
            return {key: float(value) for key, value in shown if is_number(value)}
        if name == "hyperparameters.hparams":
            return plain_entries(module.hparams)
        if name == "sanity_check":
            return self.sanity_check
        if owner == "trainer":
            return attribute_fact(trainer, attribute, _TRAINER)
        if owner == "pl_module":
            return attribute_fact(module, attribute, _MODULE)
        return module_fact(name, module, trainer.optimizers)

    def record(self, hook: str, values: dict[str, Any]) -> None:
        facts = {name: self.fact(name) for name in _CHANGING.split()}
        self.sanity_check.append((hook, values, facts))


def is_number(value: Any) -> bool:
    return bool(value.numel() == 1) if torch.is_tensor(value) else isinstance(value, int | float)
