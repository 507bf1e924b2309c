"""A booster as callbox's trainer."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xgboost
from xgboost import collective

from .._adapter import plain
from .._boosting import booster_options
from ._collections import collect

FILE = "model.ubj"
# These differ from machine to machine without changing the model.
_INCIDENTAL = ("nthread", "n_jobs", "verbosity", "device", "validate_parameters")
_LINEAR = (
    "eta",
    "learning_rate",
    "alpha",
    "reg_alpha",
    "lambda",
    "reg_lambda",
    "feature_selector",
    "top_k",
)


class Collective:
    """XGBoost's workers, as callbox's group."""

    def __init__(self) -> None:
        self.rank: int = collective.get_rank()
        self.ranks: int = collective.get_world_size()

    def all_gather(self, message: bytes) -> list[bytes]:
        return [collective.broadcast(message, root) for root in range(self.ranks)]


class BoosterTrainer:
    def __init__(
        self, booster: xgboost.Booster, params: dict[str, Any], data: dict[str, xgboost.DMatrix]
    ) -> None:
        """`data` has the training set under "", and each other set under its name."""
        self.booster, self._params, self._data = booster, params, data
        self._values: dict[str, object] = {}

    def callbox_options(self) -> dict[str, object]:
        data, params = self._data[""], self._params
        names = zlib.crc32(repr(data.feature_names).encode())
        classes = f" of {params['num_class']} classes" if params.get("num_class") else ""
        objective = params.get("objective") or "reg:squarederror"
        kind = f"{params.get('booster') or 'gbtree'} for {objective}{classes} (names {names:08x})"
        shape = data.num_row(), data.num_col()
        options = booster_options(kind, shape, data.get_label(), plain(params, _INCIDENTAL))
        return {**options, "group": Collective()}

    def save(self, folder: Path) -> None:
        self.booster.save_model(folder / FILE)

    def load(self, folder: Path) -> None:
        # Loading a model puts the training parameters back to their defaults.
        config = self.booster.save_config()
        self.booster.load_model(folder / FILE)
        self.booster.load_config(config)
        if self._params.get("booster") == "gblinear":
            # Its updater ignores a loaded config.
            for name, value in {**self._params, **self._values}.items():
                if name in _LINEAR and value is not None:
                    self.booster.set_param(name, value)

    def get(self, name: str) -> object:
        if name not in self._values:
            self._values[name] = _number(_find(json.loads(self.booster.save_config()), name))
        return self._values[name]

    def set(self, name: str, value: object) -> None:
        # XGBoost keeps both spellings, and either may win.
        for spelling in ("eta", "learning_rate") if name in ("eta", "learning_rate") else (name,):
            self.booster.set_param(spelling, value)
            self._values[spelling] = value

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        return collect(name, self.booster, self._data, rows)


class TreeTrainer(BoosterTrainer):
    """Trees never change once grown, so an earlier model is a slice and need not be saved."""

    def snapshot_mark(self) -> int:
        return int(self.booster.num_boosted_rounds())

    def restore(self, rounds: int) -> None:
        # The caller holds this very object. A slice keeps the parameters and attributes.
        earlier = self.booster[:rounds]
        self.booster.handle, earlier.handle = earlier.handle, self.booster.handle
        self.booster.best_iteration = rounds - 1


def trainer_for(params: dict[str, Any]) -> type[BoosterTrainer]:
    # Dart rescales old trees, and a linear model has none.
    is_additive = params.get("booster", "gbtree") == "gbtree" and not any(
        params.get(name) for name in ("rate_drop", "one_drop")
    )
    return TreeTrainer if is_additive else BoosterTrainer


def _find(config: object, name: str) -> object:
    """The first value with this name in XGBoost's nested config."""
    if isinstance(config, dict):
        if name in config and isinstance(config[name], str):
            return config[name]
        config = list(config.values())
    children = config if isinstance(config, list) else []
    return next((found for child in children if (found := _find(child, name)) is not None), None)


def _number(text: object) -> object:
    """The config holds text, with floats rounded to 32 bits."""
    if not isinstance(text, str):
        return text
    try:
        return int(text) if text.lstrip("-").isdigit() else float(f"{float(text):.7g}")
    except ValueError:
        return text
