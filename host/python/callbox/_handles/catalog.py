"""Finds the rows for a real object, or for a path into a library."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from typing import Any

from . import tables
from .rules import ANY, Kind, Refused, Row, Table

_PATH = re.compile(r"\w+(\.\w+)*", re.ASCII)


def canonical(path: str) -> str:
    for pattern, name in tables.OTHER_NAMES.items():
        path = re.sub(rf"^{pattern}\b", name, path)
    return path


def table_of(path: str) -> Table:
    """That of the package which the path leads into. It is empty for any other package."""
    module = tables.MODULES.get(canonical(path).partition(".")[0])
    return importlib.import_module(f"{tables.__name__}.{module}").TABLE if module else Table()


def is_package(path: str) -> bool:
    """Whether a path is just the name of a package that has a table."""
    return path in tables.MODULES


def kind_named(label: str) -> Kind | None:
    """`label` is a package and a class, as in "torch.Tensor"."""
    name = label.partition(".")[2]
    return next((kind for kind in table_of(label).kinds if kind.name == name), None)


class Rules:
    """All the kinds of one class together. A subclass's row hides that of its base."""

    def __init__(self, name: str, labels: list[str]) -> None:
        found = {label: kind_named(label) for label in labels}
        self.name = name
        self.kinds = {label: kind for label, kind in found.items() if kind}
        kinds = list(self.kinds.values())
        self.is_passable = any(kind.is_passable for kind in kinds)
        self.is_lasting = any(kind.is_lasting for kind in kinds)
        self.is_handed = any(kind.is_handed for kind in kinds)
        self.guard = next((kind.guard for kind in kinds if kind.guard), None)
        self.size = next((kind.size for kind in kinds if kind.size), None)
        self._rows = {
            (row.verb, member): row
            for kind in reversed(kinds)
            for row in kind.rows
            for member in row.members.split()
        }

    def row(self, verb: Any, member: str) -> Row | None:
        if member == ANY:
            return None
        is_public = member.isidentifier() and not member.startswith("_")
        return self._rows.get((verb, member), self._rows.get((verb, ANY)) if is_public else None)

    def methods(self) -> list[str]:
        return [member for verb, member in self._rows if verb == "call"]


def rules_of(thing: object) -> Rules:
    real: Any = type(thing)
    return _rules_of_class(real)


@functools.lru_cache(maxsize=4096)
def _rules_of_class(real: type) -> Rules:
    packages = (canonical(str(each.__module__)).partition(".")[0] for each in real.__mro__)
    labels = [f"{top}.{each.__name__}" for top, each in zip(packages, real.__mro__, strict=True)]
    return Rules(real.__name__, labels)


@functools.cache
def rules_in_role(role: str) -> Rules:
    return Rules(role.partition(".")[2], [role])


def library_row(path: str) -> Row | None:
    """The row for a library's member, or None for a module that has some."""
    if not _PATH.fullmatch(path):
        raise Refused(f"`{path[:100]}` is not offered in the sandbox")
    name, table = canonical(path), table_of(path)
    owner, _, member = name.rpartition(".")
    for row in table.names:
        is_wild = row.members == ANY and member[:1].isupper()
        if row.owner == owner and (is_wild or member in row.members.split()):
            return row
    modules = [*(row.owner for row in table.names), *table.sources.split()]
    if not any(f"{module}.".startswith(f"{name}.") for module in modules):
        raise Refused(f"`{path}` is not offered in the sandbox")
    return None


def resolve(path: str) -> Any:
    """Imports what a path names. Only for a path that has a row."""
    first, *others = path.split(".")
    found = importlib.import_module(first)
    for at, name in enumerate(others):
        if not hasattr(found, name) and at < len(others) - 1:
            importlib.import_module(".".join([first, *others[: at + 1]]))
        found = getattr(found, name)
    return found


def is_imported(path: str) -> bool:
    return path.partition(".")[0] in sys.modules
