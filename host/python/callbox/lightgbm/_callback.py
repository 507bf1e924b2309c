"""The callback for `lightgbm.train` and the scikit-learn estimators."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import lightgbm
from lightgbm import callback as stock
from lightgbm.callback import CallbackEnv, EarlyStopException

from .._adapter import Adapter, caller_variables, require, unsupported, warn_inexact
from .._boosting import add_to_history, refuse_more_rounds
from .._errors import UsageError
from .._log import warn
from . import _params, _scores
from ._answers import BoosterAnswers
from ._booster import BoosterTrainer, trainer_for
from ._facts import Facts, raised_stop

_LISTS = ("callbacks_before_iter", "callbacks_after_iter")
# These keep nothing but what they were told of each round, so telling them again restores them.
_RECORDERS = ("_EarlyStoppingCallback", "_RecordEvaluationCallback")


class Callback(Adapter):
    """Runs plugins under LightGBM. A round is an epoch, and metrics are named like `valid_0-l2`.

    On a resume, `num_boost_round` still means the total.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    # LightGBM calls this first of all, and it then takes its place after the other callbacks.
    before_iteration, order = True, -1_000_000
    _given: tuple[dict[str, Any], dict[int, object]] | None = None
    """From `train`: the settings as the script wrote them, and each data set's rows by its id."""

    def __call__(self, env: CallbackEnv) -> None:
        call = caller_variables("lightgbm", "train")
        if call is None or not isinstance(env.model, lightgbm.Booster):
            raise UsageError("this callback works with `train` and the estimators, not with `cv`")
        if missing := [name for name in _LISTS if name not in call]:
            raise unsupported("lightgbm", missing[0])
        before, after = (call[name] for name in _LISTS)
        if self not in before:
            raise UsageError("put this callback itself in `callbacks`")
        require("lightgbm", env.model, "_Booster__inner_predict", "_handle")
        as_given, rows = self._given or (env.params, {})
        rounds = env.end_iteration - env.begin_iteration
        trainer = trainer_for(env.params)(env.model, env.params, as_given, rounds)
        self._options["boosting"] = True
        run = self._open(trainer, BoosterAnswers(trainer), Facts(trainer, env))
        refuse_more_rounds(run, rounds)
        training = _Training(self, trainer, env, list(after))
        training.start([rows.get(id(each), _rows(each)) for each in _scores.data_sets(env.model)])
        rows.clear()
        # LightGBM is going through the first list, and has come as far as this callback.
        place = before.index(self)
        others = before[place + 1 :]
        others = [
            c if isinstance(c, Callback) else functools.partial(training.tell, c) for c in others
        ]
        before[place:], after[:] = [training.begin_round, *others], [training.end_round]
        training.begin_round(env)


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
    callback._given = dict(params), {id(data): _rows(data) for data in sets}
    try:
        return lightgbm.train(
            params, train_set, num_boost_round, callbacks=list(callbacks), **arguments
        )
    finally:
        callback._given = None
        with contextlib.suppress(UsageError):
            callback.run.abandon()


