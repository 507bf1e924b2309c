"""Progress bars. tqdm runs in the sandbox, from its source, and sends each line to be drawn."""

from __future__ import annotations

import weakref
from typing import Any

from ..rules import InRole, Kind, Refused, Table, call

_MOST_LINES = 16
_WIDEST = 200


class _Line:
    """It is drawn by a real bar, so that it takes its place among the trainer's own."""

    def __init__(self, plugin: str) -> None:
        self.plugin = plugin
        self.bar: Any = None


_lines: weakref.WeakSet[_Line] = weakref.WeakSet()
"""Those of every plugin, since the process has one terminal."""


def _open(session: Any) -> InRole:
    return InRole(_Line(session.name), "tqdm.Line")


def _show(_: object, line: _Line, text: str) -> None:
    # As with all that a plugin prints, the text is under its name and has no control characters.
    shown = "".join(each if each.isprintable() else " " for each in text[:_WIDEST])
    if line.bar is None:
        from tqdm import tqdm

        if sum(each.plugin == line.plugin for each in _lines) >= _MOST_LINES:
            raise Refused(f"a plugin can show only {_MOST_LINES} progress bars at once")
        line.bar = tqdm(desc=f"[{line.plugin}] {shown}", bar_format="{desc}")
        _lines.add(line)
    else:
        line.bar.set_description_str(f"[{line.plugin}] {shown}")


def _close(_: object, line: _Line, leave: bool) -> None:
    if line.bar is not None:
        line.bar.leave = bool(leave)
        line.bar.close()
    line.bar = None
    _lines.discard(line)


TABLE = Table(
    names=[call("tqdm", "open_line", run=_open)],
    kinds=[
        Kind("Line", [call("", "show", run=_show, is_output=True), call("", "close", run=_close)])
    ],
    sources="tqdm.tqdm tqdm.trange tqdm.auto tqdm.autonotebook tqdm.std",
)
