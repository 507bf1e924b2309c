"""Turns live values into plain ones and blocks, and back.

A list, a number, a text or None that JSON holds exactly may stand for itself. Anything else is a
dict whose first key says what it is. Stored runs must keep opening, so these forms never change.
Objects are taken apart by pickle's protocol, so that a class has its usual say.
"""

from __future__ import annotations

import base64
import collections
import copyreg
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy

from . import arrays, roles
from .roles import Role
from .store import Block

_PLAIN = {types.NoneType, bool, int, float, str}
MOST_ITEMS = 1_000_000
_ITEMS_PER_ARRAY = 20


class UnsavableError(Exception):
    """Its message says what was found, such as "a generator"."""

    def __init__(self, what: str, is_harmless: bool = False) -> None:
        super().__init__(what)
        self.is_harmless = is_harmless
        """Whether it is a file, a progress bar or the like, which no result depends on."""


class TooLargeError(UnsavableError):
    pass


class Encoder:
    """Encodes the values of one record. Those that share an object still do when decoded."""

    def __init__(self, path_of: Callable[[object], str | None]) -> None:
        """`path_of` names the objects that the next attempt will have made for itself."""
        self.blocks: dict[str, Block] = {}
        self._path_of = path_of
        # Holding each object keeps its id from being used again.
        self._met: dict[int, tuple[object, dict[str, Any], int]] = {}
        self._items_left = self._modules_entered = 0

    def encode(self, value: object, name: str) -> Any:
        """Its arrays go into `blocks` under `name`. If it fails, nothing of the value is kept."""
        met, blocks = len(self._met), len(self.blocks)
        self._items_left, self._modules_entered = MOST_ITEMS, 0
        try:
            return self._encode(value, name)
        except Exception as error:
            while len(self._met) > met:
                self._met.popitem()
            while len(self.blocks) > blocks:
                self.blocks.popitem()
            if isinstance(error, UnsavableError):
                raise
            raise UnsavableError(describe(value)) from error

    def add_block(self, block: Block, name: str) -> str:
        """Returns the name that it got."""
        while name in self.blocks:
            name += f"#{len(self.blocks)}"
        self.blocks[name] = block
        return name

    def _encode(self, value: Any, name: str) -> Any:
        kind: Any = type(value)
        if kind in _PLAIN:
            return value
        if kind is bytes:
            return {"bytes": base64.b64encode(value).decode()}
        if kind is tuple:
            return {"tuple": self._items(value, name)}
        if issubclass(kind, numpy.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return {"number": value.item(), "dtype": value.dtype.name}
        if (path := self._path_of(value)) is not None:
            return {"at": path}
        if id(value) in self._met:
            _, first, number = self._met[id(value)]
            first["id"] = number
            return {"same": number}
        node: dict[str, Any] = {}
        self._met[id(value)] = value, node, len(self._met)
        node.update(self._contents(value, name))
        return node

    def _contents(self, value: Any, name: str) -> dict[str, Any]:
        kind: Any = type(value)
        role = roles.role_of(kind)
        # A framework wraps an attribute's list or dict to watch it, and will do so again.
        is_wrapped = roles.package_of(kind) in ("keras", "tensorflow")
        if kind is list or (is_wrapped and isinstance(value, list)):
            return {"list": self._items(value, name)}
        if kind is dict or (is_wrapped and isinstance(value, dict)):
            return {"dict": self._pairs(value.items(), name)}
        if library := arrays.of(value):
            if not library.can_make(value):
                raise UnsavableError("a new sharded tensor")
            self._spend(_ITEMS_PER_ARRAY)
            details = library.details(value)
            name = self.add_block(library.copy_out(value), name)
            return {"array": name, "library": library.name, **details}
        if role is Role.CODE and (found := _name_of(value)):
            return {"name": found}
        if role in (Role.DATA_SET, Role.LOADER, Role.ITERATOR):
            raise UnsavableError(describe(value))
        # A copy of a model has a copy of its config. Elsewhere, a copy would be cut off.
        is_own = self._modules_entered or roles.has_torch_state(kind) or _is_distribution(kind)
        if role is Role.SERVICE or (role is Role.MACHINERY and not is_own):
            raise UnsavableError(describe(value), is_harmless=True)
        self._modules_entered += roles.is_module(kind)
        try:
            return self._reduced(value, name)
        except UnsavableError as error:
            error.is_harmless &= role is Role.CONTAINER
            raise
        finally:
            self._modules_entered -= roles.is_module(kind)

    def _reduced(self, value: Any, name: str) -> dict[str, Any]:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return {"name": f"{getattr(value, '__module__', type(value).__module__)}:{reduced}"}
        make, arguments, state, items, entries = [*reduced, None, None, None][:5]
        node = {"call": self._encode(make, name), "arguments": self._items(arguments, name)}
        if items is not None:
            node["items"] = self._items(list(items), name)
        if entries is not None:
            node["entries"] = self._pairs(entries, name)
        if state is not None:
            node["state"] = self._encode(state, name)
        return node

    def _items(self, items: Any, name: str) -> list[Any]:
        self._spend(len(items))
        if set(map(type, items)) <= _PLAIN:
            return list(items)
        return [self._encode(item, f"{name}.{index}") for index, item in enumerate(items)]

    def _pairs(self, pairs: Iterable[tuple[Any, Any]], name: str) -> list[Any]:
        pairs = list(pairs)
        self._spend(len(pairs))
        return [
            [
                self._encode(key, name),
                self._encode(item, f"{name}.{key if type(key) in _PLAIN else index}"),
            ]
            for index, (key, item) in enumerate(pairs)
        ]

    def _spend(self, items: int) -> None:
        self._items_left -= items
        if self._items_left < 0:
            arrays = MOST_ITEMS // _ITEMS_PER_ARRAY
            raise TooLargeError(f"over {MOST_ITEMS:,} values or {arrays:,} arrays")


class Decoder:
    """Decodes the values of one record, in the order in which they were encoded."""

    def __init__(self, blocks: Mapping[str, Block], find: Callable[[str], object]) -> None:
        """`find` gives today's object for a path."""
        self._blocks, self._find = blocks, find
        self._shared: dict[int, Any] = {}

    def decode(self, node: Any, into: Any = None) -> Any:
        """With `into`, a container is not made anew: that one is emptied and filled."""
        match node:
            case {"bytes": text}:
                return base64.b64decode(text)
            case {"tuple": items}:
                return tuple(self._items(items))
            case {"number": number}:
                return numpy.dtype(node["dtype"]).type(number)
            case {"at": path}:
                return self._find(path)
            case {"same": number}:
                return self._shared[number]
            case {"name": name}:
                return self._keep(node, _find_name(name))
            case {"array": name}:
                library = arrays.named(node["library"])
                details = {key: node[key] for key in node.keys() - {"array", "library", "id"}}
                return self._keep(node, library.make(self._blocks[name], details))
            case dict():
                made = self._made(node, into)
                return made if into is None or made is into else self._keep(node, fill(into, made))
        return node

    def _made(self, node: dict[str, Any], into: Any) -> Any:
        """An object is kept before it is filled, since what it holds may point back at it."""
        if "list" in node:
            made = self._keep(node, [] if into is None else into)
            return fill(made, self._items(node["list"]))
        if "dict" in node:
            made = self._keep(node, {} if into is None else into)
            return fill(made, dict(map(self._items, node["dict"])))
        made = self._keep(node, self.decode(node["call"])(*self._items(node["arguments"])))
        for item in self._items(node.get("items", [])):
            made.append(item)
        for key, item in map(self._items, node.get("entries", [])):
            made[key] = item
        if "state" in node:
            _set_state(made, self.decode(node["state"]))
        return made

    def _items(self, items: list[Any]) -> list[Any]:
        return [self.decode(item) if type(item) is dict else item for item in items]

    def _keep(self, node: dict[str, Any], made: Any) -> Any:
        if "id" in node:
            self._shared[node["id"]] = made
        return made


def fill(container: Any, contents: Any) -> Any:
    if isinstance(container, list) and list(map(id, container)) == list(map(id, contents)):
        return container  # A framework that watches the list may refuse a change.
    container.clear()
    if isinstance(container, dict):
        for key, item in contents.items():
            container[key] = item
    elif isinstance(container, list | bytearray | collections.deque):
        container.extend(contents)
    else:
        container.update(contents)
    return container


def describe(value: object) -> str:
    return f"a `{type(value).__name__}`"


def _is_distribution(kind: type) -> bool:
    return kind.__module__.startswith("torch.distributions.")


def _set_state(made: Any, state: Any) -> None:
    if hasattr(type(made), "__setstate__"):
        made.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(made).update(attributes)
    for name, value in slots.items():
        object.__setattr__(made, name, value)


def _name_of(code: Any) -> str | None:
    """The name under which another process finds a function, a class or a module."""
    if isinstance(code, types.ModuleType):
        return f"{code.__name__}:"
    module = getattr(code, "__module__", None)
    for attribute in ("__qualname__", "__name__"):
        name = f"{module}:{getattr(code, attribute, '?')}"
        if _imported(name) is code:
            return name
    return f"{module}:{code.__qualname__}" if isinstance(code, type) else None


def _imported(name: str) -> Any:
    module, _, path = name.partition(":")
    parts = filter(None, path.split("."))
    return functools.reduce(
        lambda at, part: getattr(at, part, None), parts, sys.modules.get(module)
    )


def _find_name(name: str) -> Any:
    module, _, path = name.partition(":")
    if module not in sys.modules:
        importlib.import_module(module)
    if (found := _imported(name)) is not None:
        return found
    # A class that was made inside a function can be found only through its bases.
    waiting, seen = [object], set[int]()
    while waiting:
        kind = waiting.pop()
        if kind.__qualname__ == path and kind.__module__ == module:
            return kind
        new = [each for each in type.__subclasses__(kind) if id(each) not in seen]
        seen.update(map(id, new))
        waiting += new
    raise LookupError(f"there is no `{path}` any more")
