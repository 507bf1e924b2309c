"""What a plugin may ask about a LightGBM training, and the saves in LightGBM's own format."""

from __future__ import annotations

from typing import Any

from .._facts import attribute_fact, plain_entries
from .._run import Run


class Facts:
    framework = "lightgbm"

    def __init__(self, trainer: Any, env: Any) -> None:
        self._trainer, self._env = trainer, env

    def fact(self, name: str) -> object:
        if name == "env.evaluation_result_list":
            return self._trainer.results
        if name == "hyperparameters.params":
            return plain_entries(self._env.params)
        owner, _, attribute = name.partition(".")
        offered = "begin_iteration end_iteration" if owner == "env" else ""
        return attribute_fact(self._env, attribute, offered)

    def save_as(self, path: str, weights_only: bool) -> None:
        self._trainer.model.save_model(path)


def raised_stop(run: Run) -> tuple[int, list[Any]] | None:
    """The best round and scores, if a sandboxed callback has just raised `EarlyStopException`."""
    for state in run.state().values():
        raised = state.get("__stand_in__", {}).get("lightgbm.best")
        if raised and raised["round"] + 1 == run.epoch:
            return raised["best"], raised["scores"]
    return None
