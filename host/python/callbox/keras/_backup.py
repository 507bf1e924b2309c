"""Resuming Keras's own callbacks."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from .. import _stored
from .._errors import ConfigError, ResumeError
from .._extra import by_class
from .._log import warn
from ._callback import Callback
from ._model import ModelTrainer
from ._natives import Numbers, load_earlier, put_back, settings_of

if TYPE_CHECKING:
    from .._run import StrPath

_STOP = "stop.json"


def add_backup_callback(
    callbacks: Mapping[str, keras.callbacks.Callback], backup_dir: StrPath, **backup_settings: Any
) -> list[keras.callbacks.Callback]:
    """Returns the callbacks, and after them one that checkpoints the model and their state.

    If one of them has stopped the run, it stays stopped until their settings change. A
    `callbacks.json` in `backup_dir`, as bob.learn.tensorflow writes it, gives their state until
    there is a checkpoint.

    Args:
        callbacks: Keras callbacks, by names that stay the same from one attempt to the next.
        backup_dir: The run folder.
        backup_settings: Those of the `backup` plugin, such as `every`.
    """
    if not isinstance(callbacks, Mapping):
        raise ConfigError(f"`callbacks` must be a dict by name, not a {type(callbacks).__name__}")
    for name, callback in callbacks.items():
        if not isinstance(name, str) or not isinstance(callback, keras.callbacks.Callback):
            raise ConfigError(f"`callbacks` must map names to Keras callbacks; {name!r} does not")
        if isinstance(callback, Callback | keras.callbacks.BackupAndRestore):
            raise ConfigError(f"`{name}` is a backup callback too; leave it out")
    return [*callbacks.values(), _Backup(dict(callbacks), backup_dir, backup_settings)]


class _Backup(Callback):
    def __init__(self, named: dict[str, Any], dir: StrPath, settings: dict[str, Any]) -> None:
        super().__init__(dir, {"backup": {"use": "backup", **settings}})
        self._named = named

    def _make_trainer(self, fit: dict[str, Any], others: list[Any]) -> ModelTrainer:
        return _KeepingStops(self, fit, others, self._named)

    def _begin(self, fit: dict[str, Any]) -> None:
        super()._begin(fit)
        legacy = self.run.dir / "callbacks.json"
        if not self.run.resumed_from and legacy.exists():
            put_back(_read_legacy(legacy), self._named, is_ours=False)
            warn(f"took the callbacks' state from {legacy}; it holds no model")

    def _had_stopped_early(self) -> bool:
        assert isinstance(self._trainer, _KeepingStops)
        return self._trainer.had_stopped or super()._had_stopped_early()


class _KeepingStops(ModelTrainer):
    """Notes in a checkpoint the settings with which a callback has stopped training."""

    def __init__(
        self, callback: Callback, fit: dict[str, Any], others: list[Any], named: dict[str, Any]
    ) -> None:
        unnamed = [each for each in others if each not in named.values()]
        roots = by_class(unnamed) | {f"callbacks.{name}": each for name, each in named.items()}
        super().__init__(callback, fit, unnamed, roots=roots)
        self._named, self._settings = named, settings_of(named)
        self.had_stopped = False

    def load(self, folder: Path) -> None:
        super().load(folder)
        self.had_stopped = load_earlier(folder, self._named) == self._settings

    def save_local(self, folder: Path) -> None:
        super().save_local(folder)
        if self.model.stop_training:
            _stored.write_json(folder / _STOP, {"settings": self._settings})

    def load_local(self, folder: Path) -> None:
        super().load_local(folder)
        if (folder / _STOP).exists():
            self.had_stopped = _stored.read_json(folder / _STOP)["settings"] == self._settings


def _read_legacy(path: Path) -> Numbers:
    try:
        numbers = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ResumeError(f"cannot read {path}: {error}") from None
    if not isinstance(numbers, dict) or not all(isinstance(n, dict) for n in numbers.values()):
        raise ResumeError(f"{path} must hold each callback's attributes by its name")
    return numbers
