"""The path to an iteration's hook, which is frequent enough for each call on the way to count.

It reads the index and the metrics in one call to the host, and makes their names only when they
change.
"""

import struct
from collections.abc import Callable
from typing import Any

from . import _host

HOOKS = "iteration-begin", "iteration-end"


def runner(
    hook: str, methods: list[Callable[..., None]], add_metrics: Callable[[dict[str, Any]], None]
) -> Callable[[int, int], None]:
    """`add_metrics` gets any names that the methods have added to `logs`."""
    # The host counts the iterations that are finished, and the one that is ending is among them.
    position, finished = _host.position, int(hook == "iteration-end")
    size, ending, unpack = -1, b"", struct.Struct("").unpack_from
    places: list[tuple[str, int]] = []

    def run(epoch: int, step: int) -> None:
        nonlocal size, ending, unpack, places
        position[0], position[1] = epoch, step
        data = _host.functions["metrics.packed"]()
        if len(data) != size or not data.endswith(ending):
            names = [name for name, _ in _host.call("metrics.all")]
            places = list({name: at for at, name in enumerate(names)}.items())
            unpack = struct.Struct(f"<{len(names)}dQ").unpack_from
            size, ending = len(data), data[8 * len(names) + 8 :]
        numbers = unpack(data)
        logs = {name: numbers[at] for name, at in places}
        for method in methods:
            method(numbers[-1] - finished, logs)
        if len(logs) > len(places):
            known = dict(places)
            add_metrics({name: value for name, value in logs.items() if name not in known})

    return run
