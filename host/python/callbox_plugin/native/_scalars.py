"""Numbers that a framework wraps in a tensor or a variable."""

import math
import operator
import struct
import sys
from collections.abc import Callable
from typing import Any

from ._refusals import NotOffered

_USE_MATH = "take the number out with `float(...)`, and use `math` or NumPy on it"


def _float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


class _Whole(int):
    def numpy(self) -> int:
        return int(self)


class Variable(float):
    """One of Keras's."""

    whole = _Whole

    def numpy(self) -> Any:
        numpy = sys.modules.get("numpy")
        return numpy.float32(self) if numpy else float(self)


class Scalar(float):
    """A torch tensor of one number. Its arithmetic rounds to 32 bits, as torch's does."""

    shape, ndim = (), 0

    def item(self) -> float:
        return float(self)

    def detach(self, *_: object, **__: object) -> "Scalar":
        return self

    def numel(self) -> int:
        return 1

    def dim(self) -> int:
        return 0

    def numpy(self) -> Any:
        numpy = sys.modules.get("numpy")
        return numpy.array(float(self), "float32") if numpy else float(self)

    def __neg__(self) -> "Scalar":
        return Scalar(-self.item())

    def __abs__(self) -> "Scalar":
        return Scalar(math.fabs(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotOffered(f"a tensor's `{name}`", _USE_MATH)

    def __format__(self, layout: str) -> str:
        return format(self.item(), layout)

    def __repr__(self) -> str:
        size = math.fabs(self)
        if not math.isfinite(size):
            return f"tensor({self.item()})"
        if size > 1e8 or 0 < size < 1e-4:
            return f"tensor({self:.4e})"
        return f"tensor({self:.0f}.)" if self.is_integer() else f"tensor({self:.4f})"

    __str__ = __repr__
    tolist = item
    cpu = clone = mean = sum = squeeze = detach


def _divide(above: float, below: float) -> float:
    return above / below if below else above * math.copysign(math.inf, below)


def _arithmetic(operate: Callable[[float, float], float], is_reflected: bool) -> Any:
    def method(self: Scalar, other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        pair = float(self), _float32(other)
        return Scalar(_float32(operate(*(pair[::-1] if is_reflected else pair))))

    return method


for _name in ("add", "sub", "mul", "pow", "truediv"):
    _operate = _divide if _name == "truediv" else getattr(operator, _name)
    setattr(Scalar, f"__{_name}__", _arithmetic(_operate, is_reflected=False))
    setattr(Scalar, f"__r{_name}__", _arithmetic(_operate, is_reflected=True))
