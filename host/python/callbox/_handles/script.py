"""The script's own values, as a callback gets them through `sandbox.variables` or a setting."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import enum
import os
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._secrets import is_secret, without_secrets
from .catalog import rules_of
from .wire import Copy, Secret

_BY_VALUE = (type(None), int, float, str, bytes, range, set, frozenset, enum.Enum)
_MAX_DEPTH = 32


class LocalPath(NamedTuple):
    """Arrives as a `pathlib.Path`, where any other path that the trainer answers with is text."""

    text: str


class ScriptFunction:
    """A function that runs in the script's process, on the real objects that it is given."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self.name, self.function = name, function

    def __call__(self) -> None:
        """Its row makes the call. This only shows the plugin that there can be one."""


class ScriptObject:
    """An object of a class that has no table. Its stored attributes are read as they are now."""

    def __init__(
        self, thing: object, only: Mapping[str, Any] | None = None, path: str = ""
    ) -> None:
        """With `only`, those methods are all that the plugin gets of it. `path` has the names that
        lead to it, any of which may mark its members as secrets."""
        self.thing: Any = thing
        self.only, self._path = only, path
        self.parts: dict[str, ScriptObject | ScriptFunction] = {}
        """The wrappers of its members, which keep one handle each."""

    def __getattr__(self, name: str) -> Any:
        """This tells the checks that a member with no row may exist, and must be refused."""
        raise AttributeError(name)

    def __bool__(self) -> bool:
        return bool(self.thing)

    def method(self, name: str, function: Callable[..., object]) -> object:
        return self.parts.setdefault(name, ScriptFunction(name, function))

    def part(self, name: str, value: object) -> object:
        """What the plugin gets of a member. The script has named only this object, so the way
        leads on to nothing but its settings."""
        path = f"{self._path}.{name}" if self._path else name
        if not (is_record(value) or _is_own_mapping(value)):
            return Copy(_convert(value, path, _masked))
        known = self.parts.get(name)
        if not isinstance(known, ScriptObject) or known.thing is not value:
            known = self.parts[name] = _wrapped(value, name, path)
        return known


class ScriptMapping(ScriptObject):
    """A mapping of a class of its own, such as OmegaConf's, whose keys may be attributes too."""

    def __getitem__(self, key: str) -> object:
        mapping = self.thing
        # Reading must not add the key to the script's own dict.
        if isinstance(mapping, collections.defaultdict) and key not in mapping:
            mapping = collections.defaultdict(mapping.default_factory)
        return self.part(str(key), mapping[key])

    def __contains__(self, key: str) -> bool:
        return key in self.thing

    def __len__(self) -> int:
        return len(self.thing)

    def __iter__(self) -> Any:
        return (key for key in self.thing)

    keys = __iter__

    def get(self, key: str, default: object = None) -> object:
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> list[tuple[str, object]]:
        return [(key, self[key]) for key in self]


def is_record(value: object) -> bool:
    """Whether it is of a kind in which scripts keep their settings."""
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, argparse.Namespace | types.SimpleNamespace)


def lendable(value: object, name: str) -> object:
    """A value that the script hands over, with a wrapper on each object that has no rules."""
    return _convert(value, name, _wrapped)


def unwrapped(value: Any) -> Any:
    """What a function of the script gets for a plugin's value, which may have handles in it."""
    if type(value) is dict:
        return {key: unwrapped(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(unwrapped, value))
    if isinstance(value, ScriptFunction):
        return value.function
    return value.thing if isinstance(value, ScriptObject) else value


def _convert(value: Any, name: str, leaf: Callable[[Any, str], object], depth: int = 0) -> object:
    if isinstance(value, os.PathLike):
        return LocalPath(os.fsdecode(value))
    if depth < _MAX_DEPTH and isinstance(value, tuple) and hasattr(value, "_fields"):
        # A named tuple is a record of settings, like `args`.
        fields = zip(value._fields, value, strict=True)
        parts = (_member(each, f"{name}.{key}", leaf, depth) for key, each in fields)
        return tuple.__new__(type(value), parts)
    is_dict = type(value) is dict or (leaf is _masked and isinstance(value, dict))
    if depth < _MAX_DEPTH and is_dict:
        return {key: _member(each, f"{name}.{key}", leaf, depth) for key, each in value.items()}
    if depth < _MAX_DEPTH and type(value) in (list, tuple):
        return type(value)(_convert(each, name, leaf, depth + 1) for each in value)
    return leaf(value, name)


def _member(value: object, path: str, leaf: Callable[[Any, str], object], depth: int) -> object:
    """The script has named only the whole, so a secret in it was not meant for the plugin."""
    return _convert(_masked(value, path), path, leaf, depth + 1)


def _masked(value: object, name: str) -> object:
    if isinstance(value, bytes):
        return Secret() if is_secret(name, value.decode(errors="replace")) else value
    if isinstance(value, set | frozenset):
        return value if all(_masked(each, name) == each for each in value) else Secret()
    if not isinstance(value, str) or isinstance(value, enum.Enum):
        return value
    shown = without_secrets(name, value)
    return Secret() if shown is None else shown


def _wrapped(value: Any, name: str, path: str = "") -> Any:
    is_plain = isinstance(value, (*_BY_VALUE, tuple, Secret)) or type(value).__module__ == "numpy"
    if is_plain or rules_of(value).kinds:
        return value
    if isinstance(value, Mapping):
        return ScriptMapping(value, path=path)
    is_function = callable(value) and not isinstance(value, type)
    return ScriptFunction(name, value) if is_function else ScriptObject(value, path=path)


def _is_own_mapping(value: object) -> bool:
    is_environment = value is os.environ or value is os.environb
    return isinstance(value, Mapping) and type(value) is not dict and not is_environment
