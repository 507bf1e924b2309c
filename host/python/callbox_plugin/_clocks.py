"""Leaves the time that a run was down out of a plugin's durations, so that its rates stay right.

The monotonic clocks simply go on from their reading at the checkpoint. The wall clock must stay
true, so instead a saved reading of it comes back as a value that knows how long the run has been
down since, and leaves that out when it takes part in a subtraction.
"""

import functools
import time
import timeit
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

_SET_UP_SECONDS = 300
"""How much earlier than its `__init__` a plugin's top level may have read the clock."""


class _Monotonic:
    def __init__(self) -> None:
        self.read = time.monotonic
        self.offset = 0.0
        self.is_used = False


_monotonic = _Monotonic()


def track() -> None:
    """For the interpreter. Modules that were imported earlier keep the real clocks."""

    def continued(real: Callable[[], Any], unit: Callable[[float], Any]) -> Any:
        @functools.wraps(real)
        def read() -> Any:
            _monotonic.is_used = True
            return real() + unit(_monotonic.offset)

        # Like the built-in function, it must not become a method where a class holds it.
        return staticmethod(read)

    for name in ["monotonic", "perf_counter"]:
        setattr(time, name, continued(getattr(time, name), float))
        setattr(time, f"{name}_ns", continued(getattr(time, f"{name}_ns"), lambda s: int(s * 1e9)))
    vars(timeit)["default_timer"] = time.perf_counter


class Clocks:
    """The times at which a plugin's run has been down."""

    def __init__(self) -> None:
        self._since = time.time() - _SET_UP_SECONDS
        self._pauses: list[list[float]] = []

    def span(self) -> tuple[float, float]:
        """The range in which a number may be a reading of the wall clock."""
        return self._since, time.time()

    def holds_reading(self, encoded: Any) -> bool:
        """Whether a stored value has a time in it that lies within the run."""
        since, now = self.span()

        def search(value: Any) -> bool:
            if type(value) is not dict:
                is_reading = type(value) is float and since <= value <= now
                return is_reading or (type(value) is list and any(map(search, value)))
            if (parts := value.get("__object__", {})).get("type") == "datetime":
                return search(_seconds(datetime.fromisoformat(parts["text"])))
            return any(map(search, value.values()))

        return search(encoded)

    def snapshot(self, values: list[Any]) -> dict[str, Any]:
        """What has to be stored beside these values. For most plugins that is nothing."""
        stored: dict[str, Any] = {}
        if _monotonic.is_used:
            stored["monotonic"] = _monotonic.read() + _monotonic.offset
        if self.holds_reading(values):
            stored.update(since=self._since, pauses=self._pauses, now=time.time())
        return stored

    def restore(self, stored: dict[str, Any]) -> None:
        if "monotonic" in stored:
            _monotonic.is_used = True
            _monotonic.offset = max(0.0, stored["monotonic"] - _monotonic.read())
        if "now" in stored:
            self._since = stored["since"]
            self._pauses = [*stored["pauses"], [stored["now"], max(stored["now"], time.time())]]

    def revive(self, value: Any) -> Any:
        """Gives a restored reading of the wall clock its downtime, and passes on anything else."""
        if not self._pauses or type(value) not in (float, datetime):
            return value
        seconds = value if type(value) is float else _seconds(value)
        downtime = sum(end - start for start, end in self._pauses if start >= seconds)
        if not downtime or seconds < self._since:
            return value
        reading = Seconds(value) if type(value) is float else _as_kind(_DateTime, value)
        reading.downtime = downtime
        return reading


class Seconds(float):
    """A value of `time.time()` from an earlier attempt."""

    downtime = 0.0

    def __sub__(self, other: float) -> float:
        return _between(other, self) if _is_time(other) else float(self) - other

    def __rsub__(self, other: float) -> float:
        return _between(self, other) if _is_time(other) else other - float(self)


class _DateTime(datetime):
    """A value of `datetime.now()` from an earlier attempt."""

    downtime = 0.0

    def __sub__(self, other: Any) -> Any:
        difference = plain(self) - plain(other)
        if not isinstance(other, datetime):
            return difference
        return difference - timedelta(seconds=_downtime(other) - self.downtime)

    def __rsub__(self, other: Any) -> Any:
        return other - plain(self) - timedelta(seconds=self.downtime)

    def __repr__(self) -> str:
        return repr(plain(self))


READINGS = Seconds, _DateTime


def plain(value: Any) -> Any:
    """A reading without its downtime."""
    if type(value) not in READINGS:
        return value
    return float(value) if isinstance(value, float) else _as_kind(datetime, value)


def _is_time(value: object) -> bool:
    """Tells another reading from a duration, which is far smaller."""
    return isinstance(value, int | float) and value > 1e9


def _between(start: float, end: float) -> float:
    return float(end) - float(start) - (_downtime(start) - _downtime(end))


def _downtime(reading: object) -> float:
    return getattr(reading, "downtime", 0.0)


def _seconds(moment: datetime) -> float:
    # The clock cannot have given an earlier one, which may have no timestamp.
    return moment.timestamp() if 2000 < moment.year < 9999 else 0.0


def _as_kind(kind: Any, moment: datetime) -> Any:
    return kind.combine(moment.date(), moment.timetz())
