"""The component holds only the modules that were imported when it was made, so import them all."""

import contextlib
import importlib
import importlib.util
import pkgutil
import socket
import sys
import warnings
from typing import NoReturn

from callbox_plugin._missing import why_missing

# These modules act when imported, or are tools that a plugin has no use for.
_SKIPPED = {
    *("__main__", "antigravity", "ensurepip", "idlelib", "pydoc_data", "test", "this"),
    *("tkinter", "turtle", "turtledemo", "venv", "_pyrepl", "conftest"),
}


def import_all() -> None:
    for name in sorted(sys.stdlib_module_names):
        if not name.startswith("__") or name == "__future__":
            import_tree(name)


def explain_missing_modules() -> None:
    find_spec = importlib.util.find_spec

    def find_or_none(name: str, package: str | None = None) -> object:
        """Packages use this to see whether an optional one is there."""
        try:
            return find_spec(name, package)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
            return None

    vars(importlib.util)["find_spec"] = find_or_none
    sys.meta_path.append(_Explainer)


def refuse_sockets() -> None:
    """The host has none, and a call into them would end the plugin with no error to catch."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise PermissionError("a plugin has no network")

    for owner, name in [(socket.socket, "__init__"), (socket, "getaddrinfo")]:
        setattr(owner, name, refuse)
    for name in ["gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo"]:
        setattr(socket, name, refuse)


def import_tree(name: str) -> None:
    if name.rpartition(".")[2] in _SKIPPED:
        return
    # Many need threads, sockets or C libraries that WASI lacks.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(name)
        for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
            import_tree(f"{name}.{child.name}")


class _Explainer:
    """Comes after all the finders, so it is asked only for what is not there."""

    @staticmethod
    def find_spec(name: str, *_: object) -> NoReturn:
        raise ModuleNotFoundError(f"No module named {name!r}: {why_missing(name)}", name=name)
