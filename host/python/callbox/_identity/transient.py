"""Values that belong to this launch, and that the next launch of the script will not repeat.

They are the time at which it runs, as in `out/2027-01-02_06-44-18`, and a job's temporary folder.
An earlier time is left alone, since it may name a pretrained model.
"""

from __future__ import annotations

import calendar
import functools
import os
import re
import time

from .._secrets import without_secrets

_IMPORTED = time.time()
# A shell may read the clock for an argument a moment before it starts Python.
_SLACK = 10.0
_DATE = r"(?P<year>20\d\d)[-_./]?(?P<month>\d\d)[-_./]?(?P<day>\d\d)"
_TIME = r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)(?:[-_.:m]?(?P<second>\d\d)(?:[._]\d{3,6})?)?"
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
# The second form is that of TensorBoard's folders, as in `Jan02_06-44-18`.
_STAMPS = (
    rf"{_DATE}[-_./T ]?{_TIME}",
    rf"(?P<month>{'|'.join(_MONTHS)})(?P<day>\d\d)_{_TIME}",
)
_SECONDS = r"(?<!\d)(\d{10})(?:\.\d+|\d{3})?(?!\d)"


def steady_text(text: str) -> str:
    """The text with a fixed word in the place of each thing that belongs to this launch."""
    text = without_secrets("", text) or ""
    for folder in temporary_folders():
        if text.startswith(folder):
            text = f"$TMPDIR/{text[len(folder) :]}"
    if not re.search(r"\d\d", text):
        return text
    for pattern in _STAMPS:
        text = re.sub(pattern, lambda found: "$NOW" if _is_stamp(found) else found[0], text)
    return re.sub(_SECONDS, lambda found: "$NOW" if _is_now(int(found[1])) else found[0], text)


def is_clock_reading(number: float) -> bool:
    """Whether `time.time` or `time.perf_counter` gave it to this process."""
    if _is_now(number):
        return True
    # Soon after a boot, the second clock is in the range of ordinary settings, which are rounder.
    is_fine_grained = isinstance(number, float) and number > 1 and round(number, 5) != number
    return is_fine_grained and _is_now(number - time.perf_counter() + time.time())


def temporary_folders() -> list[str]:
    folders = (os.environ.get(name, "").rstrip("/") for name in ("SLURM_TMPDIR", "TMPDIR"))
    return [f"{folder}/" for folder in folders if folder not in ("", "/tmp")]


def _is_stamp(found: re.Match[str]) -> bool:
    parts = {"year": time.localtime().tm_year, **found.groupdict()}
    if parts["month"] in _MONTHS:
        parts["month"] = _MONTHS.index(found["month"]) + 1
    units = "year", "month", "day", "hour", "minute", "second"
    year, month, day, hour, minute, second = (int(parts[unit] or 0) for unit in units)
    if not 1 <= month <= 12:
        return False
    moment = year, month, day, hour, minute, second, 0, 0, -1
    precision = 0 if found["second"] else 60
    return any(_is_now(read(moment), precision) for read in (time.mktime, calendar.timegm))


def _is_now(seconds: float, precision: float = 0) -> bool:
    return _started() - _SLACK - precision <= seconds <= time.time() + 1


@functools.cache
def _started() -> float:
    """When this process started."""
    try:
        with open("/proc/self/stat") as file:
            ticks = int(file.read().rpartition(")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, AttributeError, ValueError, IndexError):
        return _IMPORTED
    return min(time.time() - age, _IMPORTED)
