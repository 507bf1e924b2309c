"""The stand-in for any real object. Each of the trainer's classes gets a subclass of the same name,
with that class's methods."""

import collections.abc
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from . import wire
from .wire import Held, Unsendable, decode, encode, text

Mixin = TypeVar("Mixin", bound=type)

_OPERATORS = "add and eq floordiv ge gt le lt matmul mod mul ne or pow sub truediv xor".split()  # noqa: SIM905
_BINARY = {f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")}
_NONE: list[Any] = []

_classes: dict[int, Any] = {}
_mixins: dict[str, list[type]] = {}
_lasting: dict[int, "Handle"] = {}
_restrictions: list[str] = []
"""Those of the hook at hand that the trainer has not been told of, since no handle is in use."""
released: list[int] = []
"""The handles that have been dropped. They go along with the next call."""


def read(handle: Any, name: str) -> Any:
    """The real attribute, also if a mixin has one of that name."""
    if "__" in name and name.startswith("__") and name.endswith("__"):
        # Libraries look for many of these, and none is offered.
        raise AttributeError(name)
    result = wire.wit.get(handle._held_number, name if name.isascii() else text(name))
    if type(first := result[0]) is not tuple:
        return first
    return _wrap(first[1]) if first[0] == "object" else decode(result, _wrap)


class Handle(Held):
    __slots__ = ("__weakref__",)
    _held_kinds: ClassVar[tuple[str, ...]] = ()

    __getattr__ = read

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(getattr(type(self), name, None), "__set__"):
            super().__setattr__(name, value)
        else:
            answer(wire.wit.set(self._held_number, text(name), encode([value], [])))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}, outside the sandbox>"

    def __copy__(self) -> Any:
        """Without this, `copy` would go by `__reduce__`, and find the very same object again."""
        return invoke(self, "__copy__")

    def __deepcopy__(self, memo: object) -> Any:
        return invoke(self, "__deepcopy__")

    def __reduce__(self) -> tuple[Any, ...]:
        return revive, answer(wire.wit.save(self._held_number))


_hold: Callable[[object, int], None] = vars(Held)["_held_number"].__set__
_new = object.__new__


def _release(handle: Held) -> None:
    released.append(handle._held_number)


def _wrap(number: int) -> Any:
    kind, is_lasting = _classes.get(number >> 32) or _describe(number >> 32)
    if is_lasting and number in _lasting:
        return _lasting[number]
    handle = _new(kind)
    _hold(handle, number)
    if is_lasting:
        _lasting[number] = handle
    return handle


def _describe(number: int) -> tuple[Any, bool]:
    described = answer(wire.wit.describe(number))
    kinds, names = tuple(described["kinds"]), described["methods"]
    mixins = [mixin for kind in kinds for mixin in _mixins.get(kind, ())]
    members: dict[str, Any] = {name: (_SPECIAL.get(name) or _method)(name) for name in names}
    members.update({name: _operator(name) for name in _BINARY.intersection(names)})
    members.setdefault("__hash__", object.__hash__)
    members.update(__slots__=(), _held_kinds=kinds)
    if "__array__" in names:
        # As with a real tensor, NumPy then leaves `array + handle` to the handle.
        members["__array_priority__"] = 1000
    if not described["lasting"]:
        members["__del__"] = _release
    kind = type(described["name"], (Handle,), members)
    if mixins:
        kind = type(described["name"], (*mixins, kind), {"__slots__": ()})
    if "keys" in names and "get" in names:
        collections.abc.Mapping.register(kind)
    _classes[number] = kind, described["lasting"]
    return kind, described["lasting"]


def _method(name: str) -> Callable[..., Any]:
    def method(self: Held, /, *arguments: object, **keywords: object) -> Any:
        # Every operation comes through here, so the usual cases make few calls and no lists.
        items = names = _NONE
        if keywords:
            items, names = encode((*arguments, *keywords.values()), []), [*map(text, keywords)]
        elif arguments:
            items = encode(arguments, [])
        result = wire.wit.call(self._held_number, name, items, names, released)
        if type(first := result[0]) is not tuple:
            return first
        if first[0] == "object":
            return _wrap(first[1])
        return self if first == ("special", "receiver") else decode(result, _wrap)

    method.__name__ = method.__qualname__ = name
    return method


