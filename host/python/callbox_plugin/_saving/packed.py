"""A long container is stored as one byte string, which the interpreter's C module makes and reads.

A test harness has no such module, and stores every container item by item.
"""

import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from .. import _host
from .._clocks import Clocks, Seconds
from . import objects
from .names import Names

TAG = "__packed__"
_FEWEST_BYTES = 64 << 10
"""From this size on the host stores a value in binary, where nobody would read it anyway."""
_FEWEST_OBJECTS = 100
"""So few are encoded one by one as quickly as a container is packed again."""
_NUMPY_KINDS = "float64", "float32", "float16", "int64", "int32", "uint8", "bool"

Items = Callable[[list[Any]], list[Any]]
"""Encodes or decodes the values that cannot be packed."""


class Packer:
    def __init__(self, names: Names, clocks: Clocks) -> None:
        numpy = sys.modules.get("numpy")
        self._kinds = tuple(getattr(numpy, name) for name in _NUMPY_KINDS if numpy)
        self._names, self._span = names, clocks.span()

    def pack(self, container: Collection[Any], encode: Items) -> dict[str, Any] | None:
        """None if it is small enough to be stored in a form that people can read."""
        if not _host.speedups:
            return None
        classes: tuple[type, ...] = ()
        while True:
            packed = _host.speedups.pack(container, self._kinds, classes, Seconds, self._span)
            if not (more := self._packable_classes(packed[1], classes)):
                break
            # While they are listed among the others, the objects look shared.
            del packed
            classes += more
        data, others, reading = packed
        if len(data) < _FEWEST_BYTES:
            return None
        return {
            "type": "dict" if type(container) is dict else "list",
            "data": data,
            "others": encode(others),
            "kinds": list(map(self._names.name, self._kinds)),
            "classes": [{"type": it.__name__, "class": self._names.name(it)} for it in classes],
            # The search for readings of the clock cannot see into `data`.
            "reading": reading,
        }

    def _packable_classes(self, others: list[Any], known: tuple[type, ...]) -> tuple[type, ...]:
        """Those that are new among the values that were left out."""
        if len(others) < _FEWEST_OBJECTS:
            return ()
        new = (kind for kind in dict.fromkeys(map(type, others)) if kind not in known)
        return tuple(kind for kind in new if objects.is_plain(kind) and self._names.can_name(kind))


def unpack(parts: dict[str, Any], decode: Items, names: Names, clocks: Clocks) -> Any:
    # The plugin may have stopped using NumPy, which matters only if a number needs it.
    kinds = tuple(map(names.find, parts["kinds"])) if "numpy" in sys.modules else ()
    others = decode(parts["others"])
    makers = tuple(partial(objects.make, names.find(it["class"])) for it in parts["classes"])
    return _host.speedups.unpack(parts["data"], others, kinds, makers, clocks.revive, clocks.span())
