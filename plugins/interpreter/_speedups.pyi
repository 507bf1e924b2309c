"""The C module in plugins/speedups."""

from collections.abc import Callable, Collection
from typing import Any

def put_state(name: str, value: object, /) -> None: ...
def get_state(name: str, /) -> Any: ...
def set_weights(arrays: object, /) -> None: ...
def ask(topic: str, argument: object, /) -> Any:
    """The `data` of a large array in the answer is a writable buffer."""

def pack(
    container: Collection[Any],
    kinds: tuple[type, ...],
    classes: tuple[type, ...],
    reading: type,
    run: tuple[float, float],
    /,
) -> tuple[bytes, list[Any], float]:
    """The packed container, what had to be left out, and the first float within `run` or 0.

    A number of one of the `kinds` keeps its type. The `classes` are named tuples, or have all their
    state in `__dict__`. A `reading` is packed as a plain float.
    """

def unpack(
    data: bytes,
    others: list[Any],
    kinds: tuple[type, ...],
    makers: tuple[Callable[[Any], object], ...],
    revive: Callable[[float], float],
    run: tuple[float, float],
    /,
) -> Any:
    """A list or a dict, in which each float within `run` has been through `revive`.

    The `makers` stand for the `classes`. Each takes a list of items, or a dict of attributes.
    """

def iteration_runner(*parts: object) -> Callable[[bytes], None]:
    """The export for an iteration's hook: see `callbox_plugin._iterations.runner`."""

def handles() -> Any:
    """A module with the functions of the WIT's `handles`, for `callbox_plugin._handles.wire`."""
