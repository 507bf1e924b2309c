"""Looking at a run folder from outside."""

from __future__ import annotations

from . import _native
from ._plugin_state import with_arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path
    from typing import Any


class RunFolder:
    """What a run folder held when it was read. In a bucket, its paths are URLs, as text."""

    def __init__(self, dir: str | PathLike[str]) -> None:
        import os
        from pathlib import Path

        from ._best import Best

        def place(text: str) -> Any:
            # A Path would fold a URL's two slashes into one.
            return text if "://" in text else Path(text).expanduser()

        status, self._positions, self._series = _native.read(place(os.fspath(dir)))
        self._place = place(os.fspath(dir))
        if isinstance(self._place, Path):
            self._place = self._place.absolute()
        self._plugins = status["plugins"]
        self.condition: str = status["condition"]
        """One of "running", "finished", "stopped", "failed" and "interrupted"."""
        self.epoch: int = status["position"]["epoch"]
        """The number of epochs finished."""
        self.step: int = status["position"]["step"]
        """The number of iterations finished."""
        self.stop_reason: str | None = (status["stop"] or {}).get("reason")
        """The reason that a plugin gave for stopping the run, or None."""
        self.best: Best | None = status["best"] and Best(**status["best"])
        """The best evaluation, from the first plugin in the config that has reported one."""
        self.best_model: Path | None = status["best_model"] and place(status["best_model"])
        """The folder of the model of `best`. If no plugin has kept that one, it is any model that a
        plugin has marked as best, perhaps by another metric."""
        self.exports: list[Path] = [
            place(model["path"])
            for plugin in self._plugins
            for model in plugin["models"]
            if model["form"] == "serving"
        ]
        """The folders of the models for serving, each plugin's oldest first."""
        self.checkpoints: list[Path] = [place(each["path"]) for each in status["checkpoints"]]
        """The folders of the checkpoints that are kept."""
        self.hyperparameters: dict[str, Any] = status["hyperparameters"]
        """The hyperparameters that were recorded with the run, without secrets."""
        self._metrics: dict[str, list[Any]] | None = None

    @property
    def metrics(self) -> dict[str, list[Any]]:
        """Every evaluation that no resume has undone, as columns for `pandas.DataFrame`.

        They are `epoch`, `step` and each metric, which is None in an evaluation that lacks it.
        """
        # A column has a cell for every evaluation, so these can be far larger than the log.
        if self._metrics is None:
            epochs, steps = (memoryview(each).cast("Q").tolist() for each in self._positions)
            columns: dict[str, list[Any]] = {"epoch": epochs, "step": steps}
            for name, (rows, values) in self._series.items():
                if name not in columns:
                    columns[name] = _column(rows, values, len(steps))
            self._metrics = columns
        return self._metrics

    def state(self, *, arrays: bool = False) -> dict[str, dict[str, Any]]:
        """Each plugin's state at the end of training, or else at the newest checkpoint.

        With `arrays`, stored arrays come as NumPy's.
        """
        states = {plugin["name"]: plugin["state"] for plugin in self._plugins}
        values = (value for state in states.values() for value in state.values())
        if any(isinstance(value, dict) and "__large__" in value for value in values):
            states = _native.read_state(self._place)
        return with_arrays(states) if arrays else states

    def __repr__(self) -> str:
        return f"<callbox.RunFolder: {self.condition} at epoch {self.epoch}, step {self.step}>"


def _column(rows: bytes, values: bytes, length: int) -> list[Any]:
    numbers = memoryview(values).cast("d").tolist()
    if len(numbers) == length:
        return numbers
    column: list[Any] = [None] * length
    for row, number in zip(memoryview(rows).cast("Q"), numbers, strict=True):
        column[row] = number
    return column


def read(dir: str | PathLike[str]) -> RunFolder:
    """Reads a run's folder or URL, also while it trains. It takes no lock and runs no plugin."""
    return RunFolder(dir)
