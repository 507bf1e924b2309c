"""Callbacks' numbers, as callbox 0.2.0 and bob.learn.tensorflow stored them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import keras

from .. import _stored
from .._extra.code import parameters

Numbers = dict[str, dict[str, float]]
_NUMBERS = "keras_callbacks.json"
_BEST_WEIGHTS = "keras_best_weights.pickle"


def by_earlier_name(callbacks: Iterable[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for callback in (each for each in callbacks if isinstance(each, keras.callbacks.Callback)):
        name = f"{type(callback).__name__} {getattr(callback, 'monitor', '')}"
        while name in named:
            name += " again"
        named[name] = callback
    return named


def load_earlier(folder: Path, callbacks: Mapping[str, Any]) -> Numbers | None:
    """Returns the callbacks' settings, if one of them had stopped training."""
    if not (folder / _NUMBERS).exists():
        return None
    saved = _stored.read_json(folder / _NUMBERS)
    put_back(saved["callbacks"], callbacks, is_ours=True)
    for name, weights in _stored.read_pickle(folder / _BEST_WEIGHTS).items():
        if name in callbacks:
            callbacks[name].best_weights = weights
    return saved["stopped_with"]  # type: ignore[no-any-return]


def put_back(numbers: Numbers, callbacks: Mapping[str, Any], *, is_ours: bool) -> None:
    """The attributes that are named after a constructor's parameters are settings, and stay."""
    for name, callback in callbacks.items():
        settings = parameters(type(callback))
        for key, value in numbers.get(name, {}).items():
            is_known = is_ours or hasattr(callback, key)
            if is_known and key not in settings and isinstance(value, int | float):
                setattr(callback, key, value)


def settings_of(callbacks: Mapping[str, Any]) -> Numbers:
    """Without their signs, since `EarlyStopping` turns that of `min_delta` once it has begun."""
    return {
        name: {
            key: abs(value)
            for key, value in vars(callback).items()
            if key in parameters(type(callback)) and isinstance(value, int | float)
        }
        for name, callback in callbacks.items()
    }
