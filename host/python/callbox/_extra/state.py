"""One attempt's extra state, as an adapter uses it."""

from __future__ import annotations

import collections
import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._fingerprints import listing
from .._log import report, warn
from . import roles
from .baseline import Baseline
from .capture import Capture, clock_readings
from .model import ROOT, ModelExtras
from .restore import Restoration
from .store import Record
from .survey import Named, Saved

_LARGE = 256 << 20


class ExtraState:
    """What training has changed on a trainer's `state_roots`, beyond what its own files hold.

    The run makes this before it loads anything, and restores it once the trainer has loaded.
    """

    def __init__(
        self, roots: Named, saved: Named = dict, exclude: Iterable[str] = (), extent: object = None
    ) -> None:
        """`exclude` has paths to leave out, and `extent` is that of the `Fit`."""
        self._roots, self._saved, self._length = roots, saved, _numbers(extent)
        self._excluded = _pattern(exclude)
        self._baseline = Baseline(roots(), Saved(saved), self._is_excluded)
        self._model = ModelExtras(self._baseline)
        self.has_model = ROOT in self._baseline.survey.known
        self.is_postponed = False
        self._expected: Record | None = None
        self._is_restored = False
        self._said: set[str] = set()
        self._too_large: set[str] = set()

    def postpone(self) -> None:
        """Leaves it to the adapter to call `restore`."""
        self.is_postponed = True

    def begin(self, data: Iterable[object] = ()) -> None:
        """Notes what the hooks at the start of training have set up, which is then no change.

        `data` has the loaders that the adapter reads up to their place again, which are left out.
        """
        saved = Saved(self._saved)
        self._baseline = Baseline(self._roots(), saved, self._is_excluded, self._baseline)
        for loader in data:
            self._baseline.survey.forget(loader)
        self._model = ModelExtras(self._baseline)

    def restore(self, *, is_early: bool = False) -> None:
        """Puts back what the checkpoint held. Until the next one, another call does so again.

        An early call is for code that must see the state before the data has been read up to its
        place. It says nothing, and leaves the random generators for that reading.
        """
        if not self._expected:
            return
        restoration = Restoration(self._baseline, Saved(self._saved), self._expected)
        restoration.apply(self._expected.values["length"] != self._length, not is_early)
        if is_early:
            return
        self._is_restored = True
        restoration.check_arrays()
        self._name_failures(restoration.failures)
        if paths := self._unsaid("setting", restoration.new_settings):
            report(False, f"settings have changed, so these come from the script: {listing(paths)}")

    def brings_back(self, path: str) -> bool:
        """Whether the checkpoint had all the attributes that training set on an object."""
        entry = self._expected and self._expected.values["objects"].get(path)
        return bool(entry and not entry["lost"])

    def expect(self, record: Record | None) -> None:
        """Takes the record that `restore` is to put back."""
        self._expected, self._is_restored = record, False

    def capture(self) -> Record | None:
        """A copy of it all, or None if there is nothing to save or to check."""
        if self._expected and not self._is_restored:
            return self._expected
        self._expected, survey = None, self._baseline.survey
        capture = Capture(self._baseline, Saved(self._saved), self._too_large)
        for known in survey.known.values():
            capture.add(known)
        record = capture.record(length=self._length, **clock_readings(self._baseline))
        self._name_unsavable(dict.fromkeys(survey.unreadable, "unreadable") | capture.unsavable)
        self._name_largest(record)
        return record if record.values["order"] or record.values["fingerprints"] else None

    def capture_model(self) -> Record | None:
        """A copy of the part that belongs with the weights, or None if there is none."""
        return self._model.capture(Saved(self._saved), length=self._length)

    def restore_model(self, record: Record | None) -> None:
        self._name_failures(self._model.restore(record, Saved(self._saved)))

    def _is_excluded(self, path: str) -> bool:
        return bool(self._excluded and self._excluded.fullmatch(path))

    def _name_unsavable(self, unsavable: Mapping[str, str]) -> None:
        if paths := self._unsaid("unsavable", unsavable):
            found = listing([f"{path} ({unsavable[path]})" for path in paths])
            warn(
                f"training changes these, and no checkpoint can hold them: {found}; a resume gets "
                "them as the script makes them, and if that does no harm, you can pass "
                f'`exclude=["{paths[0]}"]`'
            )

    def _name_largest(self, record: Record) -> None:
        sizes = collections.Counter[str]()
        for name, block in record.blocks.items():
            depth = 3 if name.startswith("callbacks.") else 2
            sizes[".".join(name.split(".")[:depth])] += len(block.data)
        for path in self._unsaid("large", (path for path in sizes if sizes[path] > _LARGE)):
            report(
                False,
                f"each checkpoint also holds {path}, which is {sizes[path] / 1e6:,.0f} MB; if a "
                f'resume does not need it, pass `exclude=["{path}"]`',
            )

    def _name_failures(self, failures: Mapping[str, str]) -> None:
        if paths := self._unsaid("failure", failures):
            found = listing([f"{path} ({failures[path]})" for path in paths])
            warn(
                f"these are not as they were saved, so the run is valid but not identical: {found}"
            )

    def _unsaid(self, topic: str, paths: Iterable[str]) -> list[str]:
        new = [path for path in paths if f"{topic} {path}" not in self._said]
        self._said.update(f"{topic} {path}" for path in new)
        return new


def by_class(callbacks: Iterable[object]) -> dict[str, Any]:
    """Callbacks as roots. Their paths stay the same when one of another class is added."""
    roots: dict[str, object] = {}
    counts = collections.Counter[str]()
    for callback in (each for each in callbacks if roles.may_hold_state(type(each))):
        name = type(callback).__name__
        # The best value of one metric says nothing of another.
        if type(monitor := getattr(callback, "__dict__", {}).get("monitor")) is str:
            name += f"({monitor.replace('.', '_')})"
        counts[name] += 1
        roots[f"callbacks.{name}{f'#{counts[name]}' if counts[name] > 1 else ''}"] = callback
    return roots


def _numbers(extent: object) -> str:
    """How long training is to go on. The extent also has live objects, such as the callbacks."""
    values = extent.values() if isinstance(extent, Mapping) else [extent]
    return repr([each for each in values if isinstance(each, int | float)])


def _pattern(exclude: Iterable[str]) -> re.Pattern[str] | None:
    """A name without a dot is left out wherever it is."""
    paths = [each for path in exclude for each in ([path] if "." in path else [path, f"*.{path}"])]
    patterns = (fnmatch.translate(path + below) for path in paths for below in ("", ".*"))
    return re.compile("|".join(patterns)) if paths else None
