"""Between Python's values and the flat items of the WIT's `handles`.

Numbers, text, arrays and plain containers cross by value. An item that is no plain value is a pair
of its case and its payload.
"""

from __future__ import annotations

import collections
import enum
import math
import os
import sys
import types
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

from .._secrets import without_secrets
from .rules import Guarded, InRole, PastLimit, Refused

Items = list[Any]
SIMPLE = frozenset([type(None), bool, float])
"""The types whose values are items as they are."""

_MAX_DEPTH = 32
_ITEM_BYTES = 32
_DTYPES = """bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64
complex64 complex128""".split()  # noqa: SIM905
_VIEWS = types.GeneratorType, KeysView, ValuesView, ItemsView
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)


class Copy:
    """A value whose containers and arrays are the trainer's own, so a change to a copy is lost."""

    def __init__(self, value: object) -> None:
        self.value = value


class Malformed(Exception):
    """What no plugin that keeps to the WIT would send. It ends the plugin."""


def decode(items: Items, find: Callable[[int], object]) -> list[Any]:
    """The values that a plugin has sent. `find` gives a handle's object."""
    rest, values = iter(items), []
    try:
        for item in rest:
            if type(item) is not list:
                values.append(item)
            elif item[0] == "object":
                values.append(find(item[1]))
            else:
                values.append(_take(item, rest, find, _MAX_DEPTH))
    except (StopIteration, LookupError, TypeError, ValueError):
        raise Malformed("it gave a handle a malformed value") from None
    return values


def _take(item: Any, rest: Iterator[Any], find: Callable[[int], object], depth: int) -> Any:
    if type(item) is not list:
        return item
    if not depth:
        raise Refused(f"a value for a handle can nest only {_MAX_DEPTH} deep")
    case, payload = item
    if case == "object":
        return find(payload)
    count = {"sequence": payload, "tuple": payload, "mapping": 2 * payload, "special": 1}[case]
    inner = [_take(next(rest), rest, find, depth - 1) for _ in range(count)]
    if case == "special":
        return _special(payload, inner[0])
    if case == "mapping":
        return dict(zip(inner[::2], inner[1::2], strict=True))
    return inner if case == "sequence" else tuple(inner)


def _special(form: str, content: Any) -> object:
    if form == "ellipsis":
        return ...
    if form == "slice":
        return slice(*content)
    if form == "set":
        return set(content)
    import numpy

    dtype, shape, data = content
    if form != "array" or dtype not in _DTYPES or type(data) is not bytes:
        raise ValueError(dtype)
    array = numpy.frombuffer(data, numpy.dtype(dtype).newbyteorder("<"))
    return array.reshape(())[()] if shape is None else array.reshape(shape).copy()


class Encoder:
    """Flattens one answer."""

    def __init__(self, lend: Callable[..., Any], has: Callable[[str], bool], room: int) -> None:
        """`lend` makes the item for a handle. `room` is the bytes that the answer may take."""
        self._lend, self._has, self._room = lend, has, room
        self.items: Items = []

    def add(self, value: Any, guard: str | None, name: str | None, depth: int = 0) -> None:
        """`name` is given for what the trainer stores: it has its secrets masked, and is a copy."""
        self._spend(_ITEM_BYTES)
        kind, items = type(value), self.items
        if kind in SIMPLE:
            items.append(value)
        elif depth > _MAX_DEPTH:
            raise Refused(f"the answer nests more than {_MAX_DEPTH} deep")
        elif isinstance(value, enum.Enum):
            self._add_special("member", (kind.__name__, value.name, value.value, str(value)), depth)
        elif kind is int:
            items.append(value if -(2**63) <= value < 2**63 else float(value))
        elif kind is str or isinstance(value, os.PathLike):
            self._add_text(os.fsdecode(value), name)
        elif kind is bytes:
            self._spend(len(value))
            items.append(value)
        elif kind is Guarded and self._has(value.grant):
            self.add(value.value, guard, name, depth)
        elif kind is Guarded:
            items.append(self._lend(Guarded(None, value.grant), value.grant, None))
        elif kind is InRole:
            items.append(self._lend(value.value, guard, value.role))
        elif kind is Copy:
            self.add(value.value, guard, name or "", depth)
        elif not self._add_container(value, guard, name, depth + 1):
            items.append(self._lend(value, guard, None))

    def _add_text(self, text: str, name: str | None) -> None:
        self._spend(len(text))
        shown = without_secrets(name, text) if name else text
        if shown is None:
            self.items.append(self._lend(Secret(), None, None))
        else:
            self.items.append(shown if shown.isascii() else shown.encode(errors="replace").decode())

    def _add_container(self, value: Any, guard: str | None, name: str | None, depth: int) -> bool:
        kind, items, numpy = type(value), self.items, sys.modules.get("numpy")
        is_array = numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)
        if name is not None and (kind in (list, set) or kind in _MAPPINGS or is_array):
            items.append(("special", "copy"))
        if is_array:
            self._add_array(value, depth)
        elif kind in _MAPPINGS:
            items.append(("mapping", len(value)))
            for key, each in value.items():
                self.add(key, guard, None, depth)
                self.add(each, guard, name and f"{name}.{key}", depth)
        elif isinstance(value, tuple) and kind is not tuple:
            fields = getattr(value, "_fields", getattr(value, "__match_args__", ()))
            module = "torch." if kind.__module__ == "torch" else ""
            items.append(("special", "named-tuple"))
            self.add((module + kind.__name__, fields, tuple(value)), guard, name, depth)
        elif kind in (list, tuple, set, frozenset, range) or isinstance(value, _VIEWS):
            if kind not in (list, tuple):
                form = "set" if kind in (set, frozenset) else "iterator"
                items += [("special", form)] * (form == "set" or kind is types.GeneratorType)
            at, count = len(items), 0
            items.append(None)
            for count, each in enumerate(value, 1):  # noqa: B007
                self.add(each, guard, name, depth)
            items[at] = "tuple" if kind is tuple else "sequence", count
        else:
            return False
        return True

    def _add_array(self, array: Any, depth: int) -> None:
        self._spend(math.prod(array.shape) * array.itemsize, is_final=False)
        if "float" in array.dtype.name and array.dtype.kind != "f":
            array = array.astype("float32")
        if array.dtype.name not in _DTYPES:
            self.add(array.tolist(), None, None, depth)
            return
        is_scalar = not isinstance(array, sys.modules["numpy"].ndarray)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        self._add_special("array", (array.dtype.name, None if is_scalar else array.shape, data), 0)

    def _add_special(self, form: str, content: object, depth: int) -> None:
        self.items.append(("special", form))
        self.add(content, None, None, depth + 1)

    def _spend(self, count: int, is_final: bool = True) -> None:
        if count > self._room:
            raise PastLimit("memory")
        self._room -= count * is_final


class Secret:
    """Takes the place of a text that is a secret. No row lets a plugin do anything with it."""
