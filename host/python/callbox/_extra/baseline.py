"""What was there when training began, and what that says about each attribute."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import clocks, code, roles
from .roles import Role
from .survey import MISSING, At, Change, Known, Saved, Survey, is_same

_SECRET = re.compile(r"passw|secret|credential|api_?key|(^_?|access_|auth_|hub_)token$", re.I)


class _Script(NamedTuple):
    """The objects as the script made them, before any hook or load."""

    survey: Survey
    taken_at: clocks.Readings
    settings: dict[str, dict[str, Any]]


class Baseline:
    """A survey, with what the hooks at the start of training have done since an earlier one.

    Those hooks run again on a resume, so the files, counts and names that they set up are today's.
    But a float or a tensor may have been read from the weights or the optimizer, which a resume has
    moved on by then. So those count as state, although training itself never changes them.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        saved: Saved,
        is_excluded: Callable[[str], bool],
        earlier: Baseline | None = None,
    ) -> None:
        self.survey, self.is_excluded = Survey(roots, saved, is_excluded), is_excluded
        self.taken_at = clocks.read()
        self.set_at_start: dict[str, set[str]] = collections.defaultdict(set)
        """The attributes that those hooks have given floats, by the path of their object."""
        self.changed_contents: set[str] = set()
        """The paths of the arrays and generators that are saved without another look."""
        self._clocks: dict[str, set[str]] = collections.defaultdict(set)
        self.script: _Script = (
            earlier.script if earlier else _Script(self.survey, self.taken_at, {})
        )
        for known in self.survey.known.values():
            if earlier:
                self._compare(known, self.script.survey.known.get(known.path))
            elif known.marks:
                self.script.settings[known.path] = _settings(known)

    def settings(self, path: str) -> dict[str, Any]:
        """The numbers that today's script gave an object's constructor."""
        return self.script.settings.get(path, {})

    def is_clock(self, known: Known, holder: object, change: Change) -> bool:
        name = change.steps[0]
        is_read = len(change.steps) == 1 and name in self.clock_names(known, holder)
        return is_read or clocks.is_recent(change.value, self.script.taken_at)

    def clock_names(self, known: Known, holder: object) -> set[str]:
        """The attributes that hold a reading of a clock, whether or not training changes them."""
        marks = (known.marks or {}).items()
        recent = {name for name, mark in marks if clocks.is_recent(mark, self.script.taken_at)}
        in_source = code.clock_readings(roles.own_classes(type(holder)))
        return recent | in_source | self._clocks.get(known.path, set())

    def is_state(self, known: Known, holder: object, change: Change) -> bool:
        if self.is_excluded(path_to(known, change.steps)):
            return False
        name, classes = change.steps[0], roles.own_classes(type(holder))
        if change.value is None or change.value is MISSING:
            # The next attempt has a hook or a file of its own there, and has yet to let go of it.
            first = (known.marks or {}).get(name)
            was = self.survey.known.get(first.path) if isinstance(first, At) else None
            return not (was and was.role in (Role.SERVICE, Role.MACHINERY))
        if type(change.value) is str:
            return not _SECRET.search(str(change.steps[-1]))
        if type(change.value) is not bool or len(change.steps) > 1:
            return True
        # Some flags say what has been done to this process, such as that a hook is in place.
        is_declared = name in (known.marks or ()) or any(
            name in code.attributes(c) for c in classes
        )
        is_put_there = name.startswith("_") and not is_declared
        return not is_put_there and name not in code.about_the_process(classes)

    def _compare(self, known: Known, before: Known | None) -> None:
        if known.role is Role.ARRAY and known.content:
            if before is None or before.content != known.content:
                self.changed_contents.add(known.path)
        elif known.role is Role.OBJECT and known.marks:
            then = (before and before.marks) or {}
            members = roles.members(known.get(), known.is_saved)
            for name, mark in known.marks.items():
                value = members.get(name)
                if is_same(then.get(name, MISSING), mark) or not _is_floats(value):
                    continue
                is_clock = clocks.was_read_between(value, self.script.taken_at, self.taken_at)
                (self._clocks if is_clock else self.set_at_start)[known.path].add(name)


def path_to(known: Known, steps: tuple[Any, ...] | list[Any]) -> str:
    return ".".join([known.path, *map(str, steps)])


def _settings(known: Known) -> dict[str, Any]:
    marks = known.marks or {}
    numbers = [n for n, mark in marks.items() if type(mark) in (int, float) and mark == mark]
    names = code.parameters(type(known.get())) if numbers else ()
    return {name: marks[name] for name in numbers if name in names}


def _is_floats(value: Any, depth: int = 2) -> bool:
    if depth and type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        return bool(value) and all(_is_floats(each, depth - 1) for each in items)
    return isinstance(value, float) or getattr(type(value), "__name__", "") == "float32"
