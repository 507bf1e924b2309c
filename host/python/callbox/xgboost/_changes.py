"""The parameters that a callback of the user's own has set, which no model file holds."""

from __future__ import annotations

import json
from typing import Any

import xgboost

_SECTIONS = ("tree_train_param", "linear_train_param", "dart_train_param")


class ChangedParameters:
    def __init__(self, booster: xgboost.Booster) -> None:
        self._booster = booster
        self._at_start = self._read()

    def find(self) -> dict[str, str]:
        now = self._read()
        return {name: value for name, value in now.items() if self._at_start.get(name) != value}

    def _read(self) -> dict[str, str]:
        return _training_parameters(json.loads(self._booster.save_config()))


def _training_parameters(config: Any, section: str = "") -> dict[str, str]:
    """The other sections describe the model and the machine."""
    found: dict[str, str] = {}
    for name, value in config.items() if isinstance(config, dict) else ():
        if not isinstance(value, str):
            found |= _training_parameters(value, name)
        elif section in _SECTIONS or section.endswith("_loss_param"):
            found[name] = value
    return found
