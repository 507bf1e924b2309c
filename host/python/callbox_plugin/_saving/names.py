"""Functions, classes and the like are not state. They are stored by name, and found again."""

import importlib
import sys
from functools import reduce
from typing import Any

from . import UnsavableError


class Names:
    def __init__(self, owner: object) -> None:
        self.is_learning = True
        """While `__init__`'s attributes are read, what cannot be imported gets a name too, such as
        a lambda. The next attempt's `__init__` makes its like, which gets the same name."""
        self._learned = {"self": owner}
        self._names = {id(owner): "self"}

    def knows(self, value: object) -> bool:
        return id(value) in self._names

    def can_name(self, value: object) -> bool:
        try:
            return bool(self.name(value))
        except UnsavableError:
            return False

    def name(self, value: Any, qualified: str | None = None) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        own = vars(value) if isinstance(value, type(sys)) else None
        if own is not None:
            name = f"{own.get('__name__')}:"
        else:
            is_named = callable(value) and hasattr(value, "__qualname__")
            named = value if is_named else type(value)
            name = f"{named.__module__}:{qualified or named.__qualname__}"
        if _imported(name) is value:
            return name
        if not self.is_learning:
            if isinstance(value, type):
                raise UnsavableError(f"holds a {value.__name__}, a class made inside a function")
            raise UnsavableError.of(value)
        name += f"#{sum(other.startswith(f'{name}#') for other in self._learned)}"
        self._learned[name], self._names[id(value)] = value, name
        return name

    def find(self, name: str) -> Any:
        if name in self._learned:
            return self._learned[name]
        module, _, path = name.partition(":")
        try:
            importlib.import_module(module)
        except ImportError:
            # The plugin's package may have been given another name since.
            module = ".".join([_own_package(), *module.split(".")[1:]])
        found = _imported(f"{module}:{path}")
        if found is None:
            raise LookupError(f"there is no `{path or module}` any more")
        return found


def _imported(name: str) -> object:
    module, _, path = name.partition(":")
    parts = filter(None, path.split("."))
    return reduce(lambda owner, part: getattr(owner, part, None), parts, sys.modules.get(module))


def _own_package() -> str:
    return str(getattr(sys.modules.get("plugin"), "__name__", "plugin"))
