"""A fit's hyperparameters and structure as they are recorded, for plugins and people to read."""

from __future__ import annotations

import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Mapping
    from typing import Any


class Summary(str):
    """The text that is recorded for an object. It is for reading, so no launch is judged by it."""


def plain(values: Mapping[str, object]) -> dict[str, object]:
    return {str(name): describe(value) for name, value in values.items() if value is not None}


def without(values: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: values[name] for name in values if name not in names}


def describe(value: object) -> object:
    """A hyperparameter in a form that is the same in every process, so without an address."""
    if isinstance(value, float | str) or (isinstance(value, int) and value.bit_length() < 64):
        return value
    if isinstance(value, set | frozenset):
        value = sorted(map(str, value))
    return Summary(str(getattr(value, "__qualname__", value)).split(" at 0x")[0][:1000])


def network_structure(shapes: Iterable[Iterable[int]]) -> str:
    sides = [[int(side) for side in shape] for shape in shapes]
    return f"a network of {len(sides)} tensors (shapes {zlib.crc32(repr(sides).encode()):08x})"
