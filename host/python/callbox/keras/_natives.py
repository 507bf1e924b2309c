"""The state of Keras's own callbacks, which they have no way to save."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy

from .. import _stored

Numbers = dict[str, dict[str, float]]
_NUMBERS = "keras_callbacks.json"
_BEST_WEIGHTS = "keras_best_weights.pickle"
_STATEFUL = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.SwapEMAWeights,
)


class Natives:
    """Callbacks by name. Their numeric attributes are their state, but for their settings."""

    def __init__(self, callbacks: dict[str, Any]) -> None:
        self.callbacks = callbacks
        self.had_stopped = False
        """Whether one had stopped training, with the settings that they have today."""

    @classmethod
    def among(cls, callbacks: Iterable[Any]) -> Natives:
        """Those that are known to keep their state in this way."""
        named: dict[str, Any] = {}
        for callback in (each for each in callbacks if isinstance(each, _STATEFUL)):
            name = f"{type(callback).__name__} {getattr(callback, 'monitor', '')}"
            while name in named:
                name += " again"
            named[name] = callback
        return cls(named)

    def had_stopped_early(self) -> bool:
        """Keras's own early stop stands, until the script gives it more patience."""
        stoppers = (c for c in self.callbacks.values() if isinstance(c, _STATEFUL[0]))
        return any(each.stopped_epoch and each.wait >= each.patience for each in stoppers)

    def save(self, folder: Path, has_stopped: bool) -> None:
        saved = {
            "callbacks": self._numbers(settings=False),
            # A stop stands until the settings change, as a plugin's does.
            "stopped_with": self._numbers(settings=True) if has_stopped else None,
        }
        _stored.write_json(folder / _NUMBERS, saved)
        best = {name: getattr(each, "best_weights", None) for name, each in self.callbacks.items()}
        best = {name: weights for name, weights in best.items() if weights is not None}
        _stored.write_pickle(folder / _BEST_WEIGHTS, best)

    def load(self, folder: Path) -> None:
        if not (folder / _NUMBERS).exists():
            return
        saved = _stored.read_json(folder / _NUMBERS)
        self.put_back(saved["callbacks"], is_ours=True)
        self.had_stopped = saved["stopped_with"] == self._numbers(settings=True)
        for name, weights in _stored.read_pickle(folder / _BEST_WEIGHTS).items():
            if name in self.callbacks:
                self.callbacks[name].best_weights = weights

    def put_back(self, numbers: Numbers, *, is_ours: bool) -> None:
        for name, callback in self.callbacks.items():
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

        return {name: numbers(callback) for name, callback in self.callbacks.items()}


def _number(value: object) -> float | None:
    value = value.item() if isinstance(value, numpy.generic) else value
    return value if isinstance(value, int | float) else None


def _setting_names(callback: object) -> set[str]:
    """The attributes that are named after a parameter of one of its constructors."""
    constructors = (vars(kind).get("__init__") for kind in type(callback).__mro__[:-1])
    names = {name for each in constructors if each for name in inspect.signature(each).parameters}
    return names | {f"_{name}" for name in names}
