"""A state that is spread over the ranks, saved with torch.distributed.checkpoint.

It is split in two. The sharded tensors go into a distributed checkpoint, which each rank writes its
part of and any number of ranks can read. The rest goes into the files that an unsharded trainer
writes, with a placeholder for each of those tensors. So one `load` serves both, and a run can go
from one to the other.
"""

from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .._errors import UsageError
from . import _group
from ._copies import tensors_in
from ._optimizers import is_zero, weights_of
from ._tensors import is_shard

_KEY = "callbox shard"
_INDEX = ".metadata"


@dataclasses.dataclass
class Whole:
    """A tensor that one rank has all of. On the others it is a meta tensor."""

    tensor: Any


def is_saved_in(folder: Path) -> bool:
    return (folder / _INDEX).exists()


def mesh_of(module: Any) -> Any:
    return next((weight.device_mesh for weight in module.parameters() if is_shard(weight)), None)


def mark_weights(weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """Has a sharded model's buffers go with its weights, so that the shards are a whole model."""
    if not _group.is_leader() or not any(map(is_shard, weights.values())):
        return weights
    return _map(weights, lambda _, each: Whole(each) if _is_plain(each) else each)  # type: ignore[no-any-return]


def gather(weights: Mapping[str, Any]) -> Any:
    """The whole weights on rank 0's CPU. Every rank must call it, and the others get nothing."""

    def whole(_: object, value: Any) -> Any:
        if not is_shard(value):
            return value
        value = value.detach().to(value.device_mesh.device_type).full_tensor()
        return value.cpu() if _group.is_leader() else None

    gathered = _map(weights, whole)
    return gathered if _group.is_leader() else {}


def optimizer_state(optimizer: Any) -> Any:
    """An optimizer's `state_dict`. ZeRO's own would first gather all the state on one rank."""
    if not is_zero(optimizer):
        return optimizer.state_dict()

    def mark(state: object, device: str | None = None) -> Any:
        return _map(state, lambda _, v: Whole(v.to(device)) if _is_plain(v) and v.dim() else v)

    own = optimizer.optim.state
    mine = {index: own[w] for index, w in enumerate(weights_of(optimizer)) if w in own}
    state = {}
    for theirs in _group.all_gather(mark(mine, "meta")):
        state.update(theirs)
    groups = torch.optim.Optimizer.state_dict(optimizer)["param_groups"]
    return {"state": {**state, **mark(mine)}, "param_groups": groups}


def split(files: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The files with placeholders, which only rank 0 gets, and this rank's tensors by key."""
    tensors = {}

    def set_aside(path: tuple[object, ...], value: Any) -> Any:
        if not (is_shard(value) or isinstance(value, Whole)):
            return value
        tensor = _summed(value) if is_shard(value) else value.tensor
        key = ".".join([str(path[0]).partition(".")[0], *map(str, path[1:])])
        if key in tensors:
            raise UsageError(f"two sharded tensors would both be saved as `{key}`")
        if not tensor.is_meta:
            tensors[key] = tensor
        dims = [getattr(each, "dim", None) for each in getattr(tensor, "placements", ())]
        return {_KEY: key, "shape": list(tensor.shape), "dtype": tensor.dtype, "dims": dims}

    rest = _map(files, set_aside)
    if any(map(is_shard, tensors_in(rest))):
        raise UsageError(
            "a `state_dict` has a sharded tensor inside an object, where callbox cannot reach it; "
            "keep it in dicts and lists"
        )
    return rest if _group.is_leader() else {}, tensors


def write(tensors: dict[str, Any], folder: Path, group: Any) -> None:
    """Every rank of `group` must call it. Without one, this process has all the parts."""
    from torch.distributed import checkpoint

    # The host syncs the files. Copying ahead would wait on the current CUDA stream, which on the
    # thread of a background checkpoint is that of GPU 0, whichever GPU this rank has.
    writer = checkpoint.FileSystemWriter(folder, sync_files=False, per_thread_copy_ahead=0)
    _call(checkpoint.save, tensors, storage_writer=writer, process_group=group, no_dist=not group)


def fill(saved: Any, like: Any, folder: Path, mesh: Any) -> Any:
    """What was saved, with this rank's part of each tensor in place of its placeholder.

    `like` is the live state, which says how each is sharded now. Where it has a tensor, that
    stands for all below it. One that it lacks is sharded as before, on `mesh` if there is one.
    """
    if mesh is None and not is_saved_in(folder):
        return saved
    wanted = {}

    def bring(path: tuple[Any, ...], value: Any) -> Any:
        live = _follow(like, path)
        if _is_placeholder(value):
            wanted[value[_KEY]] = _allocate(value, live, mesh)
            return wanted[value[_KEY]]
        if _is_plain(value) and is_shard(live) and value.dim() and value.shape == live.shape:
            from torch.distributed.tensor import distribute_tensor

            return distribute_tensor(value, live.device_mesh, live.placements).cpu()
        return value

    filled = _map(saved, bring)
    if wanted:
        from torch.distributed import checkpoint

        _call(checkpoint.load, wanted, checkpoint_id=folder, no_dist=True)
    return filled


def fill_optimizer(optimizer: Any, saved: dict[str, Any], folder: Path, mesh: Any) -> Any:
    weights = dict(enumerate(weights_of(optimizer)))
    if is_zero(optimizer):
        own = {id(weight) for weight in weights_of(optimizer.optim)}
        state = {i: each for i, each in saved["state"].items() if id(weights.get(i)) in own}
        saved = {**saved, "state": state}
    return fill(saved, {"state": weights}, folder, mesh)


def _allocate(placeholder: Mapping[str, Any], live: Any, mesh: Any) -> Any:
    shape, dtype, dims = placeholder["shape"], placeholder["dtype"], placeholder["dims"]
    if is_shard(live) and list(live.shape) == shape:
        return torch.empty_like(live.detach(), dtype=dtype, device="cpu")
    mesh = getattr(live, "device_mesh", None) if torch.is_tensor(live) else mesh
    if mesh is None or not dims:
        return torch.empty(shape, dtype=dtype)
    from torch.distributed import tensor

    dims = dims if len(dims) == mesh.ndim else [None] * mesh.ndim
    placements = [tensor.Replicate() if dim is None else tensor.Shard(dim) for dim in dims]
    return tensor.empty(shape, dtype=dtype, device_mesh=mesh, placements=placements)


def _summed(tensor: Any) -> Any:
    """A distributed checkpoint would take one rank's term of a pending sum for the whole."""
    if not any(each.is_partial() for each in tensor.placements):
        return tensor
    from torch.distributed.tensor import Replicate

    placements = [Replicate() if each.is_partial() else each for each in tensor.placements]
    return tensor.redistribute(placements=placements)


def _call(function: Callable[..., object], *arguments: object, **keywords: object) -> None:
    from torch.distributed.checkpoint import CheckpointException

    warnings.filterwarnings("ignore", "torch.distributed is disabled, unavailable or uninitialized")
    try:
        function(*arguments, **keywords)
    except CheckpointException as error:
        # torch's error is not an `Exception`, so it would pass for an interrupt.
        rank, (cause, _) = min(error.failures.items())
        raise RuntimeError(f"on rank {rank}: {cause}") from error


def _map(node: Any, change: Callable[[Any, Any], Any], path: tuple[object, ...] = ()) -> Any:
    """A copy of nested dicts and lists, with each leaf changed."""
    if isinstance(node, dict) and not _is_placeholder(node):
        # A state dict has its modules' versions as an attribute.
        result = copy.copy(node)
        for key, value in node.items():
            result[key] = _map(value, change, (*path, key))
        return result
    if type(node) in (list, tuple):
        return type(node)(_map(each, change, (*path, at)) for at, each in enumerate(node))
    return change(path, node)


def _follow(node: Any, path: tuple[Any, ...]) -> Any:
    for step in path:
        if isinstance(node, Mapping):
            node = node.get(step)
        elif isinstance(node, list | tuple):
            node = node[step] if isinstance(step, int) and step < len(node) else None
    return node


def _is_placeholder(value: object) -> bool:
    return isinstance(value, dict) and _KEY in value


def _is_plain(value: object) -> bool:
    return bool(torch.is_tensor(value)) and not is_shard(value)
