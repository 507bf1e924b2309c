"""The rounds of one call of `lightgbm.train`, which counts from the start again after a resume."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from lightgbm import callback as stock
from lightgbm.callback import CallbackEnv, EarlyStopException

from .._attempt import Attempt
from .._boosting import add_to_history
from .._errors import UsageError
from .._log import warn, warn_inexact
from . import _params, _scores
from ._booster import BoosterTrainer, TreeTrainer
from ._private import stock_name

# These callbacks keep only what they were told of each round, so telling them again restores them.
_RECORDERS = ("early_stopping", "record_evaluation")


class Rounds:
    """Reports each round to the run, and tells the other callbacks of it."""

    def __init__(
        self, run: Attempt, trainer: BoosterTrainer, env: CallbackEnv, others: list[Any]
    ) -> None:
        self._run, self._trainer, self._env, self._others = run, trainer, env, others
        self._done_before = self._run.epoch
        self._skipped = 0
        """The rounds that the loop does not go through."""
        self._regrown: Any = None
        """A saved model whose rounds are being grown again."""
        self._stop: EarlyStopException | None = None
        """What another callback has raised to end training."""
        self._is_idle = False
        self._restored = [
            each for each in trainer.state_roots().values() if trainer.brings_back(each)
        ]

    def start(self, rows: list[Any]) -> None:
        trainer = self._trainer
        is_forest = _params.get(trainer.params, "boosting") in ("rf", "random_forest")
        trainer.needs_scores = not is_forest and not all(map(_scores.can_predict_on, rows))
        self._tell_history()
        self._run.plan(trainer.rounds, lambda: self._stop)
        self._run.begin(steps_per_epoch=1)
        self._is_idle = self._run.is_over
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
            raise UsageError("LightGBM cannot go on training after a plugin has loaded a model")

    def tell(self, callback: Callable[[CallbackEnv], None], env: CallbackEnv) -> None:
        """Gives another callback the round as the whole run counts it."""
        if self._is_idle:
            return
        begin = env.begin_iteration
        # One that has not been told of the earlier rounds sets itself up in its first.
        is_told = stock_name(callback) in _RECORDERS and self._has_history()
        is_told |= any(each is callback for each in self._restored)
        if not (is_told or stock_name(callback) == "reset_parameter"):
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
        if self._run.is_over:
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
            if self._trainer.extra_state:
                # The callbacks that come before a round have had the first ones twice.
                self._trainer.extra_state.restore()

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
            run.declare_directions({f"{data}-{name}": up for data, name, _, up in trainer.results})
        metrics = {f"{data}-{name}": value for data, name, value, _ in trainer.results}
        run.iteration_end(metrics)
        run.epoch_end(metrics)

    def _tell_history(self) -> None:
        recorders = [each for each in self._others if stock_name(each) in _RECORDERS]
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
        self._run.train_end()
        for recorder in self._others:
            if stock_name(recorder) == "record_evaluation":
                add_to_history(recorder.eval_result, self._run)
        if trainer.loaded is not None:
            trainer.booster.model_from_string(trainer.loaded.model_to_string(num_iteration=-1))
        is_put_back = trainer.loaded is not last
        if self._stop and not is_put_back:
            raise self._stop
        best = self._best_iteration(is_put_back)
        if best and self._has_history():
            trainer.results = trainer.history[best - self._env.begin_iteration - 1]
        raise EarlyStopException(best - 1, _as_results(trainer.results))

    def _best_iteration(self, is_put_back: bool) -> int:
        """The rounds that predictions are to use. As in LightGBM, 0 means that none was chosen."""
        run, rounds = self._run, int(self._trainer.booster.current_iteration())
        # Dart rescales its old trees, so its first rounds are not the model that they once were.
        if isinstance(self._trainer, TreeTrainer) and (best := run.best):
            return min(int(self._env.begin_iteration) + best.epoch + 1, rounds)
        return rounds if is_put_back or run.should_stop else 0


def _as_results(results: list[Any]) -> list[Any]:
    kind = getattr(stock, "EvalResult", None)
    return [kind(*result) if kind else tuple(result) for result in results]


def _trees(booster: Any) -> object:
    lines = booster.model_to_string(num_iteration=-1).splitlines()
    return [line for line in lines if line.startswith(("threshold=", "leaf_value="))]
