"""Timing, and the rows of the table."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
MEMORY = Path("/dev/shm")
"""A tmpfs, where a sync costs nothing."""
DISK = TARGET
MB = 1e6
LINEAR = 11
"""Exactly linear work on ten times the input measures a little to either side of 10."""


@contextmanager
def scratch(place: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=place, prefix="callbox-bench-") as folder:
        yield Path(folder)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def command(*arguments: str | Path) -> float:
    """The time that the `callbox` command takes, Python's start included."""
    line = [Path(sys.executable).with_name("callbox"), *arguments]
    return seconds(lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True))


def interleave(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """Each side's median. They take turns, so that a busy spell falls on all, after a warm-up."""
    figures: list[list[float]] = [[] for _ in sides]
    for number in range(rounds + 1):
        for index in sorted(range(len(sides)), reverse=number % 2 == 1):
            figures[index].append(sides[index]())
    return [statistics.median(each[1:]) for each in figures]


def resident(kind: str = "VmRSS") -> int:
    found = re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def extra_memory(work: Callable[[], object]) -> int:
    """How far the peak during `work` is above the memory in use before it."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident()
    work()
    return resident("VmHWM") - before


def duration(time: float) -> str:
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    name, size = next((unit for unit in units if time >= unit[1]), units[-1])
    return f"{float(f'{time / size:.3g}'):g} {name}"


def row(work: str, ours: str, peer: str, theirs: str, result: str, target: str, met: bool) -> None:
    verdict = target and f"{target}: {'met' if met else '**missed**'}"
    print(json.dumps([work, ours, peer, theirs, result, verdict]), flush=True)


def slower(work: str, ours: float, peer: str, theirs: float, at_most: float | None = None) -> None:
    ratio, target = ours / theirs, f"at most {at_most:g}×" if at_most else ""
    met = ratio <= (at_most or 0)
    row(work, duration(ours), peer, duration(theirs), f"{ratio:.2f}× the time", target, met)


def faster(work: str, ours: float, peer: str, theirs: float, at_least: float | None = None) -> None:
    ratio, target = theirs / ours, f"at least {at_least:g}×" if at_least else ""
    met = ratio >= (at_least or 0)
    row(work, duration(ours), peer, duration(theirs), f"{ratio:.2f}× as fast", target, met)


def memory(work: str, size: float, at_most: float | None = None) -> None:
    target = f"at most {at_most / MB:g} MB" if at_most else ""
    row(work, f"{size / MB:.1f} MB", "", "", "", target, size <= (at_most or 0))
