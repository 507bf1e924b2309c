"""The model that a plugin kept, as the best one for `trainer.test`, `validate` and `predict`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._read import read
from . import _private
from ._private import LIGHTNING, is_a
from ._training import Training


class BestModel:
    """Stays on the Trainer from the end of one fit to the start of the next."""

    def __init__(self, training: Training, folder: Path | None) -> None:
        """Without a folder, the best weights are those that a plugin has put back."""
        self._training, self._folder = training, folder
        self._is_wanted = False
        connector = _private.checkpoint_connector(training.trainer)
        self._patch = LIGHTNING.patch_for_good(connector, _private.CHOOSE_CHECKPOINT, self._choose)

    @classmethod
    def find(cls, training: Training, run_dir: Path) -> BestModel | None:
        """Every rank must call this. It is None if Lightning's own choice is to stand."""
        trainer = training.trainer
        # Without a metric to watch, what `ModelCheckpoint` calls its best is only its latest.
        keepers = (each for each in trainer.callbacks if is_a(each, "Checkpoint"))
        if any(getattr(each, "monitor", None) for each in keepers):
            return None
        folder = trainer.strategy.broadcast(trainer.is_global_zero and read(run_dir).best_model)
        return cls(training, folder) if folder or training.has_restored_weights() else None

    def load_if_wanted(self) -> None:
        """Call this when the Trainer has the module that it is to evaluate."""
        if self._is_wanted:
            self._is_wanted = False
            self._training.load_best(self._folder)

    def remove(self) -> None:
        self._patch.remove()

    def _choose(
        self, choose: Callable[..., Any], stage: Any, path: Any, model_provided: bool, **more: Any
    ) -> Any:
        is_best = path == "best" or (path is None and not model_provided)
        self._is_wanted = is_best and stage != "fit"
        return None if self._is_wanted else choose(stage, path, model_provided, **more)
