"""Between any framework's arrays and the mappings that stand for them in the host's values."""

from __future__ import annotations

from ._native import Buffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_DEPTH = 32


def as_numpy(values: Any) -> Any:
    """Floats that NumPy lacks, such as bfloat16, become float32."""
    import numpy

    if hasattr(values, "detach"):
        values = values.detach().cpu()
        is_lacking = values.is_floating_point() and "bfloat" in str(values.dtype)
        values = (values.float() if is_lacking or "float8" in str(values.dtype) else values).numpy()
    array = numpy.asarray(values)
    return (
        array.astype("float32")
        if "float" in array.dtype.name and array.dtype.kind != "f"
        else array
    )


def to_host(value: Any, depth: int = _MAX_DEPTH, *, lends: bool = False) -> Any:
    """What is not an array or a container is left for the native module to take or refuse.

    `lends` is for an answer, which reaches the plugin before training goes on, and needs no copy.
    """
    if depth < 0:
        return value
    if isinstance(value, dict):
        return {key: to_host(item, depth - 1, lends=lends) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_host(item, depth - 1, lends=lends) for item in value]
    if not hasattr(value, "__array__"):
        return value
    array = as_numpy(value)
    is_number = type(value).__module__ == "numpy" and type(value).__name__ != "ndarray"
    if is_number or array.dtype.kind not in "biuf":
        return array.tolist()
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    data = Buffer(little.ravel().view("uint8")) if lends and array.size else little.tobytes()
    return {"$array": array.dtype.name, "shape": list(array.shape), "data": data}


def from_host(value: Any) -> Any:
    """The host has checked that each array is whole, and of a plain numeric type."""
    if isinstance(value, list):
        return [from_host(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" not in value:
        return {key: from_host(item) for key, item in value.items()}
    import numpy

    element = numpy.dtype(value["$array"]).newbyteorder("<")
    data = value["data"]
    writable = numpy.asarray(data) if isinstance(data, Buffer) else bytearray(data)
    return numpy.frombuffer(writable, element).reshape(value["shape"])
