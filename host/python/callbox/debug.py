"""Reading what the `debug` plugin recorded."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy

from ._errors import DataError, UsageError

__all__ = ["Recording", "read"]

_FILE = "tensors.jsonl"
_VALUES = re.compile(rb', ?"values": ?\[')
"""Where a line's last field begins. Inside a name, the quotes would be escaped."""


class Recording:
    """Tensors by name and step. A step is an epoch or a boosting round, from 0."""

    def __init__(self, file: Path) -> None:
        self._file = file
        # Parsing the values is nearly all of the work, so a line is kept as it is until it is used.
        self._tensors: dict[str, dict[int, tuple[int, bytes]]] = {}
        with file.open("rb", buffering=1 << 20) as lines:
            for number, line in enumerate(lines, 1):
                # The last line may still be on its way.
                if line.endswith(b"\n"):
                    self._add(number, line)

    def names(self, pattern: str = "") -> list[str]:
        """The names of the tensors, or of those that a regular expression is found in."""
        return sorted(name for name in self._tensors if re.search(pattern, name))

    def steps(self, name: str | None = None) -> list[int]:
        """The steps at which a tensor was recorded, or at which any was."""
        tensors = self._tensors.values() if name is None else [self._by_step(name)]
        return sorted({step for tensor in tensors for step in tensor})

    def value(self, name: str, step: int | None = None) -> Any:
        """A tensor as a NumPy array, by default at its last step."""
        by_step = self._by_step(name)
        if step is not None and step not in by_step:
            raise KeyError(f"{name!r} was recorded at steps {self.steps(name)}, not at {step}")
        number, line = by_step[max(by_step) if step is None else step]
        with self._reading(number):
            entry = json.loads(line, object_hook=_float)
            return numpy.array(entry["values"], entry["dtype"]).reshape(entry["shape"])

    def _by_step(self, name: str) -> dict[int, tuple[int, bytes]]:
        if name not in self._tensors:
            raise KeyError(f"no tensor is named {name!r}; see `names()`")
        return self._tensors[name]

    def _add(self, number: int, line: bytes) -> None:
        with self._reading(number):
            values = _VALUES.search(line) if line[-4:].rstrip().endswith(b"]}") else None
            entry = json.loads(line[: values.start()] + b"}" if values else line)
            if entry["format"] != 1:
                raise ValueError("a newer callbox wrote it")
            self._tensors.setdefault(entry["name"], {})[entry["step"]] = number, line

    @contextlib.contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError) as error:
            raise DataError(f"cannot read line {number} of {self._file}: {error}") from None


def read(dir: str | PathLike[str]) -> Recording:
    """Reads a `debug` plugin's folder, or a run folder that has one such plugin."""
    folder = Path(dir).expanduser()
    files = [*folder.glob(_FILE)] or [*folder.glob(f"*/{_FILE}")]
    if len(files) != 1:
        raise UsageError(f"{folder} has {len(files)} recordings; give a `debug` plugin's folder")
    return Recording(files[0])


def _float(entries: dict[str, Any]) -> object:
    return float(entries["$float"].split(":")[0]) if "$float" in entries else entries
