"""A framework's tested releases, and patches for the places where it has no hook."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._errors import ConfigError
from ._log import warn


class Framework:
    """The releases of a framework that an adapter is tested with.

    Args:
        name: The module that has its `__version__`.
        oldest: The oldest tested release, such as "3.8".
        newest: The newest tested release. "3.16" takes in 3.16.2.
        other_name: A second module under which the same code is published.
    """

    def __init__(self, name: str, oldest: str, newest: str, *, other_name: str = "") -> None:
        self.name, self.oldest, self.newest = name, oldest, newest
        self._other_name = other_name
        self._warned_of = ""

    def warn_if_untested(self) -> None:
        """Warns, once in a process, of a release that is newer than the tested ones."""
        version, newest = self._version(), _numbers(self.newest)
        if _numbers(version)[: len(newest)] > newest and version != self._warned_of:
            self._warned_of = version
            warn(
                f"{self.name} {version} is newer than the releases that callbox is tested with "
                f"({self.oldest} to {self.newest})"
            )

    def require(self, owner: object, *names: str, since: str = "") -> None:
        """Raises a `ConfigError` that names the supported releases, if an attribute is missing."""
        for name in names:
            if not hasattr(owner, name):
                raise self.lacks(name, since)

    def lacks(self, name: str, since: str = "") -> ConfigError:
        """The error that `require` raises, for a check of your own. `since` is the oldest release
        that has the name, if that is later than `oldest`."""
        return ConfigError(
            f"{self.name} {self._version()} lacks `{name}`, which callbox needs; it supports "
            f"{self.name} {since or self.oldest} to {self.newest}"
        )

    @contextlib.contextmanager
    def patch(self, owner: object, name: str, around: Callable[..., Any]) -> Iterator[None]:
        """A context in which one object's calls of a method go to `around`, which gets the method
        as its first argument."""
        patch = self.patch_for_good(owner, name, around)
        try:
            yield
        finally:
            patch.remove()

    def patch_for_good(self, owner: object, name: str, around: Callable[..., Any]) -> Patch:
        """As `patch`, for a patch that must outlast an attempt. The result's `remove()` ends it."""
        self.require(owner, name)
        return Patch(owner, name, around)

    def _version(self) -> str:
        module = sys.modules.get(self.name) or sys.modules.get(self._other_name)
        return str(getattr(module, "__version__", ""))


class Patch:
    """Stands in for a method. Two runs may patch the same one, and close in either order."""

    def __init__(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        self.method, self.was_own = getattr(owner, name), name in vars(owner)
        self.around: Callable[..., Any] | None = around
        """None once the patch is removed. A later patch on top of it may still call it."""
        self._owner, self._name = owner, name
        functools.update_wrapper(self, self.method, updated=())
        vars(owner)[name] = self

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        if self.around is None:
            return self.method(*arguments, **keywords)
        return self.around(self.method, *arguments, **keywords)

    def remove(self) -> None:
        self.around, attributes, name = None, vars(self._owner), self._name
        while isinstance(top := attributes.get(name), Patch) and top.around is None:
            if top.was_own:
                attributes[name] = top.method
            else:
                del attributes[name]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
