"""Lightning's own records of a fit, which a launch would otherwise start afresh.

Lightning sets up its loggers before any callback is called. So by the time the run opens, each has
taken the next `version_N`, and a `CSVLogger` with a fixed folder has deleted its file.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _stored
from .._log import warn
from . import _private
from ._private import is_a

_NOTES = "loggers.json"
_EMPTY_EVENTS = 200
"""An events file that has only its header is shorter than this, in bytes."""


class Records:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._saved: dict[str, Any] = {}
        self._folder = Path()
        """This rank's part of the checkpoint that the run resumes from."""

    def save(self, folder: Path, run_dir: Path) -> None:
        """The checkpoint has a copy of the rows, so that a resume also drops those after it."""
        versions = {}
        for name, logger in self._loggers():
            versions[name] = {"root": _root(logger), "version": logger.version}
            if is_a(logger, "CSVLogger"):
                logger.save()
                if os.path.isfile(rows := logger.experiment.metrics_file_path):
                    shutil.copyfile(rows, folder / f"{name}.csv")
        if versions:
            _stored.write_json(
                folder / _NOTES, {"run": os.path.realpath(run_dir), "loggers": versions}
            )

    def load(self, folder: Path) -> None:
        self._folder = folder
        self._saved = _stored.read_json(folder / _NOTES) if (folder / _NOTES).exists() else {}

    def go_on(self, run_dir: Path, callback_states: dict[str, Any]) -> None:
        """Every rank must call this, before Lightning gives the callbacks their states."""
        trainer = self._trainer
        moves = trainer.strategy.broadcast(self._moves(run_dir))
        for number, (version, today, earlier) in moves.items():
            is_unused = trainer.is_global_zero and _is_unused(today)
            _private.set_version(trainer.loggers[number], version)
            if is_unused:
                shutil.rmtree(today, ignore_errors=True)
            for keeper in self._keepers():
                if Path(keeper.dirpath).resolve().is_relative_to(today):
                    below = Path(keeper.dirpath).resolve().relative_to(today)
                    keeper.dirpath = str(earlier / below)
        for name, logger in self._loggers():
            if is_a(logger, "CSVLogger") and (rows := self._folder / f"{name}.csv").exists():
                _private.replace_rows(logger, rows)
        for keeper in self._keepers():
            if state := callback_states.get(keeper.state_key):
                # Lightning drops the scores if the folder differs, as with each new run of W&B.
                state["dirpath"] = keeper.dirpath
                _forget_deleted(state, trainer)

    def _moves(self, run_dir: Path) -> dict[int, tuple[int, Path, Path]]:
        """Each logger's earlier version, with its folders today and then. A fork gets new ones."""
        is_same_run = self._saved.get("run") == os.path.realpath(run_dir)
        moves = {}
        for name, logger in self._loggers() if is_same_run else ():
            saved = self._saved["loggers"].get(name, {})
            version = saved.get("version")
            is_numbered = type(version) is int and _private.has_newest_version(logger)
            if is_numbered and saved["root"] == _root(logger) and version != logger.version:
                folders = (Path(_root(logger), f"version_{n}") for n in (logger.version, version))
                moves[self._trainer.loggers.index(logger)] = version, next(folders), next(folders)
        return moves

    def _loggers(self) -> Iterator[tuple[str, Any]]:
        """Those that write to a folder of this machine, on the rank that writes."""
        for number, logger in enumerate(
            self._trainer.loggers if self._trainer.is_global_zero else ()
        ):
            if is_a(logger, "CSVLogger", "TensorBoardLogger") and "://" not in logger.log_dir:
                yield f"{type(logger).__name__}.{number}", logger

    def _keepers(self) -> list[Any]:
        return [each for each in self._trainer.callbacks if is_a(each, "ModelCheckpoint")]


def _forget_deleted(state: dict[str, Any], trainer: Any) -> None:
    """A better model from after the checkpoint may have displaced one. Training makes it again."""
    kept = state.get("best_k_models", {})
    missing = [path for path in kept if "://" not in path and not os.path.exists(path)]
    for path in trainer.strategy.broadcast(missing):
        del kept[path]
        if not any(Path(path).parent.glob("*.ckpt")):
            warn(f"{path} is gone, so `ModelCheckpoint` chooses its best from here on")
        if path == state["best_model_path"]:
            state.update(best_model_path="", best_model_score=None)


def _is_unused(folder: Path) -> bool:
    """TensorBoard's writer has begun a file there. Anything else in it is the script's."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return all(".tfevents." in path.name and path.stat().st_size < _EMPTY_EVENTS for path in files)


def _root(logger: Any) -> str:
    return os.path.realpath(Path(logger.root_dir).expanduser())
