"""Rows for the array operations of TensorFlow, JAX and `keras.ops`.

None of these writes to its operands. They cannot be interrupted, so each belongs to a family whose
rule says beforehand how large the result can be.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._arrays import as_numpy
from ..rules import Refused, Row, call, read

if TYPE_CHECKING:
    from ..session import Session

Bound = Callable[[list[Any], Mapping[str, Any]], float]
"""The most elements that an operation makes, from its operands and its keyword arguments."""

_ELEMENT_BYTES = 8
_OPERATIONS_PER_SECOND = 1e13
_KEYWORDS = """a ascending axes axis b clip_value_max clip_value_min decimals direction dtype
fill_value from_logits images input input_tensor k keepdims labels logits name newshape ord
output_type perm predictions shape tensor transpose_a transpose_b value values x x1 x2 x_max x_min y
y_pred y_true"""
_OPERATORS = """__abs__ __add__ __and__ __eq__ __floordiv__ __ge__ __gt__ __invert__ __le__ __lt__
__mod__ __mul__ __ne__ __neg__ __or__ __pow__ __radd__ __rfloordiv__ __rmod__ __rmul__ __rpow__
__rsub__ __rtruediv__ __sub__ __truediv__"""


def shape_of(value: Any) -> tuple[int, ...]:
    """Of an array of any library, or of nested lists of those."""
    if isinstance(value, list | tuple):
        return len(value), *_broadcast([shape_of(each) for each in value])
    shape = getattr(value, "shape", ())
    if any(side is None for side in shape):
        raise Refused("an operation on a symbolic tensor is not offered in the sandbox")
    return tuple(shape)


def size_of(value: Any) -> int:
    return math.prod(shape_of(value))


def stored_bytes(_: Session, tensor: Any) -> int:
    return size_of(tensor) * 4


def elementwise(operands: list[Any], _: object) -> float:
    """Also for reductions, and for operations that only rearrange."""
    shapes = [shape_of(each) for each in operands]
    return math.prod(_broadcast(shapes))


def selecting(operands: list[Any], options: Any) -> float:
    """With one argument, `where` gives each index of each element."""
    return elementwise(operands, options) * max(1, len(shape_of(operands[0])))


def joining(operands: list[Any], _: object) -> float:
    parts = (
        part for each in operands for part in (each if isinstance(each, list | tuple) else [each])
    )
    return sum(map(size_of, parts))


def product(operands: list[Any], _: object) -> float:
    """For matrix products, whichever operand is transposed."""
    first, second = (shape_of(each) for each in operands[:2])
    if len(first) == len(second) == 2:
        return max(first) * max(second)
    return math.prod(first) * math.prod(second) / max(1, min(first[-1:] + second[-2:], default=1))


def filling(operands: list[Any], options: Mapping[str, Any]) -> float:
    """For an operation whose first argument is a shape."""
    return math.prod(max(1, side) for side in _numbers(options.get("shape", operands[0])))


def square(operands: list[Any], _: object) -> float:
    return max(_numbers(operands[:2])) ** 2 * math.prod(_numbers(operands[2:3]))


def counting(operands: list[Any], _: object) -> float:
    """For a range, from its start, stop and step."""
    start, stop, step = [*_numbers(operands), 0.0, 0.0][:3]
    return (abs(start) + abs(stop)) / (abs(step) or 1)


def repeating(operands: list[Any], _: object) -> float:
    """For an operation that makes as many copies as its later arguments say."""
    counts = _numbers(operands[1:2]) if size_of(operands[1]) < 100 else [math.inf]
    return size_of(operands[0]) * math.prod(max(1, count) for count in counts)


def spacing(operands: list[Any], options: Mapping[str, Any]) -> float:
    count = options.get("num", operands[2] if len(operands) > 2 else 50)
    return elementwise(operands[:2], options) * max(_numbers(count))


def indexing(operands: list[Any], _: object) -> float:
    """Each array among the indices may pick its every element's worth of rows."""
    whole, key = operands[:2]
    indices = key if isinstance(key, tuple) else [key]
    return size_of(whole) * max(
        1, math.prod(map(size_of, indices)) / min(shape_of(whole), default=1)
    )


