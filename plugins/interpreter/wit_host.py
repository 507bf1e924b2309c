"""Gives `callbox_plugin` the real host, translating between Python values and the WIT's.

The functions are found in the generated bindings, so one that is added to the WIT needs no entry.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import struct
import typing
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import wit_world.imports
from componentize_py_types import Err
from wit_world.imports import types

import _speedups
from callbox_plugin._data import CODES, array
from callbox_plugin._handles import wire
from callbox_plugin._host import NOTHING

_ERRORS = {types.Error_Denied: PermissionError, types.Error_Invalid: ValueError}

_PACKED: dict[str, Callable[..., Any]] = {
    "state.put": _speedups.put_state,
    "state.get": _speedups.get_state,
    "weights.set": _speedups.set_weights,
    "weights.get": partial(_speedups.ask, "weight_values"),
    "predictions.predict": partial(_speedups.ask, "predict"),
    "predictions.validation": partial(_speedups.ask, "validation"),
    "calls.call": lambda function, arguments, keywords: _speedups.ask(
        "call", {"function": function, "arguments": arguments, "keywords": keywords}
    ),
}
"""The functions whose values may be large go through the WIT's interface `packed`."""


def functions() -> dict[str, Callable[..., Any]]:
    """Every imported function, by a name such as `models.mark-best`."""
    found = {}
    for interface in pkgutil.iter_modules(wit_world.imports.__path__):
        module = importlib.import_module(f"wit_world.imports.{interface.name}")
        if interface.name == "handles":
            # These are too frequent for a layer in between, so the SDK calls the C module itself.
            wire.wit = _speedups.handles()
            continue
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__:
                found[f"{interface.name}.{name}".replace("_", "-")] = _bind(function)
    return found | _PACKED


def _bind(function: Callable[..., Any]) -> Callable[..., Any]:
    hints = typing.get_type_hints(function)
    gives_value = _is_value(hints.pop("return"))
    if not hints and not gives_value and "Raises" not in (function.__doc__ or ""):
        return function
    converters = [_converter(name, hint) for name, hint in hints.items()]

    def call(*arguments: object) -> Any:
        converted = [convert(each) for convert, each in zip(converters, arguments, strict=True)]
        try:
            result = function(*converted)
        except Err as refusal:
            error = _ERRORS.get(type(refusal.value), OSError)(refusal.value.value)
        else:
            return _assemble(result) if gives_value else result
        raise error

    return call


def _is_value(hint: object) -> bool:
    return hint is types.Part_Null or any(map(_is_value, typing.get_args(hint)))


def _converter(name: str, hint: Any) -> Callable[[Any], Any]:
    """The bindings abort on a value of the wrong type, so this raises an error first."""

    def choose(word: str) -> Any:
        if (
            not isinstance(word, str)
            or word != word.lower()
            or word.upper() not in hint.__members__
        ):
            choices = ", ".join(f'"{choice.lower()}"' for choice in hint.__members__)
            raise ValueError(f"{name} must be one of {choices}, not {word!r}")
        return hint[word.upper()]

    def count(number: object) -> object:
        if not isinstance(number, int) or not 0 <= number < 2**64:
            raise ValueError(f"`{name}` must be a whole number, not {number!r}")
        return number

    def text(words: object) -> object:
        if not isinstance(words, str):
            raise TypeError(f"`{name}` must be a str, not {words!r}")
        return words

    if _is_value(hint):
        return lambda value: None if value is NOTHING else _flatten(value)
    if record := next(filter(dataclasses.is_dataclass, typing.get_args(hint)), None):
        return lambda fields: None if fields is None else _record(record, fields)
    if isinstance(hint, enum.EnumType):
        return choose
    return count if hint is int else text if hint is str else lambda argument: argument


def _record(kind: Any, fields: dict[str, object]) -> object:
    hints = typing.get_type_hints(kind)
    return kind(**{name: _converter(name, hints[name])(each) for name, each in fields.items()})


def _flatten(value: object) -> list[Any]:
    if value is None:
        return [types.Part_Null()]
    if isinstance(value, bool):
        return [types.Part_Boolean(value)]
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return [types.Part_Integer(value) if value < 2**63 else types.Part_Unsigned(value)]
    if isinstance(value, float):
        return [types.Part_Real(value)]
    if isinstance(value, str):
        return [types.Part_Text(value)]
    if isinstance(value, bytes):
        return [types.Part_Bytes(value)]
    if isinstance(value, list | tuple):
        return [types.Part_Sequence(len(value)), *(p for item in value for p in _flatten(item))]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        entries = (part for entry in value.items() for half in entry for part in _flatten(half))
        return [types.Part_Mapping(len(value)), *entries]
    raise TypeError(f"{value!r} cannot be passed to the host; use numbers, text, lists and dicts")


def _assemble(parts: list[Any] | None) -> Any:
    def take(parts: Iterator[Any]) -> Any:
        part = next(parts)
        if isinstance(part, types.Part_Sequence):
            return [take(parts) for _ in range(part.value)]
        if isinstance(part, types.Part_Mapping):
            return {take(parts): take(parts) for _ in range(part.value)}
        return getattr(part, "value", None)

    return take(iter(parts)) if parts else None


def column_rows(column: Any, rows: int) -> list[Any]:
    values = items(column.values)
    if column.offsets:
        values = [values[start:end] for start, end in pairwise(column.offsets)]
    if not column.present:
        return values
    return [values[row] if column.present[row] else None for row in range(rows)]


def items(values: Any) -> list[Any]:
    kind = type(values).__name__
    content: Any = getattr(values, "value", [])
    if kind in ("Values_Text", "Values_Binary"):
        strings = [content.data[start:end] for start, end in pairwise(content.offsets)]
        return strings if kind == "Values_Binary" else [s.decode(errors="replace") for s in strings]
    if kind == "Values_Tensors":
        layout = f"<{prod(content.shape)}{CODES[content.element]}"
        tensors = struct.iter_unpack(layout, content.data)
        return [array(tuple(content.shape), list(tensor), content.element) for tensor in tensors]
    return list(content)
