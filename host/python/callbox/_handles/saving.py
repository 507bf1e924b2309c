"""A handle in a plugin's state: plain values, from which a later attempt gets its object again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from . import catalog
from .lent import Entry, Missing
from .rules import Computed, Refused

if TYPE_CHECKING:
    from .functions import Functions
    from .session import Session


class Loaded(NamedTuple):
    """The arguments of `Lent.answer`."""

    value: object
    guard: str | None = None
    name: str | None = None


def save(session: Session, functions: Functions, entry: Entry) -> tuple[str, object]:
    """A label that says how it is loaded, and the content."""
    thing, rules = entry.thing, entry.kind.rules
    if functions.is_a_librarys(thing):
        return "library", thing.path
    if (place := session.place_of(thing)) is not None:
        return "place", place
    for label, kind in rules.kinds.items():
        if kind.save and not entry.guard:
            return label, kind.save(session, thing)
    raise TypeError(f"a {rules.name} cannot be saved")


def load(session: Session, functions: Functions, label: str, content: Any) -> Loaded:
    """The plugin may have forged the label and the content."""
    if label == "library":
        return Loaded(functions.at(content))
    if label == "place":
        found = session.places().get(content, Missing())
        # A plain container would cross by value, past the grants of the rows that lead to it.
        if isinstance(found, Computed) or type(found) in (dict, list, tuple):
            raise Refused(f"`{content}` cannot be loaded")
        # A root has its guard with it, and a tensor among the parts is a weight or a buffer.
        is_weight = "/" in content and catalog.rules_of(found).size
        return Loaded(found, "data" if is_weight else None, "")
    kind = catalog.kind_named(label)
    if kind is None or kind.load is None:
        raise Refused(f"a `{label[:100]}` cannot be loaded")
    return Loaded(kind.load(session, content))
