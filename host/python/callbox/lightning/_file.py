"""Lightning's checkpoint file, with callbox's notes in it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import _stored
from .._errors import ConfigError
from .._fingerprints import listing
from ..torch import _pruning, _shards, _tensors
from ..torch._network import passing_over_own_keys
from . import _private
from ._private import LIGHTNING

FILE = "model.ckpt"
NOTES = "callbox"
Weights = dict[str, Any]


def dump(
    trainer: Any,
    *,
    is_sharded: bool,
    weights_only: bool,
    weights: Callable[[], Any] | None = None,
) -> dict[str, Any]:
    """Lightning's checkpoint. A sharding strategy would gather or copy the tensors for it."""
    with contextlib.ExitStack() as patches:

        def replace(name: str, stand_in: Callable[..., Any]) -> None:
            patches.enter_context(LIGHTNING.patch(trainer.strategy, name, stand_in))

        if is_sharded:
            weights = weights or trainer.lightning_module.state_dict
            replace("optimizer_state", lambda _, each: _shards.optimizer_state(each))
        if weights:
            replace("lightning_module_state_dict", lambda _: weights())
        return dict(_private.checkpoint_connector(trainer).dump_checkpoint(weights_only))


def read(folder: Path, module: Any) -> dict[str, Any]:
    """A checkpoint with this rank's part of every tensor, but for those of the optimizers."""
    checkpoint = torch.load(folder / FILE, "cpu", weights_only=False, mmap=True)
    mesh, notes = _shards.mesh_of(_tensors.resharded(module)), checkpoint.pop(NOTES, {})
    _stored.check_format(notes, folder / FILE)
    optimizers = {key: checkpoint.pop(key) for key in checkpoint.keys() & {"optimizer_states"}}
    weights = mesh and module.state_dict()
    like = {"state_dict": weights, "current_model_state": weights}
    if "state_dict" in notes:
        notes["state_dict"] = _shards.fill(notes["state_dict"], weights, folder, mesh)
    return {**_shards.fill(checkpoint, like, folder, mesh), **optimizers, NOTES: notes}


def load_weights(module: Any, checkpoint: dict[str, Any], weights: Weights) -> None:
    """Loads one of a checkpoint's sets of weights, by way of the module's own hook."""
    checkpoint = {**checkpoint, "state_dict": dict(weights)}
    prune_to_fit(module, checkpoint.get(NOTES, {}), weights)
    module.on_load_checkpoint(checkpoint)
    with passing_over_own_keys(module):
        module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)


def prune_to_fit(module: Any, notes: dict[str, Any], weights: Weights) -> None:
    """ModelPruning saves the products, which load before pruning. Other weights load after."""
    pruned = notes.get("pruned", {}).items()
    _pruning.restore(module, {name: each for name, each in pruned if f"{name}_orig" in weights})


def refuse_what_cannot_load(trainer: Any, *, is_sharded: bool) -> None:
    """A module may leave weights out of its checkpoints, if it can then load them."""
    module = trainer.lightning_module
    if not _overrides(module, "on_save_checkpoint") or _overrides(module, "on_load_checkpoint"):
        return
    saved = dump(trainer, is_sharded=is_sharded, weights_only=True)["state_dict"]
    own = module.state_dict(keep_vars=True)
    trained = {id(w) for o in trainer.optimizers for g in o.param_groups for w in g["params"]}
    lost = [name for name in own if name not in saved]
    if not module.strict_loading:
        lost = [name for name in lost if id(own[name]) in trained and own[name].requires_grad]
    if lost:
        raise ConfigError(
            f"`on_save_checkpoint` leaves out {listing(lost)}, so a checkpoint could never be "
            "resumed; save all that trains, and for the rest set `strict_loading = False`"
        )


def _overrides(module: object, hook: str) -> bool:
    return bool(getattr(type(module), hook).__qualname__ != f"CheckpointHooks.{hook}")
