"""What tells one fit from another among torch's objects."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from .._fit import without
from .._identity import arrays, code
from .._identity.parts import (
    Label,
    Loose,
    Named,
    attributes,
    constructor_settings,
    is_a,
    layer_settings,
    script_attributes,
)
from . import _private, _tensors

_MACHINERY = ("Accelerator", "device", "DeviceMesh", "GradScaler", "ProcessGroup", "SummaryWriter")
# The last three only choose a kernel.
_NOT_SETTINGS = ("params", "param_names", "initial_lr", "foreach", "fused", "capturable")
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_WEIGHT_SAMPLE = 1024


def stand_in(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return _of_tensor(value)
    if isinstance(value, torch.nn.Module):
        return of_module(value)
    if isinstance(value, torch.optim.Optimizer):
        groups = [group_settings(group) for group in value.param_groups]
        return {**groups[0], "later groups": groups[1:]} if groups else {}
    if isinstance(value, torch.optim.lr_scheduler.LRScheduler):
        settings = {**constructor_settings(value), **script_attributes(value)}
        functions = {"functions": attributes(value).get("lr_lambdas")}
        # A schedule's counts often follow the length of training, which may be raised.
        return {"settings": Loose({**settings, **functions, "optimizer": None, "last_epoch": None})}
    if isinstance(value, data.DataLoader):
        return Named("DataLoader", _of_loader(value))
    if type(value) is data.Subset:
        return {"dataset": value.dataset, "indices": value.indices, "rows": len(value.indices)}
    if isinstance(value, torch.Generator):
        return {"seed": Loose(_chosen(value.initial_seed()))}
    if isinstance(value, torch.dtype):
        return Label(value)
    return {} if is_a(value, *_MACHINERY) else NotImplemented


def of_module(module: Any, unsure: tuple[str, ...] = ()) -> object:
    """Its settings and layers, without the values of its weights.

    Args:
        unsure: The names of attributes in which a change need not be refused.
    """
    children = dict(module.named_children())
    is_parallel = is_a(module, "DataParallel", "DistributedDataParallel")
    for name in children.keys() & {*_WRAPPED, *(["module"] if is_parallel else [])}:
        return children[name]
    own = without(script_attributes(module), _private.MODULE_BOOKKEEPING)
    # A matrix is most likely drawn at random, and a vector chosen, as the weights of classes are.
    own = {n: each for n, each in own.items() if not torch.is_tensor(each) or each.ndim < 2}
    parts = {
        **without(constructor_settings(module), ["modules", "parameters"]),
        **layer_settings(own),
    }
    parts.update((name, Loose(own[name], has_settings=False)) for name in own.keys() & set(unsure))
    if is_a(module, "_Loss") or type(module).__name__.endswith("Loss"):
        parts.update(module.named_buffers(recurse=False))
    weights = module.named_parameters(recurse=False)
    parts["frozen"] = Label(" ".join(name for name, it in weights if not it.requires_grad)) or None
    # Sharding gives each module a class of its own making.
    return Named(type(module).__name__.removeprefix("FSDP"), {**parts, **children})


def group_settings(group: dict[str, Any]) -> dict[str, object]:
    settings = {name: value for name, value in group.items() if name not in _NOT_SETTINGS}
    rate = group.get("initial_lr", group.get("lr"))
    return {**settings, "lr": None if rate is None else float(rate)}


def held_out(loaders: Any) -> object:
    """Validation data, without the size of its batches, which does not shape the model."""
    if isinstance(loaders, list | tuple):
        return [held_out(each) for each in loaders]
    if isinstance(loaders, data.DataLoader):
        return {**_of_loader(loaders), "batch_size": None}
    return loaders


def script_seed() -> int | None:
    """The seed that the script gave to torch, if it gave one."""
    return _chosen(torch.initial_seed())


def origin(model: Any, seed: int | None) -> dict[str, object]:
    """The seed, and the weights that were loaded and not drawn at random for this launch."""
    weights = filter(_has_values, _loaded_weights(model, is_seeded=seed is not None))
    return {"seed": seed, "pretrained weights": Label(f"#{arrays.checksum(map(_sample, weights))}")}


def script_data() -> dict[str, object]:
    """The loaders among the variables of the loop that is opening a run."""
    found = {}
    for name, value in _private.loop_variables().items():
        members = value.items() if type(value) is dict and len(value) < 8 else [("", value)]
        for key, each in members:
            if isinstance(each, data.DataLoader) and not name.startswith("_"):
                path = f"data.{name}.{key}".rstrip(".")
                found[path] = held_out(each) if re.search("val|test|dev", path) else each
    return found


def _loaded_weights(model: Any, *, is_seeded: bool) -> Iterator[Any]:
    """Nothing says where a weight came from, so this goes by three signs."""
    for module in model.modules():
        weights = dict(module.named_parameters(recurse=False))
        bias = weights.get("bias")
        if "Norm" in type(module).__name__:
            # These start as a constant, so any other value is the result of training.
            yield from weights.values() if bias is None else [bias]
        elif is_seeded:
            # Some scripts draw these, but with a seed they draw the same on each launch.
            yield from (each for each in weights.values() if not each.requires_grad)
            # A layer writes its bias once, so a second write is most likely that of a load.
            if bias is not None and _has_values(bias) and _private.write_count(bias) > 1:
                yield bias


def _of_loader(loader: Any) -> dict[str, object]:
    batches = loader.batch_sampler
    is_plain = batches is None or type(batches) is data.BatchSampler
    return {
        **script_attributes(loader),
        "dataset": loader.dataset,
        "batch_size": getattr(batches, "batch_size", loader.batch_size),
        "drop_last": loader.drop_last,
        "sampler": _of_sampler(loader.sampler),
        "batch_sampler": None if is_plain else Loose(batches),
        "collate_fn": loader.collate_fn,
        "generator": loader.generator,
    }


def _of_sampler(sampler: Any) -> object:
    if code.script_class(type(sampler)):
        # It may hold its rank, or an order that it has drawn.
        return Loose(sampler)
    if is_a(sampler, "SequentialSampler", "_InfiniteConstantSampler"):
        return None
    if is_a(sampler, "DistributedSampler"):
        return Named("RandomSampler", {}) if sampler.shuffle else None
    settings = constructor_settings(sampler)
    return Named(type(sampler).__name__, {**settings, "data_source": None, "generator": None})


def _of_tensor(tensor: Any) -> object:
    if not _has_values(tensor) or tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
        return Label("a weight")
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        return {"shape": tuple(tensor.shape), "values": [sparse.indices(), sparse.values()]}
    if not tensor.ndim:
        return tensor.item()
    values = map(_as_bytes, arrays.blocks(tensor))
    return Label(f"{tensor.dtype} {list(tensor.shape)} #{arrays.checksum(values)}")


def _has_values(tensor: Any) -> bool:
    """Whether this process holds all of them."""
    is_absent = tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
    return not is_absent and not _tensors.is_shard(tensor)


def _sample(weight: Any) -> Any:
    """Two models differ nearly everywhere, and a large one would take long to bring to the CPU."""
    values = weight.detach().as_subclass(torch.Tensor).reshape(-1)
    sample = values[:: max(1, len(values) // _WEIGHT_SAMPLE)]
    return _as_bytes(sample.float() if sample.is_floating_point() else sample)


def _as_bytes(tensor: Any) -> Any:
    # NumPy has no bfloat16.
    flat = tensor.cpu().contiguous().reshape(-1)
    return flat.as_strided(flat.shape, [1]).view(torch.uint8).numpy()


def _chosen(seed: int) -> int | None:
    # A seed that nobody chose is 64 random bits.
    return seed if seed < 2**32 else None
