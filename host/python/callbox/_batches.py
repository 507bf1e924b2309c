"""Counting an epoch's batches, for a loop that does not report an iteration for each."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

_FILE = "batches.json"


class CountingTrainer:
    """A trainer, with checkpoints that also say how many batches to skip.

    The host counts iterations. A loop that accumulates gradients, or passes over a bad batch, has
    read more batches than that.
    """

    def __init__(self, trainer: object) -> None:
        self._trainer = trainer
        self.epoch = 0
        self.surplus = 0
        """By how many the batches read in `epoch` exceed its iterations."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trainer, name)

    @property
    def snapshot_mark(self) -> Any:
        """It may be wanted at every boosting round, and `__getattr__` first raises an exception."""
        return getattr(self._trainer, "snapshot_mark", None)

    @property
    def save_local(self) -> Callable[[Path], None] | None:
        """None if there is nothing to save."""
        return self._save_local if self.surplus else getattr(self._trainer, "save_local", None)

    def load_local(self, folder: Path) -> None:
        import json

        names = {path.name for path in folder.iterdir()}
        if _FILE in names:
            saved = json.loads((folder / _FILE).read_text())
            self.epoch, self.surplus = saved["epoch"], saved["surplus"]
        if names != {_FILE} and (load := getattr(self._trainer, "load_local", None)):
            load(folder)

    def _save_local(self, folder: Path) -> None:
        import json

        if save := getattr(self._trainer, "save_local", None):
            save(folder)
        saved = {"format": 1, "epoch": self.epoch, "surplus": self.surplus}
        (folder / _FILE).write_text(json.dumps(saved))
