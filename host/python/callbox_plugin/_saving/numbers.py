"""A NumPy scalar is stored as a plain number, which is what a reader of the state expects.

Its type matters to arithmetic, though, so the types of an attribute's numbers are stored beside it,
as runs: `[["", 2], ["numpy:float32", 1]]` is two plain numbers and then a `float32`.
"""

import enum
import sys
from collections.abc import Callable
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

from .._handles.handle import is_a, revive
from .names import Names

_TENSOR = "torch.Tensor"
"""The start of the type of a tensor without axes. Its element type and device follow."""


class Typed(NamedTuple):
    kind: str
    number: float


def as_plain(value: Any) -> Any:
    """The built-in number that a number of another type can be rebuilt from, if there is one."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        return value.item() if value.dtype.kind in "biuf" and value.itemsize <= 8 else None
    if isinstance(value, enum.Enum) or getattr(value, "__dict__", None):
        return None
    return float.__float__(value) if isinstance(value, float) else None


def as_typed_tensor(value: Any) -> Typed | None:
    """A handle on a tensor without axes, such as a metric, is stored as its number too."""
    if not is_a(value, _TENSOR) or value.dim():
        return None
    _, (label, saved) = value.__reduce__()
    if label != _TENSOR or "number" not in saved:
        return None
    return Typed(f"{_TENSOR} {saved['dtype']} {saved['device']}", saved["number"])


def strip(encoded: Any) -> tuple[Any, list[list[Any]]]:
    """Replaces each `Typed` with its number, and returns the runs too."""
    kinds = []

    def note(number: Any) -> Any:
        kind, number = number if type(number) is Typed else ("", number)
        kinds.append(kind)
        return number

    plain = _map(encoded, note)
    return plain, [[kind, len(list(run))] for kind, run in groupby(kinds)]


def dress(encoded: Any, runs: list[list[Any]], names: Names) -> Any:
    def find(kind: str) -> Any:
        return kind.split() if kind.startswith(f"{_TENSOR} ") else names.find(kind)

    found = {kind: find(kind) if kind else None for kind, _ in runs}
    kinds = chain.from_iterable(repeat(found[kind], count) for kind, count in runs)

    def convert(number: Any) -> Any:
        kind = next(kinds, None)
        if kind is None:
            return number
        if isinstance(kind, list):
            return revive(_TENSOR, {"dtype": kind[1], "device": kind[2], "number": number})
        return kind(number) if kind.__module__ == "numpy" else float.__new__(kind, number)

    return _map(encoded, convert)


def _map(encoded: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(encoded)
    if kind is list:
        return [_map(item, change) for item in encoded]
    if kind is dict:
        return {key: _map(item, change) for key, item in encoded.items()}
    return change(encoded) if kind in (float, int, bool, Typed) else encoded
