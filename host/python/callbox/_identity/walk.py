"""Walks from a live object through all that it holds, and gives a tree of checksums."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import io
import itertools
import math
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from types import FunctionType
from typing import Any

from .._secrets import is_secret
from . import code, names, objects, transient
from .parts import Label, Loose, Named, Unreadable

Scalar = bool | int | float | str | None
_MOST_DEPTH = 64
_MOST_ITEMS, _MOST_KEYS = 32, 512
"""A longer list, or a larger dict, is rows of data and not settings."""
_ROWS_AT_ONCE = 1024


class Node:
    """A value's label, such as a number or the name of its class, and its parts by name."""

    __slots__ = ("checksum", "label", "parts")

    def __init__(self, label: Scalar, parts: Mapping[str, Node] | None = None) -> None:
        self.label, self.parts = label, parts or {}
        inside = sorted((name, part.checksum) for name, part in self.parts.items())
        self.checksum: str = _hash(repr((label, inside)).encode()) if inside else repr(label)

    def entries(self, most: int) -> dict[str, Scalar]:
        """Labels by their paths, nearest first. A part that does not fit gives its checksum."""
        found: dict[str, Scalar] = {}
        queue = [("", self)]
        for path, node in queue:
            if len(queue) + len(node.parts) > most and node.parts and path:
                found[path] = f"{node.label} #{node.checksum}"
                continue
            if node.label not in ("dict", "list", None):
                found[path] = node.label
            queue += [(f"{path}.{name}", node.parts[name]) for name in sorted(node.parts)]
        return found


_APART = Node("described apart")


@dataclasses.dataclass
class Findings:
    """What a walk has set aside, each by its path."""

    loose: dict[str, Node] = dataclasses.field(default_factory=dict)
    """Learning rates, what may be bookkeeping, and the code of the script's classes."""
    lengths: dict[str, Node] = dataclasses.field(default_factory=dict)
    """The settings that say how long training goes on."""
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)
    """What to call each value whose content cannot be seen."""
    excluded: set[str] = dataclasses.field(default_factory=set)
    """The entries of `exclude` that have left something out."""


class Walk:
    """Describes the objects of one fit. It never runs the script's code, or reads from an iterator.

    Args:
        exclude: Paths such as `model.*.cache`, or names that are left out wherever they are.
        apart: Objects that are described elsewhere, and that others may lead back to.
        rate_is_scheduled: Whether a learning rate is a setting. If not, it is loose, since a
            change to it can take effect.
    """

    def __init__(
        self, exclude: Collection[str], apart: Iterable[object], *, rate_is_scheduled: bool
    ) -> None:
        self._exclude = exclude
        self._loose_names = frozenset() if rate_is_scheduled else names.RATES
        self._seen = {id(each): (each, _APART) for each in apart}
        self.met: set[int] = set()
        """The ids of the objects set apart that the walk has come to."""
        self._classes: set[type] = set()
        self._depth = self._looseness = 0
        self._found = Findings()

    def describe(self, name: str, value: object) -> tuple[Node, Findings]:
        """Describes a value in full, even if it is one of those set apart."""
        self._found = Findings()
        if self._is_excluded(name):
            return Node(None), self._found
        self._seen.pop(id(value), None)
        return self._node(name, value), self._found

    def _is_excluded(self, path: str) -> bool:
        spellings = path, path.rpartition(".")[2]
        entries = {it for it in self._exclude for each in spellings if fnmatchcase(each, it)}
        self._found.excluded |= entries
        return bool(entries)

    def _node(self, path: str, value: Any) -> Node:
        if value is None or type(value) in (bool, int, float, str, Label):
            return Node(_scalar(value))
        if id(value) in self._seen:
            if (node := self._seen[id(value)][1]) is _APART:
                self.met.add(id(value))
            return node
        if self._depth >= _MOST_DEPTH:
            return self._unreadable(path, "nested too deeply")
        # Holding the value keeps its id from being used again.
        self._seen[id(value)] = value, Node(type(value).__name__)
        self._depth += 1
        try:
            node = self._describe(path, value)
        except Exception as error:
            # One odd object must not keep training from starting.
            what = f"a {type(value).__name__} that raised {type(error).__name__} when it was read"
            node = self._unreadable(path, what)
        finally:
            self._depth -= 1
        self._seen[id(value)] = value, node
        return node

    def _describe(self, path: str, value: Any) -> Node:
        kind = type(value)
        if kind is Loose:
            node = self._set_aside(path, value.value)
            return _fractions(node) if value.has_settings else Node(None)
        if kind is Named:
            return Node(value.name, self._node(path, value.parts).parts)
        if kind is Unreadable:
            return self._unreadable(path, value.what)
        if kind in (bytes, bytearray):
            return Node(f"#{_hash(value)}")
        if kind is dict:
            return self._mapping(path, value)
        if kind in (list, tuple):
            return self._sequence(path, value)
        if kind in (set, frozenset):
            return self._set(path, value)
        if issubclass(kind, type):
            self._note_code(value)
            return Node(value.__name__)
        if kind is FunctionType:
            return self._node(path, objects.of_function(value))
        self._note_code(kind)
        node = self._node(path, objects.stand_in(value))
        return Node(kind.__name__, node.parts) if node.label == "dict" else node

    def _mapping(self, path: str, mapping: dict[Any, Any]) -> Node:
        if len(mapping) > _MOST_KEYS or not all(isinstance(key, str | int) for key in mapping):
            return self._rows(path, _in_order(mapping.items()))
        parts = {}
        for key, value in mapping.items():
            inner = f"{path}.{key}"
            # A column of data may have any name.
            word = "" if _is_column(value) else names.last_word(key)
            if word in names.INCIDENTAL or is_secret(inner, value) or self._is_excluded(inner):
                continue
            if word in names.LENGTHS and isinstance(value, int | float):
                self._found.lengths[inner] = self._node(inner, value)
            elif word in self._loose_names and isinstance(value, float):
                self._set_aside(inner, value)
            elif (node := self._node(inner, _without_order(str(key), value))).label is not None:
                parts[str(key)] = node
        return Node("dict", parts)

    def _sequence(self, path: str, items: Any) -> Node:
        if len(items) > _MOST_ITEMS:
            return self._rows(path, items)
        kept = (at for at in range(len(items)) if not self._is_excluded(f"{path}.{at}"))
        return Node("list", {str(at): self._node(f"{path}.{at}", items[at]) for at in kept})

    def _set(self, path: str, items: Any) -> Node:
        if not all(type(each) in (int, str) for each in items):
            items = [self._node(path, each).checksum for each in items]
        return self._rows(path, sorted(items, key=repr))

    def _rows(self, path: str, rows: Collection[Any]) -> Node:
        """Pickle goes through plain rows many times faster than Python does."""
        total, remaining = hashlib.sha256(), iter(rows)
        while some := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
            text = _pickled(some, lambda value: self._node(f"{path}[]", value).checksum)
            text = text or repr([self._node(f"{path}[]", it).checksum for it in some]).encode()
            # CRC-32 runs at the speed of memory, and each batch of rows gets one of its own.
            total.update(b"%d %d," % (len(text), zlib.crc32(text)))
        return Node(f"{len(rows)} items #{total.hexdigest()[:16]}")

    def _set_aside(self, path: str, value: object) -> Node:
        self._looseness += 1
        try:
            node = self._found.loose[path] = self._node(path, value)
        finally:
            self._looseness -= 1
        return node

    def _note_code(self, kind: type) -> None:
        """A script is often edited to mend a crash, so the code of its classes is loose."""
        own = code.script_class(kind)
        if own and own not in self._classes and not issubclass(own, enum.Enum):
            self._classes.add(own)
            if not self._is_excluded(own.__name__):
                self._set_aside(own.__name__, code.members(own))

    def _unreadable(self, path: str, what: str) -> Node:
        if not self._looseness:
            self._found.unreadable[path] = what
        return Node(what)


