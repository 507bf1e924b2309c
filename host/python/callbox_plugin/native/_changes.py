"""Finds the places in a script that change a value, given that value as the sandbox has it."""

import argparse
import ast
import collections
import datetime
import enum
import logging
import numbers
import pathlib
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .._handles import Handle
from ._places import Places
from ._syntax import called_name

MUTATORS = {
    *("add", "append", "appendleft", "clear", "difference_update", "discard", "extend"),
    *("extendleft", "fill", "insert", "intersection_update", "move_to_end", "partition", "pop"),
    *("popitem", "popleft", "put", "remove", "resize", "reverse", "rotate", "setdefault", "sort"),
    *("subtract", "symmetric_difference_update", "update", "__delitem__", "__setitem__"),
}
"""All the methods by which Python's containers and NumPy's arrays change."""
_CHANGE_THEIR_FIRST = re.compile(
    r"shuffle|heap\w+|insort\w*|(set|del)(attr|item)|copyto|fill_diagonal|place|put(mask)?"
)
_GIVE_A_PART = {"get", "values", "items", "reshape", "ravel", "view"}
_FROZEN = (
    *(type(None), numbers.Number, str, bytes, range, frozenset, enum.Enum, re.Pattern),
    *(pathlib.PurePath, datetime.date, datetime.timedelta, datetime.tzinfo, type),
    *(types.FunctionType, types.BuiltinFunctionType, types.ModuleType),
    # Both sides have the same object, so each sees the other's changes.
    Handle,
    # The sandbox shows what is logged, wherever the script sends its own logs.
    *(logging.Filterer, logging.Formatter),
)
_CONTAINERS = (list, tuple, dict, set, bytearray, collections.deque)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)


class Change(NamedTuple):
    node: ast.AST
    is_certain: bool
    """False where the value is handed to, or is an object of, code that is not in the script."""


def changes(places: Places, reads: Iterable[ast.AST], value: object) -> Iterator[Change]:
    """What happens to `value` from these expressions on, also under other names and in parts."""
    work: list[tuple[ast.AST, list[Any]]] = [(read, [value]) for read in reads]
    seen = set()
    for node, held in work:
        values = [each for each in held if not _is_frozen(each)]
        if not values or node in seen:
            continue
        seen.add(node)
        if change := _change_at(places, node, values):
            yield change
        work += [(each, values) for each in places.next_holders(node)]
        work += _holders_of_parts(places, node, values)


def is_certain_change(places: Places, node: ast.AST) -> bool:
    """Whether the expression's value is changed right here, whatever its type."""
    parent = places.parents[node]
    if isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node:
        return not isinstance(parent.ctx, ast.Load) or _method_called(places, node) in MUTATORS
    if isinstance(parent, ast.keyword):
        return parent.arg == "out"
    call = places.call_given(node)
    return bool(call and call.args[0] is node and _CHANGE_THEIR_FIRST.fullmatch(called_name(call)))


def _change_at(places: Places, node: ast.AST, values: list[Any]) -> Change | None:
    parent = places.parents[node]
    is_added_to = isinstance(parent, ast.AugAssign) and parent.target is node
    if is_certain_change(places, node) or (is_added_to and not isinstance(values[0], tuple)):
        return Change(node, is_certain=True)
    call = places.call_given(node)
    is_handed_away = call is not None and not places.callees(call)
    is_driven = _method_called(places, node) or _is_looped_over(parent, node)
    if (is_handed_away or is_driven) and any(map(_has_hidden_state, values)):
        return Change(node, is_certain=False)
    # An empty container is handed to a library in order to be filled, as `evals_result` is.
    is_empty = any(isinstance(each, _CONTAINERS) and not each for each in values)
    return Change(node, is_certain=False) if is_handed_away and is_empty else None


def _holders_of_parts(
    places: Places, node: ast.AST, values: list[Any]
) -> list[tuple[ast.AST, list[Any]]]:
    parent, method = places.parents[node], _method_called(places, node)
    own = [each for each in values if _is_of_the_script(each)]
    if method and own:
        return [(s, [v]) for v in own for s in places.reads_of_self(type(v).__name__, method)]
    if method:
        call, parts = places.parents[parent], _parts(values)
        if method not in _GIVE_A_PART:
            return []
        return [(call, [parts] if method in ("values", "items") else parts)]
    if isinstance(parent, ast.Attribute):
        found = (getattr(each, "__dict__", {}).get(parent.attr) for each in values)
        return [(parent, list(found))]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        return [(parent, _parts(values, parent.slice))]
    if _is_looped_over(parent, node):
        names = ast.walk(parent.target)  # type: ignore[attr-defined]
        return [(read, _parts(values)) for each in names for read in places.reads_of_target(each)]
    if isinstance(parent, ast.Call) and called_name(parent) == "vars":
        return [(parent, values)]
    return []


def _parts(values: list[Any], key: ast.AST | None = None) -> list[Any]:
    """What indexing may give. Part of an array is a view of it, and a slice of a list is a copy."""
    parts: list[Any] = []
    for value in values:
        if isinstance(value, Mapping):
            is_known = isinstance(key, ast.Constant) and key.value in value
            parts += [value[key.value]] if is_known else value.values()  # type: ignore[union-attr]
        elif isinstance(value, _CONTAINERS):
            parts += [] if isinstance(key, ast.Slice) else value
        elif _is_array(value) and (value.ndim > 1 or isinstance(key, ast.Slice)):
            parts.append(value)
    return parts


def _method_called(places: Places, node: ast.AST) -> str:
    parent = places.parents[node]
    is_called = getattr(places.parents.get(parent), "func", None) is parent
    return parent.attr if isinstance(parent, ast.Attribute) and is_called else ""


def _is_looped_over(parent: ast.AST, node: ast.AST) -> bool:
    return isinstance(parent, ast.For | ast.comprehension) and parent.iter is node


def _is_frozen(value: object) -> bool:
    if issubclass(type(value), tuple):
        return all(map(_is_frozen, value))  # type: ignore[call-overload]
    return issubclass(type(value), _FROZEN)


def _is_array(value: object) -> bool:
    return type(value).__name__ == "ndarray"


def _is_of_the_script(value: object) -> bool:
    return type(value).__module__ == "plugin"


def _has_hidden_state(value: object) -> bool:
    """Whether any use may change it, as with a random generator, an iterator or a file."""
    is_plain = issubclass(type(value), _CONTAINERS + _RECORDS)
    return not (is_plain or _is_array(value) or _is_of_the_script(value))
