"""Resuming Keras's own callbacks."""

from __future__ import annotations

import inspect
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy

from .._errors import ConfigError, ResumeError
from .._log import warn
from ._callback import Callback, Logs
from ._model import ModelTrainer

if TYPE_CHECKING:
    from .._run import StrPath

Numbers = dict[str, dict[str, float]]
NUMBERS = "keras_callbacks.json"
BEST_WEIGHTS = "keras_best_weights.pickle"


def add_backup_callback(
    callbacks: Mapping[str, keras.callbacks.Callback], backup_dir: StrPath, **backup_settings: Any
) -> list[keras.callbacks.Callback]:
    """The callbacks, and after them one that checkpoints the model and their numeric attributes.

    Their settings always come from today's code. A `callbacks.json` in `backup_dir`, as
    bob.learn.tensorflow writes it, gives their state until there is a checkpoint.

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
    def __init__(self, natives: dict[str, Any], dir: StrPath, settings: dict[str, Any]) -> None:
        super().__init__(dir, {"backup": {"use": "backup", **settings}})
        self._trainer = self._natives = _WithNatives(self, natives)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._natives.had_stopped = False
        super().on_train_begin(logs)
        legacy = self.run.dir / "callbacks.json"
        if not self.run.resumed_from and legacy.exists():
            self._natives.put_back(_read_legacy(legacy), is_ours=False)
            warn(f"took the callbacks' state from {legacy}; it holds no model")

    def _is_finished(self) -> bool:
        return self._natives.had_stopped


class _WithNatives(ModelTrainer):
    def __init__(self, callback: Callback, natives: dict[str, Any]) -> None:
        super().__init__(callback, None, None)
        self._natives = natives
        self.had_stopped = False

    def save(self, folder: Path) -> None:
        super().save(folder)
        saved = {
            "format": 1,
            "callbacks": self._numbers(settings=False),
            # A stop stands until the settings change, as a plugin's does.
            "stopped_with": self._numbers(settings=True) if self.model.stop_training else None,
        }
        (folder / NUMBERS).write_text(json.dumps(saved, indent=2))
        best = {name: getattr(each, "best_weights", None) for name, each in self._natives.items()}
        best = {name: weights for name, weights in best.items() if weights is not None}
        with (folder / BEST_WEIGHTS).open("wb") as file:
            pickle.dump(best, file)

    def load(self, folder: Path) -> None:
        super().load(folder)
        if not (folder / NUMBERS).exists():
            return
        saved = json.loads((folder / NUMBERS).read_text())
        self.put_back(saved["callbacks"], is_ours=True)
        self.had_stopped = saved["stopped_with"] == self._numbers(settings=True)
        for name, weights in pickle.loads((folder / BEST_WEIGHTS).read_bytes()).items():
            if name in self._natives:
                self._natives[name].best_weights = weights

    def put_back(self, numbers: Numbers, *, is_ours: bool) -> None:
        for name, callback in self._natives.items():
            settings = _setting_names(callback)
            for key, value in numbers.get(name, {}).items():
                is_known = is_ours or hasattr(callback, key)
                if is_known and key not in settings and isinstance(value, int | float):
                    setattr(callback, key, value)

    def _numbers(self, *, settings: bool) -> Numbers:
        def numbers(callback: object) -> dict[str, float]:
            names = _setting_names(callback)
            values = {key: _number(value) for key, value in vars(callback).items()}
            return {
                # EarlyStopping turns the sign of `min_delta` once it has begun.
                key: abs(value) if settings else value
                for key, value in values.items()
                if value is not None and (key in names) == settings
            }

        return {name: numbers(callback) for name, callback in self._natives.items()}


def _number(value: object) -> float | None:
    value = value.item() if isinstance(value, numpy.generic) else value
    return value if isinstance(value, int | float) else None


def _setting_names(callback: object) -> set[str]:
    """The attributes that are named after a parameter of one of its constructors."""
    constructors = (vars(kind).get("__init__") for kind in type(callback).__mro__[:-1])
    names = {name for each in constructors if each for name in inspect.signature(each).parameters}
    return names | {f"_{name}" for name in names}


def _read_legacy(path: Path) -> Numbers:
    try:
        numbers = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ResumeError(f"cannot read {path}: {error}") from None
    if not isinstance(numbers, dict) or not all(isinstance(n, dict) for n in numbers.values()):
        raise ResumeError(f"{path} must hold each callback's attributes by its name")
    return numbers
