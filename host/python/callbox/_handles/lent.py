"""The objects that one plugin has handles on. This module alone knows how handles are numbered."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import catalog, wire
from .rules import Denied, Guarded, PastLimit, Refused, Row
from .wire import Items, Malformed

if TYPE_CHECKING:
    from .session import Session

_HANDLE_BYTES = 512
_NUMBERS_IN_CLASS = 2**32
# A plugin's stand-in for an object has those of these methods that the real class has.
_PROTOCOLS = """__bool__ __call__ __contains__ __delitem__ __enter__ __exit__ __getitem__ __iter__
__len__ __next__ __setitem__""".split()  # noqa: SIM905


class Missing:
    """Takes the place of a saved handle's object, which this attempt does not have, or not yet."""


class LentClass:
    """A class as one plugin knows it."""

    def __init__(self, number: int, example: object, role: str | None) -> None:
        self.number, self.first_handle = number, number * _NUMBERS_IN_CLASS
        self.rules = catalog.rules_of(example) if role is None else catalog.rules_in_role(role)
        self.is_lasting = self.rules.is_lasting
        self.methods = set(self.rules.methods()) if role else _methods_of(example, self.rules)
        self.calls: dict[str, Row] = {}
        self.reads: dict[str, Row] = {}
        """These two have the members that have been checked and audited."""


class Entry:
    __slots__ = ("bytes", "guard", "kind", "thing")
    thing: Any
    kind: LentClass
    guard: str | None
    """A grant that is needed to use the object, and that the plugin lacks."""
    bytes: int


class Lent:
    def __init__(self, session: Session) -> None:
        self._session, self._budget, self._denials = session, session.budget, session.denials
        self.entries: dict[int, Entry] = {}
        self._lasting: dict[int, tuple[str, int]] = {}
        self._classes: dict[object, LentClass] = {}
        self._passing: dict[type, LentClass] = {}
        """Those whose objects get a new handle each time, and have no guard of their own."""
        self._count = self._count_at_start = 0

    def entry(self, handle: int) -> Entry:
        if handle not in self.entries:
            raise Malformed("it used a handle that it does not hold")
        return self.entries[handle]

    def answer(self, value: object, guard: str | None = None, name: str | None = None) -> Items:
        """Flattens a value, with a handle for each object in it. `name` is as in `wire.Encoder`."""
        kind = type(value)
        if kind in wire.SIMPLE:
            return [value]
        if (known := self._passing.get(kind)) and guard not in self._denials:
            return [self._add(value, known, None)]
        encoder = wire.Encoder(self._lend, self._session.has, self._budget.answer_bytes)
        encoder.add(value, guard, name)
        return encoder.items

    def arguments(self, items: Items, also: str = "") -> list[Any]:
        """The values that a plugin has sent, for a call. `also` is as `Row.takes`."""
        if also:
            return wire.decode(items, lambda handle: self._argument(handle, also))
        return wire.decode(items, self._argument)

    def release(self, handles: list[int]) -> None:
        entries = self.entries
        for handle in handles:
            if handle in entries and not entries[handle].kind.is_lasting:
                self._budget.room += entries[handle].bytes
                del entries[handle]

    def describe(self, number: int) -> dict[str, object]:
        kind = next((each for each in self._classes.values() if each.number == number), None)
        if kind is None:
            raise Malformed("it asked about a class that it has not been given")
        rules = kind.rules
        described = {"name": rules.name, "kinds": list(rules.kinds), "lasting": rules.is_lasting}
        return {**described, "methods": sorted(kind.methods)}

    def charge_kept_handles(self) -> None:
        """A handle that outlives its hook may be all that keeps the trainer's object alive."""
        for handle, entry in reversed(self.entries.items()):
            if handle % _NUMBERS_IN_CLASS <= self._count_at_start:
                break
            if (size := entry.kind.rules.size) and not entry.kind.rules.is_lasting:
                count = size(self._session, entry.thing)
                entry.bytes += count
                self._budget.take(count)
        self._count_at_start = self._count

    def _argument(self, handle: int, also: str = "") -> object:
        entry = self.entries.get(handle) or self.entry(handle)
        if entry.guard:
            raise Denied(entry.guard)
        if not (entry.kind.rules.is_passable or entry.kind.rules.kinds.keys() & also.split()):
            name = entry.kind.rules.name
            raise Refused(f"passing a {name} as an argument is not offered in the sandbox")
        return entry.thing

    def _lend(self, thing: object, guard: str | None, role: str | None) -> tuple[str, int]:
        kind = self._classes.get(role or type(thing)) or self._add_class(thing, role)
        if not kind.is_lasting:
            return self._add(thing, kind, guard or kind.rules.guard)
        if id(thing) not in self._lasting:
            self._lasting[id(thing)] = self._add(thing, kind, kind.rules.guard)
        return self._lasting[id(thing)]

    def _add_class(self, thing: object, role: str | None) -> LentClass:
        kind = self._classes[role or type(thing)] = LentClass(len(self._classes), thing, role)
        if not (role or kind.is_lasting or kind.rules.guard or type(thing) is Guarded):
            self._passing[type(thing)] = kind
        return kind

    def _add(self, thing: object, kind: LentClass, guard: str | None) -> tuple[str, int]:
        self._count = count = self._count + 1
        if count == _NUMBERS_IN_CLASS:
            raise Malformed("it has used up its handles' numbers")
        # Every operation comes through here, and a constructor or `Budget.take` would be a call.
        entry = self.entries[handle := kind.first_handle + count] = Entry()
        entry.thing, entry.kind, entry.bytes = thing, kind, _HANDLE_BYTES
        entry.guard = guard if guard in self._denials else None
        budget = self._budget
        budget.room -= _HANDLE_BYTES
        if budget.room < 0:
            raise PastLimit("compute_memory")
        return "object", handle


def _methods_of(example: object, rules: catalog.Rules) -> set[str]:
    real = type(example)
    if real in (Guarded, Missing, wire.Secret):
        # Each use must reach the trainer, which says why it is refused.
        return {*_PROTOCOLS, "__eq__", "__format__", "__str__"} - {"__bool__"}
    # A wrapper such as PEFT's hands on the methods of the object within.
    owner = example if hasattr(real, "__getattr__") else real
    listed = (each for each in rules.methods() if hasattr(real, each) or hasattr(owner, each))
    return {*listed, *(each for each in _PROTOCOLS if _defines(real, each))}


def _defines(real: type, method: str) -> bool:
    """Unlike `hasattr`, it does not find what the class's own class has, such as `__call__`."""
    return any(vars(each).get(method) is not None for each in real.__mro__[:-1])