def _operator(name: str) -> Callable[[Held, object], Any]:
    forward = _method(name)

    def operator(self: Held, other: object) -> Any:
        try:
            return forward(self, other)
        except (Unsendable, NotImplementedError):
            return NotImplemented

    return operator


def _iterate(name: str) -> Callable[[Held], Any]:
    forward = _method(name)
    return lambda self: found if isinstance(found := forward(self), Held) else iter(found)


def _array(name: str) -> Callable[..., Any]:
    forward = _method(name)

    def array(self: Held, dtype: object = None, copy: bool | None = None) -> Any:
        values = forward(self)
        return values.astype(dtype or values.dtype, copy=bool(copy))

    return array


def _exit(name: str) -> Callable[..., None]:
    forward = _method(name)
    return lambda self, *_: forward(self, None, None, None) and None


_SPECIAL: dict[str, Callable[[str], Any]] = {
    "__array__": _array,
    "__deepcopy__": lambda _: Handle.__deepcopy__,
    "__exit__": _exit,
    "__iter__": _iterate,
}


def answer(items: wire.Items) -> Any:
    return decode(items, _wrap)


def invoke(handle: Any, method: str, /, *arguments: object, **keywords: object) -> Any:
    """Calls the real method, also if a mixin has one of that name."""
    return _method(method)(handle, *arguments, **keywords)


def ask(function: str, *arguments: object) -> Any:
    """Calls a function of the WIT that may give the first handle."""
    while _restrictions:
        answer(wire.wit.restrict(_restrictions.pop()))
    return answer(getattr(wire.wit, function)(*arguments))


def root(name: str) -> Any:
    """An object that the trainer offers by name."""
    return ask("root", text(name))


def revive(label: str, content: object) -> Any:
    """Makes a saved handle's object again, or finds it. Checkpoints name this function."""
    return ask("load", encode([(label, content)], []))


def restrict(restriction: str) -> None:
    """Gives up some rights until the hook returns. `restriction` is "REPEAT" or "SAVED"."""
    if _classes:
        answer(wire.wit.restrict(restriction.lower()))
    else:
        _restrictions.append(restriction.lower())


def end_call() -> None:
    """Lets the trainer free what the call has dropped, which may be a whole batch."""
    _restrictions.clear()
    if released:
        answer(wire.wit.release(released))


def check_offered(handle: Any, member: str, is_write: bool) -> None:
    """Raises what using a member would raise for want of a rule or a grant, without using it."""
    mixins = (
        mixin for kind in getattr(handle, "_held_kinds", ()) for mixin in _mixins.get(kind, ())
    )
    if isinstance(handle, Handle) and not any(hasattr(mixin, member) for mixin in mixins):
        invoke(handle, "__offers__", member, is_write)


def is_a(value: object, kind: str) -> bool:
    """Whether it is a handle on one of a kind in the trainer's tables, such as "torch.Tensor"."""
    return isinstance(value, Handle) and kind in value._held_kinds


def serves(kind: str) -> Callable[[Mixin], Mixin]:
    """Adds a class's members to the handles of a kind, for what must be done in the sandbox."""

    def register(mixin: Mixin) -> Mixin:
        _mixins.setdefault(kind, []).append(mixin)
        return mixin

    return register


@serves("callbox.Function")
class _Function:
    __slots__ = ()

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Handle) and invoke(self, "__instancecheck__", value)

    def __or__(self, other: object) -> tuple[object, ...]:
        """`isinstance` takes a tuple as it takes a union."""
        return self, other

    __ror__ = __or__

    def __mro_entries__(self, _: object) -> tuple[type, ...]:
        raise wire.Refusal("a class that stays outside the sandbox cannot be a base class")

    def __deepcopy__(self, memo: object) -> Any:
        return self


class Objects:
    """The trainer's real objects by name, such as `model`, `trainer` and `optimizers`."""

    def __getitem__(self, name: str) -> Any:
        return root(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return root(name)
