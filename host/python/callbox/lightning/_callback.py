"""The callback for `Trainer.fit`."""

from __future__ import annotations

import importlib
import importlib.util
import math
import signal
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._adapter import Adapter, Wrappers, relayed, require
from ._answers import FitAnswers
from ._facts import Facts
from ._fit import FILE, Fit, is_a
from ._relay import HOOKS, Relay

if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Base
else:
    # The same code is published under two names, and each Trainer takes only its own callbacks.
    _names = ("lightning.pytorch", "pytorch_lightning")
    _found = [name for name in _names if importlib.util.find_spec(name.partition(".")[0])]
    _bases = tuple(importlib.import_module(name).Callback for name in _found or _names)
    _Base = type("_Base", _bases, {})

_FINDERS = ("LearningRateFinder", "BatchSizeFinder")


@relayed(HOOKS)
class Callback(Adapter, _Base):
    """Runs plugins under `Trainer.fit`. A resume goes on from any optimizer step.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    _fit: Fit | None = None
    """None outside a fit, and in one that is only a trial."""
    _relay: Relay | None = None

    def setup(self, trainer: Any, pl_module: object, stage: str) -> None:
        self._release()
        is_tuning = any(is_a(c, *_FINDERS) and c._early_exit for c in trainer.callbacks)
        if stage != "fit" or trainer.fast_dev_run or is_tuning:
            return
        require("lightning", trainer, "_checkpoint_connector", "_signal_connector")
        # Last, it sees what the others have logged and done to the weights.
        trainer.callbacks = [*(each for each in trainer.callbacks if each is not self), self]
        self._wrappers = Wrappers("lightning")
        self._wrappers.add(trainer._checkpoint_connector, "resume_start", self._open_for(trainer))

    def on_fit_start(self, trainer: Any, pl_module: object) -> None:
        if not self._fit:
            return
        self._fit.start()
        self._answers.take_up_optimizers()
        self._has_begun = self._is_in_step = False
        loop = trainer.fit_loop
        self._wrappers.add(loop, "run", self._run_loop)
        # No hook comes after the schedulers have stepped and the batch or epoch has been counted.
        self._wrappers.add(loop.epoch_loop, "on_advance_end", self._end_batch)
        self._wrappers.add(loop, "on_advance_end", self._end_epoch)
        monitors = (each for each in trainer.callbacks if is_a(each, "EarlyStopping", "Checkpoint"))
        self.run._declare_directions(
            {
                each.monitor: each.mode == "max"
                for each in monitors
                if getattr(each, "monitor", None)
            }
        )

    def on_train_start(self, trainer: Any, pl_module: object) -> None:
        if not self._fit:
            return
        self._has_begun = True
        if self.run.resumable:
            self._fit.refuse_what_cannot_resume()
        earlier = trainer._signal_connector._original_handlers.get(signal.SIGTERM)
        is_main = threading.current_thread() is threading.main_thread()
        if self.run.resumable and is_main and earlier is not None:
            # Lightning's own handler would end the process with status 0.
            signal.signal(signal.SIGTERM, earlier)
        if self.run.resumable and not self._fit.position.can_resume_inside_epochs():
            self._warn_if_steps_are_wanted(
                "a `training_step` that takes `dataloader_iter` resumes only from an epoch's end"
            )
        steps = trainer.num_training_batches / trainer.accumulate_grad_batches
        steps = math.ceil(steps) if steps < math.inf else None
        self._begin(_epochs(trainer), steps, _is_over(trainer))
        if not self.run.resumed_from:
            self.run._move_to(trainer.current_epoch, trainer.global_step)

    def on_train_epoch_start(self, trainer: Any, pl_module: object) -> None:
        if self._fit:
            self.run._move_to(trainer.current_epoch, trainer.global_step)
            self.run.epoch_begin()
            self._is_in_step = False

    def on_train_batch_start(self, trainer: Any, *_: object, **__: object) -> None:
        if self._fit and not self._is_in_step:
            self._is_in_step, self._fit.validated = True, None
            self.run.iteration_begin()

    def on_before_optimizer_step(self, trainer: Any, pl_module: object, optimizer: Any) -> None:
        if self._fit and self._answers.wants_gradients:
            self._answers.note_gradients(optimizer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: object, outputs: Any, *_: object, **__: object
    ) -> None:
        if not self._fit or trainer.global_step == self.run.step:
            return  # Gradients may be accumulating.
        metrics = None
        if self.run._wants_iterations:
            metrics = {"loss": outputs.get("loss") if isinstance(outputs, Mapping) else outputs}
            # LearningRateMonitor puts these there itself.
            shown = trainer.callback_metrics.items()
            metrics.update((name, value) for name, value in shown if name.startswith("lr-"))
            metrics.update(trainer._results.metrics(on_step=True)["callback"])
        self._is_in_step = False
        self.run.iteration_end(metrics, trainer.global_step)
        trainer.should_stop |= self._has_stopped

    def on_validation_start(self, trainer: Any, pl_module: object) -> None:
        if self._fit and not trainer.sanity_checking:
            self._shown = dict(trainer.callback_metrics)
            self._is_first_batch = True

    def on_validation_batch_start(self, trainer: Any, *_: object, **__: object) -> None:
        if self._fit and not trainer.sanity_checking and self._is_first_batch:
            self._is_first_batch = False
            self._fit.note_validated_weights()

    def on_validation_end(self, trainer: Any, pl_module: object) -> None:
        if not self._fit or trainer.sanity_checking:
            return
        shown = trainer.callback_metrics.items()
        metrics = {name: value for name, value in shown if value is not self._shown.get(name)}
        self._fit.position.validated_at.update(dict.fromkeys(metrics, trainer.global_step))
        self._declare_directions(trainer.fit_loop.epoch_loop.val_loop._results)
        if not trainer.fit_loop.epoch_loop._num_ready_batches_reached():
            self.run.evaluation_end(metrics)
            trainer.should_stop |= self._has_stopped

    def on_train_end(self, trainer: Any, pl_module: object) -> None:
        if self._fit:
            self._fit.end()
            self._finish()

    def teardown(self, trainer: Any, pl_module: object, stage: str) -> None:
        self._release()

    def on_exception(self, trainer: Any, *_: object, **__: object) -> None:
        self._release()

    def __getstate__(self) -> dict[str, Any]:
        live = "_fit", "_answers", "_relay", "_wrappers"
        return {**super().__getstate__(), **dict.fromkeys(live)}

    def _open_for(self, trainer: Any) -> Callable[..., None]:
        def open(read: Callable[..., None], path: object = None, **options: Any) -> None:
            """Lightning comes here to read `ckpt_path`, and then restores all in its own order."""
            self._wrappers.remove()
            fit = Fit(trainer, self._wrappers)
            self._answers = FitAnswers(fit)
            facts = Facts(trainer)
            run = self._open(fit, self._answers, facts)
            self._fit, self._relay = fit, Relay(run, facts)
            if not run.resumed_from:
                read(path, **options)
            else:
                read(fit.checkpoint / FILE, weights_only=False)
                # The rate that it found comes back with the optimizer.
                others = (each for each in trainer.callbacks if not is_a(each, _FINDERS[0]))
                trainer.callbacks = list(others)
            fit.follow(run)
            if trainer.strategy.restore_checkpoint_after_setup:
                # A strategy that shards the model comes here only after this hook.
                self.on_fit_start(trainer, trainer.lightning_module)

        return open

    def _run_loop(self, run_loop: Callable[[], None]) -> None:
        assert self._fit
        trainer = self._fit.trainer
        trainer.should_stop |= self._has_stopped or self._fit.had_stopped_early()
        self._fit.position.rebuild_loaders()
        run_loop()
        if not self._has_begun and self.run.resumed_from:
            # Lightning skips these when nothing is left to train, but they may change the model,
            # as when an average of the weights takes their place.
            for each in trainer.callbacks:
                if is_a(each, "StochasticWeightAveraging"):
                    # It notes this in its last epoch, to put it back at the end.
                    each._accumulate_grad_batches = trainer.accumulate_grad_batches
            trainer.fit_loop.on_run_start()
            if self.run.batch:
                # The last checkpoint came before Lightning ended the epoch that was cut short.
                self.run.announce("lightning.on_train_epoch_end")
            trainer.fit_loop.on_run_end()
        elif not self._has_begun:
            self._begin(_epochs(trainer), None, True)
            self._finish()

    def _end_batch(self, end_batch: Callable[..., None], *arguments: object) -> None:
        end_batch(*arguments)
        assert self._fit
        trainer = self._fit.trainer
        is_last = trainer.fit_loop.epoch_loop._num_ready_batches_reached()
        if self._is_in_step or is_last or not self._fit.position.can_resume_inside_epochs():
            return
        if _is_over(trainer):
            self.run.checkpoint()
        else:
            self.run.resume_point()

    def _end_epoch(self, end_epoch: Callable[[], None]) -> None:
        assert self._fit
        trainer, validated_at = self._fit.trainer, self._fit.position.validated_at
        is_whole = trainer.fit_loop.epoch_loop._num_ready_batches_reached() or not _is_over(trainer)
        end_epoch()
        if not is_whole:
            return
        # Lightning goes on showing a validation's metrics after the step that they belong to.
        step, shown = trainer.global_step, trainer.callback_metrics.items()
        self._declare_directions(trainer.fit_loop.epoch_loop._results)
        self.run.epoch_end({n: value for n, value in shown if validated_at.get(n, step) == step})
        trainer.should_stop |= self._has_stopped
        if _is_over(trainer):
            # Other callbacks may change the weights before `on_train_end`.
            self.run.checkpoint()

    def _declare_directions(self, results: Any) -> None:
        """A torchmetrics metric knows which way it improves."""
        directions = {}
        for result in results.values():
            if (is_higher_better := getattr(result.value, "higher_is_better", None)) is not None:
                names = results._forked_name(result, on_step=False)
                directions.update(dict.fromkeys(names, is_higher_better))
        self.run._declare_directions(directions)

    def _release(self) -> None:
        if wrappers := getattr(self, "_wrappers", None):
            wrappers.remove()
        if self._fit:
            self._fit.close()
            self._fit = self._relay = None
            self.run.abandon()


def _epochs(trainer: Any) -> int | None:
    return None if trainer.max_epochs in (None, -1) else int(trainer.max_epochs)


def _is_over(trainer: Any) -> bool:
    epochs = _epochs(trainer)
    return bool(
        (trainer.should_stop and trainer.fit_loop._can_stop_early)
        or 0 <= trainer.max_steps <= trainer.global_step
        or (epochs is not None and epochs <= trainer.current_epoch)
    )
