"""What an operator will cost, worked out before it runs, since it cannot be interrupted."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

# These are above what hardware reaches, so that nothing is refused that would finish in time.
_OPERATIONS_PER_CORE_SECOND = 1e11
_OPERATIONS_PER_DEVICE_SECOND = 2e15
_WIDEST_ELEMENT = 8


class _Like(NamedTuple):
    """A tensor without its values."""

    shape: tuple[int, ...]
    dtype: Any


def estimate(operator: Any, arguments: Sequence[Any], options: Any) -> tuple[float, float]:
    """The bytes that it will allocate, and the fewest seconds that it can take."""
    if operator.is_view:
        return 0, 0
    tensors = [each for each in (*arguments, *options.values()) if isinstance(each, torch.Tensor)]
    if torch.Tag.pointwise in operator.tags and tensors:
        is_in_place = operator._schema.is_mutable
        return 0 if is_in_place else _broadcast(tensors) * tensors[0].element_size(), 0
    try:
        size, work = _on_meta(operator, _outline(arguments), _outline(list(options.items())))
    except Exception:
        # The size depends on the values, or the real operator is about to raise the same error.
        return _bound(operator.overloadpacket.__name__, arguments, tensors), 0
    is_on_cpu = all(each.is_cpu for each in tensors)
    rate = torch.get_num_threads() * _OPERATIONS_PER_CORE_SECOND
    return size, work / (rate if is_on_cpu else _OPERATIONS_PER_DEVICE_SECOND)


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Like(tuple(value.shape), value.dtype)
    if isinstance(value, list | tuple):
        return tuple(map(_outline, value))
    return None if isinstance(value, torch.Generator) else value


def _meta(value: Any) -> Any:
    if isinstance(value, _Like):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    return list(map(_meta, value)) if isinstance(value, tuple) else value


@functools.lru_cache(maxsize=4096)
def _on_meta(operator: Any, arguments: Any, options: Any) -> tuple[int, float]:
    keywords = dict(_meta(options))
    if any(each.name == "device" and each.kwarg_only for each in operator._schema.arguments):
        keywords["device"] = "meta"
    result = operator(*_meta(arguments), **keywords)
    results = result if isinstance(result, list | tuple) else [result]
    made = [each for each in results if isinstance(each, torch.Tensor)]
    size = 0 if operator._schema.is_mutable else sum(each.nbytes for each in made)
    shapes = [each.shape for each in arguments if isinstance(each, _Like)]
    elements = max((each.numel() for each in made), default=0)
    return size, _work(operator.overloadpacket.__name__, shapes, elements)


def _work(name: str, shapes: list[tuple[int, ...]], elements: int) -> float:
    """The multiplications of the operators whose work outgrows their inputs and results."""
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return elements * shapes[-1][-2]
    if name == "convolution":
        return max(elements, math.prod(shapes[0])) * math.prod(shapes[1][1:])
    if "dist" in name:
        return elements * shapes[0][-1]
    if "attention" in name:
        return math.prod(shapes[0]) * shapes[1][-2]
    if "linalg" in name and "norm" not in name:
        return math.prod(shapes[0]) * min(shapes[0][-2:])
    return elements


def _bound(name: str, arguments: Sequence[Any], tensors: list[Any]) -> float:
    """The most bytes that an operator can need, for one that cannot run without values."""
    elements: float = _broadcast(tensors) if name == "masked_select" else 0
    if name == "bincount" and tensors[0].numel():
        elements = tensors[0].max().item()
    elif name == "repeat_interleave":
        elements = tensors[0].double().sum().item()
    elif name == "index":
        indices = [each for each in arguments[1] if each is not None and each.dtype != torch.bool]
        elements = tensors[0].numel() * _broadcast(indices)
    elif name == "nonzero":
        elements = tensors[0].count_nonzero().item() * tensors[0].dim()
    elif not tensors or name in ("bincount", "histc", "histogram"):
        elements = max(_numbers(arguments), default=0)
    counts = _numbers(arguments[1:]) if name == "bincount" else ()
    return max([elements, *counts]) * _WIDEST_ELEMENT


def _numbers(arguments: Sequence[Any]) -> Iterable[float]:
    return (abs(each) for each in arguments if type(each) is int)


def _broadcast(tensors: list[Any]) -> int:
    axes = itertools.zip_longest(*(reversed(each.shape) for each in tensors), fillvalue=1)
    return math.prod(max(sizes) if all(sizes) else 0 for sizes in axes)
