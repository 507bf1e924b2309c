"""The `History` that `fit` returns, which a resume would otherwise begin empty."""

from __future__ import annotations

from typing import Any

Saved = dict[int, tuple[list[int], dict[str, list[Any]]]]
"""The epochs and the metrics of each `fit` in a run, by its `initial_epoch`."""


class KeptHistory:
    def __init__(self, history: Any, first_epoch: int) -> None:
        """`history` is None where a script calls the callback's hooks by itself."""
        self._history, self._first_epoch = history, first_epoch
        self._saved: Saved = {}

    def capture(self) -> Saved:
        if self._history is None:
            return self._saved
        return {**self._saved, self._first_epoch: (self._history.epoch, self._history.history)}

    def restore(self, saved: Saved) -> None:
        self._saved = saved
        if self._history is not None and self._first_epoch in saved:
            self._history.epoch, self._history.history = saved[self._first_epoch]
