"""A booster as callbox's trainer."""

from __future__ import annotations

import contextlib
import json
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import xgboost
from xgboost import collective

from .. import _stored
from .._boosting import booster_fit, callback_roots, refuse_other_categories
from .._description import Fit
from .._fit import without
from .._trainer import Start
from . import _identity
from ._answers import BoosterAnswers
from ._changes import ChangedParameters
from ._collections import collect
from ._model_file import ModelFile, first_rounds, load
from ._private import TrainCall, categories

FILE = "model.ubj"
_HISTORY = "evaluations.json"
# These settings differ from machine to machine without changing the model.
_INCIDENTAL = ("nthread", "n_jobs", "verbosity", "device", "validate_parameters")
_LINEAR = (
    "eta",
    "learning_rate",
    "alpha",
    "reg_alpha",
    "lambda",
    "reg_lambda",
    "feature_selector",
    "top_k",
)


class Collective:
    """XGBoost's workers, as callbox's group."""

    def __init__(self) -> None:
        self.rank: int = collective.get_rank()
        self.ranks: int = collective.get_world_size()

    def all_gather(self, message: bytes) -> list[bytes]:
        return [collective.broadcast(message, root) for root in range(self.ranks)]


class BoosterTrainer:
    def __init__(
        self,
        booster: xgboost.Booster,
        call: TrainCall,
        first_round: int | None = None,
        data: dict[str, xgboost.DMatrix] | None = None,
    ) -> None:
        """`data` stands in for the call's: the training set under "", and the others by name."""
        self.booster, self._params, self._first_round = booster, call.params, first_round
        self._call = call
        self._data = data or {"": call.training_data, **call.validation_data}
        self._validation = next(reversed(call.validation_data.values()), None)
        self._values: dict[str, Any] = {}
        """What plugins have set."""
        self.rounds = (first_round or 0) + call.rounds
        """How many rounds the script asks for."""
        self.history: dict[str, dict[str, list[float]]] = call.container.history
        """Each data set's metrics in every round, as XGBoost gives them to callbacks."""
        self._roots = callback_roots(call.container.callbacks)
        self._changed = ChangedParameters(booster) if self._roots else None
        self.restored: int | None = None
        """The number of rounds in the model that a plugin last put back."""

    def describe_fit(self) -> Fit:
        data, params = self._data[""], self._params
        names = zlib.crc32(repr(data.feature_names).encode())
        classes = f" of {params['num_class']} classes" if params.get("num_class") else ""
        objective = params.get("objective") or "reg:squarederror"
        kind = f"{params.get('booster') or 'gbtree'} for {objective}{classes} (names {names:08x})"
        # SageMaker's scripts pass the run's own checkpoint as the model to go on from.
        base_rounds = self.booster.num_boosted_rounds() if self._first_round is None else None
        return booster_fit(
            "xgboost",
            kind,
            (data.num_row(), data.num_col()),
            data.get_label(),
            hyperparameters=without(params, _INCIDENTAL),
            details=_identity.details(self._call, self.booster if base_rounds else None),
            extent={"rounds": self.rounds, **_identity.extent(self._call)},
            first_round=base_rounds,
        )

    def state_roots(self) -> dict[str, object]:
        return self._roots

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        self.extra_state = start.extra_state
        yield

    def training_group(self) -> Collective:
        return Collective()

    def answerer(self) -> BoosterAnswers:
        facts = {"first_round": self._first_round or 0, "evals_log": self.history}
        return BoosterAnswers(self.booster, self._validation, facts)

    def save(self, folder: Path) -> None:
        self.booster.save_model(folder / FILE)

    def load(self, folder: Path) -> None:
        load(self.booster, folder / FILE)
        refuse_other_categories(_changed_categories(self.booster, self._data[""]))
        self.restored = self.booster.num_boosted_rounds()
        if self._params.get("booster") == "gblinear":
            # The linear updater ignores a loaded config.
            for name, value in {**self._params, **self._values}.items():
                if name in _LINEAR and value is not None:
                    self.booster.set_param(name, value)

    def save_local(self, folder: Path) -> None:
        saved: dict[str, object] = {"history": self.history}
        if self._changed:
            saved["parameters"] = self._changed.find()
        _stored.write_json(folder / _HISTORY, saved)

    def load_local(self, folder: Path) -> None:
        saved = _stored.read_json(folder / _HISTORY)
        self.history.update(saved["history"])
        if self._changed:
            self.booster.set_param(saved.get("parameters", {}))

    def get(self, name: str) -> object:
        # A scheduler may have changed it since a plugin did. If not, the plugin's has every digit.
        value, mine = _number(_find(json.loads(self.booster.save_config()), name)), self._values
        if isinstance(value, int | float) and isinstance(mine.get(name), int | float):
            return mine[name] if math.isclose(value, mine[name], rel_tol=1e-6) else value
        return mine.get(name, value)

    def set_again(self) -> None:
        for name, value in self._values.items():
            self.booster.set_param(name, value)

    def set(self, name: str, value: object) -> None:
        # XGBoost keeps both spellings, and either may win.
        for spelling in ("eta", "learning_rate") if name in ("eta", "learning_rate") else (name,):
            self.booster.set_param(spelling, value)
            self._values[spelling] = value

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        return collect(name, self.booster, self._data, rows)


