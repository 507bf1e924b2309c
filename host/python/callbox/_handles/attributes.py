"""Reading and setting the attributes that the user's own classes add to a framework's."""

from __future__ import annotations

import inspect
import re
from typing import TYPE_CHECKING, Any

from .rules import Refused

if TYPE_CHECKING:
    from .session import Session

_ABSENT = object()
# Without a `/` or a `.`, a text is neither a path nor the name of something to import.
_WORDS = re.compile(r"[\w -]{0,100}")


def lacks(owner: object, name: str) -> bool:
    """Whether the object surely has no such attribute. This runs none of its code."""
    is_dynamic = hasattr(type(owner), "__getattr__")
    return not is_dynamic and inspect.getattr_static(owner, name, _ABSENT) is _ABSENT


def read_data(_: Session, owner: object, name: str) -> object:
    """An attribute that is a stored value. A method or a property would run the user's code."""
    value = inspect.getattr_static(owner, name, _ABSENT)
    if value is _ABSENT:
        raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")
    if name.startswith("register_") and name.endswith("_hook"):
        raise Refused(
            f"`{type(owner).__name__}.{name}` is not offered in the sandbox, since the trainer "
            "cannot call a plugin's function; register the hook in the script"
        )
    if hasattr(type(value), "__get__"):
        raise Refused(
            f"`{type(owner).__name__}.{name}` is not offered in the sandbox; to allow a method of "
            f'your own, put `callbox.expose(the_object, "{name}")` in `sandbox.expose`'
        )
    return value


def set_plain(session: Session, owner: object, name: str, value: object) -> None:
    """Sets an attribute, so that it survives a resume. The old value must be plain too."""
    shown = f"`{type(owner).__name__}.{name}`"
    if not is_plain(value, _WORDS):
        raise Refused(f"{shown} can be set only to numbers, None, words, and lists of those")
    if not is_plain(inspect.getattr_static(owner, name, None)):
        raise Refused(f"{shown} is no plain attribute, so it cannot be set from the sandbox")
    if (place := session.place_of(owner)) is None:
        raise Refused(f"{shown} cannot be set, since a resume could not find its object again")
    if session.begin_change("attributes"):
        setattr(owner, name, value)
        session.offer.note_attribute(place, owner, name)
        session.assignments.keep(getattr(owner, "__dict__", {}), name)


def set_new(session: Session, owner: object, name: str, value: object) -> None:
    """For an object whose existing attributes are the framework's."""
    if not lacks(owner, name) and not session.offer.has_set(owner, name):
        raise Refused(f"setting `{type(owner).__name__}.{name}` is not offered in the sandbox")
    set_plain(session, owner, name, value)


def is_plain(value: Any, text: re.Pattern[str] | None = None) -> bool:
    if isinstance(value, str):
        return text is None or bool(text.fullmatch(value))
    if type(value) in (list, tuple):
        return all(is_plain(each, text) for each in value)
    is_numpy_number = type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0
    return value is None or isinstance(value, int | float) or is_numpy_number
