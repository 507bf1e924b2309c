"""Parts of the trainer's data sets. A checkpoint holds how each was made, and not its rows."""

import random
import weakref
from collections.abc import Callable
from typing import Any

from .handle import Handle, invoke, serves

_recipes: weakref.WeakKeyDictionary[Any, tuple[Any, ...]] = weakref.WeakKeyDictionary()


def derived(whole: object, method: str, arguments: list[object], options: dict[str, object]) -> Any:
    """Checkpoints name this function."""
    part = invoke(whole, method, *arguments, **options)
    _recipes[part] = whole, method, arguments, options
    return part


def _deriving(method: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: derived(self, method, list(arguments), options)


class _Derivable:
    __slots__ = ()

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return (derived, _recipes[self]) if self in _recipes else Handle.__reduce__(self)


@serves("datasets.Dataset")
class _Rows(_Derivable):
    __slots__ = ()

    def select(self, indices: Any) -> Any:
        return derived(self, "select", [[int(each) for each in indices]], {})

    def shuffle(self, seed: int | None = None) -> Any:
        return derived(self, "shuffle", [random.getrandbits(32) if seed is None else seed], {})


@serves("datasets.IterableDataset")
class _Stream(_Derivable):
    __slots__ = ()
    take = _deriving("take")


@serves("tensorflow.DatasetV2")
class _Pipeline(_Derivable):
    __slots__ = ()
    skip, take, unbatch = map(_deriving, ["skip", "take", "unbatch"])
