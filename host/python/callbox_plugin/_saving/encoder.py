"""From attributes to stored values."""

import collections
import copyreg
import csv
import datetime
import enum
import gc
import io
import logging
import numbers
import pathlib
import random
import re
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from .. import _clocks, _open_files
from . import FACTORIES, Place, UnsavableError, arrays, packed
from .names import Names
from .numbers import Typed, as_plain, as_typed_tensor, strip

_MAX_DEPTH = 32
_MOST_COPIED_BYTES = 8 << 20
_CONTAINERS = {
    *(list, dict, set, bytearray, random.Random),
    *(collections.OrderedDict, collections.Counter, collections.defaultdict, collections.deque),
}
# Values of these types cannot change, so it does not matter whether two places hold the same one.
_READABLE = (
    pathlib.PurePath,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    enum.Enum,
    numbers.Number,
)
_METHODS = (types.MethodType, types.BuiltinMethodType)
_VALUES = (*_READABLE, *_METHODS, tuple, str, bytes, range, re.Pattern)
_CONSTANTS = (type, types.FunctionType, staticmethod, types.ModuleType)
_CSV_WRITER = type(csv.writer(io.StringIO()))
_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace"
_NEW = vars(copyreg)["__newobj__"]


class Stored(NamedTuple):
    value: Any
    number_types: list[list[Any]]
    """Empty if all its numbers are plain."""
    bulk: int
    """The bytes of its arrays and packed containers."""


