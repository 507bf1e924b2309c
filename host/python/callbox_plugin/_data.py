"""Arrays and functions on their way between a plugin and the host."""

import math
import os
import struct
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from ._host import call
from ._tensor import Tensor

CODES = dict(
    zip(
        "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split(),  # noqa: SIM905
        "?bBhHiIqQefd",
        strict=True,
    )
)
"""The letter that `struct` has for each of NumPy's element types."""


class AnswerError(RuntimeError):
    """The trainer could not answer a question, or a function of the script raised an exception."""


def ask(question: str, *arguments: object) -> Any:
    plain = [to_host(argument, lends=True) for argument in arguments]
    try:
        answer = call(question, *plain)
    except ValueError as refusal:
        raise AnswerError(*refusal.args) from None
    return from_host(answer)


def array(shape: tuple[int, ...], values: list[Any], dtype: str | None = None) -> Any:
    numpy = sys.modules.get("numpy")
    return numpy.array(values, dtype).reshape(shape) if numpy else Tensor(shape, values)


def to_host(value: Any, *, lends: bool = False) -> Any:
    """Any value that `from_host` gives, or a plugin makes from those, as plain values.

    If it `lends`, a large array's data is a view, which only the WIT's `packed` functions take.
    """
    if isinstance(value, Tensor):
        return _packed(value)
    if isinstance(value, list | tuple):
        return [to_host(item, lends=lends) for item in value]
    if isinstance(value, Mapping):
        return {key: to_host(item, lends=lends) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(type(value), "_held_kinds") and hasattr(type(value), "__array__"):
        return to_host(value.numpy()) if value.shape else value.item()
    if not hasattr(value, "__array_interface__"):
        return value
    is_scalar = not isinstance(value, sys.modules["numpy"].ndarray)
    if is_scalar or value.dtype.name not in CODES:
        return value.tolist()
    little = value.astype(value.dtype.newbyteorder("<"), copy=False)
    data = bytes_of(little) if lends else little.tobytes()
    return {"$array": value.dtype.name, "shape": list(value.shape), "data": data}


def bytes_of(array: Any, order: str = "C") -> bytes | memoryview:
    """A large array's bytes are not copied, so they change with it."""
    if array.nbytes < 4096 or type(array) is not sys.modules["numpy"].ndarray:
        return bytes(array.tobytes(order))
    return memoryview(array.ravel(order).view("uint8")).toreadonly()


def from_host(value: Any, *, is_setting: bool = False) -> Any:
    """Makes arrays of the mappings that stand for them, and in a setting functions too."""
    if isinstance(value, list):
        return [from_host(item, is_setting=is_setting) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        unpacked = _unpacked(value["$array"], tuple(value["shape"]), value["data"])
        return unpacked.tolist() if is_setting and isinstance(unpacked, Tensor) else unpacked
    if is_setting and "$function" in value:
        return _function(value["$function"])
    if is_setting and isinstance(value.get("$object"), str):
        # That module needs this one for its arrays.
        from ._handles import root

        return root(value["$object"])
    entries = {key: from_host(item, is_setting=is_setting) for key, item in value.items()}
    return _Exposed(entries["$object"]) if is_setting and "$object" in value else entries


def _packed(tensor: Tensor) -> dict[str, Any]:
    is_whole = all(isinstance(number, int) for number in tensor.values)
    dtype = "int64" if is_whole else "float64"
    data = struct.pack(f"<{len(tensor.values)}{CODES[dtype]}", *tensor.values)
    return {"$array": dtype, "shape": list(tensor.shape), "data": data}


def _unpacked(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    if numpy := sys.modules.get("numpy"):
        made = numpy.ndarray(shape, dtype, data)
        return made if made.flags.writeable else made.copy()
    return Tensor(shape, list(struct.unpack(f"<{math.prod(shape)}{CODES[dtype]}", data)))


def _function(name: str) -> Callable[..., Any]:
    def function(*arguments: object, **keywords: object) -> Any:
        return ask("calls.call", name, arguments, keywords)

    function.__name__ = function.__qualname__ = name
    return function


class _Exposed(types.ModuleType):
    """The methods that the script has exposed of an object. Like any module, it is not state."""

    def __init__(self, methods: dict[str, Callable[..., Any]]) -> None:
        super().__init__("an object of the script")
        vars(self).update(methods)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f'the script has not exposed `{name}`; hand over `callbox.expose(the_object, "{name}")`'
        )
