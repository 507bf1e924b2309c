"""The callback for `xgboost.train` and the scikit-learn estimators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import xgboost

from .._adapter import Adapter, caller_variables
from .._boosting import warn_of_sampling
from .._errors import ConfigError, UsageError
from ._booster import trainer_for

if TYPE_CHECKING:
    from .._run import Plugins, StrPath

_SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


class Callback(Adapter, xgboost.callback.TrainingCallback):
    """Runs plugins under XGBoost. A round is an epoch, and metrics are named like `val-rmse`.

    On a resume, `num_boost_round` still means the total.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        reseed_every: Reseeds row and column sampling every so many rounds, and takes checkpoints
            only there, which makes a resume exact. It changes the model, and slows training.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    def __init__(
        self,
        dir: StrPath | None,
        plugins: Plugins,
        *,
        reseed_every: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dir, plugins, boosting=True, **options)
        if reseed_every is not None and not (isinstance(reseed_every, int) and reseed_every > 0):
            raise ConfigError(
                f"`reseed_every` must be a whole number above 0, not {reseed_every!r}"
            )
        self._reseed_every = reseed_every
        # For the SageMaker helpers: rounds that `num_boost_round` leaves out, and more to inspect.
        self._first_round: int | None = 0
        self._more_data: dict[str, xgboost.DMatrix] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_more_data": {}}

    def before_training(self, model: xgboost.Booster) -> xgboost.Booster:
        call = caller_variables("xgboost", "train")
        if call is None:
            raise UsageError("this callback is for `xgboost.train` and the estimators, not `cv`")
        params = dict(call["params"])
        first = model.num_boosted_rounds() if self._first_round is None else self._first_round
        self._rounds: int = first + call["num_boost_round"]
        self._seed = int(params.get("seed") or params.get("random_state") or 0)
        data = {name: each for each, name in call["evals"] if each is not call["dtrain"]}
        run = self._open(
            trainer_for(params)(model, params, self._more_data or {"": call["dtrain"], **data})
        )
        if not run.resumed_from:
            run._move_to(first, first)
        self._earlier_rounds: int = model.num_boosted_rounds() - run.epoch
        self._unreported: Any = None
        self._begin(self._rounds, 1, self._is_over())
        samples = any(float(params.get(name) or 1) < 1 for name in _SAMPLING)
        if samples and run.resumed_from and self._reseed_every is None and not self._is_over():
            warn_of_sampling("; `reseed_every` makes it exact")
        return model

    def before_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        if self._is_over():
            return True
        if self._reseed_every and self.run.epoch % self._reseed_every == 0:
            model.reset()
            model.set_param("seed", (self._seed * 1_000_003 + self.run.epoch) % 2**31)
        self.run.epoch_begin()
        self.run.iteration_begin()
        self._unreported = evals_log
        return False

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        metrics = {
            f"{dataset}-{metric}": values[-1]
            for dataset, history in evals_log.items()
            for metric, values in history.items()
        }
        run, self._unreported = self.run, None
        run.iteration_end(metrics)
        is_exact = not self._reseed_every or (run.epoch + 1) % self._reseed_every == 0
        run.epoch_end(metrics, resume_point=is_exact or run.epoch + 1 >= self._rounds)
        return run.should_stop

    def after_training(self, model: xgboost.Booster) -> xgboost.Booster:
        run = self.run
        rounds = model.num_boosted_rounds() - self._earlier_rounds
        # A callback that stops training keeps those after it from hearing of that round.
        if self._unreported is not None and rounds == run.epoch + 1:
            self.after_iteration(model, run.epoch, self._unreported)
        if run.batch == 0 and rounds == run.epoch:
            run.checkpoint()
        self._finish()
        for state in run.state().values():
            if isinstance(state.get("best_epoch"), int) and isinstance(state.get("best"), float):
                model.best_iteration = self._earlier_rounds + state["best_epoch"]
                model.best_score = state["best"]
                break
        return model

    def _is_over(self) -> bool:
        return self.run.should_stop or self.run.epoch >= self._rounds
