"""A model's live tensors, and their fingerprints, which are taken on their own device."""

import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from ._private import fsdp_parts, is_persistent_buffer, uncompiled_name

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SAMPLE = 64
_SHARD = "shard "


def is_shard(value: object) -> bool:
    """By name, since importing the class takes a second."""
    return type(value).__name__ == "DTensor"


def local(tensor: Any) -> Any:
    """The part of a tensor that this rank has."""
    return tensor.detach().to_local() if is_shard(tensor) else tensor


def is_dense(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_quantized or tensor.is_meta or tensor.itemsize > 8)


def identity(tensor: Any) -> Hashable:
    """The same for a weight and for its entry in a state dict."""
    part = local(tensor)
    if not is_dense(part) or not part.numel():
        return id(tensor)
    return part.device, part.data_ptr(), part.dtype, part.shape, part.stride(), tensor.shape


def resharded(module: Any) -> Any:
    """After a forward pass, FSDP leaves gathered copies in the place of some weights."""
    for part in fsdp_parts(module):
        part.reshard()
    return module


def live_tensors(module: Any) -> dict[str, Any]:
    """A module's weights and lasting buffers, whatever its `state_dict` renames or leaves out."""
    return tensors_in_place(resharded(module))


def tensors_in_place(module: Any) -> dict[str, Any]:
    """As `live_tensors`, for one rank alone. If it resharded, the ranks would be out of step."""
    tensors = dict(module.named_parameters())
    for prefix, part in module.named_modules():
        for name, buffer in part.named_buffers(prefix, recurse=False):
            if is_persistent_buffer(part, name.rpartition(".")[2]):
                tensors[name] = buffer
    # `torch.compile` may be on in one attempt and off in the next.
    return {uncompiled_name(name): tensor for name, tensor in tensors.items()}


def on_device_of(module: Any, inputs: Any) -> Any:
    """A model's inputs, with each tensor in them on the device of its first weight."""
    if torch.is_tensor(inputs):
        return inputs.to(next(module.parameters(), inputs).device)
    if isinstance(inputs, Mapping):
        return {name: on_device_of(module, each) for name, each in inputs.items()}
    if type(inputs) in (list, tuple):
        return type(inputs)(on_device_of(module, each) for each in inputs)
    return inputs


def optimizer_tensors(optimizer: Any) -> dict[str, Any]:
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    states = (getattr(optimizer, "state", {}).get(weight) for weight in weights)
    return {
        f"{index}.{key}": value
        for index, state in enumerate(states)
        if isinstance(state, Mapping)
        for key, value in state.items()
        if torch.is_tensor(value)
    }


def of_module(module: Any) -> dict[str, str]:
    return of_all(live_tensors(module))


def of_all(tensors: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: (_SHARD if is_shard(tensor) else "") + _fingerprint(local(tensor))
        for name, tensor in tensors.items()
        if is_dense(local(tensor))
    }


def whole(fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Without those of shards, which mean nothing to another rank."""
    return {name: each for name, each in fingerprints.items() if not each.startswith(_SHARD)}


def _fingerprint(tensor: Any) -> str:
    """The sum sees a change anywhere, and the sample sees values that have changed places."""
    bits = tensor.detach().reshape(-1).contiguous().view(_INTEGERS[tensor.itemsize])
    # Summing in the same type wraps around, and needs no wider copy.
    total = bits.sum(0, keepdim=True, dtype=bits.dtype)
    values = torch.cat([total, bits[:: len(bits) // _SAMPLE + 1]]).tolist()
    kind = str(tensor.dtype).removeprefix("torch.")
    return f"{kind} {zlib.crc32(repr(values).encode()):08x}"
