"""Instances of a plugin's own classes as state, by pickle's protocol."""

import copyreg
from typing import Any

_OWN_WAYS = "__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__"


class _Bare:
    pass


def is_plain(kind: Any) -> bool:
    """Whether `pickle` would take only the items of a named tuple, or only a `__dict__`."""
    is_sdks = str(kind.__module__).partition(".")[0] == "callbox_plugin"
    has_own_way = any(getattr(kind, it, None) is not getattr(object, it, None) for it in _OWN_WAYS)
    if is_sdks or has_own_way or kind in copyreg.dispatch_table:
        return False
    arguments = getattr(kind, "__getnewargs__", None)
    if issubclass(kind, tuple):
        return getattr(arguments, "__module__", None) == "collections" and not kind.__dictoffset__
    # Slots, and the fields of a base class that is written in C, make an instance larger.
    is_bare = kind.__new__ is object.__new__ and kind.__basicsize__ == _Bare.__basicsize__
    return is_bare and not arguments and bool(kind.__dictoffset__)


def make(kind: Any, contents: list[Any] | dict[str, Any]) -> Any:
    """An instance of a class that was plain when its items or attributes were stored."""
    if isinstance(contents, list):
        return kind.__new__(kind, *contents)
    made = kind.__new__(kind)
    if contents:
        set_state(made, contents)
    return made


def set_state(made: Any, state: Any) -> None:
    if hasattr(type(made), "__setstate__"):
        made.__setstate__(state)
        return
    fields, slots = state if isinstance(state, tuple) else (state, {})
    if fields:
        vars(made).update(fields)
    for name, value in slots.items():
        object.__setattr__(made, name, value)
