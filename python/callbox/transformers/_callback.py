"""The callback for `transformers.Trainer`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import transformers

from .._adapter import Adapter
from .._errors import UsageError
from ._training import Training

# These would differ between an interrupted run and a straight one.
_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


class Callback(Adapter, transformers.TrainerCallback):
    """Runs plugins under `Trainer.train`. A resume goes on from any optimizer step.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    _trainer: Any = None
    _is_in_epoch = False

    def attach(self, trainer: transformers.Trainer) -> None:
        """Adds this to a Trainer that was made without it."""
        if self not in trainer.callback_handler.callbacks:
            trainer.add_callback(self)
        if trainer is not self._trainer:
            self._trainer = trainer
            # Hooks alone cannot resume, and none comes after an epoch's evaluation.
            _wrap(trainer, "_inner_training_loop", self._train)
            _wrap(trainer, "_run_epoch", self._run_epoch)
            _wrap(trainer, "_load_rng_state", self._load_random_state)
            _wrap(trainer, "training_step", self._training_step)

    def on_init_end(self, args: object, state: object, control: object, **_: object) -> None:
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), transformers.Trainer):
            frame = frame.f_back
        if frame:
            self.attach(frame.f_locals["self"])

    def on_train_begin(self, args: object, state: Any, control: object, **_: object) -> None:
        if self._trainer is None:
            raise UsageError("give this callback to `Trainer(callbacks=...)`, or call `attach`")
        self._training.restore_loss()
        if not self.run.resumed_from:
            self.run._move_to(int(state.epoch or 0), state.global_step)
        self._begin(state.num_train_epochs, None, self._is_over())

    def on_step_begin(self, args: object, state: object, control: object, **_: object) -> None:
        # This is where the Trainer puts the random state back after a resume inside an epoch.
        if self.run.batch > 0:
            self.run.resume_point()
        self._loss: Any = None
        self.run.iteration_begin()

    def on_step_end(self, args: object, state: Any, control: Any, **_: object) -> None:
        self.run.iteration_end({"loss": self._loss}, state.global_step)
        control.should_training_stop |= self._has_stopped

    def on_evaluate(
        self, args: object, state: Any, control: Any, metrics: dict[str, Any], **_: object
    ) -> None:
        if not self._is_in_epoch:
            return
        metrics = {
            name: value
            for name, value in metrics.items()
            if name != "epoch" and not name.endswith(_TIMINGS) and hasattr(value, "__float__")
        }
        if state.epoch >= self.run.epoch + 1:
            self._epoch_metrics.update(metrics)
        else:
            self.run.evaluation_end({**self._training_loss(), **metrics})
            control.should_training_stop |= self._has_stopped

    def on_train_end(self, args: object, state: object, control: object, **_: object) -> None:
        self._finish()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_trainer": None, "_training": None}

    def _train(self, train: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        training = self._training = Training(self._trainer)
        run = self._open(training)
        training.is_opening = False
        if training.loaded:
            keywords["resume_from_checkpoint"] = str(training.loaded)
        try:
            return train(*arguments, **keywords)
        finally:
            run.abandon()

    def _run_epoch(self, run_epoch: Callable[..., None], **keywords: Any) -> None:
        trainer, run = self._trainer, self.run
        if not self._is_over():
            run.epoch_begin()
            self._epoch_metrics: dict[str, float] = {}
            self._is_in_epoch = True
            try:
                run_epoch(**keywords)
            finally:
                self._is_in_epoch = False
            if trainer.state.epoch >= run.epoch + 1 or not trainer.control.should_training_stop:
                run.epoch_end({**self._training_loss(), **self._epoch_metrics})
        if trainer.control.should_training_stop or self._is_over():
            trainer.control.should_training_stop = True
            run.checkpoint()

    def _load_random_state(self, load: Callable[[str], None], folder: str) -> None:
        if self.run.resumed_from:
            self._training.restore_random()
        else:
            load(folder)

    def _training_step(
        self, step: Callable[..., Any], *arguments: object, **keywords: object
    ) -> Any:
        loss = step(*arguments, **keywords)
        if self._is_in_epoch and self.run._wants_iterations:
            self._loss = loss if self._loss is None else self._loss + loss
        return loss

    def _training_loss(self) -> dict[str, float]:
        """The one that the Trainer logged last."""
        logs = reversed(self._trainer.state.log_history)
        return next(({"loss": log["loss"]} for log in logs if "loss" in log), {})

    def _is_over(self) -> bool:
        state = self._trainer.state
        return self._has_stopped or state.global_step >= state.max_steps


def _wrap(trainer: object, name: str, around: Callable[..., Any]) -> None:
    method = getattr(trainer, name)
    setattr(trainer, name, functools.wraps(method)(functools.partial(around, method)))
