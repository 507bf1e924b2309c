"""The callback for `model.fit`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import keras

from .._adapter import Adapter
from . import _private
from ._answers import VisitAnswers
from ._model import ModelTrainer

if TYPE_CHECKING:
    from .._run import Plugins, StrPath

Logs = dict[str, Any] | None
_BATCH_HOOKS = [
    f"on_{stage}_batch_{edge}" for stage in ("test", "predict") for edge in ("begin", "end")
]


class Callback(Adapter, keras.callbacks.Callback):
    """Runs plugins under Keras. A resume goes on from the end of an epoch.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        signatures: For `tf.saved_model.save`. By default an export has a `serve` endpoint.
        save_options: A `tf.saved_model.SaveOptions` for exports.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    framework = _private.KERAS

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
        self._signatures, self._save_options = signatures, save_options
        self._may_swap = False
        self._answers: Any = None
        watched = self.watched()
        self._reports_steps = any(hook.startswith("iteration") for hook in watched)
        # Merely having a hook for a batch's end turns off Keras's asynchronous dispatch.
        if self._reports_steps:
            self.on_train_batch_end = self._end_batch
        for hook in (each for each in _BATCH_HOOKS if f"keras.{each}" in watched):
            setattr(self, hook, functools.partial(self._announce_batch, hook))

    def on_train_begin(self, logs: Logs = None) -> None:
        listed = _private.calling_list()
        if listed is None:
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
        if self._may_swap and self._is_fitting():
            self._trainer.validated = self._trainer.weights()
        self._visit_unless_fitting("test")
        self._announce("on_test_begin", logs)

    def on_test_end(self, logs: Logs = None) -> None:
        self._announce("on_test_end", logs)
        self.close_visit()

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._visit_unless_fitting("predict")
        self._announce("on_predict_begin", logs)

    def on_predict_end(self, logs: Logs = None) -> None:
        self._announce("on_predict_end", logs)
        self.close_visit()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        _private.start_from_epoch(self.model, None)
        self._trainer.validated = None
        self._first_step, self._first_update, self._batches = self.run.step, self._updates(), 0
        self._stride = self.model.steps_per_execution
        self.run.move_to(epoch, self.run.step)
        self.run.epoch_begin()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batches = batch + self._stride
        if self._reports_steps:
            self.run.iteration_begin()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        run, model, steps = self.run, self.model, self.params.get("steps")
        # Without a length, a plugin's stop may have cut it short.
        if model.stop_training and (self._batches < steps if steps else self.run.should_stop):
            self._announce("on_epoch_end", logs)
            return
        if not self._reports_steps:
            done = steps or self._updates() - self._first_update or self._batches
            run.move_to(epoch, self._first_step + done)
        self._trainer.forget_validated_if_same()
        run.declare_directions(_directions(model))
        self._trainer.answerer().ending = epoch, {} if logs is None else logs
        run.epoch_end(_scalars(logs))
        self._trainer.answerer().ending = None
        model.stop_training |= self.run.should_stop
        if model.stop_training or epoch + 1 >= self.params["epochs"]:
            # Keras and other callbacks may change the weights before `on_train_end`.
            run.checkpoint()

    def on_train_end(self, logs: Logs = None) -> None:
        _private.start_from_epoch(self.model, None)
        self._trainer.validated, self._trainer.is_ending = None, True
        self.run.train_end()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_trainer": None, "_answers": None}

    def _start(self, others: list[Any]) -> None:
        _private.check(self.model)
        # A look at these during an epoch would keep that epoch's pipeline alive.
        fit = _private.fit_variables()
        _private.refuse_bad_validation_data(fit)
        self._trainer = self._make_trainer(fit, others)
        self._answers = self._trainer.answerer()
        run = self.open_attempt(self._trainer)
        with run.guarded():
            self._begin(fit)

    def _make_trainer(self, fit: dict[str, Any], others: list[Any]) -> ModelTrainer:
        return ModelTrainer(self, fit, others, self._signatures, self._save_options)

    def _begin(self, fit: dict[str, Any]) -> None:
        run, model, epochs = self.run, self.model, self.params["epochs"]
        if run.wants_gradients:
            run.hold(self._trainer.answerer().watching_gradients())
        if not run.resumed_from:
            run.move_to(fit.get("initial_epoch", 0), run.step)
        run.plan(epochs, self._had_stopped_early)
        self._trainer.extra_state.restore(is_early=True)
        if run.resumed_from and not run.is_over:
            self._trainer.data.catch_up(run.epoch)
        self._trainer.extra_state.restore()
        run.warn_if_steps_are_wanted("Keras resumes only from an epoch's end")
        run.begin(self.params.get("steps"))
        # `stop_training` alone would still train a batch.
        _private.start_from_epoch(model, epochs if run.is_over else run.epoch)
        _private.close_if_fit_raises(run, model, fit)

    def _is_fitting(self) -> bool:
        """`evaluate` calls some of the same hooks outside a `fit`."""
        return self._attempt is not None and not self._attempt.closed

    def _end_batch(self, batch: int, logs: Logs = None) -> None:
        # With `steps_per_execution`, `batch` is the first of them in some releases, not the last.
        done = min(self._batches, self.params.get("steps") or self._batches)
        self.run.iteration_end(_scalars(logs), self._first_step + done)
        if self.run.should_stop:
            self.model.stop_training = True

    def _visit_unless_fitting(self, stage: str) -> None:
        if not self._is_fitting():
            self._answers = VisitAnswers(self)
            parts = "begin", "batch_begin", "batch_end", "end"
            self.open_visit([f"keras.on_{stage}_{part}" for part in parts], self._answers)

    def _announce_batch(self, hook: str, batch: int, logs: Logs = None) -> None:
        self._answers.arguments = {"batch": batch, "logs": logs}
        try:
            self._announce(hook, logs)
        finally:
            self._answers.arguments = {}

    def _announce(self, hook: str, logs: Logs) -> None:
        """Tells plugins of a hook that has no counterpart in callbox."""
        run = self._attempt if self._is_fitting() else self._visit
        if run and run.wants_events:
            values = {name: float(value) for name, value in _scalars(logs).items()}
            added = run.announce(f"keras.{hook}", values)
            if logs is not None:
                logs.update({name: added[name] for name in added if name not in logs})

    def _had_stopped_early(self) -> bool:
        """Keras's own early stop stands, until the script gives it more patience."""
        others = self._trainer.state_roots().values()
        stoppers = (each for each in others if isinstance(each, keras.callbacks.EarlyStopping))
        return any(each.stopped_epoch and each.wait >= each.patience for each in stoppers)

    def _updates(self) -> int:
        """Stands in for the number of steps, where Keras does not know it."""
        optimizer = None if self.params.get("steps") else self.model.optimizer
        return int(keras.ops.convert_to_numpy(optimizer.iterations)) if optimizer else 0


def _may_swap_weights(callback: object) -> bool:
    """As `SwapEMAWeights` does, which shows validation other weights than those in training."""
    hook = getattr(type(callback), "on_test_begin", None)
    is_quiet = isinstance(callback, keras.callbacks.ProgbarLogger | keras.callbacks.TensorBoard)
    quiet_hooks = keras.callbacks.Callback.on_test_begin, Callback.on_test_begin
    return not is_quiet and hook not in quiet_hooks


def _directions(model: Any) -> dict[str, bool]:
    metrics = (each for metric in model.metrics for each in getattr(metric, "metrics", [metric]))
    return {
        prefix + metric.name: is_higher_better
        for metric in metrics
        if (is_higher_better := _private.is_higher_better(metric)) is not None
        for prefix in ("", "val_")
    }


def _scalars(logs: Logs) -> dict[str, Any]:
    """A metric may be a vector, as a score for each class is."""
    return {
        name: value
        for name, value in (logs or {}).items()
        if hasattr(value, "__float__") and not tuple(getattr(value, "shape", ()))
    }
