"""Has a trainer's checkpoints, saved models and held weights carry its extra state."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._trainer import BoundTrainer
from . import store
from .state import ExtraState
from .store import Record

_NAME = "extra_state"
Writer = Callable[[], object] | None


class Carrier:
    """Stands between the host and a trainer's methods, so that no trainer has to do this itself.

    Each rank's part of a checkpoint has all of that rank's extra state. A saved model has the part
    that belongs with the weights, in files beside them.
    """

    name = f"{_NAME}.json"

    def __init__(self, state: ExtraState, trainer: BoundTrainer, rank: int) -> None:
        self._state, self._rank, self._saves_in_parts = state, rank, trainer.saves_in_parts
        self.checkpoint: Path | None = None
        """The folder that the run is about to resume from."""
        trainer.add_extras([self])
        if not state.has_model:
            return
        arounds: dict[str, Callable[..., object]] = {
            "save": self._save,
            "save_part": self._save,
            "export": self._save,
            "save_later": self._save_later,
            "load": self._load,
            "write_held": self._write_held,
            "read_held": self._read_held,
        }
        if trainer.snapshot:
            arounds.update(snapshot=self._snapshot, restore=self._restore)
        for name, around in arounds.items():
            if method := getattr(trainer, name):
                setattr(trainer, name, functools.partial(around, method))

    def has_state(self) -> bool:
        return True

    def save(self, path: Path) -> None:
        if record := self._state.capture():
            store.write(path.parent, _NAME, record)

    def load(self, path: Path) -> None:
        self._state.expect(store.read(path.parent, _NAME))

    def _save(self, save: Callable[[Path], None], folder: Path) -> None:
        save(folder)
        self._writer(None, self._state.capture_model(), folder)

    def _save_later(self, save_later: Callable[[Path], Writer], folder: Path) -> Writer:
        return self._writer(save_later(folder), self._state.capture_model(), folder)

    def _load(self, load: Callable[[Path], None], folder: Path) -> None:
        load(folder)
        if folder != self.checkpoint:
            self._state.restore_model(self._read(folder))
            return
        self.checkpoint = None
        # The host may have loaded held weights first.
        self._state.restore_model(None)
        # A rank that the earlier attempt lacked has only this. Any other now reads its own.
        self._state.expect(self._read(folder))

    def _snapshot(self, snapshot: Callable[[], object]) -> tuple[object, Record | None]:
        return snapshot(), self._state.capture_model()

    def _restore(self, restore: Callable[[object], None], held: Any) -> None:
        restore(held[0])
        self._state.restore_model(held[1])

    def _write_held(self, write: Callable[..., Writer], held: Any, folder: Path) -> Writer:
        return self._writer(write(held[0], folder), held[1], folder)

    def _read_held(self, read: Callable[[Path], object], folder: Path) -> object:
        return read(folder), self._read(folder)

    def _writer(self, write_model: Writer, record: Record | None, folder: Path) -> Writer:
        """Writes the record when the model is written. Without `write_model`, that is now."""
        if record is None:
            return write_model
        write_record = functools.partial(store.write, folder, self._model_name(), record)
        if write_model is None:
            return write_record()

        def write_both() -> None:
            write_model()
            write_record()

        return write_both

    def _read(self, folder: Path) -> Record | None:
        return store.read(folder, self._model_name())

    def _model_name(self) -> str:
        """The files of a sharded trainer's ranks are put together in one folder."""
        is_part = self._rank and self._saves_in_parts and self._saves_in_parts()
        return f"{_NAME}.{self._rank}" if is_part else _NAME


def read_model(folder: Path) -> Record | None:
    """The extra state of a saved model, for an adapter that loads one after the run has closed."""
    return store.read(folder, _NAME)
