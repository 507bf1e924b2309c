"""Pixels as a PNG file."""

import struct
import sys
import zlib
from itertools import chain
from typing import Any

from ._host import call

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_BAD_SHAPE = "a picture is a PNG, or rows of one length whose pixels have 1, 3 or 4 values"
_BAD_VALUES = "a picture's values are whole numbers from 0 to 255, or fractions up to 1"

Shape = tuple[int, int, int]
"""The height, the width and the number of channels."""


def encode(picture: Any) -> bytes:
    """Takes rows of grey, RGB or RGBA pixels: whole numbers up to 255, or fractions up to 1."""
    numpy = sys.modules.get("numpy")
    is_array = numpy and type(picture) is numpy.ndarray and picture.dtype.kind in "biuf"
    (height, width, channels), changes = (_from_array if is_array else _from_lists)(picture)
    size = width * channels
    # Each line starts with the number of its filter, and 2 adds the line above to it.
    data = b"\2".join([b"", *(changes[at : at + size] for at in range(0, height * size, size))])
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", call("script.deflate", data)), (b"IEND", b"")
    return b"".join([b"\x89PNG\r\n\x1a\n", *(part for each in chunks for part in _chunk(*each))])


def _from_array(picture: Any) -> tuple[Shape, bytes]:
    """The shape, and how each value differs from the one above it."""
    shape: Any = (*picture.shape, 1) if picture.ndim == 2 else picture.shape
    if len(shape) != 3 or not picture.size or shape[2] not in _COLOUR_TYPES:
        raise ValueError(_BAD_SHAPE)
    is_whole = picture.dtype.kind in "iu"
    if picture.dtype != "uint8":
        if not ((picture >= 0) & (picture <= (255 if is_whole else 1))).all():
            raise ValueError(_BAD_VALUES)
        picture = picture if is_whole else (picture.astype(float) * 255).round()
    pixels = picture.astype("uint8", copy=False)
    return shape, pixels[0].tobytes() + (pixels[1:] - pixels[:-1]).tobytes()


def _from_lists(picture: Any) -> tuple[Shape, bytes]:
    rows = list(picture.tolist() if hasattr(picture, "tolist") else picture)
    values, widths, depths = list(chain.from_iterable(rows)), set(map(len, rows)), {1}
    if any(issubclass(kind, list | tuple) for kind in set(map(type, values))):
        pixels = [pixel if isinstance(pixel, (list, tuple)) else [pixel] for pixel in values]
        values, depths = list(chain.from_iterable(pixels)), set(map(len, pixels))
    if not values or len(widths) != 1 or len(depths) != 1 or min(depths) not in _COLOUR_TYPES:
        raise ValueError(_BAD_SHAPE)
    if set(map(type, values)) != {int}:
        values = [round(value * 255) if 0 <= value <= 1 else -1 for value in values]
    try:
        flat = bytes(values)
    except ValueError:
        raise ValueError(_BAD_VALUES) from None
    above = bytes(len(flat) // len(rows)) + flat
    changes = [(value - upper) & 255 for value, upper in zip(flat, above, strict=False)]
    return (len(rows), widths.pop(), depths.pop()), bytes(changes)


def _chunk(kind: bytes, data: bytes) -> tuple[bytes, ...]:
    checksum = zlib.crc32(data, zlib.crc32(kind))
    return struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)
