"""Arrays, without NumPy."""

from typing import Any, NamedTuple


class Tensor(NamedTuple):
    """An array of any shape, with its values in one row-major list."""

    shape: tuple[int, ...]
    values: list[Any]
