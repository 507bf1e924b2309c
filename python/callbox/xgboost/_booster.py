"""A booster as callbox's trainer."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import xgboost

FILE = "model.ubj"


class BoosterTrainer:
    def __init__(self, booster: xgboost.Booster) -> None:
        self.booster = booster
        self._values: dict[str, object] = {}

    def save(self, folder: Path) -> None:
        self.booster.save_model(folder / FILE)

    def load(self, folder: Path) -> None:
        self._replace(folder / FILE)

    def get(self, name: str) -> object:
        if name not in self._values:
            self._values[name] = _number(_find(json.loads(self.booster.save_config()), name))
        return self._values[name]

    def set(self, name: str, value: object) -> None:
        # XGBoost keeps both spellings, and either may win.
        for spelling in ("eta", "learning_rate") if name in ("eta", "learning_rate") else (name,):
            self.booster.set_param(spelling, value)
            self._values[spelling] = value

    def _replace(self, model: Path | bytearray) -> None:
        # Loading a model puts the training parameters back to their defaults.
        config = self.booster.save_config()
        self.booster.load_model(model)
        self.booster.load_config(config)


class TreeTrainer(BoosterTrainer):
    """Trees never change once grown, so an earlier model is a slice and need not be saved."""

    def snapshot_mark(self) -> int:
        return int(self.booster.num_boosted_rounds())

    def restore(self, rounds: int) -> None:
        self._replace(self.booster[:rounds].save_raw())
        self.booster.best_iteration = rounds - 1


def trainer_for(booster: xgboost.Booster, params: dict[str, Any]) -> BoosterTrainer:
    # Dart rescales old trees, and a linear model has none.
    is_additive = params.get("booster", "gbtree") == "gbtree" and not any(
        params.get(name) for name in ("rate_drop", "one_drop")
    )
    return TreeTrainer(booster) if is_additive else BoosterTrainer(booster)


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
