"""The callback for `model.fit`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import keras

from .. import _native
from .._adapter import Adapter, caller_variables, require
from .._answers import Answers
from .._run import config
from ._answers import ModelAnswers
from ._data import TrainingData
from ._facts import Facts
from ._model import ModelTrainer
from ._natives import Natives

if TYPE_CHECKING:
    from .._run import Plugins, StrPath

Logs = dict[str, Any] | None


class Callback(Adapter, keras.callbacks.Callback):
    """Runs plugins under Keras. A resume goes on from the end of an epoch.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        signatures: For `tf.saved_model.save`. By default an export has a `serve` endpoint.
        save_options: A `tf.saved_model.SaveOptions` for exports.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    def __init__(
        self,
        dir: StrPath | None,
        plugins: Plugins,
        *,
        signatures: object = None,
        save_options: object = None,
        **options: Any,
    ) -> None:
        super().__init__(dir, plugins, **options)
        self._trainer = ModelTrainer(self, signatures, save_options)
        self._may_swap = False
        self._reports_steps = _wants_steps(dir, plugins, options.get("work_dir"))
        if self._reports_steps:
            # Merely having this hook turns off Keras's asynchronous dispatch.
            self.on_train_batch_end = self._end_batch

    def on_train_begin(self, logs: Logs = None) -> None:
        listed = (caller_variables("keras", "on_train_begin") or {}).get("self")
        if not isinstance(listed, keras.callbacks.CallbackList):
            self._may_swap = False
            self._start([])
            return
        others = [each for each in listed.callbacks if each is not self]
        is_alone = not any(isinstance(each, Callback) for each in others)
        if is_alone and listed.callbacks[-1] is not self:
            # The others reset their state here, and a checkpoint must have what they did in each
            # epoch. So this joins the end of the list that Keras is going through, and stays last.
            listed.callbacks.append(self)
            listed.callbacks = [*others, self]
            return
        self._may_swap = any(_may_swap_weights(each) for each in others)
        self._start(others)

    def on_test_begin(self, logs: Logs = None) -> None:
        if self._may_swap and self._trainer.data:
            self._trainer.validated = self._trainer.weights()
        self._announce("on_test_begin", logs)

    def on_test_end(self, logs: Logs = None) -> None:
        self._announce("on_test_end", logs)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.model._initial_epoch, self._trainer.validated = None, None
        self._first_step, self._first_update, self._batches = self.run.step, self._updates(), 0
        self._stride = self.model.steps_per_execution
        self.run._move_to(epoch, self.run.step)
        self.run.epoch_begin()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batches = batch + self._stride
        if self._reports_steps:
            self.run.iteration_begin()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        run, model, steps = self.run, self.model, self.params.get("steps")
        # Without a length, a plugin's stop may have cut it short.
        if model.stop_training and (self._batches < steps if steps else self._has_stopped):
            self._announce("on_epoch_end", logs)
            return
        if not self._reports_steps:
            done = steps or self._updates() - self._first_update or self._batches
            run._move_to(epoch, self._first_step + done)
        self._trainer.forget_validated_if_same()
        run._declare_directions(_directions(model))
        self._answers.ending = epoch, {} if logs is None else logs
        run.epoch_end(_scalars(logs))
        self._answers.ending = None
        model.stop_training |= self._has_stopped
        if model.stop_training or epoch + 1 >= self.params["epochs"]:
            # Keras and other callbacks may change the weights before `on_train_end`.
            run.checkpoint()

    def on_train_end(self, logs: Logs = None) -> None:
        self.model._initial_epoch = None
        self._trainer.validated, self._trainer.is_ending = None, True
        self._finish()
        self._answers.close()
        self._trainer.data = None
        del self._answers, vars(self._trainer)["callbox_answers"]

    def _start(self, others: list[Any]) -> None:
        trainer, epochs = self._trainer, self.params["epochs"]
        require("keras", self.model, "_initial_epoch")
        trainer.data, trainer.natives = TrainingData(), Natives.among(others)
        trainer.length, trainer.validated, trainer.is_ending = epochs, None, False
        if earlier := vars(self).get("_answers"):
            earlier.close()  # Its fit raised an exception.
        self._answers = ModelAnswers(trainer, caller_variables("keras", "fit") or {})
        run = self._open(trainer, self._answers, Facts(self))
        is_over = self._is_finished() or run.epoch >= epochs
        if run.resumed_from and not is_over:
            trainer.data.catch_up(run.epoch)
        self._warn_if_steps_are_wanted("Keras resumes only from an epoch's end")
        self._begin(epochs, self.params.get("steps"), is_over)
        # `stop_training` alone would still train a batch.
        self.model._initial_epoch = epochs if is_over or self._has_stopped else run.epoch

    def _end_batch(self, batch: int, logs: Logs = None) -> None:
        # With `steps_per_execution`, `batch` is the first of them in some releases, not the last.
        done = min(self._batches, self.params.get("steps") or self._batches)
        self.run.iteration_end(_scalars(logs), self._first_step + done)
        if self._has_stopped:
            self.model.stop_training = True

    def _announce(self, hook: str, logs: Logs) -> None:
        """Tells plugins of a hook of `fit` that has no counterpart in callbox."""
        if self._trainer.data and not self.run.closed and self.run._wants_events:
            values = {name: float(value) for name, value in _scalars(logs).items()}
            added = self.run.announce(f"keras.{hook}", values)
            if logs is not None:
                logs.update({name: added[name] for name in added if name not in logs})

    def _is_finished(self) -> bool:
        return self._has_stopped or self._trainer.natives.had_stopped_early()

    def _updates(self) -> int:
        """Stands in for the number of steps, where Keras does not know it."""
        optimizer = None if self.params.get("steps") else self.model.optimizer
        return int(keras.ops.convert_to_numpy(optimizer.iterations)) if optimizer else 0


def _wants_steps(dir: StrPath | None, plugins: Plugins, work_dir: object) -> bool:
    if not isinstance(plugins, str | os.PathLike):
        plugins = Answers(None, None).hand_over(plugins)
    # A metric may yet say which way it improves, and there is no model to ask until `fit`.
    hooks = _native.hooks(*config(dir, plugins, work_dir=work_dir), declares_directions=True)
    return any(hook.startswith("iteration") for hook in hooks)


def _may_swap_weights(callback: object) -> bool:
    """As `SwapEMAWeights` does, which shows validation other weights than those in training."""
    hook = getattr(type(callback), "on_test_begin", None)
    is_quiet = isinstance(callback, keras.callbacks.ProgbarLogger | keras.callbacks.TensorBoard)
    quiet_hooks = keras.callbacks.Callback.on_test_begin, Callback.on_test_begin
    return not is_quiet and hook not in quiet_hooks


def _directions(model: Any) -> dict[str, bool]:
    metrics = (each for metric in model.metrics for each in getattr(metric, "metrics", [metric]))
    return {
        prefix + metric.name: metric._direction == "up"
        for metric in metrics
        if getattr(metric, "_direction", None)
        for prefix in ("", "val_")
    }


def _scalars(logs: Logs) -> dict[str, Any]:
    """A metric may be a vector, as a score for each class is."""
    return {
        name: value
        for name, value in (logs or {}).items()
        if hasattr(value, "__float__") and not tuple(getattr(value, "shape", ()))
    }
