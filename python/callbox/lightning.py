"""callbox for PyTorch Lightning."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch import strategies

from . import _random
from ._adapter import Adapter, plain
from .torch._network import Network, sharded

__all__ = ["Callback"]

_FILE = "model.ckpt"
_SHARDED = strategies.FSDPStrategy | strategies.DeepSpeedStrategy | strategies.ModelParallelStrategy


class Callback(Adapter, pl.Callback):
    """Runs plugins under `Trainer.fit`. A resume goes on from the end of an epoch.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == "fit" and isinstance(trainer.strategy, _SHARDED):
            raise sharded()

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._fit = _Fit(trainer)
        self._open(self._fit)
        self._fit.finish_opening()
        trainer.should_stop = self._has_stopped
        self._has_begun = False
        # The step of each validation metric, which Lightning goes on showing after that step.
        self._validated: dict[str, int] = {}

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._has_begun, loop = True, trainer.fit_loop
        self._fit.finish_resuming()
        earlier = trainer._signal_connector._original_handlers.get(signal.SIGTERM)
        is_main = threading.current_thread() is threading.main_thread()
        if self.run.resumable and is_main and earlier is not None:
            # Lightning's own handler would end the process with status 0.
            signal.signal(signal.SIGTERM, earlier)
        steps = trainer.num_training_batches / trainer.accumulate_grad_batches
        self._begin(_epochs(trainer), math.ceil(steps) if steps < math.inf else None, False)

        # No hook comes after the schedulers have stepped and the epoch has been counted.
        def on_advance_end() -> None:
            is_whole = loop.epoch_loop._num_ready_batches_reached()
            type(loop).on_advance_end(loop)
            if is_whole:
                self._end_epoch(trainer)

        loop.on_advance_end = on_advance_end

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.run._move_to(trainer.current_epoch, trainer.global_step)
        self.run.epoch_begin()
        self._is_in_step = False

    def on_train_batch_start(self, trainer: pl.Trainer, *_: object, **__: object) -> None:
        if not getattr(self, "_is_in_step", False):
            self._is_in_step = True
            self.run.iteration_begin()

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: object, outputs: Any, *_: object, **__: object
    ) -> None:
        run, metrics = self.run, None
        if trainer.global_step == run.step:
            return  # Gradients are accumulating.
        if run._wants_iterations:
            metrics = {"loss": outputs.get("loss") if isinstance(outputs, Mapping) else outputs}
            metrics.update(trainer._results.metrics(on_step=True)["callback"])
        self._is_in_step = False
        run.iteration_end(metrics, trainer.global_step)
        trainer.should_stop |= self._has_stopped

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        metrics = trainer._results.metrics(on_step=False)["callback"]
        self._validated.update(dict.fromkeys(metrics, trainer.global_step))
        if not trainer.fit_loop.epoch_loop._num_ready_batches_reached():
            self.run.evaluation_end(metrics)
            trainer.should_stop |= self._has_stopped

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        vars(trainer.fit_loop).pop("on_advance_end", None)
        self._finish()

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not self._has_begun:
            self._begin(_epochs(trainer), None, True)
            self._finish()

    def on_exception(self, trainer: pl.Trainer, *_: object, **__: object) -> None:
        vars(trainer.fit_loop).pop("on_advance_end", None)
        if self._run:
            self._run.abandon()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_fit": None}

    def _end_epoch(self, trainer: pl.Trainer) -> None:
        step = trainer.global_step
        metrics = trainer.callback_metrics.items()
        fresh = {name: value for name, value in metrics if self._validated.get(name, step) == step}
        self.run.epoch_end(fresh)
        trainer.should_stop |= self._has_stopped


class _Fit(Network):
    """A fit in progress, as callbox's trainer."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._trainer = trainer
        self._is_opening = True
        self._loaded: Path | None = None
        self._random: _random.State | None = None

    def save(self, folder: Path) -> None:
        # `save_checkpoint` has a barrier, and only rank 0 is here.
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        torch.save(checkpoint, folder / _FILE)

    def load(self, folder: Path) -> None:
        self._loaded = folder / _FILE
        self.restore(torch.load(self._loaded, "cpu", weights_only=False, mmap=True)["state_dict"])

    def save_local(self, folder: Path) -> None:
        _random.save(folder)

    def load_local(self, folder: Path) -> None:
        self._random = _random.load(folder)["random"]

    def set(self, name: str, value: Any) -> None:
        # While opening, the value is about to come back with the optimizer.
        if not self._is_opening:
            super().set(name, value)

    def finish_opening(self) -> None:
        """Has Lightning restore its loops and optimizers, as it would from `ckpt_path`."""
        self._is_opening = False
        if self._loaded:
            connector = self._trainer._checkpoint_connector
            connector._restore_modules_and_callbacks(self._loaded, weights_only=False)

    def finish_resuming(self) -> None:
        if self._loaded:
            # With `max_steps`, Lightning takes every checkpoint to be from inside an epoch.
            loop = self._trainer.fit_loop
            loop._restarting = loop.epoch_loop.restarting = False
            # It would keep the iterator that it made before the random state was restored.
            loop._resuming_from_checkpoint = False
        if self._random:
            _random.restore(self._random)

    def _module(self) -> Any:
        return self._trainer.lightning_module

    def _optimizers(self) -> list[Any]:
        return list(self._trainer.optimizers)

    def _schedulers(self) -> list[Any]:
        return [config.scheduler for config in self._trainer.lr_scheduler_configs]

    def _hyperparameters(self) -> dict[str, object]:
        return plain(self._module().hparams)

    def _example_inputs(self) -> Any:
        module = self._module()
        inputs = module.example_input_array
        return None if inputs is None else module._apply_batch_transfer_handler(inputs)


def _epochs(trainer: pl.Trainer) -> int | None:
    return None if trainer.max_epochs in (None, -1) else trainer.max_epochs
