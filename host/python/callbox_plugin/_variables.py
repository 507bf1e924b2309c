"""Finds the variables in which a plugin can keep state, and gives each a name in the checkpoint.

An attribute goes by its own name. The others are `global COUNT`, `class Mine.seen`, and for
the global generators `__random__` and `__numpy_random__`. Outside the plugin's main module a name
starts with the module's, as in `global helpers.COUNT`.
"""

import contextlib
import enum
import random
import struct
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Modules = Callable[[], Mapping[str, types.ModuleType]]
"""Lists the plugin's own modules, each by the prefix of its variables, such as `helpers.`."""

_RANDOM, _NUMPY_RANDOM = "__random__", "__numpy_random__"
_WORDS = struct.Struct("<625I")
"""The state of Python's generator, which is far quicker to store as bytes than as numbers."""


def is_attribute(name: str) -> bool:
    return not name.startswith(("global ", "class ", _RANDOM, _NUMPY_RANDOM))


def order(name: str) -> tuple[bool, str]:
    """Attributes come first, so that an object which several variables share is stored there."""
    return not is_attribute(name), name


def shown(name: str) -> str:
    """A variable's name in a message."""
    if is_attribute(name):
        return f"`self.{name}`"
    kind, _, path = name.rpartition(" ")
    return f"the global `{path}`" if kind == "global" else f"`{path}`"


class Variables:
    def __init__(self, owner: object, modules: Modules) -> None:
        """`owner` is the object whose attributes are meant."""
        self.owner, self._modules = owner, modules

    def read(self) -> dict[str, Any]:
        version, words, gauss = random.getstate()
        found = {**vars(self.owner), _RANDOM: (version, _WORDS.pack(*words), gauss)}
        if numpy_random := sys.modules.get("numpy.random"):
            found[_NUMPY_RANDOM] = numpy_random.get_state(legacy=False)
        for prefix, holder in self._holders().items():
            for name, value in vars(holder).items():
                is_method = isinstance(holder, type) and hasattr(type(value), "__get__")
                if not is_method and not name.endswith("__"):
                    found[prefix + name] = value
        return found

    def write(self, name: str, value: Any) -> None:
        """Leaves out a variable whose class or module has gone from the plugin."""
        if is_attribute(name):
            vars(self.owner)[name] = value
        elif name == _RANDOM:
            version, words, gauss = value
            random.setstate((version, _WORDS.unpack(words), gauss))
        elif name == _NUMPY_RANDOM:
            sys.modules["numpy.random"].set_state(value)
        elif place := self._place(name):
            setattr(*place, value)

    def delete(self, name: str) -> None:
        if is_attribute(name):
            vars(self.owner).pop(name, None)
        elif (place := self._place(name)) and place[1] in vars(place[0]):
            delattr(*place)

    def is_own_object(self, value: object) -> bool:
        """Whether it is a container, or of one of the plugin's classes."""
        return isinstance(value, list | dict | set) or type(value) in self._holders().values()

    @contextlib.contextmanager
    def noting_assignments(self, note: Callable[[str], None]) -> Iterator[None]:
        """Tells `note` of each attribute that is assigned meanwhile, even to the value it had."""
        kind: Any = type(self.owner)
        if kind is types.SimpleNamespace:
            yield
            return
        own, assign = vars(kind).get("__setattr__"), kind.__setattr__

        def noting(instance: object, name: str, value: object) -> None:
            assign(instance, name, value)
            if instance is self.owner:
                note(name)

        kind.__setattr__ = noting
        try:
            yield
        finally:
            del kind.__setattr__
            if own:
                kind.__setattr__ = own

    def _place(self, name: str) -> tuple[object, str] | None:
        own_name = name.replace(" ", ".").rpartition(".")[2]
        holder = self._holders().get(name.removesuffix(own_name))
        return None if holder is None else (holder, own_name)

    def _holders(self) -> dict[str, object]:
        """The plugin's modules and the classes that they define, by their variables' prefix."""
        holders: dict[str, object] = {}
        for prefix, module in self._modules().items():
            holders[f"global {prefix}"] = module
            for kind in _classes_in(module, module.__name__, ""):
                holders[f"class {prefix}{kind.__qualname__}."] = kind
        return holders


def _classes_in(holder: object, module: str, path: str) -> Iterator[type]:
    for name, kind in vars(holder).items():
        is_class = isinstance(kind, type) and not issubclass(kind, enum.Enum)
        if is_class and (kind.__module__, kind.__qualname__) == (module, path + name):
            yield kind
            yield from _classes_in(kind, module, f"{path}{name}.")
