"""The other callbacks of a resumed training, which XGBoost tells the rounds of this attempt."""

from __future__ import annotations

from typing import Any

import xgboost
from xgboost import callback as stock

from .._log import warn_inexact
from ._private import resume_checkpointer


class ResumedCallback(stock.TrainingCallback):
    """Gives a callback the rounds of the whole run."""

    def __init__(self, callback: Any, rounds_done: int) -> None:
        self._callback, self._done = callback, rounds_done

    def catch_up(self, model: xgboost.Booster, history: dict[str, dict[str, Any]]) -> bool:
        """Replays the earlier rounds to one of XGBoost's own. Returns whether it had stopped."""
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
        return bool(self._callback.before_iteration(model, epoch + self._done, evals_log))

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        return bool(self._callback.after_iteration(model, epoch + self._done, evals_log))

    def after_training(self, model: xgboost.Booster) -> Any:
        return self._callback.after_training(model=model)
