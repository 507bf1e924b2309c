"""XGBoost's `TrainingCallback`, and the booster that its hooks get."""

import ast
import collections
import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from ._offered import Offered, fact, host, needs, now, request, stop
from ._refusals import NotOffered
from ._saved import save
from ._stand_in import EVENT, Hook, StandIn, base_class
from ._torch import AS_A_PLUGIN

_HOOKS = {
    "before_training": Hook("* model", "train-begin", "train-begin"),
    "before_iteration": Hook("model epoch evals_log", EVENT, "epoch-begin"),
    "after_iteration": Hook("model epoch evals_log", "epoch-end", "epoch-end"),
    "after_training": Hook("* model", "train-end", "train-end"),
}
_HISTORY = "xgboost.evals_log"
_BEST = "xgboost.best"
BOOSTER_WAYS = {
    "predict inplace_predict": AS_A_PLUGIN + "`self.model.predict(x)`",
    "get_score get_fscore feature_importance": AS_A_PLUGIN + '`self.collect("feature_importance")`',
}


def split(metric: str) -> tuple[str, str]:
    """The data set and the metric in any framework's name, such as `val-rmse` or `val_loss`."""
    found = re.fullmatch(r"([^-]+)-(.+)", metric) or re.fullmatch(r"(val|eval)[_/](.+)", metric)
    return (found[1], found[2]) if found else ("train", metric)


@request("hyperparameters")
def set_parameters(parameters: Mapping[str, object]) -> None:
    for name, value in parameters.items():
        host.hyperparameters["learning_rate" if name == "eta" else name] = value


@request("stop")
def report_round(round: int, metric: str, value: float, is_higher_better: bool) -> None:
    """Reports a round, by its index, as the best. One that is still to come means this one."""
    round = min(round, host.epoch)
    if math.isnan(value):
        value = -math.inf if is_higher_better else math.inf
    step = min(round + 1, host.step)
    host.report_best(metric, value, higher_is_better=is_higher_better, epoch=round, step=step)


def _best_attribute(name: str, kind: type) -> property:
    """As in XGBoost, it can be read only once it has been set."""

    def read(_: object) -> object:
        if name not in now.kept.get(_BEST, {}):
            raise NotOffered(f"reading `model.{name}` before setting it", "keep it in an attribute")
        return now.kept[_BEST][name]

    @needs("stop")
    def write(_: object, value: object) -> None:
        now.kept.setdefault(_BEST, {})[name] = kind(value)
        now.known[_BEST] = True

    return property(read, write)


class Booster(Offered):
    _name = "model"
    _instead: ClassVar[Mapping[str, str]] = {
        **BOOSTER_WAYS,
        "set_attr attr": "use `model.best_iteration` and `model.best_score`",
    }

    best_iteration = _best_attribute("best_iteration", int)
    best_score = _best_attribute("best_score", float)

    def num_boosted_rounds(self) -> int:
        rounds = host.epoch + (now.hook == "after_iteration")
        return int(fact("model.num_boosted_rounds") if now.is_own_framework else rounds)

    @needs("models")
    def save_model(self, fname: str) -> None:
        save(fname)

    @needs("hyperparameters")
    def set_param(self, params: Any, value: object = None) -> None:
        set_parameters({params: value} if isinstance(params, str) else dict(params))


class TrainingCallback(base_class("TrainingCallback", _HOOKS, {})):  # type: ignore[misc]
    EvalsLog = dict

    def before_training(self, model: Booster) -> Booster:
        return model

    after_training = before_training


class XGBoost(StandIn):
    title = "XGBoost"
    base = TrainingCallback
    hooks = _HOOKS
    kinds: ClassVar[Mapping[str, Any]] = {"model": Booster}

    @staticmethod
    def may_stop(hook: ast.FunctionDef) -> bool:
        returned = {ast.unparse(each) for each in ast.walk(hook) if isinstance(each, ast.Return)}
        goes_on = {"return", "return False", "return None"}
        return hook.name.endswith("iteration") and not returned <= goes_on

    def follows(self) -> list[str]:
        has_rounds = self.defined & {"before_iteration", "after_iteration"}
        return ["train-begin", "epoch-end"] if has_rounds or "best_iteration" in self.words else []

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        if source == "train-begin":
            self._first_round = fact("first_round") if now.is_own_framework else 0
            # Only XGBoost's own checkpoints hold the history.
            self._log = (
                fact("evals_log") if now.is_own_framework else now.kept.setdefault(_HISTORY, {})
            )
        elif source == "epoch-end":
            for name, value in values.items():
                data, metric = split(name)
                self._log.setdefault(data, {}).setdefault(metric, []).append(value)

    def argument(self, name: str, values: Mapping[str, Any]) -> Any:
        if name == "epoch":
            return host.epoch - self._first_round
        if name == "evals_log":
            ordered = collections.OrderedDict
            return ordered((data, ordered(metrics)) for data, metrics in self._log.items())
        return super().argument(name, values)

    def after(self, hook: str, result: object) -> None:
        if now.known.pop(_BEST, False) and "best_iteration" in now.kept[_BEST]:
            self._report(**now.kept[_BEST])
        if hook.endswith("iteration") and result:
            stop(f"its {hook} returned True")
        elif hook.endswith("training") and not isinstance(result, Booster):
            raise NotOffered(f"returning anything but the model from `{hook}`", "return `model`")

    def _report(self, best_iteration: int, best_score: float = math.nan) -> None:
        """Names the score after the last metric that has had this value."""
        names = [
            f"{data}-{metric}"
            for data, metrics in self._log.items()
            for metric, values in metrics.items()
            if best_score in values
        ]
        name = names[-1] if names else "best_score"
        earlier = Booster().num_boosted_rounds() - host.epoch - (now.hook == "after_iteration")
        report_round(best_iteration - earlier, name, best_score, bool(host.higher_is_better(name)))


MODULES = {
    "xgboost.Booster": Booster,
    "xgboost.core.Booster": Booster,
    "xgboost.callback.TrainingCallback": TrainingCallback,
}
