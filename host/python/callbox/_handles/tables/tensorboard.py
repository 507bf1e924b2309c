"""The `SummaryWriter` of torch and of tensorboardX."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..rules import Kind, Refused, Table, call
from . import logged

_MOST_BINS = 10_000
_HISTOGRAM_BYTES = 4096
_VALUES = """tag main_tag global_step walltime scalar_value tag_scalar_dict text_string img_tensor
dataformats figure close values bins"""


def _add(session: Any, add: Any, _: object, arguments: Sequence[Any], options: Any) -> None:
    if session.is_repeating:
        return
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


_ADDING = """add_scalar add_scalars add_text add_image add_images add_figure add_histogram"""
WRITER = Kind(
    "SummaryWriter",
    [
        call("", _ADDING, logged.GRANT, keywords=_VALUES, positional=4, through=_add),
        call("", "flush", logged.GRANT),
    ],
    is_lasting=True,
    is_handed=True,
)
TABLE = Table(kinds=[WRITER])
