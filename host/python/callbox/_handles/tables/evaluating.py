"""Has Transformers' `Trainer` evaluate or predict for a plugin, within the plugin's limits."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import logged

if TYPE_CHECKING:
    from ..session import Session

_COPIES = 2
"""The Trainer joins each batch's results to the earlier ones, so it holds those twice."""


def evaluate(session: Session, function: Any, trainer: Any, arguments: Any, options: Any) -> Any:
    """The model runs under the guard. The script's loader, metrics and callbacks do not, since they
    may keep counts in tensors of their own."""
    from ...transformers._private import TRANSFORMERS
    from .torch.modules import running

    session.refuse_collective(f"`trainer.{function.__name__}`")
    if "metric_key_prefix" in options:
        logged.check_name(options["metric_key_prefix"])
    session.scratch.setdefault("flags", dict(vars(trainer.control)))
    history = trainer.state.log_history
    if session.is_repeating:
        session.at_hook_end(history.__setitem__, slice(None), list(history))
    meter = _Meter(session, trainer)
    with running(session, trainer.model), contextlib.ExitStack() as patches:
        patches.enter_context(TRANSFORMERS.patch(trainer, "prediction_step", meter.step))
        if trainer.preprocess_logits_for_metrics:
            name = "preprocess_logits_for_metrics"
            patches.enter_context(TRANSFORMERS.patch(trainer, name, meter.shrink))
        return function(*arguments, **options)


class _Meter:
    """Counts what the Trainer gathers over the batches."""

    def __init__(self, session: Session, trainer: Any) -> None:
        self._session, self._bytes = session, 0
        self._keeps_logits = not trainer.preprocess_logits_for_metrics
        self._keeps_nothing = trainer.args.batch_eval_metrics

    def step(self, step: Callable[..., Any], *arguments: object, **options: object) -> object:
        from .torch.guard import Guard

        with Guard(self._session):
            loss, logits, labels = step(*arguments, **options)
        self._count([labels, logits if self._keeps_logits else None])
        return loss, logits, labels

    def shrink(self, shrink: Callable[..., object], *arguments: object) -> object:
        self._count(logits := shrink(*arguments))
        return logits

    def _count(self, results: object) -> None:
        from .torch.guard import tensors_in

        if not self._keeps_nothing:
            self._bytes += sum(each.nbytes for each in tensors_in([results]))
            self._session.budget.check_memory(self._bytes * _COPIES)
