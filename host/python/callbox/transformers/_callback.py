"""The callback for `transformers.Trainer`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import transformers

from .._adapter import Adapter, relayed
from .._errors import UsageError
from .._log import warn_inexact
from ..torch._reader import Tracked
from . import _private
from ._answers import Objects, added_names
from ._metrics import Metrics
from ._relay import EVALUATION_HOOKS, HOOKS, Relay
from ._training import Training


@relayed(HOOKS)
class Callback(Adapter, transformers.TrainerCallback):
    """Runs plugins under `Trainer.train`. A resume goes on from any optimizer step.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    framework = _private.TRANSFORMERS
    _trainer: Any = None
    _relay: Relay | None = None
    _is_in_epoch = False
    _batches: Iterator[Any] | None = None

    def attach(self, trainer: transformers.Trainer) -> None:
        """Adds this to a Trainer that was made without it."""
        if self not in trainer.callback_handler.callbacks:
            trainer.add_callback(self)
        if trainer is not self._trainer:
            _private.check(trainer)
            self._trainer = trainer
            # No hook comes before the Trainer reads a checkpoint.
            self.framework.patch_for_good(trainer, _private.TRAINING_LOOP, self._train)
            for method in ("evaluate", "predict"):
                self.framework.patch_for_good(trainer, method, self._evaluate)

    def on_init_end(self, args: object, state: object, control: object, **_: object) -> None:
        if trainer := _private.trainer_being_made():
            self.attach(trainer)

    def on_train_begin(self, args: Any, state: Any, control: object, **_: object) -> None:
        if self._trainer is None:
            raise UsageError("give this callback to `Trainer(callbacks=...)`, or call `attach`")
        run = self.run
        self._metrics = Metrics(state.log_history, added_names(state))
        self._answers.take_up_optimizers()
        self._training.begin(run)
        if not run.resumed_from:
            run.move_to(int(state.epoch or 0), state.global_step)
        if name := args.metric_for_best_model:
            name = name if name.startswith("eval_") else f"eval_{name}"
            run.declare_directions({name: bool(args.greater_is_better)})
        run.plan(state.num_train_epochs, self._is_done)
        run.begin()
        self._relay = Relay(self._trainer, run, self._answers.objects)

    def on_step_begin(self, args: object, state: object, control: object, **_: object) -> None:
        self._loss: Any = None
        self.run.iteration_begin()

    def on_pre_optimizer_step(
        self, args: object, state: object, control: object, **_: object
    ) -> None:
        if self.run.wants_gradients:
            self._answers.note_unclipped_gradients()

    def on_step_end(self, args: object, state: object, control: Any, **_: object) -> None:
        # What the Trainer is about to log, such as the gradient's norm, belongs to this iteration.
        if not control.should_log:
            self._end_iteration()

    def on_log(
        self, args: object, state: object, control: object, logs: dict[str, Any], **_: object
    ) -> None:
        if self._is_in_epoch:
            self._metrics.add_log(logs)
            if "loss" in logs:
                self._end_iteration()

    def on_evaluate(
        self, args: object, state: object, control: object, metrics: dict[str, Any], **_: object
    ) -> None:
        if self._is_in_epoch:
            self._metrics.add_evaluation(metrics)

    def on_train_end(self, args: object, state: object, control: object, **_: object) -> None:
        self._relay = None
        self.run.train_end()

    def __getstate__(self) -> dict[str, Any]:
        live = "_trainer", "_training", "_answers", "_batches", "_relay"
        return {**super().__getstate__(), **dict.fromkeys(live)}

    def _train(self, train: Callable[..., Any], *arguments: object, **keywords: Any) -> Any:
        # Ray's search trains a pickled copy of the Trainer.
        trainer = self._trainer = getattr(train, "__self__", self._trainer)
        if self not in trainer.callback_handler.callbacks:
            return train(*arguments, **keywords)
        self._training = Training(trainer, keywords.get("trial"))
        self._answers = self._training.answerer()
        run = self.open_attempt(self._training)
        evaluates_on_start = trainer.args.eval_on_start
        try:
            if run.resumed_from:
                keywords["resume_from_checkpoint"] = str(self._training.checkpoint)
                trainer.args.eval_on_start = False
                self._training.resume(run)
            self._patch(trainer)
            output = train(*arguments, **keywords)
            # The Trainer's own average is over this attempt, and the logged one over the run.
            return type(output)(output.global_step, output.metrics["train_loss"], output.metrics)
        except BaseException as error:
            run.fail(error)
            raise
        finally:
            trainer.args.eval_on_start, self._relay = evaluates_on_start, None
            run.abandon()

    def _evaluate(self, evaluate: Callable[..., Any], *arguments: object, **keywords: Any) -> Any:
        """No hook comes before an evaluation outside training."""
        trainer = getattr(evaluate, "__self__", self._trainer)
        objects = Objects(trainer)
        run = self._visit or self._attempt
        is_open = run is not None and (run.is_in_plugin or not run.closed)
        is_wanted = self in trainer.callback_handler.callbacks
        events = [f"transformers.{hook}" for hook in EVALUATION_HOOKS]
        is_due = is_wanted and not is_open
        place = trainer.args.process_index, trainer.args.world_size
        if not (visit := is_due and self.open_visit(events, objects, *place)):
            return evaluate(*arguments, **keywords)
        self._relay = Relay(trainer, visit, objects)
        try:
            result = evaluate(*arguments, **keywords)
        except BaseException as error:
            self.close_visit(error)
            raise
        finally:
            self._relay = None
        self.close_visit()
        return result

    def _patch(self, trainer: Any) -> None:
        """No hook comes after an epoch's evaluation, or between one step's and the next batch."""
        patch = self.run.patch
        patch(trainer, _private.RUN_EPOCH, self._run_epoch)
        patch(trainer, "get_batch_samples", self._get_batches)
        patch(trainer, "training_step", self._training_step)
        patch(trainer, _private.END_STEP, self._end_step)
        patch(trainer, "log", self._training.log)
        patch(trainer.callback_handler, "on_train_begin", self._go_last)
        patch(trainer, _private.LOAD_OPTIMIZER, self._load_optimizer)
        if self.run.wants_gradients:
            patch(trainer.accelerator, "clip_grad_norm_", self._answers.clip)

    def _load_optimizer(self, load: Callable[..., None], *arguments: object) -> None:
        self._answers.take_up_optimizers()
        self._training.note_script_settings()
        load(*arguments)

    def _go_last(self, begin: Callable[..., Any], *arguments: object) -> Any:
        """As the last callback, this one sees what the other callbacks have decided."""
        callbacks = self._trainer.callback_handler.callbacks
        callbacks.remove(self)
        callbacks.append(self)
        return begin(*arguments)

    def _run_epoch(self, run_epoch: Callable[..., None], **keywords: Any) -> None:
        trainer, run = self._trainer, self.run
        if not run.is_over:
            self._training.enter_epoch()
            self._follow_data(keywords)
            run.move_to(keywords["epoch"], run.step)
            run.epoch_begin()
            self._is_in_epoch, self._first_step = True, run.step
            try:
                run_epoch(**keywords)
            finally:
                self._is_in_epoch, self._batches = False, None
            self._end_iteration()
            if trainer.state.epoch >= run.epoch + 1 or not trainer.control.should_training_stop:
                run.epoch_end(self._metrics.take_evaluation())
            elif self._metrics.has_evaluation():
                run.evaluation_end(self._metrics.take_evaluation())
        if trainer.control.should_training_stop or run.is_over:
            trainer.control.should_training_stop = True
            run.checkpoint()

    def _follow_data(self, keywords: dict[str, Any]) -> None:
        """Changes the arguments of `_run_epoch`, so that the reader finds the place in the data."""
        run, reader, loader = self.run, self._training.reader, keywords["train_dataloader"]
        self._batches = None
        self._interrupted: tuple[Any, int] | None = None
        if not run.resumable:
            return
        is_first = keywords["epoch"] == keywords["epochs_trained"]
        skip = keywords["steps_trained_in_current_epoch"] if is_first else 0
        if run.resumed_from:
            # The Trainer works these out from the step, as if a stream had only one pass.
            skip = self._training.batches_read(run.batch)
            if skip and self._trainer.args.ignore_data_skip:
                skip = 0
                warn_inexact("with `ignore_data_skip` the epoch's data is read from its beginning")
            keywords.update(epoch=run.epoch, epochs_trained=run.epoch)
            keywords.update(steps_trained_in_current_epoch=skip)
            keywords.update(resume_from_checkpoint=str(self._training.checkpoint) if skip else None)
        if skip:
            if hasattr(loader, "set_epoch"):
                loader.set_epoch(keywords["epoch"])
            self._interrupted = loader, skip
        else:
            keywords["train_dataloader"] = Tracked(loader, reader)

    def _get_batches(
        self, get: Callable[..., Any], batches: Iterator[Any], *arguments: object
    ) -> Any:
        """The Trainer calls this between steps, before a collator draws random numbers."""
        run = self.run
        if run.step > self._first_step or self._trainer.state.global_step > run.step:
            self._end_iteration()
            if self._metrics.has_evaluation():
                run.evaluation_end(self._metrics.take_evaluation())
            if self.run.should_stop:
                self._trainer.control.should_training_stop = True
                return [], None
            run.resume_point()
        if self._interrupted:
            # In place of the Trainer's own skipping, which knows nothing of the random state.
            self._batches, self._interrupted = self._training.read_on(*self._interrupted), None
        return get(batches if self._batches is None else self._batches, *arguments)

    def _training_step(
        self, step: Callable[..., Any], *arguments: object, **keywords: object
    ) -> Any:
        loss = step(*arguments, **keywords)
        if self._is_in_epoch and self.run.wants_iterations:
            self._loss = loss if self._loss is None else self._loss + loss
        return loss

    def _end_step(self, log_and_save: Callable[..., None], *others: object, **more: object) -> None:
        """No hook comes when the Trainer has logged, evaluated and saved for a step."""
        log_and_save(*others, **more)
        if self._relay:
            self._relay.announce("step_over")

    def _end_iteration(self) -> None:
        step = self._trainer.state.global_step
        if step > self.run.step:
            self.run.iteration_end({**self._metrics.take_iteration(), "loss": self._loss}, step)
            self._trainer.control.should_training_stop |= self.run.should_stop

    def _is_done(self) -> bool:
        state = self._trainer.state
        return bool(state.global_step >= state.max_steps or self._training.had_stopped_early)
