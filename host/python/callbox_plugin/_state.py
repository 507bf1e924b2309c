"""Saves the variables that have changed since `__init__`."""

import contextlib
import hashlib
import logging
import marshal
from typing import Any, NamedTuple

from ._clocks import Clocks
from ._host import call
from ._saving import Place, UnsavableError, arrays, numbers
from ._saving.decoder import Decoder
from ._saving.encoder import Encoder, Stored
from ._saving.names import Names
from ._variables import Variables, is_attribute, order, shown

_DELETED = {"__deleted__": True}
# Beside the variables, the state has the links between them, the types of their numbers, and the
# times at which the run was down.
_LINKS, _TYPES, _CLOCKS = "__shared__", "__numbers__", "__clocks__"


class StateError(ValueError):
    """The state cannot be saved, or what is stored does not fit today's code."""


class _Encoded(NamedTuple):
    values: dict[str, Stored]
    links: set[tuple[Place, Place]]
    unsavable: dict[str, UnsavableError]


class State:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._names, self._clocks = Names(variables.owner), Clocks()
        values, self._first_links, unsavable = self._encode(variables.read())
        self._names.is_learning = False
        self._initial = {name: (each.bulk, _fingerprint(each)) for name, each in values.items()}
        self._initial |= dict.fromkeys(unsavable, (0, b""))
        self.starts_unsavable = any(error.is_in_progress for error in unsavable.values())
        """Whether `__init__` has left something that a run with checkpoints must refuse."""
        self.is_final = False
        """Whether training has ended, so that no run will resume from a later snapshot."""
        # Once changed, always saved: changing back to the first value is a change as well. So is a
        # reading of the clock, since the next attempt's `__init__` would get another.
        self._changed = {name for name in values if self._clocks.holds_reading(values[name].value)}
        self._warned: set[str] = set()
        self._restored: list[str] = []

    def snapshot(self) -> dict[str, Any]:
        live = self._variables.read()
        values, links, unsavable = self._encode(live)
        for name, error in unsavable.items():
            self._report(name, live[name], error)
        for name in values.keys() - self._changed:
            bulk, fingerprint = self._initial.get(name, (None, b""))
            if values[name].bulk != bulk or _fingerprint(values[name]) != fingerprint:
                self._changed.add(name)
        self._note_links(links)

        state: dict[str, Any] = {name: _DELETED for name in self._initial if name not in live}
        saved = [name for name in live if name in self._changed and name in values]
        state.update({name: values[name].value for name in saved})
        beside = {
            _LINKS: sorted([*a, *b] for a, b in links if a[0] in self._changed),
            _TYPES: {name: types for name in saved if (types := values[name].number_types)},
            _CLOCKS: self._clocks.snapshot(list(state.values())),
        }
        return state | {key: value for key, value in beside.items() if value}

    def restore(self, state: dict[str, Any]) -> None:
        """It uses `state` up."""
        self._clocks.restore(state.pop(_CLOCKS, {}))
        self._restored = list(state)
        self._decode(state)

    def restore_again(self) -> None:
        """For the end of `train-begin`: undoes what it has done to the restored variables."""
        names, self._restored = self._restored, []
        self._decode({name: call("state.get", name) for name in names})

    def _decode(self, state: dict[str, Any]) -> None:
        links = [((a, first), (b, later)) for a, first, b, later in state.pop(_LINKS, [])]
        types, decoder = state.pop(_TYPES, {}), Decoder(self._names, links, self._clocks)
        self._changed.update(state)
        decoded = {}
        for name in sorted(state, key=order):
            if (encoded := state[name]) == _DELETED:
                self._variables.delete(name)
                continue
            try:
                if name in types:
                    encoded = numbers.dress(encoded, types[name], self._names)
                decoded[name] = decoder.attribute(name, encoded)
            except Exception as error:
                raise StateError(f"cannot restore {shown(name)}: {error}") from error
        for name in filter(decoded.__contains__, state):
            self._variables.write(name, decoded[name])

    def saving_assignments(self) -> contextlib.AbstractContextManager[None]:
        """For `on_train_begin`, where `self.first_step = self.step` changes nothing at first, and
        would have the wrong value after a resume."""
        return self._variables.noting_assignments(self._changed.add)

    def _report(self, name: str, value: object, error: UnsavableError) -> None:
        if error.is_in_progress and not self.is_final and call("run.resumable"):
            raise StateError(
                f"{shown(name)} {error}, so a resume would lose its work. Open, use and close it "
                "within one hook, or keep plain values in its place"
            )
        # A handler has nothing to restore but its place in its file, which is seen to. A global
        # lock, or a global object of a library, is a tool that every attempt sets up again.
        may_hold_state = is_attribute(name) or self._variables.is_own_object(value)
        if may_hold_state and not isinstance(value, logging.Handler) and name not in self._warned:
            self._warned.add(name)
            call("log.warn", f"{shown(name)} {error}, so a resume will not restore it")

    def _encode(self, live: dict[str, Any], whole_arrays: set[int] | None = None) -> _Encoded:
        encoder = Encoder(self._names, self._clocks, whole_arrays or ())
        values, unsavable = {}, {}
        for name in sorted(live, key=order):
            try:
                values[name] = encoder.attribute(name, live[name], copies=is_attribute(name))
            except UnsavableError as error:
                unsavable[name] = error
        # Only now is it known which arrays are views of one another.
        if not whole_arrays and (overlapping := arrays.overlapping(encoder.arrays())):
            return self._encode(live, overlapping)
        return _Encoded(values, set(encoder.links), unsavable)

    def _note_links(self, links: set[tuple[Place, Place]]) -> None:
        """Variables that share an object are saved together."""
        self._changed.update(place[0] for link in links ^ self._first_links for place in link)
        pairs = {frozenset(place[0] for place in link) for link in links}
        while split := [both for both in pairs if 0 < len(both & self._changed) < len(both)]:
            self._changed.update(*split)


def _fingerprint(stored: Stored) -> bytes:
    """Unlike `==`, it tells 1 from 1.0 and True, and finds NaN equal to itself.

    Later versions of `marshal` also write down which objects are the same.
    """
    return hashlib.blake2b(marshal.dumps(tuple(stored), 2)).digest()
