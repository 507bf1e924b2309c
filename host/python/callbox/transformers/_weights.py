"""Saving and loading a model so that every tensor comes back.

`save_pretrained` renames many models' weights to the names of their first release, and a PEFT
model saves only its adapter. The Trainer's own resume passes over whatever does not match.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from .._errors import ResumeError
from .._fingerprints import listing
from ..torch._names import has_wrappers, to_plain
from ..torch._private import bare_name, uncompiled
from ..torch._tensors import live_tensors
from . import _private
from ._private import TRANSFORMERS

TRAINED = "trained_tensors.pt"
Weights = Mapping[str, Any]


def save(trainer: Any, folder: Path, base: Collection[str], weights: Weights | None = None) -> None:
    """`base` names the frozen weights that never change. `weights` stand in for the model's own."""
    model = uncompiled(trainer.model)
    with contextlib.ExitStack() as patches:
        if isinstance(model, transformers.PreTrainedModel):
            unrenamed = functools.partial(_call, save_original_format=False)
            patches.enter_context(TRANSFORMERS.patch(model, "save_pretrained", unrenamed))
        if weights is None or gathers_for_itself(trainer):
            _private.save_model(trainer, folder)
        else:
            _private.save_weights(trainer, folder, weights)
    if not _files(folder) and any(folder.rglob("adapter_config.json")):
        # An adapter leaves out a batch norm's statistics, and layers that the script has thawed.
        tensors = (live_tensors(model) if weights is None else weights).items()
        trained = {bare_name(n): each.detach() for n, each in tensors if bare_name(n) not in base}
        torch.save(trained, folder / TRAINED)


def save_later(trainer: Any, folder: Path) -> Callable[[Weights], None] | None:
    """Saves all but the weights, and returns what writes a copy of those.

    None, with nothing saved, if anything of the script's own or a quantizer has a say in the save.
    """
    model = uncompiled(trainer.model)
    if not _private.has_stock_model_save(trainer):
        return None

    def plain(weights: Weights) -> dict[str, Any]:
        return dict(to_plain(trainer.model, weights))

    if not hasattr(model, "save_pretrained"):
        _private.save_weights(trainer, folder, {})
        path = folder / transformers.utils.SAFE_WEIGHTS_NAME
        return lambda weights: safetensors.torch.save_file(plain(weights), path, {"format": "pt"})
    if not _private.is_plainly_saved(model):
        return None
    write = functools.partial(model.save_pretrained, str(folder), save_original_format=False)
    with TRANSFORMERS.patch(model, "save_pretrained", lambda *_, **__: None):
        _private.save_model(trainer, folder)
    return lambda weights: write(state_dict=plain(weights))


def gathers_for_itself(trainer: Any) -> bool:
    """Whether Transformers sharded the model as it loaded it. All ranks must then save it."""
    return bool(getattr(trainer, "is_distributed_loading_by_transformers", False))


def read(folder: Path) -> dict[str, Any]:
    """The tensors that `save` wrote."""
    if (folder / TRAINED).exists():
        return dict(torch.load(folder / TRAINED, "cpu", weights_only=True))
    return {
        n: each for path in _files(folder) for n, each in safetensors.torch.load_file(path).items()
    }


def load(trainer: Any, folder: Path) -> None:
    model = trainer.model
    if (folder / TRAINED).exists():
        copy_into(model, read(folder))
        return
    saved, own = _names(folder), model.state_dict(keep_vars=True)
    is_compiled = bool(saved) and has_wrappers(model)
    if is_compiled:
        # The Trainer would look for the compiled names.
        copy_into(model, read(folder))
        saved, own = set(map(bare_name, saved)), {bare_name(n): each for n, each in own.items()}
    is_plain = _private.has_stock_load(trainer)
    is_renamed = saved - own.keys() and isinstance(model, transformers.PreTrainedModel)
    if is_plain and is_renamed:
        missing = _load_renamed(model, folder)
    else:
        if not is_compiled:
            _private.load_model(trainer, folder)
        # Of weights that are tied together, only one is saved.
        loaded = {id(own[name]) for name in saved & own.keys()}
        missing = [name for name in own if is_plain and saved and id(own[name]) not in loaded]
    ignored = _private.unsaved_weights(model)
    missing = [n for n in missing if n not in ignored and getattr(own[n], "requires_grad", False)]
    if missing:
        raise ResumeError(f"{folder} has nothing for these weights: {listing(missing)}")


def _load_renamed(model: Any, folder: Path) -> list[str]:
    """For what 0.1.0 saved. Only `from_pretrained` can convert the names back."""
    other, report = type(model).from_pretrained(
        folder, config=copy.deepcopy(model.config), dtype=model.dtype, output_loading_info=True
    )
    missing = sorted(report["missing_keys"])
    weights = {name: each for name, each in other.state_dict().items() if name not in missing}
    model.load_state_dict(weights, strict=False)
    return missing


def copy_into(model: Any, tensors: Weights) -> None:
    """Of weights that are tied together, any one name will do."""
    tensors = {bare_name(name): tensor for name, tensor in tensors.items()}
    with torch.no_grad():
        for name, tensor in by_bare_name(model).items():
            if name in tensors:
                tensor.copy_(tensors[name])


def by_bare_name(model: Any) -> dict[str, Any]:
    tensors = {**live_tensors(model), **dict(model.named_parameters(remove_duplicate=False))}
    return {bare_name(name): tensor for name, tensor in tensors.items()}


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors"))


def _names(folder: Path) -> set[str]:
    names: set[str] = set()
    for path in _files(folder):
        with safetensors.safe_open(path, "pt") as file:
            names.update(file.keys())
    return names


def _call(function: Any, *arguments: object, **keywords: object) -> object:
    return function(*arguments, **keywords)
