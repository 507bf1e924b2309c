"""Announces Lightning's hooks to the plugins that watch them, at the moment that they come."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from .._log import warn
from . import _private
from ._facts import is_number
from ._objects import Objects

if TYPE_CHECKING:
    from .._attempt import Attempt

HOOKS = {
    "on_sanity_check_start": "",
    "on_sanity_check_end": "",
    "on_train_epoch_start": "",
    "on_train_epoch_end": "",
    "on_train_batch_start": "batch batch_idx",
    "on_train_batch_end": "outputs batch batch_idx",
    "on_before_zero_grad": "optimizer",
    "on_before_backward": "loss",
    "on_after_backward": "",
    "on_before_optimizer_step": "optimizer",
    "on_validation_start": "",
    "on_validation_end": "",
    "on_validation_epoch_start": "",
    "on_validation_epoch_end": "",
    "on_validation_batch_start": "batch batch_idx dataloader_idx",
    "on_validation_batch_end": "outputs batch batch_idx dataloader_idx",
}
_OF_VALIDATION = {hook: given for hook, given in HOOKS.items() if "validation" in hook}
HOOKS_BY_STAGE = {
    stage: {hook.replace("validation", word): given for hook, given in _OF_VALIDATION.items()}
    for stage, word in [("validate", "validation"), ("test", "test"), ("predict", "predict")]
}
"""Those of the Trainer's other methods than `fit`."""
HOOKS |= HOOKS_BY_STAGE["test"] | HOOKS_BY_STAGE["predict"]


class Relay:
    def __init__(self, run: Attempt, objects: Objects) -> None:
        self._run, self._objects = run, objects
        self._logged: set[str] = set()
        self._refused: set[str] = set()

    def announce(
        self, hook: str, trainer: Any, module: Any, *arguments: object, **keywords: object
    ) -> None:
        run, event = self._run, f"lightning.{hook}"
        if hook.endswith("epoch_end") and trainer.world_size > 1:
            # The first read reduces them over the ranks, so rank 0 must not be alone in it.
            _ = trainer.callback_metrics, trainer.logged_metrics, trainer.progress_bar_metrics
        # After a resume inside an epoch, Lightning begins that epoch again.
        if not run.wants_event(event) or (hook == "on_train_epoch_start" and run.batch):
            return
        given = dict(zip(HOOKS[hook].split(), arguments, strict=False)) | keywords
        if trainer.sanity_checking:
            self._objects.record(hook, given)
            return
        values = {name: _plain(given[name]) for name in given.keys() - {"batch", "optimizer"}}
        if "optimizer" in given:
            optimizer = _private.bare_optimizer(given["optimizer"])
            values["optimizer"] = trainer.optimizers.index(optimizer)
        self._objects.arguments = given
        try:
            added = run.announce(event, values)
        finally:
            self._objects.arguments = {}
        for name, value in added.items():
            self._log(trainer, name, value)
        trainer.should_stop |= run.should_stop

    def _log(self, trainer: Any, name: str, value: float) -> None:
        """A plugin may add a metric, but not replace one."""
        if name in self._logged or not is_logged_elsewhere(trainer, name):
            self._logged.add(name)
            trainer.lightning_module.log(name, value, rank_zero_only=True)
        elif name not in self._refused:
            self._refused.add(name)
            warn(f"a plugin logs `{name}`, which is left out since the module logs it too")


def is_logged_elsewhere(trainer: Any, name: str) -> bool:
    """Whether another hook than the one that is running has logged a metric of this name."""
    hook = _private.running_hook(trainer)
    stages = _private.training_results(trainer), _private.validation_results(trainer)
    results = (result for stage in stages for result in stage.values())
    return any(each.meta.name == name and each.meta.fx != hook for each in results)


def _plain(value: Any) -> object:
    """Only a tensor of one number is sent. Any other holds training data, which needs a grant."""
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if value is None or isinstance(value, int | float):
        return value
    return {"tensor": value.item() if torch.is_tensor(value) and is_number(value) else None}
