"""The extra state that belongs with the weights, and so goes into a held or saved model."""

from __future__ import annotations

from typing import Any

from . import arrays, code, roles
from .baseline import Baseline
from .capture import Capture
from .restore import Restoration, set_member
from .roles import Role
from .store import Block, Record
from .survey import At, Change, Known, Saved

ROOT = "model"
_MOST_BYTES_KEPT = 64 << 20


class ModelExtras:
    """The model's numbers and tensors, and the tensors that only an optimizer holds.

    Lists, metrics, and what the outermost class does not predict with are records of training.
    They stay as they are when an earlier model comes back.
    """

    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._survey = baseline, baseline.survey
        known = self._survey.known
        root = known[ROOT].get() if ROOT in known else None
        self._used = code.used_to_predict(roles.own_classes(type(root)))
        self._metrics = tuple(f"{p}." for p, each in known.items() if _is_metric(each.get()))
        self._parts = [each for each in known.values() if self._is_part(each)]
        # A record has only what had changed by then, so the rest comes back from here.
        self._first_marks = {each.path: dict(each.marks or {}) for each in self._parts}
        self._first_arrays: dict[str, tuple[arrays.Arrays, Block, dict[str, Any]]] = {}
        self._keep_small_arrays()

    def capture(self, saved: Saved, **notes: object) -> Record | None:
        capture = Capture(self._baseline, saved, set())
        for known in self._parts:
            capture.add(known, lambda change, known=known: self._is_wanted(known, change))  # type: ignore[misc]
        record = capture.record(fingerprints={}, **notes)
        return record if record.values["order"] else None

    def restore(self, record: Record | None, saved: Saved) -> dict[str, str]:
        """Returns why each path that could not be restored could not."""
        now = self.capture(saved)
        for path, entry in now.values["objects"].items() if now else ():
            kept = record.values["objects"].get(path, {}).get("changes", ()) if record else ()
            for name in _names(entry["changes"]) - _names(kept):
                self._reset(self._survey.known[path], name)
        for path in now.values["contents"].keys() & self._first_arrays.keys() if now else ():
            if (live := self._survey.known[path].get()) is not None:
                library, block, _ = self._first_arrays[path]
                library.assign(live, block)
        if record is None:
            return {}
        restoration = Restoration(self._baseline, saved, record)
        restoration.apply()
        return restoration.failures

    def _is_part(self, known: Known) -> bool:
        if known.path in self._survey.trained:
            return True
        root, _, rest = known.path.partition(".")
        is_of_model = root == ROOT and not f"{known.path}.".startswith(self._metrics)
        is_kind = known.role is Role.ARRAY or (
            known.role is Role.OBJECT and known.marks is not None
        )
        if not (is_of_model and is_kind) or roles.has_torch_state(type(known.get())):
            return False
        return not rest or known.is_saved or self._is_used(rest)

    def _is_used(self, path: str) -> bool:
        """Whether the model's outputs may depend on what is at a path below it."""
        steps = path.split(".")
        above = (".".join([ROOT, *steps[:count]]) for count in range(1, len(steps)))
        is_in_layer = any(
            getattr(self._survey.known.get(each), "is_saved", False) for each in above
        )
        return is_in_layer or steps[0] in self._used

    def _is_wanted(self, known: Known, change: Change) -> bool:
        kind: Any = type(change.value)
        is_simple = kind is tuple or roles.role_of(kind) in (Role.VALUE, Role.ARRAY)
        is_used = known.path != ROOT or change.steps[0] in self._used
        return is_simple and is_used and len(change.steps) == 1

    def _keep_small_arrays(self) -> None:
        room = _MOST_BYTES_KEPT
        for known in self._parts:
            live = known.get()
            # What an optimizer trains has changed before any model is held.
            if known.content and known.path not in self._survey.trained:
                library = arrays.of(live)
                if library and library.can_make(live) and (size := library.size(live)) <= room:
                    room -= size
                    copy = library.copy_out(live), library.details(live)
                    self._first_arrays[known.path] = library, *copy

    def _reset(self, known: Known, name: str) -> None:
        marks = self._first_marks[known.path]
        first = marks.get(name)
        if isinstance(first, At) and first.path in self._first_arrays:
            library, block, details = self._first_arrays[first.path]
            array = library.make(block, details)
            self._survey.replace(first.path, array)
            set_member(known.get(), name, array)
        elif name in marks and roles.role_of(type(first)) is Role.VALUE:
            set_member(known.get(), name, first)


def _names(changes: Any) -> set[str]:
    return {change["steps"][0] for change in changes}


def _is_metric(value: object) -> bool:
    return any(base.__name__ in ("Metric", "MetricCollection") for base in type(value).__mro__)
