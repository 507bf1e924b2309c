"""What a library's `stand_in` function builds its answer from.

`stand_in(value)` returns plainer values that say all that matters about one of the library's
objects, or `NotImplemented` to have the object's attributes taken as they are.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any

from . import code


class Label(str):
    """Text of ours, such as a checksum. Unlike the script's text, it is stored as it is."""


@dataclasses.dataclass(frozen=True)
class Loose:
    """A value that may be bookkeeping and not a setting, so that a change in it is not refused.

    It still names the fit.
    """

    value: object
    has_settings: bool = True
    """Whether the fractions inside it, such as 0.1, are taken for settings all the same."""


@dataclasses.dataclass(frozen=True)
class Named:
    """An object's parts, under another name than that of its class."""

    name: str
    parts: dict[str, object]


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """Stands for a value whose content cannot be seen, with what to call it in a message."""

    what: str


def is_a(value: object, *names: str) -> bool:
    """By name, so that the class need not be imported."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def attributes(value: object) -> dict[str, Any]:
    """Those in its `__dict__` and its slots. No property is run."""
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if inspect.ismemberdescriptor(slot) and hasattr(value, name):
                found[name] = slot.__get__(value)
    return found


def constructor_settings(value: object) -> dict[str, Any]:
    """The attributes that are named after an argument of an installed class's constructor.

    One that has its default is left out, so a release that adds an argument changes nothing.
    """
    own, found = attributes(value), {}
    for name, default in code.constructor_defaults(type(value)).items():
        setting = own.get(name, own.get(f"_{name}", default))
        is_plain = type(setting) is type(default) and isinstance(default, int | float | str)
        if setting is not default and not (is_plain and setting == default):
            found[name] = setting
    return found


def script_attributes(value: object) -> dict[str, Any]:
    """The attributes that the script's own class has added to those of its installed bases."""
    if not code.script_class(type(value)):
        return {}
    theirs = code.assigned_by_bases(type(value))
    return {name: each for name, each in attributes(value).items() if name not in theirs}


def layer_settings(values: Mapping[str, object]) -> dict[str, object]:
    """A layer's plain attributes and functions are settings. Objects that it holds may not be."""

    def is_setting(value: object) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_setting, value))
        return isinstance(value, int | float | str | FunctionType | None)

    return {name: each if is_setting(each) else Loose(each) for name, each in values.items()}


def steering(callbacks: Iterable[object], quiet: Iterable[str] = ()) -> list[object]:
    """The callbacks that may change the model, in their order.

    Args:
        quiet: The names of the framework's classes that only watch or save.
    """
    names = tuple(quiet)

    def steers(callback: object) -> bool:
        kind = type(callback)
        if any(base.__module__.partition(".")[0] == "callbox" for base in kind.__mro__):
            return False
        if isinstance(callback, FunctionType | MethodType):
            return code.sets_something(callback)
        is_stock = bool(code.constructor_defaults(kind)) and not is_a(callback, *names)
        # A `LambdaCallback` has its hooks as attributes.
        hooks = [*code.members(kind).values(), *attributes(callback).values()]
        return is_stock or any(map(code.sets_something, hooks))

    return list(filter(steers, callbacks))


def callback_settings(callback: object) -> dict[str, Any]:
    """A callback keeps its state beside its settings, and an earlier fit may have left some.

    So only the attributes that are named after its constructor's arguments count.
    """
    constructor = getattr(type(callback).__init__, "__code__", None)
    arguments = constructor.co_varnames if constructor else ()
    own = {n: each for n, each in script_attributes(callback).items() if n.lstrip("_") in arguments}
    return {**constructor_settings(callback), **own}
