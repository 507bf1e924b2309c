"""What this process has trained so far, which no description of live objects can show.

It outlives each run, and holds only checksums and weak references.
"""

from __future__ import annotations

import collections
import dataclasses
import weakref
from collections.abc import Collection, Mapping

from .identity import Identity, Part


@dataclasses.dataclass(frozen=True)
class Ended:
    """A fit whose run has closed."""

    place: str
    """The run folder as the script gave it, with any `{fit}` still in it."""
    name: str
    identity: Identity
    stage: int
    """How many earlier fits in the same folder it went on from."""
    trained: Mapping[str, Part]
    """The objects that training changes, as it left them."""
    unmade: Collection[str]
    """Those of them that the script left to the framework to make, as a Trainer's optimizer."""
    position: tuple[int, int] | None
    """The epoch and step at which it finished, or None if it was cut off."""
    has_trained: bool


class History:
    def __init__(self) -> None:
        self._finished: collections.Counter[tuple[str, str]] = collections.Counter()
        self._by_place: dict[str, Ended] = {}
        # A model need not be hashable, so it is known by its id while it lives.
        self._by_model: dict[int, Ended] = {}

    def add(self, fit: Ended, model: object) -> None:
        self._finished[fit.place, fit.name] += fit.position is not None
        self._by_place[fit.place] = fit
        if type(model).__weakrefoffset__:
            if id(model) not in self._by_model:
                weakref.finalize(model, self._by_model.pop, id(model))
            self._by_model[id(model)] = fit

    def folder_name(self, place: str, name: str) -> str:
        """A fit that looks like one that this process has finished may differ in a way unseen."""
        count = self._finished[place, name]
        return f"{name}-{count + 1}" if count else name

    def last_in(self, place: str) -> Ended | None:
        return self._by_place.get(place)

    def last_of(self, model: object) -> Ended | None:
        return self._by_model.get(id(model))


OF_THIS_PROCESS = History()
