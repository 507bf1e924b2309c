"""What every framework's callback shares."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
import zlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import ResumeError, UsageError
from ._run import Run

if TYPE_CHECKING:
    from ._run import Plugins, StrPath

# A framework that raises does not tell its callbacks, so a run can be left open, as when a
# notebook cell is interrupted. The same thread coming back for that folder shows it to be over.
_left_open: weakref.WeakValueDictionary[tuple[int, object], Run] = weakref.WeakValueDictionary()


class Adapter:
    """Opens a run each time that training starts.

    `options` are those of `callbox.Run`, such as `resume` and `key`.
    """

    def __init__(self, dir: StrPath | None, plugins: Plugins, **options: Any) -> None:
        super().__init__()
        self._dir, self._plugins, self._options = dir, plugins, options
        self._run: Run | None = None
        self._has_finished = False

    @property
    def run(self) -> Run:
        """The run, from the start of training on."""
        if self._run is None:
            raise UsageError("training has not started, so there is no run yet")
        return self._run

    def __getstate__(self) -> dict[str, Any]:
        # Estimators are cloned and pickled along with their callbacks.
        return {**vars(self), "_run": None}

    def _open(self, trainer: object) -> Run:
        """Loads the trainer, if there is a checkpoint."""
        folder = os.path.realpath(self._dir) if self._dir else str(self._plugins)
        place = threading.get_ident(), folder
        if earlier := _left_open.get(place):
            earlier.abandon()
        self._run = _left_open[place] = Run(self._dir, self._plugins, trainer, **self._options)
        return self._run

    def _begin(self, epochs: int | None, steps_per_epoch: int | None, is_over: bool) -> None:
        run = self.run
        if self._has_finished and run.resumed_from and is_over:
            # Opening took back what the end of training did.
            run.train_end()
            raise ResumeError(
                f"this callback has already trained {run.dir} to its end, so training again would "
                'give the old model; use a new folder, or set `resume` to "never"'
            )
        run.train_begin(epochs, steps_per_epoch)

    def _finish(self) -> None:
        self.run.train_end()
        self._has_finished = True

    @property
    def _has_stopped(self) -> bool:
        # Unlike `should_stop`, this leaves it to the adapter to say which epochs are whole.
        return self.run.stop_reason is not None


def caller_variables(package: str, function: str) -> dict[str, Any] | None:
    """The variables of a framework's training function, for what it does not tell its callbacks."""
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.partition(".")[0] == package:
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def plain(values: Mapping[str, object], leave_out: Iterable[str] = ()) -> dict[str, object]:
    names = (name for name in values if name not in leave_out and values[name] is not None)
    return {str(name): describe(values[name]) for name in names}


def describe(value: object) -> object:
    """A hyperparameter in a form that is the same in every process, so without an address."""
    if isinstance(value, float | str) or (isinstance(value, int) and value.bit_length() < 64):
        return value
    return str(getattr(value, "__qualname__", value)).split(" at 0x")[0][:1000]


def network_structure(shapes: Iterable[Iterable[int]]) -> str:
    sides = [[int(side) for side in shape] for shape in shapes]
    return f"a network of {len(sides)} tensors (shapes {zlib.crc32(repr(sides).encode()):08x})"
