"""TensorBoard's writers: the `SummaryWriter` of torch and of tensorboardX, and `tf.summary`.

A plugin may add to a writer of the script's. For a writer of its own, a real one encodes each
record in a scratch folder, and the plugin appends the bytes to a file in its own folder.
"""

from __future__ import annotations

import contextlib
import importlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..rules import Kind, Refused, Row, Table, call
from . import logged

if TYPE_CHECKING:
    from ..session import Session

_MOST_BINS = 10_000
_HISTOGRAM_BYTES = 4096
_ADDING = "add_scalar add_scalars add_text add_image add_images add_figure add_histogram"
_VALUES = """tag main_tag global_step walltime scalar_value tag_scalar_dict text_string img_tensor
dataformats figure close values bins"""
_SUMMARIES = "scalar image histogram text"
_OF_A_SUMMARY = "name data step description max_outputs buckets"


def _add(session: Session, add: Any, _: object, arguments: Sequence[Any], options: Any) -> None:
    logged.check_name(arguments[0] if arguments else options.get("tag", options.get("main_tag")))
    values = [*arguments[1:], *(each for name, each in options.items() if "tag" not in name)]
    if add.__name__ != "add_text":
        # Both libraries look a text up as the name of a Caffe2 blob.
        logged.check_pixels(values[:1])
    if add.__name__ == "add_histogram":
        bins = options.get("bins", arguments[3] if len(arguments) > 3 else "tensorflow")
        if bins != "tensorflow" and not (type(bins) is int and bins <= _MOST_BINS):
            raise Refused(f"`bins` must be a number up to {_MOST_BINS}, or be left out")
        session.budget.spend_disk(_HISTOGRAM_BYTES)
    else:
        logged.spend(session, [values, options.get("tag_scalar_dict")])
    add(*arguments, **options)


def _summarize(
    session: Session, kind: str, name: str, data: Any, step: Any = None, **options: Any
) -> bool:
    """Writes to whichever writer is TensorFlow's default."""
    import tensorflow

    logged.check_name(name)
    if kind not in _SUMMARIES.split() or not 0 <= (options.get("buckets") or 0) <= _MOST_BINS:
        raise Refused("that summary is not offered in the sandbox")
    logged.spend(session, [options.get("description"), data if kind != "histogram" else None])
    return bool(getattr(tensorflow.summary, kind)(name, data, step=step, **options))


def _summarize_in(session: Session, writer: Any, *summary: Any, **options: Any) -> bool:
    with writer.as_default():
        return _summarize(session, *summary, **options)


def _encoded(write: Callable[[str], object]) -> dict[str, bytes]:
    """The event files that a function leaves in a folder, each by the subfolder that it is in."""
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        files = sorted(Path(folder).rglob("*tfevents*"))
        return {each.parent.relative_to(folder).as_posix(): each.read_bytes() for each in files}


def _encode_summary(session: Session, *summary: Any, **options: Any) -> dict[str, bytes]:
    import tensorflow

    def write(folder: str) -> None:
        with contextlib.closing(tensorflow.summary.create_file_writer(folder)) as writer:
            _summarize_in(session, writer, *summary, **options)

    return _encoded(write)


def encoding(module: str) -> Row:
    """The row through which a plugin's own `SummaryWriter` of that module gets its records."""

    def encode(session: Session, method: str, *arguments: Any, **options: Any) -> dict[str, bytes]:
        if method not in _ADDING.split():
            raise Refused(f"`SummaryWriter.{str(method)[:100]}` is not offered in the sandbox")

        def write(folder: str) -> None:
            with importlib.import_module(module).SummaryWriter(folder) as writer:
                _add(session, getattr(writer, method), None, arguments, options)

        return _encoded(write)

    return call(module, "encode", "compute", keywords=_VALUES, positional=5, run=encode)


_SUMMARIZING: dict[str, Any] = {"keywords": _OF_A_SUMMARY, "positional": 4}
_TO_THE_SCRIPTS: dict[str, Any] = {**_SUMMARIZING, "is_output": True}
SUMMARY_NAMES = [
    call("tensorflow.summary", "encode", "compute", run=_encode_summary, **_SUMMARIZING),
    call("tensorflow.summary", "summarize", logged.GRANT, run=_summarize, **_TO_THE_SCRIPTS),
]
SUMMARY_WRITER = Kind(
    "SummaryWriter",
    [
        call("", "summarize", logged.GRANT, run=_summarize_in, **_TO_THE_SCRIPTS),
        call("", "flush", logged.GRANT, positional=0),
    ],
    is_lasting=True,
    is_handed=True,
)
WRITER = Kind(
    "SummaryWriter",
    [
        call(
            "", _ADDING, logged.GRANT, keywords=_VALUES, positional=4, through=_add, is_output=True
        ),
        call("", "flush", logged.GRANT),
    ],
    is_lasting=True,
    is_handed=True,
)
TABLE = Table(names=[encoding("tensorboardX")], kinds=[WRITER])
