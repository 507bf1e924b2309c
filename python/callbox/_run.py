"""A run, for a training loop of your own."""

from __future__ import annotations

import itertools
import os
import sys

from . import _native
from ._errors import ConfigError, UsageError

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
        dir: The run folder. It may be None if `plugins` is a config file that gives it.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        trainer: An object with `save(folder)` and `load(folder)`, and optionally
            `export(folder)`, `snapshot()` with `restore(token)`, `get(name)` and `set(name, value)`.
        resume: "auto" resumes if it can, "must" fails if it cannot, and "never" moves an earlier
            run aside.
        key: What makes this run this run, such as the fold. Resuming another is an error.
        structure: The shape of the model. Resuming another is an error.
        hyperparameters: Plugins can read these, and a resume warns of any that changed.
        signals: Signals that mean preemption, besides SIGTERM.
        grace: How long such a signal waits for a resume point; by default 20 seconds.
        takeover: How long a silent process on another machine keeps the folder; by default 30.
        policy: A policy file that narrows what plugins may do.
        boosting: Whether epochs are boosting rounds.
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
        signals: Iterable[str | int] | str = (),
        grace: float | str | None = None,
        takeover: float | str | None = None,
        policy: StrPath | None = None,
        boosting: bool = False,
    ) -> None:
        _check_trainer(trainer)
        file = plugins if isinstance(plugins, str | os.PathLike) else None
        names = [signals] if isinstance(signals, str | int) else signals
        keys: dict[str, object] = {
            "dir": dir,
            "plugins": None if file else plugins,
            "resume": resume,
            "key": key,
            "signals": [getattr(signal, "name", signal) for signal in names],
            "grace": grace,
            "takeover": takeover,
        }
        self._batched_epoch: int | None = None
        self._open(
            file,
            keys,
            trainer,
            boosting=boosting,
            structure=structure,
            hyperparameters=dict(hyperparameters or {}),
            policy=policy,
            handle_signals=_is_main_thread(),
        )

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
        done = self.batch
        for batch in itertools.islice(data, done, None):
            if self.should_stop:
                return
            self.iteration_begin()
            yield batch
            done += 1
            # With several batches to an iteration, a resume could not tell how many to skip.
            if done == self.batch:
                self.resume_point()

    def steps(self, count: int) -> Iterator[int]:
        """The steps still to be run, until a plugin asks to stop, for training without epochs.

        A step whose body does not call `iteration_end` is ended without metrics.
        """
        while (step := self.step) < count and not self.should_stop:
            self.iteration_begin()
            yield step
            if self.step == step:
                self.iteration_end()
            self.resume_point()
        self.checkpoint()

    def write_records(self, batch: object) -> None:
        """Hands rows to the plugins that take data: an Arrow, pandas or polars table, or a dict
        of columns."""
        from ._tfrecord import as_arrow

        self._write_records(as_arrow(batch))

    def write_tensors(self, tensors: Mapping[str, Any]) -> None:
        """Hands named arrays to the plugins that take data."""
        if self._wants("tensors"):
            self._write_tensors([_flatten(name, values) for name, values in tensors.items()])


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


def _flatten(name: str, values: Any) -> tuple[str, list[int], str, object]:
    import numpy

    array = numpy.asarray(values)
    if array.dtype.kind not in "biuf":
        return name, list(array.shape), "str", [str(item) for item in array.flat]
    element = "<i8" if array.dtype.kind != "f" else "<f4" if array.itemsize <= 4 else "<f8"
    return name, list(array.shape), element, array.astype(element).tobytes()
