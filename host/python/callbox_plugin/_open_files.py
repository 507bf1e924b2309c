"""Keeps track of the files that a plugin has open, so that it can hold one from hook to hook.

What a hook writes must reach the host with that hook, and not when a buffer happens to fill. After
a resume, a file that the plugin has opened again must go on from where the checkpoint has it.
"""

import builtins
import contextlib
import errno
import functools
import io
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class _Opening:
    path: str | None
    options: dict[str, Any]
    is_placed: bool = False
    """Whether its position came from the state."""


_openings: weakref.WeakKeyDictionary[Any, _Opening] = weakref.WeakKeyDictionary()
writers: list[Callable[[], Any]] = []
"""Weak references to the files that may be open for writing. Every hook looks at this list."""

_lseek = os.lseek
_OPTIONS = ["mode", "buffering", "encoding", "errors", "newline"]


def track() -> None:
    """For the interpreter. It must come before the modules that keep a reference to `open`."""
    real = io.open

    @functools.wraps(real)
    def tracked(file: Any, *arguments: Any, **keywords: Any) -> Any:
        opened = real(file, *arguments, **keywords)
        given = dict(zip(_OPTIONS, arguments, strict=False)) | keywords
        is_plain = not isinstance(file, int) and not given.get("opener")
        path = os.path.abspath(os.fsdecode(file)) if is_plain else None
        options = {"mode": "r"} | {name: given[name] for name in _OPTIONS if name in given}
        _openings[opened] = _Opening(path, options)
        buffer = getattr(opened, "buffer", opened)
        raw = getattr(buffer, "raw", buffer)
        raw.seek = functools.partial(_seek_file, weakref.ref(raw))
        if opened.writable():
            if len(writers) >= 1024:
                flush()
            writers.append(weakref.ref(opened))
        return opened

    # Like the built-in function, it must not become a method where a class holds it.
    vars(io)["open"] = vars(builtins)["open"] = staticmethod(tracked)
    vars(os).update(dup=_duplicate, lseek=_seek)


def flush() -> None:
    """It runs after every hook, so for a file that is open it does nothing else."""
    for writer in writers:
        try:
            writer().flush()
        except (AttributeError, ValueError):
            if _is_open(writer()):
                raise
            writers[:] = [each for each in writers if _is_open(each())]
            return flush()


def move_to_ends() -> None:
    """For the files that were opened again after a resume, but are not in the state."""
    for writer in writers:
        if _is_open(file := writer()) and not _openings[file].is_placed and file.seekable():
            file.seek(0, os.SEEK_END)


def describe(file: Any) -> dict[str, Any] | None:
    """What it takes to open a file again, if that can be done."""
    for name in ["stdout", "stderr"]:
        if file is getattr(sys, name):
            return {"stream": name}
    opening = _openings.get(file)
    if opening and not _is_open(file):
        return {"path": opening.path, "position": None}
    if not opening or not opening.path or not os.path.isfile(opening.path):
        return None
    with contextlib.suppress(OSError):  # Text that is being iterated over has no position.
        if (position := file.tell()) < 2**63:
            return {"path": opening.path, "position": position, "options": opening.options}
    return None


def reopen(described: dict[str, Any], taken: list[Any]) -> Any:
    """Prefers a file that this attempt has opened already, since others may hold that too."""
    if "stream" in described:
        return getattr(sys, described["stream"])
    path, options = described["path"], described.get("options", {})
    if described["position"] is None:
        with io.StringIO() as file:
            _openings[file] = _Opening(path, options)
            return file
    live = [
        file
        for file, opening in _openings.items()
        if (opening.path, opening.options) == (path, options)
        and _is_open(file)
        and not any(file is other for other in taken)
    ]
    if not live:
        # The folder looks empty until the first hook, so the file is made if it seems missing.
        os.makedirs(os.path.dirname(path), exist_ok=True)
        live = [open(path, **options, opener=_without_truncating)]  # noqa: SIM115
    live[-1].seek(described["position"])
    _openings[live[-1]] = _Opening(path, options, is_placed=True)
    return live[-1]


def _without_truncating(path: str, flags: int) -> int:
    return os.open(path, flags & ~(os.O_TRUNC | os.O_EXCL) | os.O_CREAT)


def _seek(descriptor: int, position: int, whence: int, /) -> int:
    """After a seek to the very end, WASI's C library goes on reading and writing where it was."""
    if whence == os.SEEK_END:
        position, whence = os.fstat(descriptor).st_size + position, os.SEEK_SET
    return _lseek(descriptor, position, whence)


def _seek_file(raw: Callable[[], Any], position: int, whence: int = os.SEEK_SET, /) -> int:
    return _seek(raw().fileno(), position, whence)


def _duplicate(descriptor: int) -> int:
    """WASI has no `dup`, which NumPy uses on the files that it reads and writes. It sets the
    position of both descriptors itself, so the same file opened again will do."""
    for file, opening in _openings.items():
        if opening.path and _is_open(file) and file.fileno() == descriptor:
            return os.open(opening.path, os.O_RDWR if file.writable() else os.O_RDONLY)
    raise OSError(errno.ENOTSUP, "only a file that was opened by its name can be duplicated")


def _is_open(file: Any) -> bool:
    try:
        return file is not None and not file.closed
    except ValueError:  # The file has been detached from its buffer.
        return False
