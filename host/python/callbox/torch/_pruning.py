"""Pruning, which replaces a weight with two tensors that a freshly made model lacks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils import prune


def capture(module: Any) -> dict[str, list[Any]]:
    """Each pruned weight's unpruned values and its mask, by the weight's name."""
    masks = dict(module.named_buffers())
    return {
        name: [weight.detach(), masks[f"{name}_mask"]]
        for full_name, weight in module.named_parameters()
        if (name := full_name.removesuffix("_orig")) != full_name and f"{name}_mask" in masks
    }


def restore(module: Any, pruned: Mapping[str, list[Any]]) -> None:
    for path, (values, mask) in pruned.items():
        owner, _, name = path.rpartition(".")
        part = module.get_submodule(owner)
        if not hasattr(part, f"{name}_orig"):
            prune.identity(part, name)
        weight, own_mask = getattr(part, f"{name}_orig"), getattr(part, f"{name}_mask")
        with torch.no_grad():
            weight.copy_(values)
            own_mask.copy_(mask)
        setattr(part, name, weight * own_mask)
