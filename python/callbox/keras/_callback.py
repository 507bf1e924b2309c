"""The callback for `model.fit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import keras

from .. import _native
from .._adapter import Adapter
from .._run import config
from ._model import ModelTrainer, training_data

if TYPE_CHECKING:
    from .._run import Plugins, StrPath

Logs = dict[str, Any] | None


class Callback(Adapter, keras.callbacks.Callback):
    """Runs plugins under Keras. A resume goes on from the end of an epoch.

    Put it last, so that a checkpoint has what the other callbacks did in that epoch.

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
        hooks = _native.hooks(*config(dir, plugins, work_dir=options.get("work_dir")))
        self._reports_steps = any(hook.startswith("iteration") for hook in hooks)
        if self._reports_steps:
            # Merely having this hook turns off Keras's asynchronous dispatch.
            self.on_train_batch_end = self._end_batch

    def on_train_begin(self, logs: Logs = None) -> None:
        self._trainer.data = training_data()
        run, epochs = self._open(self._trainer), self.params["epochs"]
        is_over = self._is_finished() or run.epoch >= epochs
        self._begin(epochs, self.params.get("steps"), is_over)
        # `stop_training` alone would still train a batch.
        self.model._initial_epoch = epochs if is_over or self._has_stopped else run.epoch

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.model._initial_epoch = None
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
        if model.stop_training and self._batches < (steps or 0):
            return  # It was cut short.
        if model.stop_training and not steps and self._has_stopped:
            return  # It may have been.
        if not self._reports_steps:
            done = steps or self._updates() - self._first_update or self._batches
            run._move_to(epoch, self._first_step + done)
        run.epoch_end(_scalars(logs))
        model.stop_training |= self._has_stopped
        if model.stop_training or epoch + 1 >= self.params["epochs"]:
            # Keras and other callbacks may change the weights before `on_train_end`.
            run.checkpoint()

    def on_train_end(self, logs: Logs = None) -> None:
        self.model._initial_epoch = None
        self._finish()
        self._trainer.data = None

    def _end_batch(self, batch: int, logs: Logs = None) -> None:
        done = min(batch + 1, self.params.get("steps") or batch + 1)
        self.run.iteration_end(_scalars(logs), self._first_step + done)
        if self._has_stopped:
            self.model.stop_training = True

    def _is_finished(self) -> bool:
        return self._has_stopped

    def _updates(self) -> int:
        """Stands in for the number of steps, where Keras does not know it."""
        optimizer = None if self.params.get("steps") else self.model.optimizer
        return int(keras.ops.convert_to_numpy(optimizer.iterations)) if optimizer else 0


def _scalars(logs: Logs) -> dict[str, Any]:
    """A metric may be a vector, as a score for each class is."""
    return {
        name: value
        for name, value in (logs or {}).items()
        if hasattr(value, "__float__") and not tuple(getattr(value, "shape", ()))
    }
