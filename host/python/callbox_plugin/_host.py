"""The host's functions, by their names in the WIT and with plain Python values."""

from collections.abc import Callable, MutableMapping
from typing import Any

functions: MutableMapping[str, Callable[..., Any]] = {}
"""Filled by the interpreter component, or by a test harness."""

speedups: Any = None
"""The interpreter's C module. A test harness has none."""

NOTHING = object()
"""For an optional value that is absent, which is not the same as a value of None."""

position: list[tuple[int, ...]] = [(0, 0)]
"""A list of one tuple, which has the epoch and step of the hook that is running. Every
iteration sets the tuple, and a list's item is quicker to set than a module's attribute."""


def call(function: str, *arguments: object) -> Any:
    if not functions:
        raise RuntimeError("there is no host: run the plugin under callbox, or in a test Harness")
    return functions[function](*arguments)


def fail(error: BaseException) -> None:
    """Ends the plugin. The interpreter component replaces this with a call to the host."""
    raise error
