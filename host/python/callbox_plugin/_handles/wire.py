"""Between Python's values and the flat items of the WIT's `handles`."""

import builtins
import collections
import functools
import os
import pathlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, NoReturn

from .._data import CODES, _packed, _unpacked
from .._tensor import Tensor
from .copies import Refusal as Refusal
from .copies import as_copy

Items = list[Any]


class _NoHost:
    def __getattr__(self, name: str) -> NoReturn:
        raise Refusal("there are no real objects outside a run")


wit: Any = _NoHost()
"""The functions of the interface, which the interpreter component sets. To them an item is a plain
value, or a tuple of its case and its payload. `call` and `release` empty the list of released
handles that they are given."""
_PLAIN = frozenset([type(None), bool, float, bytes])

denial: type[BaseException] = PermissionError
"""What a missing grant raises."""


class Held:
    """The base of `Handle`."""

    __slots__ = ("_held_number",)
    _held_number: int


def encode(values: Iterable[Any], items: Items) -> Items:
    for value in values:
        if isinstance(value, Held):
            # The item keeps the handle, or what a generator has yielded would be released too soon.
            items.append(("object", value._held_number, value))
        elif type(value) in _PLAIN or (type(value) is int and -(2**63) <= value < 2**63):
            items.append(value)
        else:
            _encode_other(value, items)
    return items


def _encode_other(value: Any, items: Items) -> None:
    if isinstance(value, str | os.PathLike):
        items.append(text(os.fspath(value)))
    elif isinstance(value, list | tuple | range | collections.deque):
        items.append(("tuple" if isinstance(value, tuple) else "sequence", len(value)))
        encode(value, items)
    elif isinstance(value, Mapping):
        items.append(("mapping", len(value)))
        encode((half for entry in value.items() for half in entry), items)
    elif special := _special(value):
        items.append(("special", special[0]))
        encode(special[1:], items)
    elif hasattr(value, "__array_interface__"):
        encode([value.tolist()], items)
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        items.append(int(value))
    elif isinstance(value, int | float):
        items.append(float(value))
    elif isinstance(value, Iterator | KeysView | ValuesView):
        encode([list(value)], items)
    elif isinstance(value, types.ModuleType) and value.__name__ == "matplotlib.pyplot":
        # As in `wandb.Image(plt)`, where the module stands for its current figure.
        encode([value.gcf()], items)
    else:
        raise Unsendable(f"a {type(value).__name__} cannot leave the sandbox")


def _special(value: Any) -> tuple[str, object] | None:
    if isinstance(value, slice):
        return "slice", (value.start, value.stop, value.step)
    if value is ...:
        return "ellipsis", None
    if isinstance(value, set | frozenset):
        return "set", list(value)
    if isinstance(value, Tensor):
        return "array", tuple(_packed(value).values())
    if not hasattr(value, "__array_interface__") or value.dtype.name not in CODES:
        return None
    shape = value.shape if isinstance(value, sys.modules["numpy"].ndarray) else None
    data = value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()
    return "array", (value.dtype.name, shape, data)


def text(words: str) -> str:
    words = str.__str__(words)
    return words if words.isascii() else words.encode(errors="replace").decode()


class Unsendable(Refusal):
    """An argument exists only in the sandbox, as a function does."""


def decode(items: Items, wrap: Callable[[int], object]) -> Any:
    """The value that the trainer has answered with. Raises it, if it is a failure."""
    rest = iter(items)

    def take() -> Any:
        item = next(rest)
        if type(item) is not tuple:
            return item
        case, payload = item
        if case == "object":
            return wrap(payload)
        if case == "mapping":
            return {take(): take() for _ in range(payload)}
        if case == "special":
            return _FORMS[payload](take())
        values = [take() for _ in range(payload)]
        return values if case == "sequence" else tuple(values)

    return take()


def _array(content: tuple[str, tuple[int, ...] | None, bytes]) -> Any:
    dtype, shape, data = content
    array = _unpacked(dtype, shape or (), data)
    if shape is not None:
        return array
    return array.values[0] if isinstance(array, Tensor) else array[()]


class Size(tuple[int, ...]):
    """A tensor's shape."""

    def numel(self) -> int:
        return functools.reduce(int.__mul__, self, 1)

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Size(found) if isinstance(key, slice) else found

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (tuple(self),)


def named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    if name == "torch.Size":
        return Size(values)
    if name == "LocalPath":
        return pathlib.Path(*values)
    return _tuple_class(name, fields)(*values) if len(fields) == len(values) else values


@functools.cache
def _tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return named_tuple, (name, fields, tuple(values))

    base = collections.namedtuple(name.rpartition(".")[2], fields, rename=True)  # type: ignore[misc]
    return type(base.__name__, (base,), {"__reduce__": reduce})


class Member(str):
    """A member of one of the trainer's enumerations of texts."""

    def __new__(cls, name: str, value: str, shown: str) -> "Member":
        member = super().__new__(cls, value)
        vars(member).update(name=name, value=value, _shown=shown)
        return member

    def __str__(self) -> str:
        return str(vars(self)["_shown"])

    def __format__(self, layout: str) -> str:
        return format(str(self), layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, tuple(vars(self).values())


def _raise(error: BaseException) -> NoReturn:
    raise error


def _exception(name: str, words: str) -> BaseException:
    try:
        return getattr(builtins, name)(words)  # type: ignore[no-any-return]
    except (AttributeError, TypeError):
        return RuntimeError(words)


_FORMS: dict[str, Callable[[Any], object]] = {
    "array": _array,
    "copy": as_copy,
    "denied": lambda content: _raise(denial(content[1])),
    "iterator": iter,
    "member": lambda it: Member(*it[1:]) if isinstance(it[2], str) else it[2],
    "named-tuple": lambda content: named_tuple(*content),
    "raised": lambda content: _raise(_exception(*content)),
    "refused": lambda reason: _raise(Refusal(reason)),
    "set": set,
}
