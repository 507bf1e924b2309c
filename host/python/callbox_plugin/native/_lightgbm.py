"""LightGBM's callbacks, which are anything that can be called with an `env`."""

import ast
from collections.abc import Mapping
from typing import Any, ClassVar

from ._offered import Fact, Hyperparameter, Offered, fact, host, needs, now, stop
from ._saved import save
from ._stand_in import Hook, StandIn
from ._xgboost import BOOSTER_WAYS, report_round, set_parameters, split

_NO_SCORE = ("train", "score", 0.0, False)


class EarlyStopException(Exception):
    def __init__(self, best_iteration: int, best_score: list[Any]) -> None:
        super().__init__()
        self.best_iteration, self.best_score = best_iteration, best_score


class EvalResult(tuple[Any, ...]):
    dataset_name = property(lambda self: self[0])
    metric_name = property(lambda self: self[1])
    metric_value = property(lambda self: self[2])
    maximize = property(lambda self: self[3])

    def __reduce__(self) -> tuple[Any, ...]:
        return EvalResult, (tuple(self),)


class Booster(Offered):
    _name = "env.model"
    _instead = BOOSTER_WAYS

    def current_iteration(self) -> int:
        return int(Environment().iteration + ("results" in now.known))

    @needs("models")
    def save_model(self, filename: str) -> "Booster":
        save(filename)
        return self

    @needs("hyperparameters")
    def reset_parameter(self, params: Mapping[str, object]) -> "Booster":
        set_parameters(params)
        return self


class Environment(Offered):
    _name = "env"

    begin_iteration = Fact(lambda: 0)
    end_iteration = Fact(lambda: host.params["epochs"])
    params = Hyperparameter()

    @property
    def iteration(self) -> int:
        return int(self.begin_iteration + host.epoch)

    @property
    def evaluation_result_list(self) -> list[Any] | None:
        results: list[Any] | None = now.known.get("results")
        return results

    @property
    def model(self) -> Booster:
        return Booster()


class LightGBM(StandIn):
    title = "LightGBM"
    hooks: ClassVar[Mapping[str, Hook]] = {"__call__": Hook("env", "epoch-end", "epoch-end")}
    kinds: ClassVar[Mapping[str, Any]] = {"env": Environment}

    @staticmethod
    def may_stop(hook: ast.FunctionDef) -> bool:
        return "EarlyStopException" in ast.unparse(hook)

    def source_of(self, hook: str) -> str:
        return "epoch-begin" if getattr(self.callback, "before_iteration", False) else "epoch-end"

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        if source != "epoch-end":
            return
        if now.is_own_framework:
            results = fact("env.evaluation_result_list")
        else:
            results = [(*split(n), v, bool(host.higher_is_better(n))) for n, v in values.items()]
        now.known["results"] = [EvalResult(each) for each in results]

    def call(self, hook: str, values: Mapping[str, Any]) -> None:
        try:
            super().call(hook, values)
        except EarlyStopException as raised:
            scores = raised.best_score or Environment().evaluation_result_list
            data, metric, value, is_higher_better = (scores or [_NO_SCORE])[0][:4]
            round = raised.best_iteration - Environment().begin_iteration
            if round >= 0:
                report_round(round, f"{data}-{metric}", value, is_higher_better)
            stop("it raised EarlyStopException")


MODULES = {
    "lightgbm.Booster": Booster,
    "lightgbm.EarlyStopException": EarlyStopException,
    "lightgbm.callback.CallbackEnv": Environment,
    "lightgbm.callback.EarlyStopException": EarlyStopException,
}
