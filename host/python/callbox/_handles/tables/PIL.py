"""Pillow's images, made from arrays. Nothing here opens or decodes a file."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING, Any

from ..rules import Kind, Refused, Table, call, read

if TYPE_CHECKING:
    from ..session import Session

_FORMATS = {"bmp": "BMP", "gif": "GIF", "jpeg": "JPEG", "jpg": "JPEG", "png": "PNG"}
_FILTERS = "NEAREST LANCZOS BILINEAR BICUBIC"
_PIXEL_BYTES = 4


def _make(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    """The size, if the function takes one, is its only pair of numbers."""
    given = [*arguments, *options.values()]
    sides = [abs(side) for each in given if isinstance(each, list | tuple) for side in each[:2]]
    session.budget.check_memory(math.prod(max(1, side) for side in sides[:2]) * _PIXEL_BYTES)
    image = function(*arguments, **options)
    session.charge(image, image.width * image.height * _PIXEL_BYTES)
    return image


def _encode(_: Session, image: Any, format: str, quality: int = 75) -> bytes:
    if format.lower() not in _FORMATS:
        raise Refused(f"the sandbox saves an image only as one of {', '.join(_FORMATS)}")
    file = io.BytesIO()
    image.save(file, _FORMATS[format.lower()], quality=quality)
    return file.getvalue()


def _pixels(_: Session, image: Any) -> object:
    import numpy

    return numpy.asarray(image)


def _filter(name: str) -> Any:
    return lambda _: _FILTERS.split().index(name)


TABLE = Table(
    names=[
        call("PIL.Image", "fromarray", "compute", keywords="obj mode", through=_make),
        call("PIL.Image", "new", "compute", keywords="mode color", through=_make),
        *(
            read(owner, name, run=_filter(name))
            for owner in ("PIL.Image", "PIL.Image.Resampling")
            for name in _FILTERS.split()
        ),
    ],
    kinds=[
        Kind(
            "Image",
            [
                read("", "height mode size width"),
                call("", "convert copy", "compute", keywords="mode", positional=1, through=_make),
                call("", "resize", "compute", keywords="resample", positional=2, through=_make),
                call("", "paste", "compute", keywords="im box", positional=2),
                call("", "__array__", run=_pixels),
                call("", "save", "compute", keywords="quality", run=_encode),
            ],
            is_passable=True,
        )
    ],
)
