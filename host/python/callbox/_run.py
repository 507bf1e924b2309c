"""A run, for a training loop of your own."""

from __future__ import annotations

import itertools
import os
import sys

from . import _native
from ._answers import Answers
from ._arrays import to_host
from ._batches import CountingTrainer
from ._errors import ConfigError, UsageError
from ._fit import fit_name, shaping
from ._log import warn

# Importing `typing` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import Any, Literal, TypeVar

    Batch = TypeVar("Batch")
    Self = TypeVar("Self", bound="Run")
    StrPath = str | os.PathLike[str]
    Plugins = Mapping[str, Mapping[str, Any]] | StrPath


class Run(_native.Run):
    """A folder and its plugins. Opening it resumes the trainer, if there is a checkpoint.

    Args:
        dir: The run folder. It may be None if `plugins` is a config file that gives it. `{fit}` in
            it stands for a name made from the hyperparameters and the data.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        trainer: An object with `save(folder)` and `load(folder)`, and optionally `export(folder)`,
            `snapshot()` with `restore(token)`, `get(name)`, `set(name, value)`, and the methods
            that answer plugins' questions, such as `predict(inputs)`.
        resume: "auto" resumes if it can, "must" fails if it cannot, and "never" moves an earlier
            run aside.
        key: What makes this run this run, such as the fold. Resuming another is an error.
        structure: The shape of the model. Resuming another is an error.
        hyperparameters: Plugins can read these, and a resume warns of any that changed.
        validation_data: What plugins get predictions on: a pair of inputs and labels, or batches
            of those. A framework's callback uses the framework's own by default.
        group: The processes that train together: an object with `rank`, `ranks` and
            `all_gather(message)`. By default it is that of torch.distributed or XGBoost, if one is
            running. False makes this process a run of its own.
        policy: A policy file that narrows what plugins may do.
        boosting: Whether epochs are boosting rounds.
        handle_signals: Whether to catch SIGTERM while a plugin wants `terminate`. Only the main
            thread can.
        keys: Any other top-level key of a config, such as `signals`, `grace` or `work_dir`.
    """

    def __init__(
        self,
        dir: StrPath | None,
        plugins: Plugins,
        trainer: object = None,
        *,
        resume: Literal["auto", "must", "never"] | None = None,
        key: object = None,
        structure: str | None = None,
        hyperparameters: Mapping[str, object] | None = None,
        validation_data: object = None,
        group: object = None,
        policy: StrPath | None = None,
        boosting: bool = False,
        handle_signals: bool = True,
        **keys: Any,
    ) -> None:
        _check_trainer(trainer)
        own: dict[str, Any] = getattr(trainer, "callbox_options", dict)()
        structure = structure or own.get("structure")
        hyperparameters = {**own.get("hyperparameters", {}), **(hyperparameters or {})}
        handle_signals = handle_signals and _is_main_thread()
        answers = Answers(trainer, validation_data)
        if not isinstance(plugins, str | os.PathLike):
            plugins = answers.hand_over(plugins)
        facts = {
            "answers": answers,
            "framework": getattr(getattr(trainer, "callbox_facts", None), "framework", None),
            "boosting": boosting,
            "structure": structure,
            "hyperparameters": hyperparameters,
            "shaping": shaping(hyperparameters),
            "details": own.get("details", {}),
            "declares_directions": own.get("declares_directions", False),
            "policy": policy,
            "handle_signals": handle_signals,
        }
        if group is None:
            group = own["group"]() if "group" in own else _torch_group(trainer, dir or plugins)
        # A config file may hold the `dir`, and naming a fit takes a moment.
        if "{fit}" in f"{dir}{keys}{plugins}" or isinstance(plugins, str | os.PathLike):
            name = fit_name(hyperparameters, structure, key, own.get("details"), own.get("length"))
            facts["fit"] = _rank_zeros(name, group)
        if "torch" in sys.modules:
            from .torch import _workers

            _workers.watch(self, shield=handle_signals)

        self._batched_epoch: int | None = None
        self._trainer = None if trainer is None else CountingTrainer(trainer)
        file, keys = config(dir, plugins, resume=resume, key=key, **keys)
        self._choose(file, keys, facts, self._trainer, group or None)
        if note_checkpoint := getattr(trainer, "callbox_resumes_from", None):
            note_checkpoint(self._checkpoint)
        self._load()
        answers.begin(self)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self.closed:
            self.train_end()
        self.abandon()

    def epochs(self, count: int) -> Iterator[int]:
        """The epochs still to be run, until a plugin asks to stop.

        An epoch whose body does not call `epoch_end` is ended without metrics.
        """
        self.train_begin(count)
        while (epoch := self.epoch) < count and not self.should_stop:
            self.epoch_begin()
            if self.resumable and (begin := getattr(self._trainer, "callbox_begin_epoch", None)):
                begin(self._batches_read())
            yield epoch
            if self.epoch == epoch:
                self.epoch_end()
            if self.epoch == epoch:
                return  # It was cut short.
        if self.batch == 0:
            self.checkpoint()

    def batches(self, data: Iterable[Batch]) -> Iterator[Batch]:
        """The batches of this epoch that are still to be run, until a plugin asks to stop.

        For a resume inside the epoch to be exact, `data` must come in the same order again.
        """
        if self._batched_epoch == self.epoch:
            raise UsageError("`batches` is for an epoch's training data, once in each epoch")
        self._batched_epoch = self.epoch
        epoch, read, trainer = self.epoch, self._batches_read(), self._trainer
        skip = getattr(trainer, "skip_batches", _skip_batches) if self.resumable else _skip_batches
        is_accumulating = getattr(trainer, "callbox_is_accumulating", bool)
        has_warned, length = False, _length(data)
        for batch in skip(data, read):
            if not self._next_batch():
                return
            if read + 1 == length:
                # A `break` on `should_stop` in the last batch must not make the epoch partial.
                self._end_batches()
            self.iteration_begin()
            before = self.batch
            yield batch
            read += 1
            iterations = self.batch
            if trainer is not None:
                trainer.epoch, trainer.surplus = epoch, read - iterations
            # Between optimizer steps, the loop's own count of batches could not be brought back.
            if is_accumulating() or iterations <= before:
                continue
            if trainer is not None or read == iterations:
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
        is_accumulating = getattr(self._trainer, "callbox_is_accumulating", bool)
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

    def _batches_read(self) -> int:
        trainer = self._trainer
        if trainer is None or trainer.epoch != self.epoch:
            return self.batch
        return self.batch + trainer.surplus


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


def _skip_batches(data: Iterable[Batch], count: int) -> Iterator[Batch]:
    return itertools.islice(data, count, None)


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError):
        return None


def _torch_group(trainer: object, place: object) -> object:
    if trainer is None or "torch" not in sys.modules:
        return None
    from .torch._group import group_if_all_come

    return group_if_all_come(str(place) if isinstance(place, str | os.PathLike) else "")


def _rank_zeros(text: str, group: Any) -> str:
    """Ranks may each hold other data, and must still name one folder."""
    if not group or group.ranks == 1:
        return text
    return str(group.all_gather(text.encode())[0].decode())


def _check_trainer(trainer: object) -> None:
    def has(method: str) -> bool:
        return callable(getattr(trainer, method, None))

    if trainer is not None and not (has("save") and has("load")):
        raise ConfigError(f"the trainer, a {type(trainer).__name__}, needs `save` and `load`")
    if has("snapshot") and not has("restore"):
        raise ConfigError("the trainer has `snapshot`, so it needs `restore` too")


def _is_main_thread() -> bool:
    threading = sys.modules.get("threading")
    return threading is None or threading.current_thread() is threading.main_thread()
