"""The path to an iteration's hook, which is frequent enough for each call on the way to count.

The host packs the position and the metrics in the hook's one argument, as `on-packed-iteration` in
the WIT says. The interpreter takes that apart in C, and decodes the names only when they change.
"""

import struct
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from . import _host, _open_files

HOOKS = "iteration-begin", "iteration-end"

Metrics = dict[str, Any]
Runner = Callable[[bytes], None]


def pack(epoch: int, step: int, batch: int, metrics: Mapping[str, float]) -> bytes:
    """Does the host's part, for the test harness."""
    names = b"".join(name.encode() + b"\xff" for name in metrics)
    layout = f"<I{len(names)}s3Q{len(metrics)}d"
    return struct.pack(layout, len(names), names, epoch, step, batch, *metrics.values())


def position_in(packed: bytes) -> tuple[int, int]:
    return struct.unpack_from("<2Q", packed, len(_heading(packed)))


def runner(
    hook: str, methods: list[Callable[..., None]], add_metrics: Callable[[Metrics, Metrics], None]
) -> Runner:
    """If the methods change `logs`, `add_metrics` gets that and the metrics as they were."""
    # The host counts the iterations that are finished, and the one that is ending is among them.
    finished = int(hook == "iteration-end")
    method = methods[0] if len(methods) == 1 else partial(_call_all, methods)

    def note_changes(logs: Metrics, names: tuple[str, ...], values: tuple[float, ...]) -> None:
        if logs != (metrics := dict(zip(names, values, strict=True))):
            add_metrics(logs, metrics)

    def run_plainly(packed: bytes) -> None:
        heading, names = _names_in(packed)
        numbers = struct.unpack(f"<{len(heading)}x3Q{len(names)}d", packed)
        _host.position[0], values = numbers[:2], numbers[3:]
        logs = dict(zip(names, values, strict=True))
        method(numbers[2] - finished, logs)
        note_changes(logs, names, values)

    if not _host.speedups:
        return run_plainly
    shared = _host.position, _open_files.writers
    helpers = _names_in, note_changes, _open_files.flush, _host.fail
    run: Runner = _host.speedups.iteration_runner(method, finished, *shared, *helpers)
    return run


def _call_all(methods: list[Callable[..., None]], batch: int, logs: Metrics) -> None:
    for method in methods:
        method(batch, logs)


def _names_in(packed: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The heading, and the names in it."""
    heading = _heading(packed)
    return heading, tuple(sys.intern(name.decode()) for name in heading[4:].split(b"\xff")[:-1])


def _heading(packed: bytes) -> bytes:
    """The names and their length."""
    return packed[: 4 + int.from_bytes(packed[:4], "little")]
