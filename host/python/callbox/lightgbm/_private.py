"""All that the adapter uses of LightGBM that LightGBM does not document."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import lightgbm
from lightgbm import basic

from .._errors import UsageError
from .._frames import caller_variables
from .._framework import Framework

LIGHTGBM = Framework("lightgbm", "4.5", "4.7")
_LISTS = ("callbacks_before_iter", "callbacks_after_iter")
_STOCK_CALLBACKS = {
    "_EarlyStoppingCallback": "early_stopping",
    "_RecordEvaluationCallback": "record_evaluation",
    "_ResetParameterCallback": "reset_parameter",
}


@dataclasses.dataclass(frozen=True)
class TrainCall:
    """The lists of callbacks that the current call of `lightgbm.train` goes through each round."""

    before: list[Any]
    after: list[Any]
    given: list[Any]
    """The callbacks as the script listed them."""
    objective: object
    metric: object
    """The script's own functions, or None."""


def find_train_call(booster: object) -> TrainCall:
    """The call that is going on. Every private name in this module is checked here."""
    variables = caller_variables("lightgbm", "train")
    if variables is None or not isinstance(booster, lightgbm.Booster):
        raise UsageError("this callback works with `train` and the estimators, not with `cv`")
    if missing := [name for name in _LISTS if name not in variables]:
        raise LIGHTGBM.lacks(missing[0])
    LIGHTGBM.require(basic, "_ConfigAliases", "_LIB", "_safe_call")
    LIGHTGBM.require(booster, "_Booster__inner_predict", "_handle")
    LIGHTGBM.require(booster.train_set, "_predictor")
    before, after = (variables[name] for name in _LISTS)
    return TrainCall(
        before, after, list(variables["callbacks"]), variables.get("fobj"), variables.get("feval")
    )


def stock_name(callback: object) -> str | None:
    """The function of LightGBM's that made this callback, such as "early_stopping"."""
    return _STOCK_CALLBACKS.get(type(callback).__name__)


def aliases(*names: str) -> set[str]:
    return set(basic._ConfigAliases.get(*names))


def aliases_by_priority(name: str) -> list[str]:
    return list(basic._ConfigAliases.get_sorted(name))


def running_predictions(booster: Any, data_index: int) -> Any:
    """The predictions that training keeps up to date. Index 0 is the training set."""
    return booster._Booster__inner_predict(data_idx=data_index)


@contextlib.contextmanager
def without_predictor(data: Any) -> Iterator[None]:
    """A booster that is made meanwhile does not start from the script's `init_model`."""
    predictor, data._predictor = data._predictor, None
    try:
        yield
    finally:
        data._predictor = predictor


def replace_booster(booster: Any, fresh: Any, saved: Any) -> None:
    """Turns `booster`, which LightGBM's loop holds, into `fresh` with the trees of `saved`."""
    basic._safe_call(basic._LIB.LGBM_BoosterMerge(fresh._handle, saved._handle))
    booster._handle, fresh._handle = fresh._handle, booster._handle
    booster.train_set_version = booster.train_set.version
