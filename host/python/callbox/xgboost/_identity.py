"""What tells one fit from another among XGBoost's objects."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy
import xgboost
from xgboost.callback import LearningRateScheduler, TrainingCallback

from .._identity import arrays
from .._identity.parts import Label, Loose, Unreadable, callback_settings, steering
from ._private import TrainCall

_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")
_VALUES_AT_ONCE = 1 << 18
"""A slice this small stays in the CPU's cache, and reuses the memory of the one before."""
_MOST_BINNED_VALUES = 1 << 27
"""A `QuantileDMatrix` gives its rows only all at once, in eight times the memory."""


def stand_in(value: Any) -> object:
    if isinstance(value, xgboost.DMatrix):
        fields = {name: value.get_float_info(name) for name in (*_FIELDS, "feature_weights")}
        return {
            **{name: each for name, each in fields.items() if each.size},
            "groups": value.get_uint_info("group_ptr"),
            "feature_types": value.feature_types,
            "features": _features(value),
        }
    if isinstance(value, xgboost.Booster):
        # A model's file also holds the release that wrote it.
        return "\n".join(value.get_dump())
    return callback_settings(value) if isinstance(value, TrainingCallback) else NotImplemented


def details(call: TrainCall, base: xgboost.Booster | None) -> dict[str, object]:
    """All that shapes the model, apart from the parameters."""
    schedules = [it for it in call.container.callbacks if isinstance(it, LearningRateScheduler)]
    return {
        "training data": call.training_data,
        "validation data": list(call.validation_data.values()),
        "objective": call.objective,
        "base model": base,
        # A schedule's counts often follow the number of rounds, which may be raised.
        "schedule": Loose(schedules) if schedules else None,
    }


def extent(call: TrainCall) -> dict[str, object]:
    """What counts only for the name of the fit."""
    callbacks = steering(call.container.callbacks, ("EvaluationMonitor", "TrainingCheckPoint"))
    return {"metric": call.container.metric, "maximize": call.maximize, "callbacks": callbacks}


def _features(data: xgboost.DMatrix) -> object:
    try:
        return Label(f"#{arrays.checksum(_values(data))}")
    except xgboost.core.XGBoostError:
        return Unreadable("in external memory")


def _values(data: xgboost.DMatrix) -> Iterator[Any]:
    count = data.num_nonmissing()
    if not isinstance(data, xgboost.QuantileDMatrix):
        step = max(1, _VALUES_AT_ONCE * data.num_row() // max(count, 1))
        for start in range(0, data.num_row(), step):
            chosen = numpy.arange(start, min(start + step, data.num_row()))
            rows = data.slice(chosen, allow_groups=True).get_data()
            yield from _arrays_of(rows)
        return
    # The edges of its bins come from all of its rows.
    yield from (*data.get_quantile_cut(), numpy.array(count))
    if count <= _MOST_BINNED_VALUES and type(data).__name__ != "ExtMemQuantileDMatrix":
        yield from _arrays_of(data.get_data())


def _arrays_of(rows: Any) -> tuple[Any, ...]:
    """Of a CSR matrix. If it has every cell, the columns of its values go without saying."""
    is_full = rows.nnz == rows.shape[0] * rows.shape[1]
    return (rows.data, rows.indptr) if is_full else (rows.data, rows.indices, rows.indptr)
