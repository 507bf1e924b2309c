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
        trainer: An object with `save(folder)` and `load(folder)`, and optionally `export(folder)`,
            `snapshot()` with `restore(token)`, `get(name)` and `set(name, value)`.
        resume: "auto" resumes if it can, "must" fails if it cannot, and "never" moves an earlier
            run aside.
        key: What makes this run this run, such as the fold. Resuming another is an error.
        structure: The shape of the model. Resuming another is an error.
        hyperparameters: Plugins can read these, and a resume warns of any that changed.
        group: The processes that train together: an object with `rank`, `ranks` and
            `all_gather(message)`. `callbox.torch.State` and the adapters bring their own.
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
        group: object = None,
        policy: StrPath | None = None,
        boosting: bool = False,
        handle_signals: bool = True,
        **keys: Any,
    ) -> None:
        _check_trainer(trainer)
        own: dict[str, Any] = getattr(trainer, "callbox_options", dict)()
        facts = {
            "boosting": boosting,
            "structure": structure or own.get("structure"),
            "hyperparameters": {**own.get("hyperparameters", {}), **(hyperparameters or {})},
            "policy": policy,
            "handle_signals": handle_signals and _is_main_thread(),
        }
        self._batched_epoch: int | None = None
        self._skip_batches = getattr(trainer, "skip_batches", _skip_batches)
        file, keys = config(dir, plugins, resume=resume, key=key, **keys)
        self._open(file, keys, facts, trainer, group or own.get("group"))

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
        for batch in self._skip_batches(data, done):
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
