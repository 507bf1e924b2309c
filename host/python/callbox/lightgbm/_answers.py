"""Answers plugins' questions under LightGBM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import UsageError
from .._facts import attribute_fact, plain_entries
from .._validation import NO_DATA, as_inputs
from ._private import running_predictions

if TYPE_CHECKING:
    from ._booster import BoosterTrainer


class BoosterAnswers:
    def __init__(self, trainer: BoosterTrainer, env: Any) -> None:
        self._trainer, self._env = trainer, env

    def fact(self, name: str) -> object:
        if name == "env.evaluation_result_list":
            return self._trainer.results
        if name == "hyperparameters.params":
            return plain_entries(self._env.params)
        owner, _, attribute = name.partition(".")
        offered = "begin_iteration end_iteration" if owner == "env" else ""
        return attribute_fact(self._env, attribute, offered)

    def save_as(self, path: str, weights_only: bool) -> None:
        self._trainer.model.save_model(path)

    def predict(self, inputs: Any) -> Any:
        return self._trainer.model.predict(as_inputs(inputs), num_iteration=-1)

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        booster = self._trainer.booster
        if not booster.valid_sets:
            raise UsageError(NO_DATA)
        data = booster.valid_sets[-1]
        if self._trainer.loaded is None:
            # LightGBM has freed the rows, but keeps their predictions up to date.
            predictions = running_predictions(booster, len(booster.valid_sets))
        elif data.data is not None:
            predictions = self.predict(data.get_data())
        else:
            raise UsageError("LightGBM has freed the validation rows; set `free_raw_data=False`")
        return predictions[:rows].copy(), data.get_label()[:rows]
