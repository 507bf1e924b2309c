"""Notices a change to a container of which the other side has only a copy."""

from __future__ import annotations

from typing import Any

_MOST_ITEMS = 10_000
"""The check may run after every hook. Beyond this many items, it compares only lengths."""


class Originals:
    """The lists, dicts and sets within a value, as they are now."""

    def __init__(self, value: object) -> None:
        self._copies: list[tuple[Any, object]] = []
        self._lengths: list[tuple[Any, int]] = []
        found: list[Any] = [value]
        for each in found:
            if type(each) not in (dict, list, set, tuple):
                continue
            if len(found) + len(each) > _MOST_ITEMS:
                self._lengths.append((each, len(each)))
                continue
            self._copies.append((each, type(each)(each)))
            found += each.values() if type(each) is dict else each

    def have_changed(self) -> bool:
        try:
            if any(live != copy for live, copy in self._copies):
                return True
        except Exception:
            # Only items that are not identical are compared, and an array then raises.
            return True
        return any(len(live) != length for live, length in self._lengths)


def lost_change(function: str) -> str:
    return (
        f"`{function}` has changed a list, dict or set among its arguments, but the plugin does "
        "not see that, since they are copies; have it change a copy of its own, and return that"
    )
