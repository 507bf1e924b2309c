"""From stored values to attributes. It numbers objects exactly as the encoder does."""

import collections
import csv
import random
from collections.abc import Callable
from typing import Any

from .. import _open_files
from .._clocks import Clocks
from . import FACTORIES, UNNUMBERED, Place, arrays, objects, packed
from .names import Names

_TREES = (list, dict)
Keep = Callable[[Any], Any]


class Decoder:
    """Decodes the attributes of one snapshot, which must come in the encoder's order."""

    def __init__(self, names: Names, links: list[tuple[Place, Place]], clocks: Clocks) -> None:
        self._names, self._clocks, self._revive = names, clocks, clocks.revive
        self._firsts = {later: first for first, later in links}
        self._linked: dict[Place, Any] = {first: None for first, _ in links}
        self._files: list[Any] = []
        self._attribute, self._count = "", 0

    def attribute(self, name: str, encoded: Any) -> Any:
        self._attribute, self._count = name, 0
        return self._decode(encoded)

    def _decode(self, encoded: Any) -> Any:
        if type(encoded) not in _TREES:
            return self._revive(encoded)
        tag = next(iter(encoded), "") if type(encoded) is dict else ""
        if tag in UNNUMBERED:
            return self._unnumbered(tag, encoded[tag])
        place = self._attribute, self._count
        self._count += 1
        if place in self._firsts:
            return self._linked[self._firsts[place]]

        def keep(made: Any) -> Any:
            """An object is kept before it is filled, since what it holds may point back at it."""
            if place in self._linked:
                self._linked[place] = made
            return made

        if type(encoded) is list:
            made = keep([])
            made += self._items(encoded)
        elif tag[:2] != "__":
            made = keep({})
            made.update(zip(encoded, self._items(encoded.values()), strict=True))
        else:
            made = keep(self._tagged(tag.strip("_"), encoded[tag], keep))
        return made

    def _unnumbered(self, tag: str, parts: Any) -> Any:
        if tag == "__int__":
            return int(parts, 16)
        if tag == "__name__":
            return self._names.find(parts)
        return (tuple if tag == "__tuple__" else frozenset)(self._items(parts))

    def _tagged(self, tag: str, parts: Any, keep: Keep) -> Any:
        match tag:
            case "dict" | "OrderedDict" | "Counter":
                return self._fill(keep(getattr(collections, tag, dict)()), parts)
            case "defaultdict":
                made = keep(collections.defaultdict(FACTORIES[parts[0]]))
                made.update(self._decode(parts[1]))
            case "deque":
                made = keep(collections.deque(maxlen=parts[1]))
                made.extend(self._sequence(parts[0]))
            case "set":
                made = keep(set())
                made.update(self._sequence(parts))
            case "packed" if parts["type"] == "dict":
                made = keep({})
                made.update(self._unpacked(parts))
            case "packed":
                made = keep([])
                made += self._unpacked(parts)
            case "bytearray":
                made = bytearray(parts)
            case "Random":
                made = random.Random(0)
                made.setstate(self._decode(parts))
            case "ndarray":
                made = arrays.unpack(parts)
            case "view":
                made = arrays.unpack_view(parts, self._decode(parts["base"]))
            case "file":
                made = _open_files.reopen(parts, self._files)
                self._files.append(made)
            case "writer":
                made = csv.writer(self._decode(parts[0]), **parts[1])
            case "global":
                made = self._names.find(parts)
            case "object":
                made = self._revive(self._object(parts, keep))
            case _:
                raise LookupError(f"a later callbox stored a `{tag}` in it")
        return made

    def _object(self, parts: dict[str, Any], keep: Keep) -> Any:
        if "class" in parts:
            kind = self._names.find(parts["class"])
            made = keep(kind.__new__(kind, *self._items(parts["arguments"])))
        else:
            made = keep(self._decode(parts["call"])(*self._items(parts["arguments"])))
        for item in self._items(parts.get("items", [])):
            made.append(item)
        self._fill(made, parts.get("entries", []))
        if "state" in parts:
            objects.set_state(made, self._decode(parts["state"]))
        return made

    def _fill(self, mapping: Any, pairs: list[Any]) -> Any:
        for key, item in map(self._items, pairs):
            mapping[key] = item
        return mapping

    def _sequence(self, items: Any) -> Any:
        return self._unpacked(items[packed.TAG]) if type(items) is dict else self._items(items)

    def _unpacked(self, parts: dict[str, Any]) -> Any:
        return packed.unpack(parts, self._items, self._names, self._clocks)

    def _items(self, items: Any) -> list[Any]:
        return list(map(self._decode, items))
