"""What every framework's callback shares."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Mapping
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

    def _open(
        self,
        trainer: object,
        epochs: int | None,
        steps_per_epoch: int | None = None,
        *,
        structure: str | None,
        hyperparameters: Mapping[str, object],
        boosting: bool = False,
    ) -> Run:
        folder = os.path.realpath(self._dir) if self._dir else str(self._plugins)
        place = threading.get_ident(), folder
        if earlier := _left_open.get(place):
            earlier.abandon()

        options = {"structure": structure, "boosting": boosting, **self._options}
        options["hyperparameters"] = {**hyperparameters, **(options.get("hyperparameters") or {})}
        run = _left_open[place] = self._run = Run(self._dir, self._plugins, trainer, **options)
        is_over = run.stop_reason is not None or (epochs is not None and run.epoch >= epochs)
        if self._has_finished and run.resumed_from and is_over:
            # Opening took back what the end of training did.
            run.train_end()
            raise ResumeError(
                f"this callback has already trained {run.dir} to its end, so training again would "
                'give the old model; use a new folder, or set `resume` to "never"'
            )
        run.train_begin(epochs, steps_per_epoch)
        return run

    def _finish(self) -> None:
        self.run.train_end()
        self._has_finished = True
