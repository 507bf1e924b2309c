"""Turns what has changed since the baseline into a record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _random
from . import arrays, clocks, code, roles
from .baseline import Baseline, path_to
from .codec import Encoder, TooLargeError, UnsavableError, describe
from .roles import Role
from .store import Record
from .survey import MISSING, Change, Known, Saved


class Capture:
    """One pass over the known objects.

    In the record, "objects" has the changed attributes of each object by its path. "contents" has
    what is now inside the arrays, generators and optimizers that the script will make again.
    """

    def __init__(self, baseline: Baseline, saved: Saved, too_large: set[str]) -> None:
        """`too_large` has the paths that are not worth another try, and this adds to it."""
        self.unsavable: dict[str, str] = {}
        """What has changed and cannot be saved, such as "a `generator`", by its path."""
        self._baseline, self._survey, self._saved = baseline, baseline.survey, saved
        self._too_large = too_large
        self._encoder = Encoder(lambda value: self._survey.path_of(value) or saved.path_of(value))
        self._order: list[str] = []
        self._objects: dict[str, Any] = {}
        self._contents: dict[str, Any] = {}
        self._fingerprints: dict[str, str] = {}

    def record(self, **others: object) -> Record:
        values = {"order": self._order, "objects": self._objects, "contents": self._contents}
        return Record(
            {**values, "fingerprints": self._fingerprints, **others}, self._encoder.blocks
        )

    def add(self, known: Known, is_wanted: Callable[[Change], bool] | None = None) -> None:
        """Adds all that has changed in it, or else only the changes that are wanted."""
        if (value := known.get()) is None:
            return
        try:
            if not known.is_saved:
                self._add_content(known, value)
            if known.marks is not None:
                self._add_attributes(known, value, is_wanted)
        except Exception as error:
            # This runs in every job, on classes of every kind, and must never end one.
            is_explained = isinstance(error, UnsavableError)
            self.unsavable[known.path] = str(error) if is_explained else describe(value)
        if known.path in self._objects or known.path in self._contents:
            self._order.append(known.path)

    def _add_content(self, known: Known, value: Any) -> None:
        path, content = known.path, self._survey.content(value, known.role)
        has_changed = content != known.content or path in self._baseline.changed_contents
        if known.role is Role.ARRAY and content:
            self._fingerprints[path] = content
            if has_changed and (library := arrays.of(value)):
                name = self._encoder.add_block(library.copy_out(value), path)
                is_resized = library.shape(value) != known.shape
                self._contents[path] = {"array": name, "is resized": is_resized}
        elif known.role is Role.GENERATOR and has_changed:
            self._contents[path] = {
                "generator": self._encoder.encode(_random.state_of(value), path)
            }
        elif roles.has_torch_state(type(value)):
            self._contents[path] = {"state dict": self._encoder.encode(value.state_dict(), path)}
        elif known.role is Role.ITERATOR or (known.role is Role.FOREIGN and has_changed):
            raise UnsavableError(describe(value))

    def _add_attributes(
        self, known: Known, holder: object, is_wanted: Callable[[Change], bool] | None
    ) -> None:
        baseline = self._baseline
        changes = self._survey.changes(known, holder, self._saved)
        at_start = baseline.set_at_start.get(known.path, set())
        if not changes and not at_start:
            return
        at_start -= {change.steps[0] for change in changes}
        for name in at_start:
            changes.append(Change((name,), getattr(holder, name), False))
        changes = [each for each in changes if baseline.is_state(known, holder, each)]
        if known.role is Role.DATA_SET and not all(map(_is_value, changes)):
            # It may have loaded other rows, and its numbers then describe rows that are not saved.
            lost = (each for each in changes if not _is_value(each))
            self.unsavable.update({path_to(known, c.steps): describe(c.value) for c in lost})
            return
        readings = [each for each in changes if baseline.is_clock(known, holder, each)]
        changes = [each for each in changes if not any(each is other for other in readings)]
        if is_wanted:
            changes, readings = list(filter(is_wanted, changes)), []
        if not changes:
            return  # With nothing to count against them, its clocks measure this attempt.
        entry = {"settings": baseline.settings(known.path), "changes": [], "lost": []}
        for change in changes:
            self._add_change(entry, known, change, {"is from start": change.steps[0] in at_start})
        # A time limit is for one attempt. A rate needs its start to go with the restored count.
        is_limit = code.can_stop(roles.own_classes(type(holder)))
        if not is_limit and not is_wanted:
            members = roles.members(holder, known.is_saved)
            names = baseline.clock_names(known, holder) - {each.steps[0] for each in readings}
            readings += [Change((n,), members[n], False) for n in sorted(names & members.keys())]
        for change in readings:
            self._add_change(entry, known, change, {"clock": "limit" if is_limit else "rate"})
        self._objects[known.path] = entry

    def _add_change(
        self, entry: dict[str, Any], known: Known, change: Change, notes: dict[str, Any]
    ) -> None:
        path = path_to(known, change.steps)
        notes = {**notes, "is in place": change.is_in_place}
        encoded = {"steps": change.steps, **{name: each for name, each in notes.items() if each}}
        try:
            if path in self._too_large:
                raise TooLargeError("too much")
            if change.value is not MISSING:
                encoded["value"] = self._encoder.encode(change.value, path)
            entry["changes"].append(encoded)
        except UnsavableError as error:
            entry["lost"].append(change.steps[0])
            if isinstance(error, TooLargeError):
                self._too_large.add(path)
            if not error.is_harmless:
                self.unsavable[path] = str(error)


def clock_readings(baseline: Baseline) -> dict[str, clocks.Readings]:
    return {"began at": baseline.taken_at, "saved at": clocks.read()}


def _is_value(change: Change) -> bool:
    return roles.role_of(type(change.value)) is Role.VALUE
