"""Pixels as a PNG file."""

import struct
import zlib
from typing import Any

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def encode(picture: Any) -> bytes:
    """Takes rows of grey, RGB or RGBA pixels: whole numbers up to 255, or fractions up to 1."""
    rows = picture.tolist() if hasattr(picture, "tolist") else picture
    rows = [
        [pixel if isinstance(pixel, list | tuple) else [pixel] for pixel in row] for row in rows
    ]
    shapes = {(len(row), len(pixel)) for row in rows for pixel in row}
    if len(shapes) != 1 or not all(rows) or min(shapes)[1] not in _COLOUR_TYPES:
        raise ValueError(
            "a picture is a PNG, or rows of one length whose pixels have 1, 3 or 4 values"
        )
    width, channels = shapes.pop()
    lines = [[value for pixel in row for value in pixel] for row in rows]
    top = 255 if all(type(value) is int for line in lines for value in line) else 1
    if not all(0 <= value <= top for line in lines for value in line):
        raise ValueError("a picture's values are whole numbers from 0 to 255, or fractions up to 1")
    # Each line starts with the number of its filter, and 0 is none.
    data = b"".join(bytes([0, *(round(value * 255 / top) for value in line)]) for line in lines)
    header = struct.pack(">IIBBBBB", width, len(rows), 8, _COLOUR_TYPES[channels], 0, 0, 0)
    chunks = _chunk(b"IHDR", header), _chunk(b"IDAT", zlib.compress(data)), _chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
