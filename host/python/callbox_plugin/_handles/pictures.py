"""Saving pictures, tables and tensors. The trainer encodes them, and the plugin writes the file."""

import os
from typing import Any

from .handle import ask, invoke, serves
from .wire import Refusal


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


@serves("pandas.DataFrame")
@serves("pandas.Series")
class _Table:
    __slots__ = ()

    def to_csv(
        self,
        path_or_buf: Any = None,
        *,
        mode: str = "w",
        encoding: str = "utf-8",
        **options: object,
    ) -> Any:
        text = invoke(self, "to_csv", **options)
        if path_or_buf is None:
            return text
        if not _is_path(path_or_buf):
            path_or_buf.write(text)
        elif _extension(path_or_buf) in ("bz2", "gz", "tar", "xz", "zip", "zst"):
            raise Refusal("`to_csv` does not compress in the sandbox; end the name with .csv")
        else:
            with open(path_or_buf, mode, encoding=encoding, newline="") as file:
                file.write(text)
        return None


def save_tensors(obj: object, f: Any) -> None:
    _write(f, ask("library", "torch.save")[1](obj))


def save_image(tensor: object, fp: Any, format: str | None = None, **options: object) -> None:
    format = (format or _extension(fp)).lower().replace("jpg", "jpeg")
    _write(fp, ask("library", "torchvision.utils.save_image")[1](tensor, format, **options))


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


NAMES = {
    "matplotlib.pyplot.savefig": savefig,
    "torch.save": save_tensors,
    "torchvision.utils.save_image": save_image,
}
for _saver in NAMES.values():
    vars(_saver)["grants"] = "compute", "files"