class TreeTrainer(BoosterTrainer):
    """Trees never change once grown, so an earlier model is a slice and need not be saved."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._file = ModelFile()

    def save(self, folder: Path) -> None:
        self.save_later(folder)()

    def save_later(self, folder: Path) -> Callable[[], object]:
        parts = self._file.parts(self.booster)
        return lambda: (folder / FILE).write_bytes(b"".join(parts))

    def load(self, folder: Path) -> None:
        self._file.forget()
        super().load(folder)

    def snapshot_mark(self) -> int:
        return int(self.booster.num_boosted_rounds())

    def restore(self, rounds: int) -> None:
        # The caller holds this very object. A slice keeps the parameters and attributes.
        earlier = first_rounds(self.booster, rounds)
        self.booster.handle, earlier.handle = earlier.handle, self.booster.handle
        self.booster.best_iteration, self.restored = rounds - 1, rounds


def trainer_for(params: dict[str, Any]) -> type[BoosterTrainer]:
    # Dart rescales old trees, an update rewrites them, and a linear model has none.
    is_additive = (
        params.get("booster", "gbtree") == "gbtree"
        and params.get("process_type") != "update"
        and not any(params.get(name) for name in ("rate_drop", "one_drop"))
    )
    return TreeTrainer if is_additive else BoosterTrainer


def _changed_categories(booster: xgboost.Booster, data: xgboost.DMatrix) -> list[str]:
    """The features whose categories the data numbers in another way than the model."""
    # Before 3.1, XGBoost keeps no names.
    may_have_names = "c" in (data.feature_types or ()) and hasattr(booster, "get_categories")
    if not may_have_names or booster.get_categories().empty():
        return []
    names = data.feature_names or range(data.num_col())
    return [
        f"`{name}`"
        for name, before, now in zip(names, categories(booster), categories(data), strict=False)
        if before is not None and now is not None and now[: len(before)] != before
    ]


def _find(config: object, name: str) -> object:
    """The first value with this name in XGBoost's nested config."""
    if isinstance(config, dict):
        if name in config and isinstance(config[name], str):
            return config[name]
        config = list(config.values())
    children = config if isinstance(config, list) else []
    return next((found for child in children if (found := _find(child, name)) is not None), None)


def _number(text: object) -> object:
    """The config holds text, with floats rounded to 32 bits."""
    if not isinstance(text, str):
        return text
    try:
        return int(text) if text.lstrip("-").isdigit() else float(f"{float(text):.7g}")
    except ValueError:
        return text
