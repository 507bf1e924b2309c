"""A booster as callbox's trainer."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import lightgbm
import numpy

from .. import _stored
from .._boosting import booster_fit, callback_roots, importance_shares, refuse_other_categories
from .._description import Fit
from .._fit import describe, without
from .._trainer import Start
from . import _identity, _params, _scores
from ._answers import BoosterAnswers
from ._private import TrainCall, aliases

_FILE = "model.txt"
_HISTORY = "evaluations.json"
_SCORES = "scores.npz"
_INCIDENTAL = ("num_iterations", "num_threads", "verbosity", "device_type")


class BoosterTrainer:
    def __init__(self, env: Any, call: TrainCall, as_given: Mapping[str, Any]) -> None:
        """`env` has the live settings, and `as_given` those that the script wrote."""
        self._env, self._call, self._as_given = env, call, as_given
        self._roots = callback_roots(call.given)
        self.booster, self.params = env.model, env.params
        self.rounds: int = env.end_iteration - env.begin_iteration
        self.loaded: Any = None
        """A model that was loaded or put back. LightGBM cannot do that to a training booster."""
        self.history: list[list[Any]] = []
        """Each round's results: data set, metric, value and whether higher is better."""
        self.results: list[Any] = []
        """Those of the model's last round."""
        self.needs_scores = False
        """Whether a resume could not work out the rows' scores from the data."""
        self.scores: dict[str, Any] = {}

    @property
    def model(self) -> Any:
        return self.booster if self.loaded is None else self.loaded

    def describe_fit(self) -> Fit:
        data, params = self.booster.train_set, self._as_given
        objective = describe(_params.get(params, "objective", "regression"))
        kind = f"{_params.get(params, 'boosting', 'gbdt')} for {objective}"
        base_rounds = self._env.begin_iteration
        return booster_fit(
            "lightgbm",
            kind,
            (data.num_data(), data.num_feature()),
            data.get_label(),
            hyperparameters=without(params, aliases(*_INCIDENTAL)),
            details=_identity.details(self._call, self.booster, has_base=base_rounds > 0),
            extent={"rounds": self.rounds, **_identity.extent(self._call)},
            first_round=base_rounds,
        )

    def state_roots(self) -> dict[str, object]:
        return self._roots

    def brings_back(self, callback: object) -> bool:
        """Whether the checkpoint had all that a callback set up, and all that it has counted."""
        paths = (path for path, root in self._roots.items() if root is callback)
        return any(self.extra_state and self.extra_state.brings_back(path) for path in paths)

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        self.extra_state = start.extra_state
        yield

    def training_group(self) -> None:
        return None

    def answerer(self) -> BoosterAnswers:
        return BoosterAnswers(self, self._env)

    def save(self, folder: Path) -> None:
        self.model.save_model(folder / _FILE, num_iteration=-1)

    def load(self, folder: Path) -> None:
        self.loaded = lightgbm.Booster(model_file=folder / _FILE)
        refuse_other_categories(_changed_categories(self.loaded, self.booster))

    def save_local(self, folder: Path) -> None:
        _stored.write_json(folder / _HISTORY, {"history": self.history})
        if self.needs_scores:
            scores = self.scores or _scores.capture(self.booster, self.params)
            numpy.savez(folder / _SCORES, **scores)

    def load_local(self, folder: Path) -> None:
        self.history = _stored.read_json(folder / _HISTORY)["history"]
        self.results = self.history[-1] if self.history else []
        if (folder / _SCORES).exists():
            with numpy.load(folder / _SCORES) as scores:
                self.scores = dict(scores)

    def get(self, name: str) -> object:
        return _params.get(self.params, name, 0.1 if name == "learning_rate" else None)

    def set(self, name: str, value: object) -> None:
        for alias in aliases(name):
            self.params.pop(alias, None)
        self.params[name] = value
        self.booster.reset_parameter({name: value})

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        if name != "feature_importance":
            return None
        names, count = self.model.feature_name(), self.model.feature_importance
        kinds = {"weight": count("split", -1), "total_gain": count("gain", -1)}
        return importance_shares({k: dict(zip(names, v, strict=True)) for k, v in kinds.items()})


class TreeTrainer(BoosterTrainer):
    """Trees never change once grown, so an earlier model is a slice and need not be saved."""

    def snapshot_mark(self) -> list[Any]:
        return [self.model.current_iteration(), self.results]

    def restore(self, mark: list[Any]) -> None:
        rounds, self.results = mark
        self.loaded = lightgbm.Booster(model_str=self.model.model_to_string(num_iteration=rounds))


def trainer_for(params: Mapping[str, Any]) -> type[BoosterTrainer]:
    # Dart rescales old trees.
    return BoosterTrainer if _params.get(params, "boosting") == "dart" else TreeTrainer


def _changed_categories(saved: Any, live: Any) -> list[str]:
    """The columns whose categories the data numbers in another way than the saved model."""
    # A model's file has them as JSON.
    now = json.loads(json.dumps(live.pandas_categorical or [], default=lambda it: it.tolist()))
    columns = enumerate(zip(saved.pandas_categorical or [], now, strict=False), 1)
    return [f"categorical column {at}" for at, (old, new) in columns if new[: len(old)] != old]
