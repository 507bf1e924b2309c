"""Keeps a look for a file outside the sandbox from being answered with a quiet "no".

WASI says that there is no such file, and `os.path.exists`, `glob` and `os.walk` hide any OSError.
A callback that waits for a stop file would then never see it.
"""

import builtins
import errno
import functools
import io
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ._handles import Refusal, wire

TO_SEE_THE_JOBS_FILES = (
    "to look at the job's files, take a function of the script as a setting; to end the job from "
    "outside, use `callbox stop`"
)
INSTEAD = f"give a relative path, which is in the plugin's folder; {TO_SEE_THE_JOBS_FILES}"

_HIDE_ERRORS = ("genericpath", "posixpath", "glob", "os")
_PASS_ERRORS_ON = ("pathlib", "callbox_plugin.native._saved")


def guard(is_own: Callable[[str], bool], *reachable: str) -> None:
    """For the interpreter. `is_own` says whether a source file is the plugin's.

    The standard library and other packages look for optional files, and must go on finding none.
    """

    def guarded(real: Any) -> Any:
        @functools.wraps(real)
        def look(*arguments: Any, **keywords: Any) -> Any:
            try:
                answer = real(*arguments, **keywords)
            except OSError:
                check(*arguments[:1], is_hidden=False)
                raise
            if answer is False:  # This is how `os.access` fails.
                check(*arguments[:1], is_hidden=True)
            return answer

        return look

    def check(path: object = ".", *, is_hidden: bool) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.fsdecode(path)
        if not _is_outside(path, reachable):
            return
        asker, is_hidden_on_the_way = _asker(sys._getframe(2))
        if not (asker and is_own(asker.f_code.co_filename)):
            return
        # A `Plugin` is promised an OSError, but a framework's callback would misread one.
        if is_hidden or is_hidden_on_the_way or wire.denial is Refusal:
            raise Refusal(f"{path!r} is a path that the sandbox cannot reach; {INSTEAD}") from None
        raise PermissionError(errno.EACCES, "Outside the plugin's folder", path) from None

    for name in ("access", "listdir", "lstat", "scandir", "stat"):
        setattr(os, name, guarded(getattr(os, name)))
    # Like the built-in function, it must not become a method where a class holds it.
    vars(io)["open"] = vars(builtins)["open"] = staticmethod(guarded(io.open))


def _is_outside(path: str, reachable: tuple[str, ...]) -> bool:
    # The sandbox has no home folder, so `expanduser` leaves the tilde.
    if path.startswith("~/") or "://" in path:
        return True
    whole = os.path.abspath(path)
    return not any(f"{whole}/".startswith(f"{folder}/") for folder in reachable)


def _asker(frame: FrameType | None) -> tuple[FrameType | None, bool]:
    """The frame that wants the answer, and whether an OSError could be hidden from it."""
    is_hidden = False
    # `realpath` only follows links, and gives the same path whether or not a file is there.
    while frame and frame.f_code.co_name != "realpath":
        module = str(frame.f_globals.get("__name__"))
        is_hidden |= module in _HIDE_ERRORS
        if module not in _HIDE_ERRORS and not module.startswith(_PASS_ERRORS_ON):
            return frame, is_hidden
        frame = frame.f_back
    return None, False
