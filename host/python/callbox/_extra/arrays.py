"""Each library's arrays: telling whether one has changed, copying it out, and putting it back."""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Hashable
from typing import Any

import numpy

from .code import cached
from .store import Block

_MOST_BYTES_READ = 64 << 20
"""A larger array on the CPU is probably data, and only a sample of it is compared."""
_SAMPLE = 1 << 16


class Arrays:
    """NumPy's arrays. A subclass is another library's."""

    name = "numpy"

    def takes(self, array: Any) -> bool:
        """Whether its type, shape and bytes are all there is to it."""
        return type(array) is numpy.ndarray and not (array.dtype.hasobject or array.dtype.names)

    def identity(self, array: Any) -> Hashable:
        """The same for two objects that are one array in memory."""
        return id(array)

    def shape(self, array: Any) -> tuple[int, ...]:
        """That of the part which this process has."""
        return tuple(array.shape)

    def size(self, array: Any) -> int:
        """In bytes."""
        return int(self._on_host(array).nbytes)

    def can_make(self, array: Any) -> bool:
        """Whether its like can be made from a block, and not only filled from one."""
        return True

    def is_swapped(self, array: Any) -> bool:
        """Whether its library moves it by a swap of contents, which a weak reference forbids."""
        return False

    def fingerprint(self, array: Any) -> str:
        values = self._on_host(array)
        if values.nbytes > _MOST_BYTES_READ:
            values = values.flat[:: _stride(values.size)]
        return f"{values.dtype} {zlib.crc32(_bytes(values)):08x}"

    def copy_out(self, array: Any) -> Block:
        values = numpy.array(self._on_host(array), order="C")
        is_named = values.dtype.isnative and values.dtype.kind not in "SU"
        dtype = values.dtype.name if is_named else values.dtype.str
        return Block(dtype, values.shape, _bytes(values))

    def details(self, array: Any) -> dict[str, Any]:
        """What `make` needs beside the block, as plain values."""
        return {}

    def make(self, block: Block, details: dict[str, Any]) -> Any:
        return as_numpy(block).copy()

    def assign(self, array: Any, block: Block) -> None:
        array[...] = as_numpy(block)

    def _on_host(self, array: Any) -> Any:
        return numpy.asarray(array)


class _Torch(Arrays):
    name = "torch"

    def __init__(self) -> None:
        import torch

        from ..torch import _tensors

        self._torch, self._tensors = torch, _tensors

    def takes(self, array: Any) -> bool:
        if self._torch.nn.parameter.is_lazy(array) or array.is_nested:
            return False
        return self._tensors.is_dense(self._tensors.local(array))

    def identity(self, array: Any) -> Hashable:
        return self._tensors.identity(array)

    def shape(self, array: Any) -> tuple[int, ...]:
        return tuple(self._tensors.local(array).shape)

    def size(self, array: Any) -> int:
        return int(self._tensors.local(array).nbytes)

    def can_make(self, array: Any) -> bool:
        return not self._tensors.is_shard(array)

    def is_swapped(self, array: Any) -> bool:
        is_wrapper = hasattr(type(array), "__tensor_flatten__")
        return is_wrapper or self._torch.__future__.get_swap_module_params_on_conversion()

    def fingerprint(self, array: Any) -> str:
        part = self._tensors.local(array).detach()
        if part.is_cpu and part.nbytes > _MOST_BYTES_READ:
            part = part.take(self._torch.arange(0, part.numel(), _stride(part.numel())))
        return self._tensors.of_all({"": part.resolve_conj()})[""]

    def copy_out(self, array: Any) -> Block:
        part = self._tensors.local(array).detach()
        copy = self._torch.empty(part.numel(), dtype=part.dtype, device="cpu")
        copy.view(part.shape).copy_(part)
        dtype = str(part.dtype).removeprefix("torch.")
        return Block(dtype, tuple(part.shape), copy.view(self._torch.uint8).numpy())

    def details(self, array: Any) -> dict[str, Any]:
        return {
            "device": array.device.type,
            "is parameter": isinstance(array, self._torch.nn.Parameter),
            "requires grad": array.requires_grad and array.is_leaf,
        }

    def make(self, block: Block, details: dict[str, Any]) -> Any:
        # Without an index, a device is the one that this rank has selected.
        backend = getattr(self._torch, details["device"], None)
        device = details["device"] if backend and backend.is_available() else "cpu"
        tensor = self._view(block).to(device, copy=True)
        if details["is parameter"]:
            return self._torch.nn.Parameter(tensor, details["requires grad"])
        return tensor.requires_grad_(details["requires grad"])

    def assign(self, array: Any, block: Block) -> None:
        with self._torch.inference_mode(array.is_inference()):
            part = self._tensors.local(array).detach()
            if part.shape == block.shape:
                part.copy_(self._view(block))
            else:
                array.data = self._view(block).to(array.device, copy=True)

    def _view(self, block: Block) -> Any:
        dtype = getattr(self._torch, block.dtype)
        if not len(block.data):
            return self._torch.empty(block.shape, dtype=dtype)
        return self._torch.from_numpy(block.data).view(dtype).reshape(block.shape)