class Encoder:
    """Encodes the attributes of one snapshot, which must come in the same order every time."""

    def __init__(
        self, names: Names, clocks: _clocks.Clocks, whole_arrays: Iterable[int] = ()
    ) -> None:
        """A view of one of `whole_arrays`, which are ids, is stored as a view."""
        self.links: list[tuple[Place, Place]] = []
        """The first place of an object, and a later one."""
        self._names, self._whole_arrays = names, set(whole_arrays)
        self._packer, self._bulk = packed.Packer(names, clocks), 0
        # Holding the objects keeps their ids from being used again.
        self._met: dict[int, tuple[Place, Any]] = {}
        self._copies: dict[int, tuple[Any, int]] = {}
        self._unborn: set[int] = set()
        self._attribute, self._count, self._has_types = "", 0, False

    def attribute(self, name: str, value: object, copies: bool) -> Stored:
        """With `copies`, a small container that was stored before is stored again, for people."""
        self._attribute, self._count, self._has_types, self._bulk = name, 0, False, 0
        if not copies:
            self._copies.clear()
        met, links = len(self._met), len(self.links)
        try:
            encoded = self._encode(value, _MAX_DEPTH)
        except UnsavableError:
            while len(self._met) > met:
                self._copies.pop(self._met.popitem()[0], None)
            del self.links[links:]
            self._unborn.clear()
            raise
        encoded, number_types = strip(encoded) if self._has_types else (encoded, [])
        return Stored(encoded, number_types, self._bulk)

    def arrays(self) -> list[Any]:
        met = self._met.values() if "numpy" in sys.modules else ()
        return [value for _, value in met if arrays.is_plain(value)]

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is float or value is None or kind is bool or kind is bytes:
            return value
        if kind is str:
            if not value.isascii() and re.search("[\ud800-\udfff]", value):
                raise UnsavableError("holds text that is not valid Unicode")
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**64 else {"__int__": hex(value)}
        # A tagged value takes up to four levels.
        if depth < 5:
            raise UnsavableError("nests too deep")
        if kind is tuple:
            return {"__tuple__": self._items(value, depth - 1)}
        if kind is frozenset:
            return {"__frozenset__": self._items(sorted(value, key=repr), depth - 1)}
        if kind in _clocks.READINGS:
            return self._encode(_clocks.plain(value), depth)
        if kind not in _CONTAINERS:
            if (number := as_plain(value)) is not None:
                self._has_types = True
                return Typed(self._names.name(kind), number)
            if typed := as_typed_tensor(value):
                self._has_types = True
                return typed
            if self._names.knows(value) or _is_constant(value):
                return {"__name__": self._names.name(value)}
        return self._numbered(value, depth)

    def _numbered(self, value: Any, depth: int) -> Any:
        key, place = id(value), (self._attribute, self._count)
        self._count += 1
        if key in self._unborn:
            raise UnsavableError(f"holds a {type(value).__name__} that is needed to make itself")
        if key in self._met:
            first = self._met[key][0]
            self.links.append((first, place))
            # The copy is only for those who read the state.
            copy, copy_depth = self._copies.get(key, (None, _MAX_DEPTH + 1))
            return copy if copy_depth <= depth else {"__same__": first[0]}
        if type(value) not in _CONTAINERS:
            if not isinstance(value, _VALUES):
                self._met[key] = place, value
            try:
                return self._other(value, depth)
            except UnsavableError as error:
                if error.is_in_progress or not _is_in_progress(value):
                    raise
                raise _in_progress(value) from None
        self._met[key] = place, value
        had_types, self._has_types, bulk = self._has_types, False, self._bulk
        encoded = self._container(value, depth)
        if not self._has_types and self._bulk - bulk < _MOST_COPIED_BYTES:
            self._copies[key] = encoded, depth
        self._has_types |= had_types
        return encoded

    def _container(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is list:
            return self._sequence(value, depth)
        if kind is dict and (long := self._packed(value, depth)):
            return long
        if kind is dict and all(type(key) is str and key[:2] != "__" for key in value):
            encode = self._encode
            return {encode(key, depth): encode(item, depth - 1) for key, item in value.items()}
        if kind is collections.defaultdict:
            if value.default_factory not in FACTORIES.values():
                return self._reduced(value, depth)
            parts: Any = [value.default_factory.__name__, self._encode(dict(value), depth - 2)]
        elif isinstance(value, dict):
            parts = self._pairs(value.items(), depth - 1)
        elif kind is collections.deque:
            parts = [self._sequence(value, depth - 2), value.maxlen]
        elif kind is random.Random:
            parts = self._encode(value.getstate(), depth - 1)
        elif kind is set:
            parts = self._sequence(sorted(value, key=repr), depth - 1)
        else:
            parts = list(value) if len(value) < 1024 else bytes(value)
        return {f"__{kind.__name__}__": parts}

    def _other(self, value: Any, depth: int) -> Any:
        if arrays.is_plain(value):
            if id(value.base) not in self._whole_arrays:
                self._bulk += value.nbytes
                return {"__ndarray__": arrays.pack(value)}
            base = self._encode(value.base, depth - 2)
            return {"__view__": arrays.pack_view(value) | {"base": base}}
        if isinstance(value, io.IOBase) and (file := _open_files.describe(value)):
            return {"__file__": file}
        if type(value) is _CSV_WRITER:
            # A writer does not show its file, except to the garbage collector.
            writes = [each for each in gc.get_referents(value) if isinstance(each, _METHODS)]
            if not writes:
                raise UnsavableError.of(value)
            dialect = {name: getattr(value.dialect, name) for name in _DIALECT.split()}
            return {"__writer__": [self._encode(writes[0].__self__, depth - 2), dialect]}
        return self._reduced(value, depth)

    def _reduced(self, value: Any, depth: int) -> Any:
        """Takes an object apart as `pickle` would, so a class can have its say in the same way."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise UnsavableError.of(value) from None
        if isinstance(reduced, str):
            return {"__global__": self._names.name(value, reduced)}
        padded: list[Any] = [*reduced, None, None, None, None]
        make, arguments, state, items, entries, setter = padded[:6]
        if setter or (make is getattr and getattr(*arguments, None) != value):
            raise UnsavableError.of(value)

        parts: dict[str, Any] = {"type": type(value).__name__}
        if isinstance(value, _READABLE):
            parts["text"] = self._encode(str(value), depth)
        self._unborn.add(id(value))
        if make is _NEW:
            parts["class"], arguments = self._names.name(arguments[0]), arguments[1:]
        else:
            parts["call"] = self._encode(make, depth - 2)
        parts["arguments"] = self._items(arguments, depth - 2)
        self._unborn.discard(id(value))
        if items:
            parts["items"] = self._items(items, depth - 2)
        if entries:
            parts["entries"] = self._pairs(entries, depth - 2)
        if state is not None:
            parts["state"] = self._encode(state, depth - 2)
        return {"__object__": parts}

    def _sequence(self, items: Collection[Any], depth: int) -> Any:
        return self._packed(items, depth) or self._items(items, depth)

    def _packed(self, container: Collection[Any], depth: int) -> dict[str, Any] | None:
        parts = self._packer.pack(container, lambda others: self._items(others, depth - 2))
        if not parts:
            return None
        self._bulk += len(parts["data"])
        return {packed.TAG: parts}

    def _items(self, items: Iterable[Any], depth: int) -> list[Any]:
        encode = self._encode
        return [item if type(item) is float else encode(item, depth - 1) for item in items]

    def _pairs(self, pairs: Iterable[Any], depth: int) -> list[Any]:
        return [self._items(pair, depth - 1) for pair in pairs]


def _is_in_progress(value: Any) -> bool:
    """Whether it is an iterator, a running hash, or a stream or connection that is open."""
    if isinstance(value, logging.Handler):
        return False
    is_stream = any(hasattr(type(value), each) for each in ("__next__", "close", "flush", "digest"))
    return is_stream and not (isinstance(value, io.IOBase) and value.closed)


def _in_progress(value: Any) -> UnsavableError:
    error = UnsavableError.of(getattr(value, "buffer", value))
    error.is_in_progress = True
    return error


def _is_constant(value: Any) -> bool:
    """Whether it is code, a sentinel or a handle on the host."""
    kind: Any = type(value)
    if isinstance(value, _CONSTANTS) or kind is object:
        return True
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | None)
    is_handle = kind.__module__.partition(".")[0] == "callbox_plugin"
    return is_handle and not isinstance(value, _VALUES) and kind.__reduce__ is object.__reduce__
