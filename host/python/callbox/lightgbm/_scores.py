"""Going on from a saved model.

A booster's state is its trees and each row's score so far. LightGBM's `init_model` works the scores
out from the raw data, which a constructed, binary or subset `Dataset` lacks, and puts them in place
of the data's own `init_score`.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import lightgbm
import numpy

from . import _params, _private

_UNCHANGED = """custom huber fair l1 l2 lambdarank mae mape mean_absolute_error mean_squared_error
mse none quantile rank_xendcg regression regression_l1 regression_l2 rmse"""
_EXPONENTIAL = "gamma multiclass poisson softmax tweedie"
_LOGISTIC = "binary cross_entropy multiclassova ova ovr xentropy"


def data_sets(booster: Any) -> list[Any]:
    return [booster.train_set, *booster.valid_sets]


def can_predict_on(rows: object) -> bool:
    """A file may be binary, and a `Sequence` cannot be predicted on."""
    return hasattr(rows, "shape")


def capture(booster: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Each data set's scores, under a name that its labels give it. Empty if they cannot be had."""
    unlink = _inverse_link(params)
    if unlink is None:
        return {}
    return {
        _name(index, data): unlink(_private.running_predictions(booster, index))
        for index, data in enumerate(data_sets(booster))
    }


def find(
    booster: Any, saved: Any, rows: list[Any], captured: Mapping[str, Any]
) -> list[Any] | None:
    """Each data set's scores under the saved model, from its rows or else from the checkpoint."""
    scores = []
    for index, data in enumerate(data_sets(booster)):
        if can_predict_on(rows[index]):
            # The scores of the script's own `init_model` are in `init_score` by now.
            added = saved.predict(rows[index], booster.current_iteration(), -1, raw_score=True)
            initial = data.get_field("init_score")
            scores.append(added if initial is None else initial.reshape(added.shape) + added)
        elif _name(index, data) in captured:
            scores.append(captured[_name(index, data)])
        else:
            return None
    return scores


def go_on_from(booster: Any, params: Mapping[str, Any], saved: Any, scores: list[Any]) -> None:
    """Gives a booster that has not trained yet the saved trees and their scores."""
    with contextlib.ExitStack() as changes:
        for data, score in zip(data_sets(booster), scores, strict=True):
            changes.callback(data.set_field, "init_score", data.get_field("init_score"))
            changes.enter_context(_private.without_predictor(data))
            data.set_field("init_score", score)
        # A booster reads the initial scores only when it is made.
        fresh = lightgbm.Booster(dict(params), booster.train_set)
        for data, name in zip(booster.valid_sets, booster.name_valid_sets, strict=True):
            fresh.add_valid(data, name)
    _private.replace_booster(booster, fresh, saved)


def _name(index: int, data: Any) -> str:
    return f"{index}-{zlib.crc32(numpy.asarray(data.get_label(), float).tobytes()):08x}"


def _inverse_link(params: Mapping[str, Any]) -> Callable[[Any], Any] | None:
    """LightGBM gives out scores only as predictions, such as probabilities."""
    objective = str(_params.get(params, "objective", "regression")).lower()
    if objective in _UNCHANGED.split() and not _params.get(params, "reg_sqrt"):
        return numpy.array  # type: ignore[no-any-return]
    if objective in _EXPONENTIAL.split():
        # Softmax's scores come back shifted by the same amount in each row, which changes nothing.
        return lambda values: numpy.log(values.clip(1e-300))
    if objective in _LOGISTIC.split():
        slope = 1 if "entropy" in objective else float(_params.get(params, "sigmoid", 1))
        return lambda p: (numpy.log(p.clip(1e-300)) - numpy.log((1 - p).clip(1e-17))) / slope
    return None
