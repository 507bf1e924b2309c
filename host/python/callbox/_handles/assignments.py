"""What a plugin's operations assign to the trainer's objects in passing, such as a layer's mode."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_ABSENT = object()


class Assignments:
    """Only what a noted operation has assigned is undone. The script's own code may run in the same
    hook, as a function among the settings does, and what that assigns must stay."""

    def __init__(self) -> None:
        self._noted: dict[tuple[int, str], tuple[dict[str, Any], object, object]] = {}
        """For each entry, its mapping and its values before the first and after the last change."""

    @contextlib.contextmanager
    def noting(
        self, mappings: Sequence[dict[str, Any]], only: Callable[[str, object], bool] | None = None
    ) -> Iterator[None]:
        """`only` chooses the entries to undo, by their names and their values beforehand."""
        copies = [dict(each) for each in mappings]
        try:
            yield
        finally:
            for live, copy in zip(mappings, copies, strict=True):
                for name in live.keys() | copy.keys():
                    new, old = live.get(name, _ABSENT), copy.get(name, _ABSENT)
                    if new is not old and (only is None or only(name, old)):
                        self._note(live, name, old, new)

    def keep(self, mapping: dict[str, Any], name: str) -> None:
        self._noted.pop((id(mapping), name), None)

    def undo(self) -> None:
        noted, self._noted = self._noted, {}
        for (_, name), (live, old, new) in noted.items():
            if live.get(name, _ABSENT) is not new:
                continue
            if old is _ABSENT:
                live.pop(name, None)
            else:
                live[name] = old

    def _note(self, live: dict[str, Any], name: str, old: object, new: object) -> None:
        earlier = self._noted.get((id(live), name))
        if earlier and earlier[2] is old:
            old = earlier[1]
        self._noted[id(live), name] = live, old, new
