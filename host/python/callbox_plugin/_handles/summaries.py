"""TensorBoard's writers. The trainer encodes each record, and the plugin writes its own file."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from .handle import ask, invoke, is_a, serves
from .wire import Refusal

# It has no time in it, so that every attempt adds to the same file.
_FILE = "events.out.tfevents.0.callbox"
_FRAME_BYTES = 16

_defaults: list[tuple[Any, object]] = []
"""The writers that `tf.summary` has been pointed at, each with its step. The last one counts."""


def _function(path: str) -> Any:
    return ask("library", path)[1]


def _append(folder: str, files: Mapping[str, bytes]) -> None:
    for inside, records in files.items():
        os.makedirs(os.path.join(folder, inside), exist_ok=True)
        with open(os.path.join(folder, inside, _FILE), "ab") as file:
            # The first record only gives the format's version.
            first = _FRAME_BYTES + int.from_bytes(records[:8], "little")
            file.write(records[first:] if file.tell() else records)


class _Unbuffered:
    def flush(self) -> None:
        pass

    close = flush


class _AlsoTheScripts(type):
    def __instancecheck__(cls, value: object) -> bool:
        kind = f"{vars(cls).get('_module', '').partition('.')[0]}.SummaryWriter"
        return super().__instancecheck__(value) or is_a(value, kind)


class SummaryWriter(_Unbuffered, metaclass=_AlsoTheScripts):
    """torch's."""

    grants = "compute", "files"
    _module = "torch.utils.tensorboard"

    def __init__(self, log_dir: Any = None, comment: str = "", **options: Any) -> None:
        if options.get("purge_step") is not None:
            raise Refusal("`purge_step` is not offered in the sandbox, where a resume needs none")
        self.log_dir = os.fspath(log_dir or options.get("logdir") or f"runs/events{comment}")

    def get_logdir(self) -> str:
        return str(self.log_dir)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("add_"):
            raise AttributeError(name)
        encode = _function(f"{self._module}.encode")
        return lambda *given, **options: _append(self.log_dir, encode(name, *given, **options))


class SummaryWriterX(SummaryWriter):
    """tensorboardX's."""

    _module = "tensorboardX"


class _Default:
    """A writer of TensorFlow's, whether the plugin's own or the script's."""

    __slots__ = ()

    @contextlib.contextmanager
    def as_default(self, step: object = None) -> Iterator[Self]:
        _defaults.append(entry := (self, step))
        try:
            yield self
        finally:
            _defaults[:] = [each for each in _defaults if each is not entry]

    def set_as_default(self, step: object = None) -> None:
        _defaults[-1:] = [(self, step)]


serves("tensorflow.SummaryWriter")(_Default)


class FileWriter(_Default, _Unbuffered):
    def __init__(self, folder: str) -> None:
        self.folder = folder


def create_file_writer(logdir: Any, *_: object, **__: object) -> FileWriter:
    """Its other arguments are about buffers and the file's name."""
    return FileWriter(os.fspath(logdir))


def _summary(kind: str) -> Callable[..., bool]:
    def write(name: str, data: object, step: object = None, **options: object) -> bool:
        writer, usual_step = _defaults[-1] if _defaults else (None, None)
        summary = kind, name, data, usual_step if step is None else step
        if isinstance(writer, FileWriter):
            _append(writer.folder, _function("tensorflow.summary.encode")(*summary, **options))
            return True
        if writer is None:
            return bool(_function("tensorflow.summary.summarize")(*summary, **options))
        return bool(invoke(writer, "summarize", *summary, **options))

    return write


def flush(writer: Any = None) -> None:
    if writer is not None:
        writer.flush()


vars(create_file_writer)["grants"] = SummaryWriter.grants
NAMES = {
    "tensorboardX.SummaryWriter": SummaryWriterX,
    "tensorflow.summary.create_file_writer": create_file_writer,
    "tensorflow.summary.flush": flush,
    "torch.utils.tensorboard.SummaryWriter": SummaryWriter,
    **{f"tensorflow.summary.{it}": _summary(it) for it in ("histogram", "image", "scalar", "text")},
}
