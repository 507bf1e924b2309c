"""NumPy's arrays as state. Nothing here imports NumPy unless the state holds an array."""

import importlib
import sys
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from .._data import bytes_of


def is_plain(value: Any) -> bool:
    """Whether it is an array whose bytes, shape and type are all there is to it."""
    numpy = sys.modules.get("numpy")
    return bool(numpy and type(value) is numpy.ndarray and value.dtype.kind in "biufcmMSU")


def pack(array: Any) -> dict[str, Any]:
    order = "F" if array.flags.fnc else "C"
    return _layout(array) | {"order": order, "data": bytes_of(array, order)}


def unpack(parts: dict[str, Any]) -> Any:
    """It takes the data out of `parts`, so that a large state is never in memory twice."""
    numpy = importlib.import_module("numpy")
    array = numpy.ndarray(parts["shape"], parts["dtype"], parts.pop("data"), order=parts["order"])
    return array.copy(parts["order"])


def overlapping(arrays: Iterable[Any]) -> set[int]:
    """The ids of the arrays that own memory which several of `arrays` see."""
    spans: dict[int, list[tuple[int, int]]] = {}
    for array in arrays:
        if array.size and is_plain(whole := owner(array)) and whole.flags.forc:
            bounds = sys.modules["numpy"].lib.array_utils.byte_bounds(array)
            spans.setdefault(id(whole), []).append(bounds)
    return {
        key for key, each in spans.items() if any(b[0] < a[1] for a, b in pairwise(sorted(each)))
    }


def owner(array: Any) -> Any:
    return array.base if isinstance(array.base, type(array)) else array


def pack_view(view: Any) -> dict[str, Any]:
    offset = view.__array_interface__["data"][0] - view.base.__array_interface__["data"][0]
    return _layout(view) | {"offset": offset, "strides": list(view.strides)}


def unpack_view(parts: dict[str, Any], base: Any) -> Any:
    memory = base.ravel("K")
    return type(base)(parts["shape"], parts["dtype"], memory, parts["offset"], parts["strides"])


def _layout(array: Any) -> dict[str, Any]:
    dtype = array.dtype
    is_named = dtype.isnative and dtype.kind in "biufc"
    return {"dtype": dtype.name if is_named else dtype.str, "shape": list(array.shape)}
