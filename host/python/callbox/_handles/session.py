"""What one plugin may do in the trainer's process, and what is undone when its call ends."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from . import draws
from .assignments import Assignments
from .budget import Budget
from .offer import Offer
from .rules import Denied, InRole, Refused
from .verbs import Verbs

_MOST_NOTES = 10_000


def open_session(offer: Callable[[], Offer | None] | None, **holder: Any) -> Verbs:
    """For the native module, which has a weak reference to the run's offer."""
    return Verbs(Session(offer or Offer, **holder))


class Session:
    def __init__(
        self,
        offer: Callable[[], Offer | None],
        *,
        name: str,
        denials: Mapping[str, str],
        limits: Mapping[str, int],
        has_peers: bool = False,
        is_on_every_rank: bool = False,
    ) -> None:
        self.name, self.has_peers, self.budget = name, has_peers, Budget(limits)
        self.denials = denials
        """For each grant that the plugin lacks, a text that says how to give it."""
        self.scratch: dict[object, Any] = {}
        """What the tables remember until the plugin's call ends."""
        self.memory: dict[object, Any] = {}
        """What they remember for longer."""
        self.assignments = Assignments()
        self._offer = offer
        self._is_alone_in_changes = has_peers and not is_on_every_rank
        self._restrictions: set[str] = set()
        self._undo = contextlib.ExitStack()
        self._notes: list[tuple[str, str]] = []
        self._noted: set[tuple[str, str]] = set()

    @property
    def offer(self) -> Offer:
        return self._offer() or Offer()

    @property
    def is_repeating(self) -> bool:
        return "repeat" in self._restrictions

    def has(self, grant: str) -> bool:
        return grant not in self.denials

    def require(self, grants: str) -> None:
        for either in grants.split():
            if not any(map(self.has, choices := either.split("|"))):
                raise Denied(choices[0])

    def restrict(self, restriction: str) -> None:
        self._restrictions.add("repeat" if restriction == "repeat" else "saved")

    def may_change_training(self) -> bool:
        """Whether the side effects of running the model stay, as they do outside the sandbox."""
        return self.has("weights") and not self._restrictions and not self._is_alone_in_changes

    def begin_change(self, grant: str) -> bool:
        """Call this before changing something of the trainer's. False says to leave it out."""
        self.require(grant)
        if self._is_alone_in_changes:
            raise Refused("that would change this rank alone; set `sandbox.every_rank`")
        if "saved" in self._restrictions:
            raise Refused(
                "the save that this hook has asked for comes when the hook returns, so it would "
                "hold this change; make the change in a later hook"
            )
        return not self.is_repeating

    def refuse_collective(self, what: str) -> None:
        if self.has_peers:
            raise Refused(f"{what} needs all ranks at once, which a sandboxed hook cannot have")

    def keep_random_state(self) -> None:
        """Call this before drawing. Draws differ from each other, and training sees none."""
        if "random" not in self.scratch and not self.may_change_training():
            self.scratch["random"] = True
            self._undo.enter_context(draws.apart(self))

    def at_hook_end(self, undo: Callable[..., object], *arguments: object) -> None:
        self._undo.callback(undo, *arguments)

    def charge(self, thing: object, count: int) -> None:
        self.budget.charge(thing, count)

    def places(self) -> dict[str, object]:
        if "places" not in self.scratch:
            self.scratch["places"] = self.offer.places(self.name)
        return self.scratch["places"]  # type: ignore[no-any-return]

    def place_of(self, thing: object) -> str | None:
        if "names" not in self.scratch:
            self.scratch["names"] = {
                id(each.value if type(each) is InRole else each): place
                for place, each in reversed(self.places().items())
            }
        return self.scratch["names"].get(id(thing))  # type: ignore[no-any-return]

    def warn(self, text: str) -> None:
        self.note("warning", f"[{self.name}] {text}")

    def note(self, kind: str, text: str) -> None:
        """Adds a line to the audit log, or a warning, unless it has been added before."""
        # A plugin chooses some of these texts, so their number is bounded.
        if (kind, text) not in self._noted and len(self._noted) < _MOST_NOTES:
            self._noted.add((kind, text))
            self._notes.append((kind, text))

    def end_call(self, settle: Callable[[], None]) -> list[tuple[str, str]]:
        """Undoes what must not outlast the plugin's call, and returns the notes that are new.

        `settle` is called after the undoing, while the tables still have their scratch.
        """
        try:
            self._undo.close()
            self.assignments.undo()
            settle()
            self._refuse_stale_variables()
        finally:
            self.scratch.clear()
            self._restrictions.clear()
            self.budget.begin_call()
        notes, self._notes = self._notes, []
        return notes

    def _refuse_stale_variables(self) -> None:
        """The source shows only the changes that the callback's own file makes."""
        for name, originals in self.offer.copied.get(self.name, {}).items():
            if originals.have_changed():
                raise Refused(
                    f"the script has changed `{name}`, of which the callback has only a copy; "
                    "hand over a function that returns it"
                )
