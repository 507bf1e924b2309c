"""Answers plugins' questions under XGBoost."""

from __future__ import annotations

from typing import Any

import xgboost

from .._errors import UsageError
from .._validation import NO_DATA, as_inputs


class BoosterAnswers:
    def __init__(
        self,
        booster: xgboost.Booster,
        validation: xgboost.DMatrix | None,
        facts: dict[str, object],
    ) -> None:
        self._booster, self._validation, self._facts = booster, validation, facts

    def fact(self, name: str) -> object:
        if name == "model.num_boosted_rounds":
            return self._booster.num_boosted_rounds()
        return self._facts.get(name)

    def save_as(self, path: str, weights_only: bool) -> None:
        self._booster.save_model(path)

    def predict(self, inputs: Any) -> Any:
        _refuse_workers()
        inputs = as_inputs(inputs)
        if hasattr(inputs, "columns"):
            return self._booster.predict(xgboost.DMatrix(inputs, enable_categorical=True))
        # An array has no names, so only its width can be checked.
        width = self._booster.num_features()
        if getattr(inputs, "shape", ())[1:] != (width,):
            raise UsageError(f"the inputs must be rows of {width} features")
        types = self._booster.feature_types
        data = xgboost.DMatrix(inputs, feature_types=types, enable_categorical=True)
        return self._booster.predict(data, validate_features=False)

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        _refuse_workers()
        if (data := self._validation) is None:
            raise UsageError(NO_DATA)
        labels = data.get_label().reshape(data.num_row(), -1)
        labels = labels[:, 0] if labels.shape[1] == 1 else labels
        return self._booster.predict(data)[:rows], labels[:rows]


def _refuse_workers() -> None:
    if xgboost.collective.is_distributed():
        raise UsageError("XGBoost predicts on all of its workers at once, and a plugin is on one")
