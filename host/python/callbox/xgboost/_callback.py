"""The callback for `xgboost.train` and the scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import xgboost
from xgboost.callback import EarlyStopping, TrainingCallback

from .._adapter import Adapter
from .._boosting import add_to_history, refuse_more_rounds
from .._errors import ConfigError
from .._log import report, warn_inexact
from .._portable import Portable
from ._booster import TreeTrainer, trainer_for
from ._exact import SAMPLING, inexact_settings
from ._private import XGBOOST, TrainCall, close_if_train_raises, find_train_call
from ._resumed import ResumedCallback

if TYPE_CHECKING:
    from .._run import Plugins, StrPath


class Callback(Adapter, Portable, TrainingCallback):
    """Runs plugins under XGBoost. A round is an epoch, and metrics are named like `val-rmse`.

    On a resume, `num_boost_round` still means the total.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        reseed_every: Reseeds row and column sampling every so many rounds, and takes checkpoints
            only there, which makes a resume exact. It changes the model, and slows training.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    framework = XGBOOST
    _stand_in = "xgboost.callback:TrainingCallback"

    def __init__(
        self,
        dir: StrPath | None,
        plugins: Plugins,
        *,
        reseed_every: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dir, plugins, **options)
        if reseed_every is not None and not (isinstance(reseed_every, int) and reseed_every > 0):
            raise ConfigError(
                f"`reseed_every` must be a whole number above 0, not {reseed_every!r}"
            )
        if reseed_every:
            XGBOOST.require(xgboost.Booster, "reset", since="3.0")
        self._reseed_every = reseed_every
        self._others: list[Any] = []
        self._unreported: Any = None
        """The evaluations of a round that has begun, until the run has been told of its end."""
        self._maximize: bool | None = None
        self._debugged_data: dict[str, xgboost.DMatrix] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_debugged_data": {}, "_trainer": None, "_others": []}

    def _add_debug_plugin(
        self,
        plugin: Mapping[str, Any],
        hyperparameters: Mapping[str, object],
        data: dict[str, xgboost.DMatrix],
    ) -> bool:
        """For `add_debugging`. Returns False, and adds nothing, if the plugins are in a file."""
        if not isinstance(self._plugins, Mapping):
            return False
        # As the first plugin, it sees the last round at the end, and not a restored best.
        self._plugins, self._debugged_data = {"debug": plugin, **self._plugins}, data
        given = self._options.get("hyperparameters") or {}
        self._options["hyperparameters"] = {**hyperparameters, **given}
        return True

    def before_training(self, model: xgboost.Booster) -> xgboost.Booster:
        call = find_train_call()
        # The others must begin with the model that they began with in the first attempt. So those
        # that XGBoost has yet to call begin now, before a checkpoint is loaded.
        listed = list(call.container.callbacks)
        later = listed[listed.index(self) + 1 :] if self in listed else []
        later = [each for each in later if not isinstance(each, Callback)]
        for each in later:
            model = each.before_training(model=model)
        first = self._first_round(model)
        self._trainer: Any = trainer_for(call.params)(model, call, first, self._debugged_data)
        run = self.open_attempt(self._trainer)
        for each in later:
            run.patch(each, "before_training", lambda _, model: model)
        run.guard(self._start, model, call, first or 0)
        return model

    def before_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        if epoch == 0 and self.run.resumed_from:
            # Not before now, since the others have only just had `before_training`.
            others = [each for each in self._others if isinstance(each, ResumedCallback)]
            stops = [each.catch_up(model, evals_log) for each in others]
            self._had_stopped_early = any(stops)
            self._trainer.set_again()
            if self._trainer.extra_state:
                # Catching up has called a subclass of one of XGBoost's own for the rounds so far.
                self._trainer.extra_state.restore()
        if self.run.wants_events and not self.run.is_over:
            # Unlike one from `epoch_begin`, a stop from here comes before the round.
            self.run.announce("xgboost.before_iteration")
        if self.run.is_over:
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
            run.declare_directions({list(metrics)[-1]: bool(self._maximize)})
            self._maximize = None
        run.iteration_end(metrics)
        is_exact = not self._reseed_every or (run.epoch + 1) % self._reseed_every == 0
        run.epoch_end(metrics, resume_point=is_exact or run.epoch + 1 >= self._trainer.rounds)
        return run.should_stop

    def after_training(self, model: xgboost.Booster) -> xgboost.Booster:
        run = self.run
        rounds = model.num_boosted_rounds() - self._earlier_rounds
        # A callback that stops training keeps those after it from hearing of that round.
        if self._unreported is not None and rounds == run.epoch + 1:
            self.after_iteration(model, run.epoch, self._unreported)
        if run.batch == 0 and rounds == run.epoch:
            run.checkpoint()
        run.train_end()
        self._mark_best(model)
        add_to_history(self._trainer.history, run)
        self._trainer, self._others = None, []
        return model

    def _first_round(self, model: xgboost.Booster) -> int | None:
        """How many rounds of the run `num_boost_round` leaves out, if the script counts them."""
        return None

    def _start(self, model: xgboost.Booster, call: TrainCall, first: int) -> None:
        run, params = self.run, call.params
        if not run.resumed_from:
            run.move_to(first, first)
        self._trainer.restored = None
        self._seed = int(params.get("seed") or params.get("random_state") or 0)
        self._earlier_rounds: int = model.num_boosted_rounds() - run.epoch
        self._unreported = None
        self._had_stopped_early = False
        self._maximize = call.maximize
        placed = self._take_places(call.container.callbacks, run.epoch - first)
        close_if_train_raises(run, call, self)
        # The list is replaced and not reordered, since XGBoost is going through the old one.
        call.container.callbacks = placed
        refuse_more_rounds(run, self._trainer.rounds)
        run.plan(self._trainer.rounds, lambda: self._had_stopped_early)
        run.begin(steps_per_epoch=1)
        self._remark_on(params)

    def _take_places(self, callbacks: list[Any], rounds_done: int) -> list[Any]:
        """Goes first before a round and at the end, and last after a round, wherever it was listed.

        So a checkpoint has what the others did, and holds the model before they cut it to the best.
        """
        others = [each for each in callbacks if each is not self]
        self._stops_natively = any(isinstance(each, EarlyStopping) for each in others)
        if self.run.resumed_from:
            ours = Callback | _First | _Last | ResumedCallback
            others = [c if isinstance(c, ours) else ResumedCallback(c, rounds_done) for c in others]
        self._others = others
        return [_First(self), *others, _Last(self)]

    def _remark_on(self, params: dict[str, Any]) -> None:
        run, every = self.run, self._reseed_every
        if run.resumable and every and every > 1:
            report(
                False, f"with `reseed_every`, a checkpoint waits for a multiple of {every} rounds"
            )
        settings = inexact_settings(params, is_reseeded=every is not None)
        if settings and run.resumed_from and not run.is_over:
            is_sampling = all(setting.startswith(SAMPLING) for setting in settings)
            remedy = "`reseed_every` makes it exact" if is_sampling else ""
            warn_inexact(f"a checkpoint may lack the state behind {', '.join(settings)}", remedy)

    def _mark_best(self, model: xgboost.Booster) -> None:
        """Sets the round that the estimators predict with to the one that the plugins reported."""
        best, restored = self.run.best, self._trainer.restored
        if not best or (self._stops_natively and restored is None and not self.run.should_stop):
            return
        rounds = self._earlier_rounds + best.epoch + 1
        score: float | None = best.value
        is_sliceable = isinstance(self._trainer, TreeTrainer)
        if restored is not None and rounds != restored and (rounds > restored or not is_sliceable):
            # Another plugin has put back a model that the reported one is no part of.
            rounds, score = restored, self._last_metric(restored)
        model.best_iteration = rounds - 1
        if score is not None:
            model.best_score = score

    def _last_metric(self, rounds: int) -> float | None:
        """The score that XGBoost's own early stopping would give the model of so many rounds."""
        columns = [values for each in self._trainer.history.values() for values in each.values()]
        back = self._earlier_rounds + self.run.epoch - rounds + 1
        return columns[-1][-back] if columns and 0 < back <= len(columns[-1]) else None


class ContinuingCallback(Callback):
    """For SageMaker's scripts, which pass the model so far and only the rounds that are left."""

    def __init__(
        self, dir: StrPath | None, plugins: Plugins, rounds_done: int | None, **options: Any
    ) -> None:
        """With None for `rounds_done`, they are the rounds of the model that training is given."""
        super().__init__(dir, plugins, **options)
        self._rounds_done = rounds_done

    def _first_round(self, model: xgboost.Booster) -> int:
        return model.num_boosted_rounds() if self._rounds_done is None else self._rounds_done


class _First(TrainingCallback):
    def __init__(self, callback: Callback) -> None:
        self.before_iteration = callback.before_iteration
        self.after_training = callback.after_training


class _Last(TrainingCallback):
    def __init__(self, callback: Callback) -> None:
        self.after_iteration = callback.after_iteration
