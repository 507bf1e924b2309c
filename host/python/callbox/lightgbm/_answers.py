"""Answers plugins' questions under LightGBM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import UsageError
from .._validation import NO_DATA, as_inputs

if TYPE_CHECKING:
    from ._booster import BoosterTrainer


class BoosterAnswers:
    def __init__(self, trainer: BoosterTrainer) -> None:
        self._trainer = trainer

    def predict(self, inputs: Any) -> Any:
        return self._trainer.model.predict(as_inputs(inputs), num_iteration=-1)

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        booster = self._trainer.booster
        if not booster.valid_sets:
            raise UsageError(NO_DATA)
        data = booster.valid_sets[-1]
        if self._trainer.loaded is None:
            # LightGBM has freed the rows, but keeps their predictions up to date.
            predictions = booster._Booster__inner_predict(data_idx=len(booster.valid_sets))
        elif data.data is not None:
            predictions = self.predict(data.get_data())
        else:
            raise UsageError("LightGBM has freed the validation rows; set `free_raw_data=False`")
        return predictions[:rows].copy(), data.get_label()[:rows]
