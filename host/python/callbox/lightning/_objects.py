"""The real objects that a Lightning fit offers to plugins."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import _random
from .._handles.rules import Computed, Guarded, InRole
from ..torch._answers import evaluating
from ._facts import is_number

_SHOWN = "callback_metrics", "logged_metrics"


class Objects:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.arguments: Mapping[str, object] = {}
        """Those of the hook that is being announced."""
        self._sanity_check: list[tuple[str, Mapping[str, object], list[dict[str, Any]]]] = []

    def roots(self) -> dict[str, object]:
        return {
            "trainer": self._trainer,
            "arguments": Computed(lambda _: _guarded(self.arguments)),
            "sanity_check": Computed(self._replay),
        }

    def record(self, hook: str, arguments: Mapping[str, object]) -> None:
        """The sanity check comes before training begins, so plugins get its hooks afterwards."""
        shown = [dict(getattr(self._trainer, name)) for name in _SHOWN]
        self._sanity_check.append((hook, arguments, shown))

    def forget_sanity_check(self) -> None:
        self._sanity_check.clear()

    def _replay(self, session: Any) -> object:
        if not self._sanity_check:
            return []
        hooks = self._as_in_sanity_check(session.assignments.undo)
        session.at_hook_end(hooks.close)
        return InRole(hooks, "lightning.Replay")

    def _as_in_sanity_check(self, undo: Callable[[], None]) -> Any:
        """The model changes mode before and after the check. `undo` takes back what the plugin has
        done to the modes, and must come first, or it would bring back those of the other stage."""
        trainer = self._trainer
        stage, live = trainer.state.stage, [getattr(trainer, name) for name in _SHOWN]
        before = [dict(each) for each in live]
        try:
            trainer.sanity_checking = True
            undo()
            # Lightning also keeps the check's draws from training.
            with _random.kept(), torch.no_grad(), evaluating(trainer.lightning_module):
                try:
                    for hook, arguments, shown in self._sanity_check:
                        _fill(live, shown)
                        yield hook, _guarded(arguments)
                finally:
                    undo()
        finally:
            trainer.state.stage = stage
            _fill(live, before)


def _fill(mappings: list[dict[str, Any]], contents: list[dict[str, Any]]) -> None:
    for mapping, content in zip(mappings, contents, strict=True):
        mapping.clear()
        mapping.update(content)


def _guarded(arguments: Mapping[str, object]) -> dict[str, object]:
    guards = {
        "batch": lambda batch: Guarded(batch, "samples"),
        "loss": _results,
        "outputs": _results,
    }
    return {
        name: guards[name](each) if name in guards else each for name, each in arguments.items()
    }


def _results(value: Any) -> object:
    """What a step returned. A single number needs no grant, and the rest may hold training data."""
    if type(value) is dict:
        return {name: _results(each) for name, each in value.items()}
    return value if value is None or is_number(value) else Guarded(value, "samples")
