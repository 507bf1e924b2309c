"""All that the adapter uses of XGBoost that XGBoost does not document."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import xgboost

from .._errors import UsageError
from .._frames import caller_variables
from .._framework import Framework

if TYPE_CHECKING:
    from .._attempt import Attempt

XGBOOST = Framework("xgboost", "2.1", "3.2")
_VARIABLES = ("params", "dtrain", "evals", "num_boost_round", "obj", "maximize", "cb_container")


@dataclasses.dataclass(frozen=True)
class TrainCall:
    """The call of `xgboost.train` that is going on, of which it tells its callbacks nothing."""

    params: dict[str, Any]
    training_data: xgboost.DMatrix
    validation_data: dict[str, xgboost.DMatrix]
    rounds: int
    objective: Callable[..., object] | None
    maximize: bool | None
    container: Any
    """XGBoost's `CallbackContainer`, with its `callbacks` and their `history`."""


def find_train_call() -> TrainCall:
    variables = caller_variables("xgboost", "train")
    if variables is None:
        raise UsageError("this callback is for `xgboost.train` and the estimators, not `cv`")
    if missing := [name for name in _VARIABLES if name not in variables]:
        raise XGBOOST.lacks(missing[0])
    params, data, evals, *rest = (variables[name] for name in _VARIABLES)
    validation = {name: each for each, name in evals if each is not data}
    return TrainCall(dict(params), data, validation, *rest)


def close_if_train_raises(attempt: Attempt, call: TrainCall, callback: object) -> None:
    """Guards each call that `xgboost.train` has yet to make, from `callback`'s first hook on."""

    def before_round(hooks: Callable[..., bool], booster: xgboost.Booster, *rest: object) -> bool:
        is_over: bool = attempt.guard(hooks, booster, *rest)
        if not is_over:
            _guard_next_update(attempt, booster)
        return is_over

    attempt.patch(call.container, "before_iteration", before_round)
    attempt.patch(call.container, "after_iteration", attempt.guard)
    attempt.patch(call.container, "after_training", attempt.guard)
    # XGBoost is going through this list, and has yet to give the later ones `before_training`.
    # Early releases of 2.1 keep a set, which cannot be changed meanwhile.
    listed = call.container.callbacks
    if isinstance(listed, list) and callback in listed:
        later = listed.index(callback) + 1
        listed[later:] = [_GuardedStart(attempt, each) for each in listed[later:]]


def resume_checkpointer(callback: Any, first_round: int, rounds_done: int) -> None:
    """Puts a `TrainingCheckPoint`'s counters where they were after so many rounds."""
    XGBOOST.require(callback, "_start", "_epoch", "_iterations")
    callback._start = first_round
    callback._epoch = (rounds_done - 1) % callback._iterations + 1


def categories(owner: xgboost.Booster | xgboost.DMatrix) -> list[list[object] | None]:
    """Each feature's categories in the order of their numbers, or None for a numeric feature.

    This asks XGBoost's C interface, since its Python package gives them only through pyarrow.
    """
    core, kind = xgboost.core, "XGBooster" if isinstance(owner, xgboost.Booster) else "XGDMatrix"
    export = f"{kind}GetCategoriesExportToArrow"
    XGBOOST.require(core, "_LIB", "_check_call", "from_array_interface")
    XGBOOST.require(core._LIB, export, "XGBCategoriesFree")

    def read(feature: dict[str, Any]) -> list[object]:
        if "offsets" not in feature:
            return list(core.from_array_interface(feature).tolist())
        texts = bytes(core.from_array_interface(feature["values"]).data)
        offsets = core.from_array_interface(feature["offsets"]).tolist()
        return [texts[start:end] for start, end in itertools.pairwise(offsets)]

    held, text = ctypes.c_void_p(), ctypes.c_char_p()
    arguments = owner.handle, None, ctypes.byref(held), ctypes.byref(text)
    core._check_call(getattr(core._LIB, export)(*arguments))
    try:
        return [each and read(each) for each in json.loads(text.value or "[]")]
    finally:
        if held.value:
            core._check_call(core._LIB.XGBCategoriesFree(held))


def _guard_next_update(attempt: Attempt, booster: xgboost.Booster) -> None:
    """The patch lasts for one call, since a copy or a pickle of the booster would take it along."""

    def update(grow: Callable[..., None], *arguments: object, **keywords: object) -> None:
        patch.remove()
        attempt.guard(grow, *arguments, **keywords)

    patch = XGBOOST.patch_for_good(booster, "update", update)


class _GuardedStart:
    def __init__(self, attempt: Attempt, callback: Any) -> None:
        self._attempt, self._callback = attempt, callback

    def before_training(self, model: xgboost.Booster) -> Any:
        return self._attempt.guard(self._callback.before_training, model=model)
