"""Announces the Trainer's hooks to the plugins that watch them, at the moment that they come."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._facts import plain_entries
from .._log import warn

if TYPE_CHECKING:
    from .._attempt import Attempt
    from ._answers import Objects


HOOKS = (
    *("on_epoch_begin", "on_epoch_end", "on_step_begin", "on_step_end", "on_substep_end"),
    *("on_pre_optimizer_step", "on_optimizer_step", "on_prediction_step"),
    *("on_log", "on_evaluate", "on_predict", "on_save"),
)
EVALUATION_HOOKS = "on_prediction_step", "on_log", "on_evaluate", "on_predict"
"""Those that `evaluate` and `predict` call."""


class Relay:
    def __init__(self, trainer: Any, run: Attempt, objects: Objects) -> None:
        self._trainer, self._run, self._objects = trainer, run, objects
        self._refused: set[str] = set()

    def announce(self, hook: str, *_: object, **keywords: Any) -> None:
        run, event = self._run, f"transformers.{hook}"
        # After a resume, the Trainer begins an interrupted epoch again, or one that it will skip.
        is_spurious = hook == "on_epoch_begin" and (run.batch or run.is_over)
        if is_spurious or not run.wants_event(event):
            return
        metrics = keywords.get("logs", keywords.get("metrics", {}))
        self._objects.is_in_save = hook == "on_save"
        try:
            added = run.announce(event, plain_entries(metrics))
        finally:
            self._objects.is_in_save = False
        for name, value in added.items():
            if name not in metrics:
                metrics[name] = value
            elif name not in self._refused:
                self._refused.add(name)
                warn(f"a plugin writes `{name}`, which is left out since the Trainer logs it too")
        self._trainer.control.should_training_stop |= run.should_stop
