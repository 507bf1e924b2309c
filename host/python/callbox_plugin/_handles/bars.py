"""tqdm, from its installed source. A plugin has no terminal, so the trainer draws each line."""

import io
import re
from typing import Any

from .handle import ask
from .sources import Installed

PATHS = {
    f"tqdm.{module}{name}"
    for module in ("", "auto.", "autonotebook.", "std.")
    for name in ("tqdm", "trange")
}
_WIDTH = 100
_SETTINGS = "desc total leave disable unit unit_scale bar_format mininterval postfix"


class _Nowhere(io.TextIOBase):
    encoding = "utf-8"

    def write(self, text: str) -> int:
        return len(text)


def _open_line() -> Any:
    return ask("library", "tqdm.open_line")[1]()


_redrawn: list[Any] = []
"""Holds the line that `redraw` has open."""


def redraw(text: str) -> None:
    """Shows a bar that draws itself with a terminal's codes, as Keras's does. Prints its end."""
    shown = re.sub(r"\x1b\[\d*m|[\b\r]", "", text).strip()
    if not text.endswith("\n"):
        _redrawn[:] = _redrawn or [_open_line()]
        _redrawn[0].show(shown)
        return
    if _redrawn:
        _redrawn.pop().close(False)
    print(shown)


def find(path: str, sources: Installed) -> Any:
    kind = globals().get("tqdm") or _define(sources)
    return (
        kind if path.endswith(".tqdm") else lambda *span, **options: kind(range(*span), **options)
    )


def __getattr__(name: str) -> Any:
    """A checkpoint names the class, which a new attempt may not have needed yet."""
    if name != "tqdm":
        raise AttributeError(name)
    from .libraries import Importer

    return Importer().find("tqdm.tqdm")


def _define(sources: Installed) -> Any:
    base = sources.member("tqdm.std.tqdm")

    class tqdm(base):  # type: ignore[misc,valid-type]
        __qualname__ = "tqdm"
        monitor_interval = 0
        _line: Any = None

        def __init__(self, *arguments: Any, **options: Any) -> None:
            fixed = {"file": _Nowhere(), "dynamic_ncols": False, "position": None}
            super().__init__(*arguments, **{"ncols": _WIDTH, **options, **fixed})

        def display(self, msg: str | None = None, pos: object = None) -> bool:
            if msg != "":
                self._line = self._line or _open_line()
                self._line.show(str(self) if msg is None else msg)
            return True

        def close(self) -> None:
            super().close()
            if self._line is not None:
                self._line.close(self.leave is not False)
            self._line = None

        def __del__(self) -> None:
            """The trainer closes a line whose handle is released."""

        def __reduce__(self) -> tuple[Any, ...]:
            """A resume makes a new bar, which counts on."""
            settings = {
                name: getattr(self, name) for name in _SETTINGS.split() if name in vars(self)
            }
            return restored, (type(self), {**settings, "initial": self.n})

    globals()["tqdm"] = tqdm
    return tqdm


def restored(kind: Any, settings: dict[str, Any]) -> Any:
    """It is not drawn until its next update."""
    return kind(**settings, delay=1e-9)