class _Training:
    """One call of `lightgbm.train`, whose loop counts from the start again after a resume."""

    def __init__(
        self, callback: Callback, trainer: BoosterTrainer, env: CallbackEnv, others: list[Any]
    ) -> None:
        self._callback, self._run, self._trainer = callback, callback.run, trainer
        self._env, self._others = env, others
        self._rounds = env.end_iteration - env.begin_iteration
        self._done_before = self._run.epoch
        self._skipped = 0
        """The rounds that the loop does not go through."""
        self._regrown: Any = None
        """A saved model whose rounds are being grown again."""
        self._stop: EarlyStopException | None = None
        """From another callback."""
        self._is_idle = False

    def start(self, rows: list[Any]) -> None:
        trainer = self._trainer
        is_forest = _params.get(trainer.params, "boosting") in ("rf", "random_forest")
        trainer.needs_scores = not is_forest and not all(map(_scores.can_predict_on, rows))
        self._tell_history()
        self._is_idle = self._is_over()
        self._callback._begin(self._rounds, 1, self._is_idle)
        self._is_idle |= self._is_over()
        if self._is_idle:
            # Only a callback after a round can end the loop, so that round must do nothing.
            trainer.booster.update = lambda **_: True
        elif trainer.loaded is not None:
            self._go_on(rows, is_forest)

    def begin_round(self, env: CallbackEnv) -> None:
        if self._is_idle or self._regrown is not None:
            return
        self._run.epoch_begin()
        self._run.iteration_begin()
        if self._trainer.loaded is not None:
            self._run.abandon()
            raise UsageError("LightGBM cannot go on training after a plugin has loaded a model")

    def tell(self, callback: Callable[[CallbackEnv], None], env: CallbackEnv) -> None:
        """Gives another callback the round as the whole run counts it."""
        if self._is_idle:
            return
        begin = env.begin_iteration
        # One that has not been told of the earlier rounds sets itself up in its first.
        is_told = type(callback).__name__ in _RECORDERS and self._has_history()
        if not (is_told or type(callback).__name__ == "_ResetParameterCallback"):
            begin += self._done_before
        iteration = env.iteration + self._skipped
        callback(dataclasses.replace(env, iteration=iteration, begin_iteration=begin))

    def end_round(self, env: CallbackEnv) -> None:
        if self._is_idle:
            del self._trainer.booster.update
        elif self._regrown is not None:
            self._end_regrown_round(env)
            return
        else:
            self._report(env)
        if self._is_over():
            self._end()

    def _go_on(self, rows: list[Any], is_forest: bool) -> None:
        trainer, booster = self._trainer, self._trainer.booster
        saved, trainer.loaded = trainer.loaded, None
        scores = None if is_forest else _scores.find(booster, saved, rows, trainer.scores)
        trainer.scores = {}
        if scores is None:
            cause = "a random forest" if is_forest else "this model without the raw data"
            warn(f"LightGBM cannot go on from {cause}, so it grows the first rounds again")
            self._regrown = saved
            return
        _scores.go_on_from(booster, trainer.params, saved, scores)
        self._skipped = self._done_before
        has_positions = booster.train_set.position is not None
        if settings := _params.inexact_settings(trainer.params, has_positions=has_positions):
            warn_inexact(f"a checkpoint may lack the state behind {', '.join(settings)}")

    def _end_regrown_round(self, env: CallbackEnv) -> None:
        if env.iteration + 1 - env.begin_iteration == self._done_before:
            if _trees(self._regrown) != _trees(env.model):
                warn_inexact("the trees that were grown again differ from the saved ones")
            self._regrown = None

    def _report(self, env: CallbackEnv) -> None:
        trainer, run = self._trainer, self._run
        try:
            for callback in self._others:
                self.tell(callback, env)
        except EarlyStopException as stop:
            self._stop = stop
        results = env.evaluation_result_list or []
        trainer.results = [[data, name, float(v), bool(up)] for data, name, v, up, *_ in results]
        trainer.history.append(trainer.results)
        if run.epoch == self._done_before:
            run._declare_directions({f"{data}-{name}": up for data, name, _, up in trainer.results})
        metrics = {f"{data}-{name}": value for data, name, value, _ in trainer.results}
        run.iteration_end(metrics)
        run.epoch_end(metrics)

    def _tell_history(self) -> None:
        recorders = [each for each in self._others if type(each).__name__ in _RECORDERS]
        if recorders and not self._has_history():
            warn_inexact("the checkpoint has no evaluations for LightGBM's own callbacks")
            return
        for index, results in enumerate(self._trainer.history):
            iteration = self._env.begin_iteration + index
            env = dataclasses.replace(
                self._env, iteration=iteration, evaluation_result_list=_as_results(results)
            )
            self._stop = None
            try:
                for callback in recorders:
                    callback(env)
            except EarlyStopException as stop:
                self._stop = stop

    def _has_history(self) -> bool:
        return len(self._trainer.history) == self._run.epoch

    def _end(self) -> None:
        trainer, last = self._trainer, self._trainer.loaded
        self._run.checkpoint()
        self._callback._finish()
        for recorder in self._others:
            if type(recorder).__name__ == "_RecordEvaluationCallback":
                add_to_history(recorder.eval_result, self._run)
        if trainer.loaded is not None:
            trainer.booster.model_from_string(trainer.loaded.model_to_string(num_iteration=-1))
        is_put_back, rounds = trainer.loaded is not last, trainer.booster.current_iteration()
        if not self._stop and (raised := raised_stop(self._run)):
            self._stop = EarlyStopException(raised[0], _as_results(raised[1]))
        if self._stop and not is_put_back:
            raise self._stop
        if is_put_back and self._has_history():
            trainer.results = trainer.history[rounds - self._env.begin_iteration - 1]
        # As in LightGBM, `best_iteration` is 0 if nothing ended training early.
        best = rounds if is_put_back or self._callback._has_stopped else 0
        raise EarlyStopException(best - 1, _as_results(trainer.results))

    def _is_over(self) -> bool:
        return bool(self._stop or self._callback._has_stopped or self._run.epoch >= self._rounds)


def _rows(data: Any) -> object:
    # A subset's `data` may be that of the whole.
    return getattr(data, "data", None) if getattr(data, "used_indices", None) is None else None


def _as_results(results: list[Any]) -> list[Any]:
    kind = getattr(stock, "EvalResult", None)
    return [kind(*result) if kind else tuple(result) for result in results]


def _trees(booster: Any) -> object:
    lines = booster.model_to_string(num_iteration=-1).splitlines()
    return [line for line in lines if line.startswith(("threshold=", "leaf_value="))]
