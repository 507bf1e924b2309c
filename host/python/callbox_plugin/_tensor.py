"""What a plugin gets for an array if it has not imported NumPy."""

import copyreg
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Tensor:
    """An array of any shape, with its values in one row-major list.

    It has a length, and can be iterated over and indexed by numbers and slices, as NumPy's arrays
    can. A plugin that has imported NumPy gets those instead.
    """

    __slots__ = ("shape", "values")
    shape: tuple[int, ...]
    """The length of each axis."""
    values: list[Any]
    """All of its values, with the last axis changing fastest."""

    # Stored state names this method and its two arguments.
    def __new__(cls, shape: Sequence[int], values: list[Any]) -> "Tensor":
        if math.prod(shape) != len(values):
            raise ValueError(f"{len(values)} values do not fill the shape {tuple(shape)}")
        tensor = super().__new__(cls)
        tensor.shape, tensor.values = tuple(shape), values
        return tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return vars(copyreg)["__newobj__"], (type(self), self.shape, self.values)

    def tolist(self) -> Any:
        """The values as nested lists, or as one number if the shape is empty."""
        rows: Any = list(self.values)
        for axis in range(len(self.shape) - 1, 0, -1):
            size, count = self.shape[axis], math.prod(self.shape[:axis])
            rows = [rows[row * size : (row + 1) * size] for row in range(count)]
        return rows if self.shape else rows[0]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Tensor without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if len(self.shape) == 1:
            return iter(self.values)
        size = math.prod(self.shape[1:])
        rows = (self.values[row * size : (row + 1) * size] for row in range(len(self)))
        return (Tensor(self.shape[1:], row) for row in rows)

    def __contains__(self, value: object) -> bool:
        return value in self.values

    def __getitem__(self, key: Any) -> Any:
        """One number if every axis gets one, and otherwise a Tensor."""
        axes = list(_select(key if isinstance(key, tuple) else (key,), self.shape))
        places = map(sum, itertools.product(*(axis.offsets for axis in axes)))
        values = [self.values[place] for place in places]
        shape = [len(axis.offsets) for axis in axes if axis.is_kept]
        return Tensor(shape, values) if shape else values[0]

    def __float__(self) -> float:
        return float(self._only_value())

    def __int__(self) -> int:
        return int(self._only_value())

    def __bool__(self) -> bool:
        return bool(self._only_value())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        return (self.shape, self.values) == (other.shape, other.values)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, values={self.values})"

    def _only_value(self) -> Any:
        if len(self.values) != 1:
            raise ValueError(f"a Tensor of shape {self.shape} is not one value")
        return self.values[0]


class _Selection(NamedTuple):
    """What an index takes along one axis."""

    offsets: Sequence[int]
    """How far into the values each chosen item begins."""
    is_kept: bool


def _select(key: tuple[Any, ...], shape: tuple[int, ...]) -> Iterator[_Selection]:
    gap = next((at for at, index in enumerate(key) if index is ...), len(key))
    before, after = key[:gap], key[gap + 1 :]
    if (unnamed := len(shape) - len(before) - len(after)) < 0:
        raise IndexError(f"too many indices for a Tensor of shape {shape}")
    for axis, index in enumerate([*before, *[slice(None)] * unnamed, *after]):
        size, stride = shape[axis], math.prod(shape[axis + 1 :])
        if isinstance(index, slice):
            yield _Selection([item * stride for item in range(size)[index]], is_kept=True)
        elif isinstance(index, bool) or not hasattr(index, "__index__"):
            raise TypeError(f"a Tensor is indexed by numbers and slices; for {index!r}, use NumPy")
        elif -size <= index < size:
            yield _Selection([operator.index(index) % size * stride], is_kept=False)
        else:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
