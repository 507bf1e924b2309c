"""A run, for a training loop of your own."""

from __future__ import annotations

import _weakref
import itertools
import os
import sys

from . import _native
from ._answers import Answers
from ._arrays import to_host
from ._batches import BatchCount
from ._description import Fit
from ._errors import UsageError
from ._launch import Launch
from ._log import warn
from ._plugin_state import with_arrays
from ._trainer import BoundTrainer, Start

# Importing `typing` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from contextlib import AbstractContextManager, ExitStack
    from typing import Any, Literal, TypeVar

    from ._best import Best
    from ._extra import Carrier, ExtraState

    Batch = TypeVar("Batch")
    Self = TypeVar("Self", bound="Run")
    StrPath = str | os.PathLike[str]
    Plugins = Mapping[str, Mapping[str, Any]] | StrPath


class Run(_native.Run):
    """Opens a run folder with its plugins, and loads the trainer if there is a checkpoint.

    Args:
        dir: The run folder. It may be None if `plugins` is a config file that gives it. `{fit}` in
            it stands for a name made from the fit's settings, code and data.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        trainer: An object with `save(folder)` and `load(folder)`. It may add `export(folder)` and
            the other methods in `callbox.adapter.OptionalMethods`.
        resume: "auto" resumes if it can, "must" fails if it cannot, and "never" moves an earlier
            run aside. "anyway" resumes a run even if it had other data or settings.
        key: A value that identifies this run, such as the number of the fold. Resuming a run that
            has another key is an error.
        structure: A text that describes the shape of the model. Resuming another is an error.
        hyperparameters: Values that are recorded with the run. Plugins can read them, and a launch
            with other values is another fit.
        exclude: Attributes that are neither compared between launches nor saved, as paths such as
            "model.cache", or as names that are left out wherever they are.
        validation_data: What plugins get predictions on: a pair of inputs and labels, or batches
            of those. A framework's callback uses the framework's own by default.
        group: The processes that train together: an object with `rank`, `ranks` and
            `all_gather(message)`. By default it is that of torch.distributed or XGBoost, if one is
            running. False makes this process a run of its own.
        policy: A policy file that narrows what plugins may do.
        boosting: Whether epochs are boosting rounds.
        handle_signals: Whether to catch SIGTERM in order to take a checkpoint. That works only on
            the main thread.
        keys: Any other top-level key of a config, such as `signals`, `grace` or `work_dir`.
    """

    _ends_only_whole_epochs = False
    """Whether the loop never calls `epoch_end` for an epoch that it has cut short."""
    _later_states: Mapping[str, dict[str, Any]] = {}
    """The states of the plugins that have had a framework's hooks since the run closed."""

    def __init__(
        self,
        dir: StrPath | None,
        plugins: Plugins,
        trainer: object = None,
        *,
        resume: Literal["auto", "must", "never", "anyway"] | None = None,
        key: object = None,
        structure: str | None = None,
        hyperparameters: Mapping[str, object] | None = None,
        exclude: Iterable[str] = (),
        validation_data: object = None,
        group: object = None,
        policy: StrPath | None = None,
        boosting: bool = False,
        handle_signals: bool = True,
        **keys: Any,
    ) -> None:
        self._held: ExitStack | None = None
        self._batched_epoch: int | None = None
        self._batch_count = BatchCount()
        self._has_trainer = trainer is not None
        bound = self._trainer = BoundTrainer(trainer, [self._batch_count])
        fit: Fit = bound.describe_fit() if bound.describe_fit else Fit()
        structure = structure or fit.structure
        launch = self._launch = Launch(
            bound,
            fit,
            (dir, plugins, keys),
            key=key,
            hyperparameters=hyperparameters or {},
            structure=structure,
            exclude=exclude,
        )
        bound.add_extras(launch.extras)
        handle_signals = handle_signals and _is_main_thread()
        answerer = bound.answerer() if bound.answerer else trainer
        answers = Answers(answerer, validation_data, bound.check_whole)
        bound.add_extras([answers.offer])
        if not isinstance(plugins, str | os.PathLike):
            plugins = answers.hand_over(plugins)
        facts: dict[str, object] = {
            **launch.facts(),
            "answers": answers,
            "offer": _weakref.ref(answers.offer),
            "framework": fit.framework,
            "boosting": boosting or fit.boosting,
            "structure": structure,
            "declares_directions": fit.declares_directions,
            "whole_epochs": self._ends_only_whole_epochs,
            "policy": policy,
            "handle_signals": handle_signals,
        }
        if group is None and bound.training_group:
            group = bound.training_group()
        elif group is None and self._has_trainer:
            group = _torch_group(dir or plugins)
        if launch.is_named:
            facts["fit"] = _rank_zeros(str(facts["fit"]), group)

        self._fit_name = facts.get("fit")
        """What `{fit}` stands for in its folders."""

        file, keys = config(dir, plugins, resume=resume, key=key, **keys)
        extra_state, carrier = _find_extra_state(bound, launch.exclude, fit, group)
        try:
            self._choose(file, keys, facts, bound if self._has_trainer else None, group or None)
        except KeyboardInterrupt:
            # A Ctrl-C is raised as the call returns, by when the run may hold its folder.
            try:  # noqa: SIM105
                super().abandon()
            except UsageError:
                pass
            raise
        try:
            if handle_signals and "torch" in sys.modules:
                from .torch._workers import shielded

                self._hold(shielded())
            if bound.during_run:
                start = Start(
                    self._checkpoint,
                    self._may_ask_for_gradients,
                    self._may_ask_for_predictions,
                    group or None,
                    self._resumes_anyway,
                    extra_state,
                )
                self._hold(bound.during_run(start))
            if carrier:
                carrier.checkpoint = self._checkpoint
            self._load()
            if extra_state and not extra_state.is_postponed:
                extra_state.restore()
            if self.resumed_from:
                launch.take_settings(self._changed_settings)
            launch.note_opened(self)
        except BaseException:
            self.abandon()
            raise

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        try:
            if error is not None:
                self.fail(error)
            elif not self.closed:
                self.train_end()
        finally:
            self.abandon()

    def evaluation_end(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Reports an evaluation, at any step."""
        self._compare_ranks()
        super().evaluation_end(metrics, step)

    def epoch_end(
        self,
        metrics: Mapping[str, Any] | None = None,
        step: int | None = None,
        *,
        resume_point: bool = True,
    ) -> None:
        """Ends an epoch. A checkpoint may be taken here, so call it last in the epoch."""
        self._compare_ranks()
        if self._trainer.can_save_now and not self._trainer.can_save_now():
            resume_point = False
        super().epoch_end(metrics, step, resume_point=resume_point)

    def train_end(self) -> None:
        """Ends training and closes the run. Leaving a `with` block calls this."""
        try:
            self._compare_ranks()
            super().train_end()
            self._launch.close((self.epoch, self.step), has_finished=True)
        finally:
            self._release_if_closed()

    def abandon(self) -> None:
        """Closes the run without ending training, so that it can be resumed."""
        super().abandon()
        self._release_if_closed()

    def fail(self, error: BaseException) -> None:
        """Tells the plugins that training has failed, and abandons the run. An exception that
        leaves a `with` block calls this."""
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        try:
            if not is_clean_exit:
                self._fail(type(error).__name__, str(error).encode(errors="replace").decode())
        finally:
            self.abandon()

    @property
    def best(self) -> Best | None:
        """The best evaluation, from the first plugin in the config that has reported one."""
        from ._best import Best

        return Best(*fields) if (fields := self._best) else None

    def state(self, *, arrays: bool = False) -> dict[str, dict[str, Any]]:
        """Each plugin's state, by its name. With `arrays`, stored arrays come as NumPy's."""
        states = {**super().state(), **self._later_states}
        return with_arrays(states) if arrays else states

    def epochs(self, count: int) -> Iterator[int]:
        """The epochs still to be run, until a plugin asks to stop.

        An epoch whose body does not call `epoch_end` is ended without metrics.
        """
        self.train_begin(count)
        while (epoch := self.epoch) < count and not self.should_stop:
            self.epoch_begin()
            if self.resumable and self._trainer.note_epoch_start:
                self._trainer.note_epoch_start(self._batch_count.batches_read(epoch, self.batch))
            yield epoch
            if self.epoch == epoch:
                self.epoch_end()
            if self.epoch == epoch:
                return  # A stop has cut the epoch short.
        if self.batch == 0:
            self.checkpoint()

    def batches(self, data: Iterable[Batch]) -> Iterator[Batch]:
        """The batches of this epoch that are still to be run, until a plugin asks to stop.

        For a resume inside the epoch to be exact, `data` must come in the same order again.
        """
        if self._batched_epoch == self.epoch:
            raise UsageError("`batches` is for an epoch's training data, once in each epoch")
        self._batched_epoch = self.epoch
        epoch, read = self.epoch, self._batch_count.batches_read(self.epoch, self.batch)
        skip = (self.resumable and self._trainer.skip_batches) or _skip_batches
        is_accumulating = self._trainer.is_accumulating or bool
        has_warned, length = False, _length(data)
        for batch in skip(data, read):
            if not self._next_batch():
                return
            if read + 1 == length:
                # A `break` in the last batch must not make the epoch partial.
                self._end_batches()
            self.iteration_begin()
            before = self.batch
            yield batch
            read += 1
            iterations = self.batch
            self._batch_count.note(epoch, read, iterations)
            # Between optimizer steps, the loop's own count of batches could not be brought back.
            if is_accumulating() or iterations <= before:
                continue
            if self._has_trainer or read == iterations:
                self.resume_point()
            elif self._wants_checkpoints_inside_epochs and not has_warned:
                has_warned = True
                warn(
                    "a run without a trainer takes checkpoints inside an epoch only if each batch "
                    "is one iteration"
                )
        self._end_batches()

    def steps(self, count: int) -> Iterator[int]:
        """The steps still to be run, until a plugin asks to stop, for training without epochs.

        A step whose body does not call `iteration_end` is ended without metrics.
        """
        is_accumulating = self._trainer.is_accumulating or bool
        while (step := self.step) < count and not self.should_stop:
            self.iteration_begin()
            yield step
            if self.step == step:
                self.iteration_end()
            if not is_accumulating():
                self.resume_point()
        self.checkpoint()

    def write_records(self, batch: object) -> None:
        """Hands rows to the plugins that take data: an Arrow, pandas or polars table, or a dict
        of columns."""
        from ._tfrecord import as_arrow

        self._write_records(as_arrow(batch))

    def announce(self, name: str, values: Mapping[str, object] | None = None) -> dict[str, float]:
        """Tells the plugins that watch it of an event. Returns the metrics that they added."""
        if not self._wants_event(name):
            return {}
        return dict(self._announce(name, to_host(dict(values or {}))))

    def _compare_ranks(self) -> None:
        """Plugins may ask for the model in the event that follows, and are on rank 0 alone."""
        if self._trainer.compare_ranks and not self.closed:
            self._trainer.compare_ranks()

    def _hold(self, context: AbstractContextManager[object]) -> None:
        """Enters a context, and leaves it when the run closes."""
        if self._held is None:
            from contextlib import ExitStack

            self._held = ExitStack()
        self._held.enter_context(context)

    def _release_if_closed(self) -> None:
        if self._held is not None and self.closed:
            self._held.close()
        if self.closed:
            self._launch.close((self.epoch, self.step), has_finished=False)


def config(
    dir: StrPath | None, plugins: Plugins, **keys: Any
) -> tuple[StrPath | None, dict[str, object]]:
    """A config file, if there is one, and the keys that go on top of it."""
    signals = keys.get("signals") or ()
    signals = [signals] if isinstance(signals, str | int) else signals
    keys.update(dir=dir, signals=[getattr(signal, "name", signal) for signal in signals])
    if isinstance(plugins, str | os.PathLike):
        return plugins, keys
    return None, {**keys, "plugins": plugins}


def _find_extra_state(
    trainer: BoundTrainer, exclude: Iterable[str], fit: Fit, group: Any
) -> tuple[ExtraState | None, Carrier | None]:
    if not (trainer.state_roots and trainer.state_roots()):
        return None, None
    from ._extra import Carrier, ExtraState

    state = ExtraState(trainer.state_roots, trainer.saved_parts or dict, exclude, fit.extent)
    return state, Carrier(state, trainer, group.rank if group else 0)


def _skip_batches(data: Iterable[Batch], count: int) -> Iterator[Batch]:
    return itertools.islice(data, count, None)


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError):
        return None


def _torch_group(place: object) -> object:
    if "torch" not in sys.modules:
        return None
    from .torch._group import group_if_all_come

    return group_if_all_come(str(place) if isinstance(place, str | os.PathLike) else "")


def _rank_zeros(text: str, group: Any) -> str:
    """Ranks may each hold other data, and must still name one folder."""
    if not group or group.ranks == 1:
        return text
    return str(group.all_gather(text.encode())[0].decode())


def _is_main_thread() -> bool:
    threading = sys.modules.get("threading")
    return threading is None or threading.current_thread() is threading.main_thread()