class _Jax(Arrays):
    name = "jax"

    def __init__(self) -> None:
        import jax

        self._jax = jax

    def takes(self, array: Any) -> bool:
        is_traced = isinstance(array, self._jax.core.Tracer)
        return not (is_traced or array.is_deleted()) and array.is_fully_addressable

    def details(self, array: Any) -> dict[str, Any]:
        if self._is_key(array):
            return {"key": str(self._jax.random.key_impl(array))}
        return {"is weak": True} if array.weak_type else {}

    def make(self, block: Block, details: dict[str, Any]) -> Any:
        jax, values = self._jax, super().make(block, details)
        if "key" in details:
            return jax.random.wrap_key_data(values, impl=details["key"])
        if details.get("is weak"):
            # An array that is filled with a Python number has a weak type, and an update keeps it.
            zero = values.dtype.type(0).item()
            return jax.numpy.full(values.shape, zero).at[...].set(values)
        return jax.numpy.asarray(values)

    def _on_host(self, array: Any) -> Any:
        return numpy.asarray(self._jax.random.key_data(array) if self._is_key(array) else array)

    def _is_key(self, array: Any) -> bool:
        return bool(self._jax.dtypes.issubdtype(array.dtype, self._jax.dtypes.prng_key))


class _TensorFlow(Arrays):
    name = "tensorflow"

    def takes(self, array: Any) -> bool:
        """A tensor of a graph has no value."""
        return hasattr(array, "numpy") and array.dtype not in ("string", "resource", "variant")

    def details(self, array: Any) -> dict[str, Any]:
        return {"trainable": array.trainable} if hasattr(array, "assign") else {}

    def make(self, block: Block, details: dict[str, Any]) -> Any:
        library, values = sys.modules[self.name], super().make(block, details)
        return library.Variable(values, **details) if details else library.constant(values)

    def assign(self, array: Any, block: Block) -> None:
        array.assign(as_numpy(block).copy())

    def _on_host(self, array: Any) -> Any:
        return numpy.asarray(array.numpy())


class _Keras(_TensorFlow):
    name = "keras"


_LIBRARIES = {
    "numpy": (Arrays, ["ndarray"]),
    "keras": (_Keras, ["Variable"]),
    "torch": (_Torch, ["Tensor"]),
    "jax": (_Jax, ["Array"]),
    "tensorflow": (_TensorFlow, ["Tensor", "Variable"]),
}


@functools.cache
def named(library: str) -> Arrays:
    return _LIBRARIES[library][0]()


@cached
def of_class(kind: type) -> Arrays | None:
    for library, (_, names) in _LIBRARIES.items():
        classes = (getattr(sys.modules.get(library), name, None) for name in names)
        if any(each in kind.__mro__ for each in classes):
            return named(library)
    # JAX's arrays and keys only claim to be of its public class.
    is_of_jax = kind.__module__.startswith("jax") and kind.__name__ in ("ArrayImpl", "PRNGKeyArray")
    return named("jax") if is_of_jax else None


def of(value: Any) -> Arrays | None:
    """What handles a value, if it is an array that can be saved."""
    arrays = of_class(type(value))
    return arrays if arrays and arrays.takes(value) else None


def as_numpy(block: Block) -> Any:
    return block.data.view(block.dtype).reshape(block.shape)


def _bytes(values: Any) -> Any:
    return numpy.ascontiguousarray(values).reshape(-1).view(numpy.uint8)


def _stride(size: int) -> int:
    """An odd stride visits every column of a table whose width is a power of two."""
    return size // _SAMPLE | 1
