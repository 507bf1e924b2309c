"""Checks what a plugin sends to a logger or a tracker. Some of those make a file's name of a key,
and take a text for the path of a file to upload."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from ..rules import Refused

GRANT = "metrics|tracker"
_NAME = re.compile(r"(?!/)(?!.*\.\.)[^\\\x00-\x1f]{1,250}")
_RECORD_BYTES = 64


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise Refused(f"{str(name)[:50]!r} cannot name something that is logged")


def spend(session: Any, value: Any) -> None:
    """Counts a value against the `disk` limit, and checks the names in it."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            check_name(name)
            spend(session, each)
    elif isinstance(value, list | tuple):
        for each in value:
            spend(session, each)
    else:
        size = len(value) if isinstance(value, str | bytes) else _bytes_of(value)
        session.budget.spend_disk(_RECORD_BYTES + size)


def _bytes_of(value: Any) -> int:
    """TensorFlow's tensors have no `nbytes`."""
    return getattr(value, "nbytes", None) or 4 * math.prod(getattr(value, "shape", (0,)))


def check_numbers(session: Any, values: Any) -> None:
    """For a mapping of metrics, in which a value may be a mapping again."""
    spend(session, values)
    for name, value in values.items():
        if isinstance(value, Mapping):
            check_numbers(session, value)
        elif isinstance(value, str | bytes):
            raise Refused(f"`{name}` must be a number")


def check_pixels(value: object) -> None:
    if isinstance(value, list | tuple):
        for each in value:
            check_pixels(each)
    elif isinstance(value, str | bytes):
        raise Refused("a picture must be given by its pixels or as a figure, and not as a file")