def _fractions(node: Node) -> Node:
    labels = node.entries(_MOST_KEYS).items()
    found = {path[1:]: Node(label) for path, label in labels if isinstance(label, float)}
    return found.get("") or Node("dict" if found else None, found)


def _is_column(value: object) -> bool:
    is_long = isinstance(value, list | tuple) and len(value) > _MOST_ITEMS
    return is_long or hasattr(type(value), "shape")


def _scalar(value: Any) -> Scalar:
    """The script's text may be a secret under any name, so only its checksum is kept."""
    if type(value) is Label:
        return str(value)
    if type(value) is str:
        return f"#{_hash(transient.steady_text(value).encode(errors='surrogatepass'))}"
    if value is None or type(value) is bool:
        return value
    if (type(value) is int and value.bit_length() >= 64) or not math.isfinite(value):
        return f"{value:x}" if type(value) is int else str(value)
    return "a time" if transient.is_clock_reading(value) else value


def _without_order(name: str, value: Any) -> object:
    """A data set may shuffle a list of its row numbers, with or without a seed."""
    if not re.search("ind|idx|order|perm", name):
        return value
    if type(value) is list and len(value) > _MOST_ITEMS and all(type(it) is int for it in value):
        is_order = min(value) == 0 and max(value) + 1 == len(value) == len(set(value))
    elif (numpy := sys.modules.get("numpy")) and type(value) is numpy.ndarray:
        from .arrays import is_an_order

        is_order = value.size > _MOST_ITEMS and is_an_order(value)
    else:
        return value
    return Label(f"an order of {len(value)} rows") if is_order else value


def _in_order(items: Collection[tuple[Any, Any]]) -> Collection[tuple[Any, Any]]:
    """A dict that was filled from a set has another order in each process."""
    try:
        return sorted(items, key=lambda item: item[0])
    except TypeError:
        return items


def _pickled(rows: list[Any], checksum: Callable[[object], str]) -> bytes | None:
    """None if the rows hold a set or a cycle, for which a pickle is not the same every time."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if value is set or value is frozenset:
                raise ValueError("a set's order differs between processes")
            return NotImplemented if value is str else (str, (checksum(value),))

    file = io.BytesIO()
    # This protocol asks for the class of a set. Without the memo, shared and copied rows are alike.
    pickler = Pickler(file, protocol=3)
    pickler.fast = True
    try:
        pickler.dump(rows)
    except (ValueError, RecursionError):
        return None
    text = file.getvalue()
    for folder in (each.encode() for each in transient.temporary_folders()):
        if folder in text:
            text = re.sub(rb"(?s)X.{4}" + re.escape(folder), b"X", text)
    return text


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
