"""Sorts what the Trainer logs into iterations and evaluations."""

from collections.abc import Iterable, Mapping
from typing import Any

# Timings would differ between an interrupted run and a straight one.
_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


class Metrics:
    def __init__(self, history: Iterable[Mapping[str, Any]], added: list[str]) -> None:
        """`added` names the metrics in the history that came from plugins."""
        self._latest: dict[str, Any] = {}
        """Each training metric's last value, which goes with every evaluation."""
        self._iteration: dict[str, Any] = {}
        self._evaluation: dict[str, Any] = {}
        for logs in history:
            self.add_log({name: value for name, value in logs.items() if name not in added})
        self._iteration, self._evaluation = {}, {}

    def add_log(self, logs: Mapping[str, Any]) -> None:
        # An evaluation has this whatever its prefix, and comes again by `add_evaluation`.
        if any(name.endswith("_samples_per_second") for name in logs):
            return
        for name, value in _numbers(logs).items():
            if name.startswith("eval_"):
                self._evaluation[name] = value
            else:
                self._latest[name] = self._iteration[name] = value

    def add_evaluation(self, metrics: Mapping[str, Any]) -> None:
        """The Trainer evaluates each data set by itself, but one step has one evaluation."""
        self._evaluation.update(_numbers(metrics))

    def has_evaluation(self) -> bool:
        return bool(self._evaluation)

    def take_iteration(self) -> dict[str, Any]:
        metrics, self._iteration = self._iteration, {}
        return metrics

    def take_evaluation(self) -> dict[str, Any]:
        metrics, self._evaluation, self._iteration = self._evaluation, {}, {}
        # Sorted, since the history comes back from a checkpoint in another order.
        return {**dict(sorted(self._latest.items())), **metrics}


def _numbers(logs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in logs.items()
        if name not in ("epoch", "step") and not name.endswith(_TIMINGS)
        if hasattr(value, "__float__") and not tuple(getattr(value, "shape", ()))
    }
