"""What a plugin may ask about an XGBoost training, and the saves in XGBoost's own formats."""

from __future__ import annotations

from typing import Any


class Facts:
    framework = "xgboost"

    def __init__(self, trainer: Any, first_round: int) -> None:
        self._trainer, self._first_round = trainer, first_round

    def fact(self, name: str) -> object:
        if name == "model.num_boosted_rounds":
            return self._trainer.booster.num_boosted_rounds()
        return {"first_round": self._first_round, "evals_log": self._trainer.history}.get(name)

    def save_as(self, path: str, weights_only: bool) -> None:
        self._trainer.booster.save_model(path)
