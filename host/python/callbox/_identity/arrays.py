"""Checksums of all the values in an array or an Arrow column, whatever their layout in memory."""

from __future__ import annotations

import hashlib
import mmap
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy

_BLOCK = 1 << 22
_WINDOW_ROWS = 1 << 14
MOST_MAPPED_BYTES = 1 << 30
"""Data that is mapped from a larger file is on disk and not in memory, so it is only sampled."""
_SAMPLES = 256


def checksum(arrays: Iterable[Any]) -> str:
    """Of NumPy arrays of numbers, in order."""
    # CRC-32 runs at the speed of memory, and each block gets one of its own.
    total = hashlib.sha256()
    for array in arrays:
        for block in blocks(array):
            data = numpy.ascontiguousarray(block).reshape(-1).view("B")
            total.update(b"%d %d," % (len(data), zlib.crc32(data)))
    return total.hexdigest()[:16]


def blocks(array: Any) -> Iterator[Any]:
    """Consecutive parts of an array or a tensor, each small enough to copy."""
    if array.nbytes <= _BLOCK or not array.ndim:
        yield array
    elif (rows := _BLOCK // (array.nbytes // len(array))) == 0:
        for row in array:
            yield from blocks(row)
    else:
        yield from (array[start : start + rows] for start in range(0, len(array), rows))


def array_checksum(array: Any) -> str:
    if array.nbytes > MOST_MAPPED_BYTES and _is_mapped(array):
        return checksum(sample(array))
    return checksum([array])


def sample(array: Any) -> Iterator[Any]:
    """About 16 MB of an array, from evenly spaced places."""
    rows = max(1, (1 << 16) // (array.nbytes // len(array)))
    step = max(rows, len(array) // _SAMPLES)
    return (array[start : start + rows] for start in range(0, len(array), step))


def is_an_order(values: Any) -> bool:
    """Whether an array holds each of 0, 1, 2... once, as the order of a shuffle does."""
    count = values.size
    if values.ndim != 1 or values.dtype.kind not in "iu" or count < 2:
        return False
    if values.min() != 0 or values.max() != count - 1:
        return False
    return bool(numpy.bincount(values.astype(int)).all())


def arrow_checksum(column: Any, *, is_sampled: bool = False) -> str:
    """Of a chunked array. Windows of fixed size make it the same for any chunks and slices."""
    import pyarrow

    rows = 16 if is_sampled else _WINDOW_ROWS
    starts = range(0, len(column), max(rows, len(column) // _SAMPLES) if is_sampled else rows)
    kind = column.type
    if pyarrow.types.is_dictionary(kind):
        kind = kind.value_type
    if kind in (pyarrow.string(), pyarrow.binary(), pyarrow.string_view(), pyarrow.binary_view()):
        kind = pyarrow.large_binary()
    windows = (column.slice(start, rows).cast(kind).combine_chunks() for start in starts)
    return checksum(values for window in windows for values in _arrow_values(window))


def _arrow_values(array: Any) -> Iterator[Any]:
    """Buffers may hold anything under a null and outside a slice, so those parts are left out."""
    import pyarrow
    from pyarrow import types

    if array.null_count:
        yield array.is_null().to_numpy(zero_copy_only=False)
        array = array.drop_null()
    kind = array.type
    if not len(array):
        return
    if isinstance(array, pyarrow.ExtensionArray):
        yield from _arrow_values(array.storage)
    elif types.is_dictionary(kind):
        yield from _arrow_values(array.dictionary_decode())
    elif types.is_struct(kind):
        for field in array.flatten():
            yield from _arrow_values(field)
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        yield array.value_lengths().to_numpy()
        yield from _arrow_values(array.flatten())
    elif types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        yield array.to_numpy(zero_copy_only=False)
    elif "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]:
        _, offsets, data = (array := array.cast(pyarrow.large_binary())).buffers()
        ends = numpy.frombuffer(offsets, "int64", len(array) + 1, 8 * array.offset)
        yield numpy.diff(ends)
        yield numpy.frombuffer(data or b"", "B")[ends[0] : ends[-1]]
    elif types.is_temporal(kind) and kind.bit_width <= 64:
        yield array.view(f"int{kind.bit_width}").to_numpy()
    else:
        yield numpy.frombuffer(repr(array.to_pylist()).encode(), "B")


def _is_mapped(array: Any) -> bool:
    while isinstance(array, numpy.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
