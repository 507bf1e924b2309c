"""Saves the attributes that have changed since `__init__`."""

import hashlib
import logging
import marshal
from collections.abc import Callable
from typing import Any, NamedTuple

from ._saving import Place, UnsavableError, arrays, numbers
from ._saving.decoder import Decoder
from ._saving.encoder import Encoder
from ._saving.names import Names

_DELETED = {"__deleted__": True}
# Beside the attributes, the state has the links between them and the types of their numbers.
_LINKS, _TYPES = "__shared__", "__numbers__"


class StateError(ValueError):
    """The stored state does not fit today's code."""


class _Encoded(NamedTuple):
    values: dict[str, tuple[Any, list[Any]]]
    links: set[tuple[Place, Place]]
    unsavable: dict[str, UnsavableError]


class Attributes:
    def __init__(self, plugin: object, warn: Callable[[str], None]) -> None:
        self._attributes = vars(plugin)
        self._warn = warn
        self._names = Names(plugin)
        values, self._first_links, unsavable = self._encode()
        self._names.is_learning = False
        self._initial = {name: _fingerprint(value) for name, value in values.items()}
        self._initial |= dict.fromkeys(unsavable, b"")
        # Once changed, always saved: changing back to the first value is a change as well.
        self._changed: set[str] = set()
        self._warned: set[str] = set()

    def snapshot(self) -> dict[str, Any]:
        values, links, unsavable = self._encode()
        for name in sorted(unsavable.keys() - self._warned):
            self._warned.add(name)
            # A handler has nothing to restore but its place in its file, which is seen to.
            if not isinstance(self._attributes[name], logging.Handler):
                self._warn(f"`self.{name}` {unsavable[name]}, so a resume will not restore it")
        for name in values.keys() - self._changed:
            if _fingerprint(values[name]) != self._initial.get(name):
                self._changed.add(name)
        self._note_links(links)

        state: dict[str, Any] = {n: _DELETED for n in self._initial if n not in self._attributes}
        saved = [name for name in self._attributes if name in self._changed and name in values]
        state.update({name: values[name][0] for name in saved})
        if saved_links := sorted([*a, *b] for a, b in links if a[0] in self._changed):
            state[_LINKS] = saved_links
        if types := {name: values[name][1] for name in saved if values[name][1]}:
            state[_TYPES] = types
        return state

    def restore(self, state: dict[str, Any]) -> None:
        state = dict(state)
        links = [((a, first), (b, later)) for a, first, b, later in state.pop(_LINKS, [])]
        types, decoder = state.pop(_TYPES, {}), Decoder(self._names, links)
        self._changed.update(state)
        decoded = {}
        for name, encoded in sorted(state.items()):
            if encoded == _DELETED:
                self._attributes.pop(name, None)
                continue
            try:
                if name in types:
                    encoded = numbers.dress(encoded, types[name], self._names)
                decoded[name] = decoder.attribute(name, encoded)
            except Exception as error:
                raise StateError(f"cannot restore `self.{name}`: {error}") from error
        self._attributes.update({name: decoded[name] for name in state if name in decoded})

    def _encode(self, whole_arrays: set[int] | None = None) -> _Encoded:
        encoder = Encoder(self._names, whole_arrays or ())
        values, unsavable = {}, {}
        for name, value in sorted(self._attributes.items()):
            try:
                values[name] = encoder.attribute(name, value)
            except UnsavableError as error:
                unsavable[name] = error
        # Only now is it known which arrays are views of one another.
        if not whole_arrays and (overlapping := arrays.overlapping(encoder.arrays())):
            return self._encode(overlapping)
        return _Encoded(values, set(encoder.links), unsavable)

    def _note_links(self, links: set[tuple[Place, Place]]) -> None:
        """Attributes that share an object are saved together."""
        self._changed.update(place[0] for link in links ^ self._first_links for place in link)
        pairs = {frozenset(place[0] for place in link) for link in links}
        while split := [both for both in pairs if 0 < len(both & self._changed) < len(both)]:
            self._changed.update(*split)


def _fingerprint(encoded: Any) -> bytes:
    """Unlike `==`, it tells 1 from 1.0 and True, and finds NaN equal to itself.

    Later versions of `marshal` also write down which objects are the same.
    """
    return hashlib.blake2b(marshal.dumps(encoded, 2)).digest()
