"""Readings of clocks, which mean nothing to the next attempt unless they are moved."""

from __future__ import annotations

import collections
import datetime
import time
from typing import Any

Readings = dict[str, float]
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "time_ns", "monotonic_ns")
_SET_UP_SECONDS = 3600


def read() -> Readings:
    return {name: getattr(time, name)() for name in _CLOCKS}


def was_read_between(value: object, start: Readings, end: Readings) -> bool:
    clocks = ("time", "monotonic", "perf_counter")
    return type(value) is float and any(start[each] <= value <= end[each] for each in clocks)


def is_recent(value: object, start: Readings) -> bool:
    """Whether it is a time of day in this attempt. Other clocks' readings look like any number."""
    return type(value) is float and start["time"] - _SET_UP_SECONDS <= value <= time.time()


def moved(value: Any, then: Readings, now: Readings) -> Any:
    """A reading, as if no time had passed between `then` and `now`."""
    if type(value) in (list, collections.deque):
        for index, each in enumerate(list(value)):
            value[index] = moved(each, then, now)
    elif isinstance(value, datetime.datetime):
        return value + datetime.timedelta(seconds=now["time"] - then["time"])
    elif type(value) in (int, float) and value > 0:
        clock = _clock_of(value, then)
        return type(value)(value - then[clock] + now[clock])
    return value


def restarted(value: Any, began_at: Readings, saved_at: Readings, now: Readings) -> Any:
    """A reading, as if the attempt that took it were beginning now."""
    if isinstance(value, datetime.datetime):
        is_deadline = value.timestamp() > saved_at["time"]
        return moved(value, began_at, now) if is_deadline else datetime.datetime.now(value.tzinfo)
    if type(value) not in (int, float) or value <= 0:
        return moved(value, saved_at, now)
    clock = _clock_of(value, saved_at)
    start = began_at[clock] if value > saved_at[clock] else value
    return type(value)(value - start + now[clock])


def _clock_of(value: float, then: Readings) -> str:
    return min(_CLOCKS, key=lambda name: abs(then[name] - value))
