"""Copies of the trainer's own containers. They refuse a change, which would be lost."""

from typing import Any, NoReturn


class Refusal(BaseException):
    """Not an `Exception`, so that neither `hasattr` nor a callback's `except` hides it."""


def _refuse(copy: object, *_: object, **__: object) -> NoReturn:
    name = next(kind.__name__ for kind in (dict, list, set) if isinstance(copy, kind))
    raise Refusal(f"this {name} is a copy of the trainer's, so a change to it would be lost")


class DictCopy(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ListCopy(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class SetCopy(set[Any]):
    __iand__ = __ior__ = __isub__ = __ixor__ = _refuse
    add = clear = discard = pop = remove = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)

    def __repr__(self) -> str:
        return repr(set(self))


def as_copy(value: Any) -> Any:
    if type(value) is set:
        return SetCopy(value)
    if type(value) is dict:
        return DictCopy(value)
    if type(value) is list:
        return ListCopy(value)
    if hasattr(value, "setflags") and value.ndim:
        value.setflags(write=False)
    return value
