"""What a plugin may ask about a Lightning fit."""

from __future__ import annotations

from typing import Any

import torch

from .._facts import attribute_fact, module_fact, plain_entries
from . import _private

_TRAINER = """global_step current_epoch max_epochs max_steps min_epochs sanity_checking training
validating testing fast_dev_run is_global_zero global_rank local_rank world_size num_devices
num_training_batches num_val_batches is_last_batch accumulate_grad_batches should_stop
estimated_stepping_batches log_every_n_steps check_val_every_n_epoch val_check_interval"""
_MODULE = "current_epoch global_step global_rank training"


class Facts:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def fact(self, name: str) -> object:
        trainer, module = self._trainer, self._trainer.lightning_module
        owner, _, attribute = name.partition(".")
        if name in ("trainer.callback_metrics", "trainer.logged_metrics"):
            shown = _private.metrics_without_reducing(trainer, attribute).items()
            return {key: float(value) for key, value in shown if is_number(value)}
        if name == "hyperparameters.hparams":
            return plain_entries(module.hparams)
        if owner == "trainer":
            return attribute_fact(trainer, attribute, _TRAINER)
        if owner == "pl_module":
            return attribute_fact(module, attribute, _MODULE)
        return module_fact(name, module, trainer.optimizers)


def is_number(value: Any) -> bool:
    return bool(value.numel() == 1) if torch.is_tensor(value) else isinstance(value, int | float)
