"""A Trainer's training, as callbox's trainer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import transformers
from transformers.trainer_callback import ExportableState

from .. import _random
from .._adapter import plain
from ..torch._network import Network, sharded

_HYPERPARAMETERS = """learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm
optim lr_scheduler_type warmup_steps per_device_train_batch_size gradient_accumulation_steps seed"""


class Training(Network):
    def __init__(self, trainer: transformers.Trainer) -> None:
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
            raise sharded()
        self._trainer = trainer
        self.is_opening = True
        self.loaded: Path | None = None
        self._local: dict[str, Any] = {}

    def save(self, folder: Path) -> None:
        """Writes one of the Trainer's own checkpoints, without the barriers around it."""
        trainer = self._trainer
        self.export(folder)
        trainer._save_optimizer_and_scheduler(str(folder))
        trainer._save_scaler(str(folder))
        for callback in trainer.callback_handler.callbacks:
            states, name = trainer.state.stateful_callbacks, type(callback).__name__
            if isinstance(callback, ExportableState) and isinstance(states.get(name), dict):
                states[name] = callback.state()
        trainer.state.save_to_json(str(folder / "trainer_state.json"))

    def load(self, folder: Path) -> None:
        self.loaded = folder
        self._trainer._load_from_checkpoint(str(folder))

    def export(self, folder: Path) -> None:
        self._trainer.save_model(str(folder), _internal_call=True)

    def save_local(self, folder: Path) -> None:
        trainer = self._trainer
        sums = trainer._tr_loss.item(), trainer._globalstep_last_logged
        _random.save(folder, unlogged_loss=sums)

    def load_local(self, folder: Path) -> None:
        self._local = _random.load(folder)

    def restore_loss(self) -> None:
        """The Trainer logs the mean loss since its last log, which its own checkpoints forget."""
        if self._local:
            total, self._trainer._globalstep_last_logged = self._local["unlogged_loss"]
            self._trainer._tr_loss.fill_(total)

    def restore_random(self) -> None:
        if self._local:
            _random.restore(self._local["random"])

    def set(self, name: str, value: Any) -> None:
        # While opening, the value is about to come back with the optimizer.
        if not self.is_opening:
            super().set(name, value)

    def _module(self) -> Any:
        return self._trainer.model

    def _optimizers(self) -> list[Any]:
        return [self._trainer.optimizer] if self._trainer.optimizer else []

    def _schedulers(self) -> list[Any]:
        scheduler = self._trainer.lr_scheduler
        return [getattr(scheduler, "scheduler", scheduler)]

    def _hyperparameters(self) -> dict[str, object]:
        # Not all of the arguments: some are tokens.
        values = self._trainer.args.to_dict()
        return plain({name: values.get(name) for name in _HYPERPARAMETERS.split()})
