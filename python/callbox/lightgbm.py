"""callbox for LightGBM."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lightgbm
from lightgbm.basic import _ConfigAliases
from lightgbm.callback import CallbackEnv, EarlyStopException

from ._adapter import Adapter, describe, plain
from ._boosting import booster_options, importance_shares, warn_of_sampling
from ._errors import UsageError

__all__ = ["Callback", "train"]

_FILE = "model.txt"
_INCIDENTAL = _ConfigAliases.get("num_iterations", "num_threads", "verbosity", "device_type")
_SAMPLING = ("bagging_fraction", "feature_fraction", "feature_fraction_bynode")


class Callback(Adapter):
    """Runs plugins under LightGBM. A round is an epoch, and metrics are named like `valid_0-l2`.

    To resume, it must be given to `callbox.lightgbm.train`.

    Args:
        dir: The run folder.
        plugins: Each plugin's `use` and settings by its name, or the path of a config file.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """

    order = 100
    """After LightGBM's own callbacks, since it ends training by raising."""
    _trainer: _Trainer | None = None

    def __call__(self, env: CallbackEnv) -> None:
        if not isinstance(env.model, lightgbm.Booster):
            raise UsageError("this callback works with `train` and the estimators, not with `cv`")
        is_first = env.iteration == env.begin_iteration
        if is_first and not (self._trainer and self._trainer.booster is None):
            trainer = _trainer_for(env.params, env.model.train_set, env.model)
            self._start(trainer, env.end_iteration - env.begin_iteration)
        trainer, run = self._started(), self.run
        trainer.booster, trainer.scores = env.model, list(env.evaluation_result_list or [])
        metrics = {f"{data}-{metric}": value for data, metric, value, *_ in trainer.scores}
        run.iteration_end(metrics)
        run.epoch_end(metrics)
        if self._is_over():
            run.checkpoint()
            self._finish()
            self._trainer = None
            raise EarlyStopException(env.model.current_iteration() - 1, trainer.scores)
        self._begin_round()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_trainer": None}

    def _start(self, trainer: _Trainer, rounds: int) -> None:
        self._trainer, self._rounds = trainer, rounds
        self._options["boosting"] = True
        self._open(trainer)
        trainer.is_opening = False
        self._begin(rounds, 1, self._is_over())
        if not self._is_over():
            self._begin_round()

    def _begin_round(self) -> None:
        self.run.epoch_begin()
        self.run.iteration_begin()
        if self._started().is_replaced and self._started().booster:
            self.run.abandon()
            raise UsageError("LightGBM cannot go on training after a plugin has loaded a model")

    def _started(self) -> _Trainer:
        assert self._trainer
        return self._trainer

    def _is_over(self) -> bool:
        return self._has_stopped or self.run.epoch >= self._rounds


def train(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    *,
    callbacks: Sequence[Any],
    **arguments: Any,
) -> lightgbm.Booster:
    """`lightgbm.train`, resuming the `Callback` among `callbacks`. The rounds are the total."""
    ours = [callback for callback in callbacks if isinstance(callback, Callback)]
    if len(ours) != 1:
        raise UsageError("`callbacks` must hold one `callbox.lightgbm.Callback`")
    callback, trainer = ours[0], _trainer_for(dict(params), train_set, None)
    try:
        callback._start(trainer, int(_param(params, "num_iterations", num_boost_round)))
        if callback._is_over():
            model = trainer.booster = trainer.loaded
        else:
            if trainer.loaded:
                arguments["init_model"] = trainer.loaded
                if trainer.samples:
                    warn_of_sampling()
            trainer.is_replaced = False
            model = lightgbm.train(
                trainer.params, train_set, num_boost_round, callbacks=list(callbacks), **arguments
            )
        if not callback.run.closed:
            callback._finish()
        return model
    finally:
        callback._trainer = None
        with contextlib.suppress(UsageError):
            callback.run.abandon()


class _Trainer:
    def __init__(
        self, params: dict[str, Any], data: lightgbm.Dataset, booster: lightgbm.Booster | None
    ) -> None:
        self.params, self._data = params, data
        self.booster: Any = booster
        """None until `train` has made it."""
        self.loaded: Any = None
        self.scores: list[Any] = []
        self.is_replaced = False
        self.is_opening = True

    @property
    def samples(self) -> bool:
        return any(float(_param(self.params, name, 1)) < 1 for name in _SAMPLING)

    def callbox_options(self) -> dict[str, object]:
        data, params = self._data, self.params
        # Building the data set now would keep a resume from setting its first scores.
        is_built = data._handle is not None
        shape = (
            (data.num_data(), data.num_feature()) if is_built else getattr(data.data, "shape", ())
        )
        objective = describe(_param(params, "objective", "regression"))
        kind = f"{_param(params, 'boosting', 'gbdt')} for {objective}"
        return booster_options(kind, shape, data.label, plain(params, _INCIDENTAL))

    def save(self, folder: Path) -> None:
        self.booster.save_model(folder / _FILE, num_iteration=-1)

    def load(self, folder: Path) -> None:
        if self.is_opening and self.booster:
            raise UsageError(
                "to resume, call `callbox.lightgbm.train` in place of `lightgbm.train`"
            )
        self._replace((folder / _FILE).read_text())

    def get(self, name: str) -> object:
        return _param(self.params, name, 0.1 if name == "learning_rate" else None)

    def set(self, name: str, value: object) -> None:
        for alias in _ConfigAliases.get(name):
            self.params.pop(alias, None)
        self.params[name] = value
        if self.booster and not self.is_replaced:
            self.booster.reset_parameter({name: value})

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        if name != "feature_importance":
            return None
        names, count = self.booster.feature_name(), self.booster.feature_importance
        kinds = {"weight": count("split", -1), "total_gain": count("gain", -1)}
        return importance_shares({k: dict(zip(names, v, strict=True)) for k, v in kinds.items()})

    def _replace(self, model: str) -> None:
        self.is_replaced = True
        if self.booster:
            self.booster.model_from_string(model)
        else:
            self.loaded = lightgbm.Booster(model_str=model)


class _TreeTrainer(_Trainer):
    """Trees never change once grown, so an earlier model is a slice and need not be saved."""

    def snapshot_mark(self) -> list[Any]:
        return [self.booster.current_iteration(), [list(score[:4]) for score in self.scores]]

    def restore(self, mark: list[Any]) -> None:
        rounds, self.scores = mark
        self._replace(self.booster.model_to_string(num_iteration=rounds))
        self.booster.best_iteration = rounds


def _trainer_for(params: dict[str, Any], data: Any, booster: Any) -> _Trainer:
    # Dart rescales old trees.
    kind = _Trainer if _param(params, "boosting", None) == "dart" else _TreeTrainer
    return kind(params, data, booster)


def _param(params: Mapping[str, Any], name: str, default: object) -> Any:
    given = (params.get(alias) for alias in _ConfigAliases.get_sorted(name))
    return next((value for value in given if value is not None), default)
