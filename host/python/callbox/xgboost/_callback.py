"""The callback for `xgboost.train` and the scikit-learn estimators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import xgboost
from xgboost.callback import EarlyStopping, TrainingCallback

from .._adapter import Adapter, caller_variables, require, unsupported, warn_inexact
from .._boosting import add_to_history, refuse_more_rounds
from .._errors import ConfigError, UsageError
from .._log import report
from ._answers import BoosterAnswers
from ._booster import trainer_for
from ._companions import Companion
from ._exact import SAMPLING, inexact_settings
from ._facts import Facts

if TYPE_CHECKING:
    from .._run import Plugins, StrPath


class Callback(Adapter, TrainingCallback):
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
        if reseed_every:
            require("xgboost", xgboost.Booster, "reset", since="3.0")
        self._reseed_every = reseed_every
        self._others: list[Any] = []
        # For the SageMaker helpers: rounds that `num_boost_round` leaves out, and more to inspect.
        self._first_round: int | None = 0
        self._more_data: dict[str, xgboost.DMatrix] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_more_data": {}, "_trainer": None, "_others": []}

    def before_training(self, model: xgboost.Booster) -> xgboost.Booster:
        call = caller_variables("xgboost", "train")
        if call is None:
            raise UsageError("this callback is for `xgboost.train` and the estimators, not `cv`")
        if "cb_container" not in call:
            raise unsupported("xgboost", "cb_container")
        params, container = dict(call["params"]), call["cb_container"]
        first = model.num_boosted_rounds() if self._first_round is None else self._first_round
        self._rounds: int = first + call["num_boost_round"]
        self._seed = int(params.get("seed") or params.get("random_state") or 0)
        data = {name: each for each, name in call["evals"] if each is not call["dtrain"]}
        trainer = trainer_for(params)(
            model, params, self._more_data or {"": call["dtrain"], **data}
        )
        trainer.rounds, trainer.history = self._rounds, container.history
        self._trainer: Any = trainer
        answers = BoosterAnswers(model, next(reversed(data.values()), None))
        run = self._open(trainer, answers, Facts(trainer, first))
        if not run.resumed_from:
            run._move_to(first, first)
        trainer.restored = None
        self._earlier_rounds: int = model.num_boosted_rounds() - run.epoch
        self._unreported: Any = None
        self._had_stopped_early = False
        self._maximize = call["maximize"]
        self._take_places(container, run.epoch - first)
        refuse_more_rounds(run, self._rounds)
        self._begin(self._rounds, 1, self._is_over())
        self._remark_on(params)
        return model

    def before_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        if epoch == 0 and self.run.resumed_from:
            # Not before now, since the others have only just had `before_training`.
            others = [each for each in self._others if isinstance(each, Companion)]
            stops = [each.catch_up(model, evals_log) for each in others]
            self._had_stopped_early = any(stops)
            self._trainer.set_again()
        if self.run._wants_events and not self._is_over():
            # Unlike one from `epoch_begin`, a stop from here comes before the round.
            self.run.announce("xgboost.before_iteration")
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
        if self._maximize is not None and metrics:
            # As for XGBoost's early stopping, it is said of the last metric.
            run._declare_directions({list(metrics)[-1]: bool(self._maximize)})
            self._maximize = None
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
        add_to_history(self._trainer.history, run)
        if best := self._best():
            model.best_iteration = self._earlier_rounds + best["best_epoch"]
            model.best_score = best["best"]
        self._trainer, self._others = None, []
        return model

    def _take_places(self, container: Any, rounds_done: int) -> None:
        """Goes first before a round and at the end, and last after a round, wherever it was listed.

        So a checkpoint has what the others did, and holds the model before they cut it to the best.
        """
        others = [each for each in container.callbacks if each is not self]
        self._stops_natively = any(isinstance(each, EarlyStopping) for each in others)
        if self.run.resumed_from:
            ours = Callback | _First | _Last | Companion
            others = [c if isinstance(c, ours) else Companion(c, rounds_done) for c in others]
        self._others = others
        # A new list, since XGBoost is going through the old one.
        container.callbacks = [_First(self), *others, _Last(self)]

    def _remark_on(self, params: dict[str, Any]) -> None:
        run, every = self.run, self._reseed_every
        if run.resumable and every and every > 1:
            report(
                False, f"with `reseed_every`, a checkpoint waits for a multiple of {every} rounds"
            )
        settings = inexact_settings(params, is_reseeded=every is not None)
        if settings and run.resumed_from and not self._is_over():
            is_sampling = all(setting.startswith(SAMPLING) for setting in settings)
            remedy = "`reseed_every` makes it exact" if is_sampling else ""
            warn_inexact(f"a checkpoint may lack the state behind {', '.join(settings)}", remedy)

    def _best(self) -> dict[str, Any] | None:
        """The state of the plugin that has the last word on the best round, if one has."""
        states = [
            state
            for _, state in sorted(self.run.state().items())
            if isinstance(state.get("best_epoch"), int) and isinstance(state.get("best"), float)
        ]
        # Early stopping, which waits, comes before a plugin that only keeps a best model.
        states.sort(key=lambda state: -state.get("wait", -1))
        if self._trainer.restored is not None:
            last = self._trainer.restored - self._earlier_rounds - 1
            return next((state for state in states if state["best_epoch"] == last), None)
        return states[0] if states and (self._has_stopped or not self._stops_natively) else None

    def _is_over(self) -> bool:
        return self.run.should_stop or self._had_stopped_early or self.run.epoch >= self._rounds


class _First(TrainingCallback):
    def __init__(self, callback: Callback) -> None:
        self.before_iteration = callback.before_iteration
        self.after_training = callback.after_training


class _Last(TrainingCallback):
    def __init__(self, callback: Callback) -> None:
        self.after_iteration = callback.after_iteration
