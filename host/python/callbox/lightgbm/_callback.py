"""The callback for `lightgbm.train` and the scikit-learn estimators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import lightgbm
from lightgbm.callback import CallbackEnv, EarlyStopException

from .._adapter import Adapter
from .._boosting import refuse_more_rounds
from .._errors import UsageError
from . import _scores
from ._booster import trainer_for
from ._private import LIGHTGBM, TrainCall, find_train_call
from ._rounds import Rounds

# What LightGBM's loop calls on the booster, between one list of callbacks and the other.
_ROUND_METHODS = ("update", "eval_train", "eval_valid")


class Callback(Adapter):
    """Runs plugins under LightGBM. A round is an epoch, and metrics are named like `valid_0-l2`.

    On a resume, `num_boost_round` still means the total.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    framework = LIGHTGBM
    # LightGBM calls this first of all, and it then takes its place after the other callbacks.
    before_iteration, order = True, -1_000_000
    _given: tuple[dict[str, Any], dict[int, object]] | None = None
    """From `train`: the settings as the script wrote them, and each data set's rows by its id."""

    def __call__(self, env: CallbackEnv) -> None:
        call = find_train_call(env.model)
        guard = _Guard(env.model, [each for each in call.given if isinstance(each, Callback)])
        guard.call(self._start, env, call, guard)

    @contextlib.contextmanager
    def _remembering(self, params: dict[str, Any], data: list[lightgbm.Dataset]) -> Iterator[None]:
        """For `train`, which shows the settings and the rows before LightGBM changes them."""
        self._given = dict(params), {id(each): _rows(each) for each in data}
        try:
            yield
        finally:
            self._given = None

    def _start(self, env: CallbackEnv, call: TrainCall, guard: _Guard) -> None:
        if self not in call.before:
            raise UsageError("put this callback itself in `callbacks`")
        as_given, rows = self._given or (env.params, {})
        trainer = trainer_for(env.params)(env, call, as_given)
        run = self.open_attempt(trainer)
        refuse_more_rounds(run, trainer.rounds)
        rounds = Rounds(run, trainer, env, list(call.after))
        rounds.start([rows.get(id(each), _rows(each)) for each in _scores.data_sets(env.model)])
        rows.clear()
        # LightGBM is going through the first list, and has come as far as this callback.
        place = call.before.index(self)
        others = [
            each if isinstance(each, Callback) else guard.around(rounds.tell, each)
            for each in call.before[place + 1 :]
        ]
        call.before[place:] = [guard.around(rounds.begin_round), *others, guard.cover_booster]
        call.after[:] = [guard.uncover_booster, guard.around(rounds.end_round)]
        rounds.begin_round(env)


def train(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    *,
    callbacks: Sequence[Any],
    **arguments: Any,
) -> lightgbm.Booster:
    """`lightgbm.train`, with smaller checkpoints.

    It sees the rows before LightGBM frees them, so a checkpoint need not hold their scores.
    """
    ours = [callback for callback in callbacks if isinstance(callback, Callback)]
    if len(ours) != 1:
        raise UsageError("`callbacks` must hold one `callbox.lightgbm.Callback`")
    callback, valid = ours[0], arguments.get("valid_sets") or []
    sets = [train_set, *([valid] if isinstance(valid, lightgbm.Dataset) else valid)]
    with callback._remembering(params, sets):
        return lightgbm.train(
            params, train_set, num_boost_round, callbacks=list(callbacks), **arguments
        )


class _Guard:
    """Closes the runs of a call of `lightgbm.train` that raises, since it tells no callback."""

    def __init__(self, booster: lightgbm.Booster, ours: list[Callback]) -> None:
        self._attributes, self._ours = vars(booster), ours
        methods = ((name, getattr(booster, name)) for name in _ROUND_METHODS)
        self._guarded = {name: self.around(method) for name, method in methods}

    def call(self, function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
        try:
            return function(*arguments, **keywords)
        except EarlyStopException:
            raise
        except BaseException as error:
            self.uncover_booster()
            for callback in self._ours:
                callback.close_attempt(error)
            raise

    def around(self, function: Callable[..., None], *first: object) -> Callable[..., None]:
        return functools.partial(self.call, function, *first)

    def cover_booster(self, _env: object = None) -> None:
        """The guards are off while callbacks run, since a copy of the booster would keep them."""
        for name, guarded in self._guarded.items():
            self._attributes.setdefault(name, guarded)

    def uncover_booster(self, _env: object = None) -> None:
        for name, guarded in self._guarded.items():
            if self._attributes.get(name) is guarded:
                del self._attributes[name]


def _rows(data: Any) -> object:
    # A subset's `data` may be that of the whole.
    return getattr(data, "data", None) if getattr(data, "used_indices", None) is None else None
