"""Reads an iteration's index and metrics in one call to the host.

An iteration's hook is frequent, and most of its time would go to making the same names again.
"""

import struct

from . import _host


class PackedMetrics:
    def __init__(self) -> None:
        self._size, self._ending = -1, b""

    def read(self) -> tuple[int, dict[str, float]]:
        """The number of iterations finished in this epoch, and the metrics."""
        data = _host.functions["metrics.packed"]()
        if len(data) != self._size or not data.endswith(self._ending):
            self._places = [(n, at) for at, (n, _) in enumerate(_host.call("metrics.all"))]
            self._unpack = struct.Struct(f"<{len(self._places)}dQ").unpack_from
            self._size, self._ending = len(data), data[8 * len(self._places) + 8 :]
        numbers = self._unpack(data)
        return numbers[-1], {name: numbers[at] for name, at in self._places}
