"""The other callbacks of a resumed training, which XGBoost tells the rounds of this attempt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import xgboost
from xgboost import callback as stock

from .._log import warn_inexact
from ._private import resume_checkpointer

_STOCK = (
    stock.EarlyStopping,
    stock.EvaluationMonitor,
    stock.LearningRateScheduler,
    stock.TrainingCheckPoint,
)


class ResumedCallback(stock.TrainingCallback):
    """Gives XGBoost's own callbacks the rounds of the whole run.

    One of the user's own may count on what XGBoost does, so it is left as it is, and watched.
    """

    def __init__(self, callback: Any, rounds_done: int) -> None:
        self._callback, self._done = callback, rounds_done
        self._is_stock = isinstance(callback, _STOCK)
        self._is_watched = not self._is_stock

    def catch_up(self, model: xgboost.Booster, history: dict[str, dict[str, Any]]) -> bool:
        """Replays the rounds before the checkpoint. Returns whether the callback had stopped."""
        callback, done = self._callback, self._done
        if isinstance(callback, stock.LearningRateScheduler) and done:
            callback.after_iteration(model, done - 1, history)
        elif isinstance(callback, stock.TrainingCheckPoint) and done:
            resume_checkpointer(callback, model.num_boosted_rounds() - done, done)
        elif isinstance(callback, stock.EarlyStopping):
            callback.starting_round = model.num_boosted_rounds() - done
            known = min((len(v) for each in history.values() for v in each.values()), default=0)
            if known < done:
                warn_inexact("the checkpoint has no evaluations for XGBoost's early stopping")
            has_stopped = False
            for back in range(known, 0, -1):
                log = {d: {m: [v[-back]] for m, v in each.items()} for d, each in history.items()}
                has_stopped = callback.after_iteration(model, done - back, log)
            return has_stopped
        return False

    def before_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        return self._call(self._callback.before_iteration, model, epoch, evals_log)

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        return self._call(self._callback.after_iteration, model, epoch, evals_log)

    def after_training(self, model: xgboost.Booster) -> Any:
        return self._callback.after_training(model=model)

    def _call(self, hook: Callable[..., bool], model: Any, epoch: int, evals_log: Any) -> bool:
        if not self._is_watched or not self._done:
            return hook(model, epoch + self._done * self._is_stock, evals_log)
        before = model.save_config()
        is_over = hook(model, epoch, evals_log)
        if model.save_config() != before:
            self._is_watched = False
            warn_inexact(
                f"{type(self._callback).__name__} sets parameters, and XGBoost counts the `epoch` "
                "that it gives it from this attempt's start",
                "have it use `model.num_boosted_rounds()`",
            )
        return is_over
