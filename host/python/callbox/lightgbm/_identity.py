"""What tells one fit from another among LightGBM's objects."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy

from .._identity import arrays
from .._identity.parts import Label, Loose, callback_settings, steering
from ._private import TrainCall, stock_name


def stand_in(value: Any) -> object:
    if isinstance(value, lightgbm.Booster):
        return value.model_to_string().partition("end of trees")[0]
    if isinstance(value, lightgbm.Dataset):
        return {}  # A function may hold one, and `details` has described those that matter.
    return callback_settings(value) if stock_name(value) else NotImplemented


def details(call: TrainCall, booster: lightgbm.Booster, *, has_base: bool) -> dict[str, object]:
    """All that shapes the model, apart from the parameters."""
    schedules = [each for each in call.given if stock_name(each) == "reset_parameter"]
    return {
        "training data": _of_data(booster.train_set),
        "validation data": [_of_data(each) for each in booster.valid_sets],
        "objective": call.objective,
        "base model": booster if has_base else None,
        # A schedule's counts often follow the number of rounds, which may be raised.
        "schedule": Loose(schedules) if schedules else None,
    }


def extent(call: TrainCall) -> dict[str, object]:
    """What counts only for the name of the fit."""
    quiet = "_LogEvaluationCallback", "_RecordEvaluationCallback"
    return {"metric": call.metric, "callbacks": steering([*call.before, *call.after], quiet)}


def _of_data(data: lightgbm.Dataset) -> dict[str, object]:
    """Of a data set that LightGBM has constructed, after which the rows themselves are gone."""
    # Only its own file shows which bin each value is in, at about one byte a value.
    with tempfile.TemporaryDirectory(prefix="callbox-") as scratch:
        file = Path(scratch, "data.bin")
        data.save_binary(file)
        features = Label(f"#{arrays.checksum([numpy.memmap(file, mode='r')])}")
    fields = {name: data.get_field(name) for name in ("label", "weight", "init_score", "position")}
    return {**fields, "features": features}
