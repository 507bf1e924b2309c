"""Puts a record back into today's objects."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from .. import _random
from . import arrays, clocks, roles
from .baseline import Baseline, path_to
from .codec import Decoder
from .roles import Role
from .store import Record
from .survey import MISSING, Known, Saved, is_same


class Restoration:
    """Whatever cannot be put back is left as today's script made it, and is noted."""

    def __init__(self, baseline: Baseline, saved: Saved, record: Record) -> None:
        self.failures: dict[str, str] = {}
        """Why each path is not as it was at the checkpoint."""
        self.new_settings: list[str] = []
        """The paths at which today's script has had its way over the checkpoint."""
        self._baseline, self._survey, self._saved = baseline, baseline.survey, saved
        self._values, self._blocks = record
        self._decoder = Decoder(record.blocks, self._find)
        self._now = clocks.read()

    def apply(self, has_other_length: bool = False, with_generators: bool = True) -> None:
        """`has_other_length` says that today's script trains for longer, or for less long."""
        # This is the order of the encoding, in which a shared object comes before its other uses.
        for path in self._values["order"]:
            if self._baseline.is_excluded(path):
                continue
            known = self._survey.known.get(path)
            if known is None or (live := known.get()) is None:
                if not self._has_left(path):
                    self.failures[path] = "today's script has nothing there"
                continue
            if path in self._values["contents"] and (
                with_generators or known.role is not Role.GENERATOR
            ):
                self._restore_content(known, live, self._values["contents"][path])
            if path in self._values["objects"]:
                self._restore_attributes(
                    known, live, self._values["objects"][path], has_other_length
                )

    def check_arrays(self) -> None:
        """Those that training never changed are in no file, and the script must make the same."""
        for path, then in self._values["fingerprints"].items():
            known = self._survey.known.get(path)
            live = known.get() if known else None
            if live is not None and self._survey.content(live, Role.ARRAY) not in (then, None):
                self.failures.setdefault(path, "it has other values")

    def _has_left(self, path: str) -> bool:
        """Whether it belongs to a callback that today's script does not list."""
        root, _, rest = path.partition(".")
        return root == "callbacks" and f"{root}.{rest.partition('.')[0]}" not in self._survey.known

    def _find(self, path: str) -> object:
        known = self._survey.known.get(path)
        found = known.get() if known else self._saved.by_path.get(path)
        if found is None:
            raise LookupError(f"today's script has no `{path}`")
        return found

    def _restore_content(self, known: Known, live: Any, content: Mapping[str, Any]) -> None:
        try:
            match content:
                case {"array": name}:
                    block, library = self._blocks[name], arrays.of(live)
                    if not library or (
                        block.shape != library.shape(live) and not content["is resized"]
                    ):
                        raise ValueError(f"it had the shape {list(block.shape)}")
                    library.assign(live, block)
                case {"generator": state}:
                    _random.set_state(live, self._decoder.decode(state))
                case {"state dict": state}:
                    from ..torch._optimizers import load_in_place

                    load_in_place(live, self._decoder.decode(state))
            self._baseline.changed_contents.add(known.path)
        except Exception as error:
            self.failures[known.path] = str(error)

    def _restore_attributes(
        self, known: Known, holder: object, entry: Mapping[str, Any], has_other_length: bool
    ) -> None:
        then, today = entry["settings"], self._baseline.settings(known.path)
        new_settings = {name for name in then.keys() & today.keys() if then[name] != today[name]}
        members = roles.members(holder, known.is_saved)
        lost = [name for name in entry["lost"] if not _is_set(members.get(name))]
        for change in entry["changes"]:
            path, name = path_to(known, change["steps"]), change["steps"][0]
            is_derived = change.get("is from start") and (new_settings or has_other_length)
            if self._baseline.is_excluded(path):
                continue
            if lost and type(change.get("value")) is bool:
                # The flag may say that the missing attribute has been made.
                if members.get(name) is not change["value"]:
                    self.failures[path] = f"it may depend on `{lost[0]}`, which was not saved"
                continue
            try:
                if is_derived or name in new_settings:
                    if not is_same(self._decoder.decode(change.get("value")), members.get(name)):
                        self.new_settings.append(path)
                else:
                    self._restore_change(known, holder, members, change)
            except Exception as error:
                self.failures[path] = str(error)

    def _restore_change(
        self, known: Known, holder: object, members: dict[str, Any], change: Mapping[str, Any]
    ) -> None:
        *way, last = steps = tuple(change["steps"])
        parent = members
        for step in way:
            parent = parent[step]
        value, live = MISSING, parent.get(last, MISSING)
        if "value" in change:
            can_fill = roles.role_of(type(live)) is Role.CONTAINER and hasattr(live, "clear")
            into = live if can_fill and change.get("is in place") else None
            value = self._decoder.decode(change["value"], into)
            value = _into_variables(live, value)
        if "clock" in change:
            value = self._moved(value, is_limit=change["clock"] == "limit")
        if value is not live and not way:
            set_member(holder, last, value)
        elif value is not live:
            parent.pop(last) if value is MISSING else parent.__setitem__(last, value)
        if change.get("is from start"):
            self._baseline.set_at_start[known.path].add(last)
            self._survey.count_as_unchanged(known, last, value)
        elif "clock" not in change:
            self._survey.count_as_changed(known, steps)

    def _moved(self, reading: Any, is_limit: bool) -> Any:
        began_at, saved_at = self._values["began at"], self._values["saved at"]
        if is_limit:
            return clocks.restarted(reading, began_at, saved_at, self._now)
        return clocks.moved(reading, saved_at, self._now)


def set_member(holder: Any, name: str, value: object) -> None:
    # A module or a layer files some attributes elsewhere. Any other class's own rules for
    # assigning, such as a frozen dataclass's, were met when the value was first assigned.
    kind: Any = type(holder)
    owner = kind if roles.is_module(kind) or roles.is_layer(kind) else object
    if value is MISSING:
        owner.__delattr__(holder, name)
    elif name in getattr(holder, "__dict__", ()) and owner is object:
        vars(holder)[name] = value
    else:
        owner.__setattr__(holder, name, value)


def _into_variables(live: Any, value: Any) -> Any:
    """A compiled step holds on to the variables that a layer was built with, so they must stay."""
    if live is value:
        return value
    if _is_variable(live) and _is_variable(value) and live.shape == value.shape:
        live.assign(value)
        return live
    are_lists = isinstance(live, list) and type(value) is list and len(live) == len(value)
    if are_lists and any(_is_variable(each) or roles.is_layer(type(each)) for each in live):
        merged = list(map(_into_variables, live, value))
        return live if all(map(operator.is_, merged, live)) else merged
    return value


def _is_variable(value: object) -> bool:
    return arrays.of(value) is not None and hasattr(value, "assign")


def _is_set(value: Any) -> bool:
    is_container = roles.role_of(type(value)) is Role.CONTAINER
    return len(value) > 0 if is_container else value is not None
