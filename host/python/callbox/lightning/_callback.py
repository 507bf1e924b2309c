"""The callback for `Trainer.fit`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import signal
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._adapter import Adapter, relayed
from .._framework import Patch
from . import _private
from ._answers import VisitAnswers
from ._best import BestModel
from ._private import is_a
from ._relay import HOOKS, HOOKS_BY_STAGE, Relay
from ._training import Training

if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Base
else:
    # The same code is published under two names, and each Trainer takes only its own callbacks.
    _names = ("lightning.pytorch", "pytorch_lightning")
    _found = [name for name in _names if importlib.util.find_spec(name.partition(".")[0])]
    _bases = tuple(importlib.import_module(name).Callback for name in _found or _names)
    _Base = type("_Base", _bases, {})


@relayed(HOOKS)
class Callback(Adapter, _Base):
    """Runs plugins under `Trainer.fit`. A resume goes on from any optimizer step.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    framework = _private.LIGHTNING
    _training: Training | None = None
    """None outside a fit, and in one that is only a trial."""
    _relay: Relay | None = None
    _opener: Patch | None = None
    """Waits, from `setup` on, for the moment to open the run."""
    _best: BestModel | None = None

    def setup(self, trainer: Any, pl_module: object, stage: str) -> None:
        self._release()
        if self._best and stage != "fit":
            self._best.load_if_wanted()
        elif self._best:
            self._best.remove()
            self._best = None
        if stage != "fit" and not _private.is_tuning(trainer):
            self._begin_visit(trainer, stage)
        if stage != "fit" or trainer.fast_dev_run or _private.is_tuning(trainer):
            return
        _private.check(trainer)
        # As the last callback, this one sees what the others have logged and done to the weights.
        trainer.callbacks = [*(each for each in trainer.callbacks if each is not self), self]
        connector = _private.checkpoint_connector(trainer)
        open_run = functools.partial(self._open_run, trainer)
        self._opener = self.framework.patch_for_good(connector, "resume_start", open_run)

    def on_fit_start(self, trainer: Any, pl_module: object) -> None:
        if not self._training:
            return
        self._training.start()
        self._answers.take_up_optimizers()
        self._has_begun = self._is_in_step = False
        loop = trainer.fit_loop
        self.run.patch(loop, "run", self._run_loop)
        # No hook comes after the schedulers have stepped and the batch or epoch has been counted.
        self.run.patch(loop.epoch_loop, "on_advance_end", self._end_batch)
        self.run.patch(loop, "on_advance_end", self._end_epoch)
        monitors = (each for each in trainer.callbacks if is_a(each, "EarlyStopping", "Checkpoint"))
        self.run.declare_directions(
            {
                each.monitor: each.mode == "max"
                for each in monitors
                if getattr(each, "monitor", None)
            }
        )

    def on_train_start(self, trainer: Any, pl_module: object) -> None:
        if not self._training:
            return
        self._has_begun = True
        if self.run.resumable:
            self._training.refuse_what_cannot_resume()
        earlier = _private.earlier_sigterm_handler(trainer)
        is_main = threading.current_thread() is threading.main_thread()
        if self.run.resumable and is_main and earlier is not None:
            # Lightning's own handler would end the process with status 0.
            signal.signal(signal.SIGTERM, earlier)
        if self.run.resumable and not self._training.position.can_resume_inside_epochs():
            self.run.warn_if_steps_are_wanted(
                "a `training_step` that takes `dataloader_iter` resumes only from an epoch's end"
            )
        steps = trainer.num_training_batches / trainer.accumulate_grad_batches
        steps = math.ceil(steps) if steps < math.inf else None
        self.run.begin(steps)
        self._answers.objects.forget_sanity_check()
        if not self.run.resumed_from:
            self.run.move_to(trainer.current_epoch, trainer.global_step)

    def on_train_epoch_start(self, trainer: Any, pl_module: object) -> None:
        if self._training:
            self.run.move_to(trainer.current_epoch, trainer.global_step)
            self.run.epoch_begin()
            self._is_in_step = False

    def on_train_batch_start(self, trainer: Any, *_: object, **__: object) -> None:
        if self._training and not self._is_in_step:
            self._is_in_step, self._training.validated = True, None
            self.run.iteration_begin()

    def on_before_optimizer_step(self, trainer: Any, pl_module: object, optimizer: Any) -> None:
        if self._training and self.run.wants_gradients:
            self._answers.note_gradients(optimizer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: object, outputs: Any, *_: object, **__: object
    ) -> None:
        if not self._training or trainer.global_step == self.run.step:
            return  # Gradients may be accumulating.
        metrics = None
        if self.run.wants_iterations:
            metrics = {"loss": outputs.get("loss") if isinstance(outputs, Mapping) else outputs}
            # LearningRateMonitor puts these there itself.
            shown = trainer.callback_metrics.items()
            metrics.update((name, value) for name, value in shown if name.startswith("lr-"))
            metrics.update(_private.step_metrics(trainer))
        self._is_in_step = False
        self.run.iteration_end(metrics, trainer.global_step)
        trainer.should_stop |= self.run.should_stop

    def on_validation_start(self, trainer: Any, pl_module: object) -> None:
        if self._training and not trainer.sanity_checking:
            self._shown = dict(trainer.callback_metrics)
            self._is_first_batch = True

    def on_validation_batch_start(self, trainer: Any, *_: object, **__: object) -> None:
        if self._training and not trainer.sanity_checking and self._is_first_batch:
            self._is_first_batch = False
            self._training.note_validated_weights()

    def on_validation_end(self, trainer: Any, pl_module: object) -> None:
        if not self._training or trainer.sanity_checking:
            return
        shown = trainer.callback_metrics.items()
        metrics = {name: value for name, value in shown if value is not self._shown.get(name)}
        self._training.position.validated_at.update(dict.fromkeys(metrics, trainer.global_step))
        self.run.declare_directions(_private.directions(_private.validation_results(trainer)))
        if not _private.is_at_epoch_end(trainer):
            self.run.evaluation_end(metrics)
            trainer.should_stop |= self.run.should_stop

    def on_train_end(self, trainer: Any, pl_module: object) -> None:
        if self._training:
            self._training.end()
            self.run.train_end()
            self._best = BestModel.find(self._training, self.run.dir)

    def teardown(self, trainer: Any, pl_module: object, stage: str) -> None:
        if self._visit:
            self._visit.announce("lightning.teardown", {"stage": _word(stage)})
        self._release()

    def on_exception(self, trainer: Any, pl_module: object, exception: BaseException) -> None:
        self.close_attempt(exception)
        self._release()

    def __getstate__(self) -> dict[str, Any]:
        live = "_training", "_answers", "_relay", "_opener", "_best"
        return {**super().__getstate__(), **dict.fromkeys(live)}

    def _begin_visit(self, trainer: Any, stage: str) -> None:
        answers = VisitAnswers(trainer)
        events = [f"lightning.{hook}" for hook in HOOKS_BY_STAGE[_word(stage)]]
        if visit := self.open_visit(events, answers, trainer.global_rank, trainer.world_size):
            self._relay = Relay(visit, answers.objects)
            visit.announce("lightning.setup", {"stage": _word(stage)})

    def _open_run(
        self, trainer: Any, read: Callable[..., None], path: object = None, **options: Any
    ) -> None:
        """Lightning comes here to read `ckpt_path`, and then restores all in its own order."""
        self._release()
        training = Training(trainer)
        run = self.open_attempt(training)
        self._training, self._answers = training, training.answerer()
        self._relay = Relay(run, self._answers.objects)
        if not run.resumed_from:
            read(path, **options)
        else:
            training.read_checkpoint(run, read)
            # The rate that the finder found comes back with the optimizer.
            trainer.callbacks = [c for c in trainer.callbacks if not is_a(c, "LearningRateFinder")]
        training.follow(run)
        if trainer.strategy.restore_checkpoint_after_setup:
            # A strategy that shards the model comes here only after this hook.
            self.on_fit_start(trainer, trainer.lightning_module)

    def _run_loop(self, run_loop: Callable[[], None]) -> None:
        assert self._training
        trainer = self._training.trainer
        trainer.should_stop |= self.run.should_stop or self._training.had_stopped_early()
        self.run.plan(_epochs(trainer), functools.partial(_is_over, trainer))
        if trainer.reload_dataloaders_every_n_epochs:
            # How the loaders are made may depend on what training has changed.
            self._training.extra_state.restore(is_early=True)
        self._training.position.rebuild_loaders()
        run_loop()
        if not self._has_begun and self.run.resumed_from:
            # Lightning skips these when nothing is left to train, but they may change the model,
            # as when an average of the weights takes their place.
            _private.prepare_weight_averaging_to_end(trainer)
            trainer.fit_loop.on_run_start()
            if self.run.batch:
                # The last checkpoint came before Lightning ended the epoch that was cut short.
                self.run.announce("lightning.on_train_epoch_end")
            trainer.fit_loop.on_run_end()
        elif not self._has_begun:
            self.run.begin()
            self.run.train_end()

    def _end_batch(self, end_batch: Callable[..., None], *arguments: object) -> None:
        end_batch(*arguments)
        assert self._training
        trainer = self._training.trainer
        is_last = _private.is_at_epoch_end(trainer)
        if self._is_in_step or is_last or not self._training.position.can_resume_inside_epochs():
            return
        if _is_over(trainer):
            self.run.checkpoint()
        elif self._training.can_save_now():
            self.run.resume_point()

    def _end_epoch(self, end_epoch: Callable[[], None]) -> None:
        assert self._training
        trainer, validated_at = self._training.trainer, self._training.position.validated_at
        is_whole = _private.is_at_epoch_end(trainer) or not _is_over(trainer)
        end_epoch()
        if not is_whole:
            return
        # Lightning goes on showing a validation's metrics after the step that they belong to.
        step, shown = trainer.global_step, trainer.callback_metrics.items()
        self.run.declare_directions(_private.directions(_private.training_results(trainer)))
        self.run.epoch_end({n: value for n, value in shown if validated_at.get(n, step) == step})
        trainer.should_stop |= self.run.should_stop
        if _is_over(trainer):
            # Other callbacks may change the weights before `on_train_end`.
            self.run.checkpoint()

    def _release(self) -> None:
        if self._opener:
            self._opener.remove()
        self._training = self._relay = self._opener = None
        self.close_attempt()


def _word(stage: Any) -> str:
    """Lightning gives a member of an enum."""
    return str(getattr(stage, "value", stage))


def _epochs(trainer: Any) -> int | None:
    return None if trainer.max_epochs in (None, -1) else int(trainer.max_epochs)


def _is_over(trainer: Any) -> bool:
    epochs = _epochs(trainer)
    return bool(
        (trainer.should_stop and _private.may_stop_early(trainer))
        or 0 <= trainer.max_steps <= trainer.global_step
        or (epochs is not None and epochs <= trainer.current_epoch)
    )
