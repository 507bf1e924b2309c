"""What tells one fit from another among Lightning's objects."""

from __future__ import annotations

from typing import Any

from .._fit import without
from .._identity import code
from .._identity.parts import (
    callback_settings,
    is_a,
    layer_settings,
    script_attributes,
    steering,
)
from ..torch import _identity as of_torch
from ..torch._private import MODULE_BOOKKEEPING

_SETTINGS = """
    accumulate_grad_batches gradient_clip_algorithm gradient_clip_val limit_train_batches
    overfit_batches precision reload_dataloaders_every_n_epochs
"""
# These say how long training goes on and when it is validated, which may change along the way.
_EXTENT = """
    check_val_every_n_epoch limit_val_batches max_epochs max_steps min_epochs min_steps
    val_check_interval
"""
_QUIET = """
    Checkpoint DeviceStatsMonitor LearningRateMonitor ModelSummary ProgressBar ThroughputMonitor
    Timer
"""


def stand_in(value: Any) -> object:
    if is_a(value, "LightningModule"):
        # The optimizers that come of these attributes are compared once they exist.
        return of_torch.of_module(value, _read_only_by(type(value), "configure_optimizers"))
    if is_a(value, "LightningDataModule"):
        own = {**value.hparams, **without(script_attributes(value), MODULE_BOOKKEEPING)}
        return {**layer_settings(own), **_data_in(value)}
    if is_a(value, "Callback"):
        return callback_settings(value)
    return {} if is_a(value, "Trainer", "Logger", "Strategy", "Fabric") else NotImplemented


def details(trainer: Any, training: object, validation: object) -> dict[str, object]:
    """All that shapes the model, apart from the module itself.

    Args:
        training: The loaders that `fit` was given, or the object that makes them.
    """
    module = trainer.lightning_module
    is_apart = validation is not training and validation is not module
    return {
        "training data": _datasets_in(module) if training is module else training,
        "validation data": of_torch.held_out(validation) if is_apart else None,
        "trainer": {name: getattr(trainer, name, None) for name in _SETTINGS.split()},
    }


def extent(trainer: Any) -> dict[str, object]:
    """What counts only for the name of the fit."""
    settings = {name: getattr(trainer, name, None) for name in _EXTENT.split()}
    return {**settings, "callbacks": steering(trainer.callbacks, _QUIET.split())}


def _data_in(owner: object) -> dict[str, object]:
    return {name: each for name, each in script_attributes(owner).items() if _is_data(each)}


def _datasets_in(module: object) -> dict[str, object]:
    """A module's other arrays may be drawn at random, as the noise for a GAN's samples is."""
    return {n: it for n, it in _data_in(module).items() if is_a(it, "Dataset", "DataLoader")}


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) > 32 or any(map(_is_data, value))
    return hasattr(type(value), "shape") or is_a(value, "Dataset", "DataLoader", "IterableDataset")


def _read_only_by(kind: type, method: str) -> tuple[str, ...]:
    methods = code.members(kind)
    names = set(code.names_in(methods.pop(method, None)))
    methods.pop("__init__", None)
    return tuple(names.difference(*map(code.names_in, methods.values())))