def operations(owner: str, members: str, bound: Bound, keywords: str = "", **terms: Any) -> Row:
    def through(session: Session, function: Any, receiver: Any, given: Any, options: Any) -> Any:
        return compute(
            session, function, [receiver] * (receiver is not None), given, options, bound
        )

    # Arithmetic on a rate or a metric needs no grant.
    terms.setdefault("unless", None if owner else are_plain_numbers)
    return call(
        owner, members, "compute", keywords=f"{_KEYWORDS} {keywords}", through=through, **terms
    )


def compute(
    session: Session,
    function: Any,
    receiver: list[Any],
    arguments: Sequence[Any],
    options: dict[str, Any],
    bound: Bound,
) -> Any:
    operands = [*receiver, *arguments, *options.values()]
    # The length of a text is in no shape, so it would escape the bounds.
    if any(isinstance(each, str | bytes) and len(each) > 32 for each in _leaves(operands)):
        raise Refused("tensors of text are not offered in the sandbox")
    elements = bound([each for each in operands if not isinstance(each, str)], options)
    session.budget.check_memory(elements * _ELEMENT_BYTES)
    if bound is product:
        session.budget.check_time(
            elements * min(map(size_of, operands[:2])) ** 0.5 / _OPERATIONS_PER_SECOND
        )
    if "keras" in sys.modules and sys.modules["keras"].backend.backend() == "torch":
        from .torch.guard import guarded

        return guarded(session, function, None, arguments, options)
    result = function(*arguments, **options)
    if str(getattr(result, "dtype", "")) == "<dtype: 'string'>":
        raise Refused("tensors of text are not offered in the sandbox")
    return charge_arrays(session, result)


def charge_arrays(session: Session, result: Any) -> Any:
    """Counts the memory of a result's arrays for as long as the plugin holds them."""
    for each in _leaves(result):
        if hasattr(each, "shape") and size_of(each) > 1024:
            session.charge(each, stored_bytes(session, each))
    return result


def are_plain_numbers(_: Session, operands: Sequence[Any]) -> bool:
    return all(isinstance(each, int | float) or _is_number(each) for each in operands)


def to_numpy(session: Session, tensor: Any) -> Any:
    session.budget.check_answer(size_of(tensor))
    return as_numpy(tensor)[()]


def _is_number(value: object) -> bool:
    return getattr(value, "shape", None) == ()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value


def _numbers(value: Any) -> list[float]:
    found = []
    for leaf in _leaves(value):
        if isinstance(leaf, int | float):
            found.append(float(leaf))
        elif hasattr(leaf, "shape"):
            found += as_numpy(leaf).astype(float).ravel().tolist()
    if any(map(math.isnan, found)):
        raise ValueError("a size must be a number")
    return found


def _broadcast(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    sides = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reversed([max(each) for each in sides]))


def _format(_: Session, tensor: Any, layout: str = "") -> str:
    if len(layout) > 5:
        raise Refused("that format is too wide")
    return format(tensor, layout)


def _rows(session: Session, tensor: Any) -> list[Any]:
    session.budget.check_time(len(tensor) * 2e-5)
    return list(tensor)


TENSOR_ROWS = [
    read("", "shape dtype ndim", is_open=True),
    call("", "__len__", is_open=True),
    call("", "__bool__ __float__ __index__ __int__ __repr__ __str__"),
    call("", "__format__", run=_format),
    call("", "numpy __array__", run=to_numpy),
    operations("", _OPERATORS, elementwise),
    operations("", "__matmul__ __rmatmul__", product),
    operations("", "__getitem__", indexing),
    call("", "__iter__", run=_rows),
]
"""What the tensors and variables of all three libraries have."""
