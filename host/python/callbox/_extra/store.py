"""Plain values in a JSON file, and their arrays in a safetensors file beside it.

The safetensors package is not used, because callbox installs without dependencies and that
package needs a framework's own types for bfloat16.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from .. import _stored
from .._errors import ResumeError

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_LENGTH = struct.Struct("<Q")


class Block(NamedTuple):
    """An array of any library, on the CPU."""

    dtype: str
    shape: tuple[int, ...]
    data: Any
    """Its bytes in row-major order, as a flat NumPy array."""


class Record(NamedTuple):
    values: dict[str, Any]
    blocks: dict[str, Block]


def write(folder: Path, name: str, record: Record) -> None:
    forms = {key: [block.dtype, block.shape] for key, block in record.blocks.items()}
    _stored.write_json(folder / f"{name}.json", {**record.values, "arrays": forms})
    if record.blocks:
        _write_blocks(folder / f"{name}.safetensors", record.blocks)


def read(folder: Path, name: str) -> Record | None:
    """None if the folder has no such record. The arrays are mapped from the file."""
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    try:
        values = _stored.read_json(path)
        forms, path = values.pop("arrays"), path.with_suffix(".safetensors")
        return Record(values, _read_blocks(path, forms) if forms else {})
    except (OSError, ValueError, LookupError, TypeError, AttributeError, struct.error) as error:
        raise ResumeError(f"cannot read {path}: {error}") from error


def _write_blocks(path: Path, blocks: Mapping[str, Block]) -> None:
    # With the widest elements first, every array starts at a multiple of its element's size.
    order = sorted(blocks, key=lambda key: -_element_size(blocks[key]))
    header, start = {}, 0
    for key in order:
        dtype, shape, data = blocks[key]
        code, shape = (_CODES[dtype], shape) if dtype in _CODES else ("U8", (len(data),))
        header[key] = {"dtype": code, "shape": shape, "data_offsets": [start, start + len(data)]}
        start += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(_LENGTH.pack(len(text)) + text)
        for key in order:
            file.write(blocks[key].data)


def _read_blocks(path: Path, forms: Mapping[str, Any]) -> dict[str, Block]:
    # A private mapping is writable, which torch asks of the memory that it wraps.
    content = numpy.asarray(numpy.memmap(path, numpy.uint8, mode="c"))
    end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
    header, data = json.loads(bytes(content[_LENGTH.size : end])), content[end:]
    blocks = {}
    for key, (dtype, shape) in forms.items():
        start, stop = header[key]["data_offsets"]
        if stop > len(data):
            raise ValueError("it is cut short")
        blocks[key] = Block(dtype, tuple(shape), data[start:stop])
    return blocks


def _element_size(block: Block) -> int:
    size = len(block.data) // max(int(numpy.prod(block.shape)), 1)
    return size & -size
