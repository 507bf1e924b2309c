"""The path to an iteration's hook, which is frequent enough for each call on the way to count.

The host packs the position and the metrics in the hook's one argument, as `on-packed-iteration` in
the WIT says. The metrics' names are decoded only when they change.
"""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from . import _host, _open_files

HOOKS = "iteration-begin", "iteration-end"

Metrics = dict[str, Any]


def pack(epoch: int, step: int, batch: int, metrics: Mapping[str, float]) -> bytes:
    """Does the host's part, for the test harness."""
    names = b"".join(name.encode() + b"\xff" for name in metrics)
    layout = f"<I{len(names)}s3Q{len(metrics)}d"
    return struct.pack(layout, len(names), names, epoch, step, batch, *metrics.values())


def position_in(packed: bytes) -> tuple[int, int]:
    return struct.unpack_from("<2Q", packed, len(_heading(packed)))


def runner(
    hook: str, methods: list[Callable[..., None]], add_metrics: Callable[[Metrics, Metrics], None]
) -> Callable[[bytes], None]:
    """If the methods change `logs`, `add_metrics` gets that and the metrics as they were."""
    # The host counts the iterations that are finished, and the one that is ending is among them.
    finished = int(hook == "iteration-end")
    method = methods[0] if len(methods) == 1 else partial(_call_all, methods)
    position, writers = _host.position, _open_files.writers
    heading, unpack = b"no heading yet", struct.Struct("").unpack
    places: list[tuple[str, int]] = []
    metrics: Metrics = {}

    def learn_names(packed: bytes) -> None:
        nonlocal heading, unpack
        heading = _heading(packed)
        names = heading[4:].split(b"\xff")[:-1]
        unpack = struct.Struct(f"<{len(heading)}x3Q{len(names)}d").unpack
        places[:] = [(name.decode(), at) for at, name in enumerate(names, 3)]
        metrics.clear()

    def run(packed: bytes) -> None:
        # This is `attempt` written out, since one more call would add a tenth.
        try:
            if not packed.startswith(heading):
                learn_names(packed)
            position[0] = numbers = unpack(packed)
            for name, at in places:
                metrics[name] = numbers[at]
            logs = metrics.copy()
            method(numbers[2] - finished, logs)
            if logs != metrics:
                add_metrics(logs, metrics)
            if writers:
                _open_files.flush()
        except BaseException as error:
            _host.fail(error)

    return run


def _call_all(methods: list[Callable[..., None]], batch: int, logs: Metrics) -> None:
    for method in methods:
        method(batch, logs)


def _heading(packed: bytes) -> bytes:
    """The names and their length."""
    return packed[: 4 + int.from_bytes(packed[:4], "little")]
