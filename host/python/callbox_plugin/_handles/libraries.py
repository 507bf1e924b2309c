"""What importing one of the trainer's libraries gives: modules whose members are handles, classes
that run from their installed source, and a few things that must be made in the sandbox."""

import builtins
import functools
import importlib.machinery
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from . import bars, modes, pictures, sources, summaries, wire
from .handle import ask, is_a
from .wire import Refusal

ABSENT = object()

_MADE_HERE: dict[str, Any] = {**modes.NAMES, **pictures.NAMES, **summaries.NAMES}
_KERAS_IN_TENSORFLOW = re.compile(r"^tensorflow(\.python|\.compat\.v[12])?\.keras\b")

_described: dict[str, tuple[Any, ...]] = {}


def describe(path: str) -> tuple[Any, ...]:
    """What the trainer has at a path. It starts with "module", "source", "function" or "value"."""
    path = _KERAS_IN_TENSORFLOW.sub("keras", path)
    found: tuple[Any, ...] = _described.get(path) or ask("library", wire.text(path))
    # A value may change, as `wandb.run` does.
    if found[0] != "value":
        _described[path] = found
    return found


@functools.cache
def is_lent(package: str) -> bool:
    """Whether the trainer has rules for a package."""
    if package == "numpy" or (package in sys.stdlib_module_names and package != "gc"):
        return False
    try:
        return bool(
            package.isidentifier() and not package.startswith("callbox") and describe(package)
        )
    except Refusal:
        return False


def is_function(value: object) -> bool:
    """Whether it is a handle on a library's function or class."""
    return is_a(value, "callbox.Function")


class Importer:
    def __init__(
        self,
        stand_in_at: Callable[[str], Any] = lambda _: ABSENT,
        is_stood_in: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`stand_in_at` gives what takes the place of the thing at a dotted path, or `ABSENT`."""
        self._stand_in_at, self._is_stood_in = stand_in_at, is_stood_in
        self._sources = sources.Installed(self._find_for_source, self._import_for_source)

    def covers(self, path: str) -> bool:
        return self._is_stood_in(path) or is_lent(path.partition(".")[0])

    def find(self, path: str, is_for_source: bool = False) -> Any:
        """A framework's own source may also use the helpers that a plugin is not offered."""
        path = _KERAS_IN_TENSORFLOW.sub("keras", path)
        if (found := self._stand_in_at(path)) is not ABSENT:
            return Module(path, self, is_for_source) if found is Module else found
        if path in _MADE_HERE:
            return _MADE_HERE[path]
        if path in bars.PATHS:
            return bars.find(path, self._sources)
        try:
            form, *details = describe(path)
        except Refusal:
            if not is_for_source:
                raise
            form, details = "source", []
        if form == "module" or (form == "source" and sources.is_module(path)):
            return Module(path, self, is_for_source)
        return self._sources.member(path) if form == "source" else details[0]

    def import_(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
        *,
        is_for_source: bool = False,
    ) -> Any:
        """Takes the place of `__import__`."""
        if level and is_for_source:
            name, level = sources.absolute(name, level, globals), 0
        if level or not self.covers(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        return Module(name if fromlist else name.partition(".")[0], self, is_for_source)

    def _import_for_source(self, *arguments: Any) -> Any:
        return self.import_(*arguments, is_for_source=True)

    def _find_for_source(self, path: str) -> Any:
        return self.find(path, is_for_source=True) if self.covers(path) else ABSENT


class Module(types.ModuleType):
    def __init__(self, path: str, importer: Importer, is_for_source: bool = False) -> None:
        super().__init__(path)
        self.__find = functools.partial(importer.find, is_for_source=is_for_source)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        found = self.__find(f"{self.__name__}.{name}")
        if callable(found) or isinstance(found, Module):
            vars(self)[name] = found
        return found


class Finder:
    """Lets a `Plugin` import the trainer's libraries, if it has the `compute` grant.

    Without that they stay missing, since a package may use one only if it can import it.
    """

    def __init__(self) -> None:
        self._importer = Importer()

    def find_spec(self, name: str, *_: object) -> Any:
        package = name.partition(".")[0]
        if not is_lent(package) or describe(package) != ("module", True):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> Module:
        return Module(spec.name, self._importer)

    def exec_module(self, module: Module) -> None:
        pass
