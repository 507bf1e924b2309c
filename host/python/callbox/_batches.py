"""Counting an epoch's batches, for a loop that does not report an iteration for each."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path


class BatchCount:
    """Lets a checkpoint say how many batches to skip.

    The host counts iterations. A loop that accumulates gradients, or passes over a bad batch, has
    read more batches than that.
    """

    name = "batches.json"

    def __init__(self) -> None:
        self._epoch = 0
        self._surplus = 0
        """By how many the batches read in that epoch exceed its iterations."""

    def note(self, epoch: int, batches: int, iterations: int) -> None:
        self._epoch, self._surplus = epoch, batches - iterations

    def batches_read(self, epoch: int, iterations: int) -> int:
        return iterations + (self._surplus if epoch == self._epoch else 0)

    def has_state(self) -> bool:
        return self._surplus != 0

    def save(self, path: Path) -> None:
        from ._stored import write_json

        write_json(path, {"epoch": self._epoch, "surplus": self._surplus})

    def load(self, path: Path) -> None:
        from ._stored import read_json

        saved = read_json(path)
        self._epoch, self._surplus = saved["epoch"], saved["surplus"]
