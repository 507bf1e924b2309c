"""Saving and loading a model so that every tensor comes back.

`save_pretrained` renames many models' weights to the names of their first release, and a PEFT
model saves only its adapter. The Trainer's own resume passes over whatever does not match.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from .._adapter import Wrappers
from .._errors import ResumeError
from .._fingerprints import listing
from ..torch._tensors import bare_name, live_tensors

TRAINED = "trained_tensors.pt"
Weights = Mapping[str, Any]


def save(trainer: Any, folder: Path, base: Collection[str], weights: Weights | None = None) -> None:
    """`base` names the frozen weights that never change. `weights` stand in for the model's own."""
    model, wrappers = trainer.model, Wrappers("transformers")
    if isinstance(model, transformers.PreTrainedModel):
        wrappers.add(model, "save_pretrained", functools.partial(_call, save_original_format=False))
    try:
        if weights is None or gathers_for_itself(trainer):
            trainer.save_model(str(folder), _internal_call=True)
        else:
            trainer._save(str(folder), state_dict=dict(weights))
    finally:
        wrappers.remove()
    if not _files(folder) and any(folder.rglob("adapter_config.json")):
        # An adapter leaves out a batch norm's statistics, and layers that the script has thawed.
        tensors = (live_tensors(model) if weights is None else weights).items()
        trained = {bare_name(n): each.detach() for n, each in tensors if bare_name(n) not in base}
        torch.save(trained, folder / TRAINED)


def save_later(trainer: Any, folder: Path) -> Callable[[Weights], None] | None:
    """Saves all but the weights, and returns what writes a copy of those.

    None, with nothing saved, if anything of the script's own or a quantizer has a say in the save.
    """
    model, wrappers = trainer.model, Wrappers("transformers")
    if not is_stock(trainer, transformers.Trainer, "save_model", "_save"):
        return None
    if not hasattr(model, "save_pretrained"):
        trainer._save(str(folder), state_dict={})
        path = folder / transformers.utils.SAFE_WEIGHTS_NAME
        return lambda weights: safetensors.torch.save_file(dict(weights), path, {"format": "pt"})
    special = ("hf_quantizer", "hf_device_map", "_hf_peft_config_loaded")
    if not is_stock(model, transformers.PreTrainedModel, "save_pretrained") or any(
        getattr(model, name, None) for name in special
    ):
        return None
    write = functools.partial(model.save_pretrained, str(folder), save_original_format=False)
    wrappers.add(model, "save_pretrained", lambda *_, **__: None)
    try:
        trainer.save_model(str(folder), _internal_call=True)
    finally:
        wrappers.remove()
    return lambda weights: write(state_dict=dict(weights))


def gathers_for_itself(trainer: Any) -> bool:
    """Whether Transformers sharded the model as it loaded it. All ranks must then save it."""
    return bool(getattr(trainer, "is_distributed_loading_by_transformers", False))


def is_stock(owner: object, kind: type, *methods: str) -> bool:
    return all(
        getattr(getattr(owner, name, None), "__func__", None) is getattr(kind, name)
        for name in methods
    )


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
    is_plain = type(trainer)._load_from_checkpoint is transformers.Trainer._load_from_checkpoint
    if is_plain and saved - own.keys() and isinstance(model, transformers.PreTrainedModel):
        missing = _load_renamed(model, folder)
    else:
        trainer._load_from_checkpoint(str(folder))
        # Of weights that are tied together, only one is saved.
        loaded = {id(own[name]) for name in saved & own.keys()}
        missing = [name for name in own if is_plain and saved and id(own[name]) not in loaded]
    ignored = getattr(model, "_keys_to_ignore_on_save", None) or ()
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
