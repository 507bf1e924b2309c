"""Saving figures and images. The trainer encodes them, and the plugin writes its own file."""

import os
from typing import Any

from .handle import ask, invoke, serves


@serves("matplotlib.Figure")
class _Figure:
    __slots__ = ()

    def savefig(self, fname: Any, *, format: str | None = None, **options: object) -> None:
        if format is None and _is_path(fname) and not _extension(fname):
            fname = f"{os.fspath(fname).rstrip('.')}.png"
        _write(fname, invoke(self, "savefig", format or _extension(fname) or "png", **options))


@serves("PIL.Image")
class _Image:
    __slots__ = ()

    def save(self, fp: Any, format: str | None = None, **options: object) -> None:
        _write(fp, invoke(self, "save", format or _extension(fp), **options))


def savefig(fname: Any, **options: object) -> None:
    ask("library", "matplotlib.pyplot.gcf")[1]().savefig(fname, **options)


def _is_path(target: object) -> bool:
    return isinstance(target, str | os.PathLike)


def _extension(target: Any) -> str:
    return str(os.path.splitext(target)[1][1:].lower()) if _is_path(target) else ""


def _write(target: Any, data: bytes) -> None:
    if not _is_path(target):
        target.write(data)
        return
    with open(target, "wb") as file:
        file.write(data)


vars(savefig)["grants"] = "compute", "files"
NAMES = {"matplotlib.pyplot.savefig": savefig}
