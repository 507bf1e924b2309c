"""Writes a script for a class that a notebook has defined, so that the sandbox can load it.

Cells run in any order and any number of times, so their history does not say what a name means now.
The script is made from the live namespace instead: the class's own source, and for each name that
it uses an import, a definition or the present value.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import inspect
import linecache
import tempfile
import textwrap
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from callbox_plugin.native._syntax import Definition, Import, global_uses, imported, stored

from ._errors import ConfigError
from ._secrets import without_secrets

_AS_A_SETTING = "take it as an argument of `__init__`, and give it in the config"
_REST = "if False:  # This never runs. It shows what else the notebook does with the variables.\n"


def script_file(
    definition: type | FunctionType, namespace: Mapping[str, Any], given: Collection[str] = ()
) -> str:
    """The path of the script, which lasts as long as this process. It leaves out the values of the
    names that are `given` in `sandbox.variables`."""
    text = _Script(namespace, given).text_for(definition).encode()
    # The file's name is part of a plugin's digest, so only the folder's name may vary.
    path = Path(_folder().name, hashlib.sha256(text).hexdigest()[:12], "notebook.py")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
    return str(path)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="callbox-")


class _Script:
    def __init__(self, namespace: Mapping[str, Any], given: Collection[str]) -> None:
        self._namespace, self._given = namespace, given
        self._history = [each for cell in reversed(namespace["_ih"]) for each in _parse(cell)[::-1]]
        """The top-level statements of the cells that have been run, newest first."""
        self._seen: set[str] = set()
        self._imports: list[str] = []
        self._variables: dict[str, str] = {}
        self._definitions: list[str] = []

    def text_for(self, definition: type | FunctionType) -> str:
        self._seen.add(definition.__name__)
        self._define(definition)
        variables = [f"{name} = {value}" for name, value in self._variables.items()]
        parts = [*dict.fromkeys([*self._imports, *variables, *self._definitions])]
        if variables:
            # From these lines the sandbox learns who else uses a variable. It then refuses one
            # that either side changes, as in a script. Any later cell may read any of them.
            rest = [*self._variables, *(each for each in self._other_uses() if each not in parts)]
            parts.append(_REST + textwrap.indent("\n".join(rest), "    "))
        return "\n".join(parts) + "\n"

    def _define(self, definition: type | FunctionType) -> None:
        statement = self._statement_of(definition)
        if statement is None:
            raise ConfigError(
                f"the source of `{definition.__name__}` is in none of the notebook's cells; "
                "define it in a cell without a magic such as %%time"
            )
        for use in global_uses(statement):
            if use.id not in self._seen:
                self._seen.add(use.id)
                self._supply(use.id)
        self._definitions.append(ast.unparse(statement))

    def _supply(self, name: str) -> None:
        if name in self._given:
            self._variables[name] = "..."
            return
        if name not in self._namespace or name.startswith("__"):
            return  # It is a built-in, or else the sandbox says that it is not defined.
        value = _undecorated(self._namespace[name])
        # What a function or a lambda has made depends on more than its source.
        if self._is_own(value) and "<" not in value.__qualname__:
            self._define(value)
            if value.__name__ != name:
                self._definitions.append(f"{name} = {value.__name__}")
        elif line := self._import_of(name):
            self._imports.append(line)
        else:
            self._variables[name] = ast.unparse(_literal(name, value))

    def _is_own(self, value: object) -> bool:
        is_definition = isinstance(value, type | FunctionType)
        return is_definition and value.__module__ == self._namespace["__name__"]

    def _statement_of(self, definition: type | FunctionType) -> ast.stmt | None:
        """The top-level statement that made this very object, even if a later one took its name."""
        top = definition.__qualname__.partition(".")[0]
        for function in _functions_in(definition):
            code = function.__code__
            for statement in _parse("".join(linecache.getlines(code.co_filename))):
                first = min(node.lineno for node in ast.walk(statement) if hasattr(node, "lineno"))
                is_there = first <= code.co_firstlineno <= (statement.end_lineno or 0)
                if is_there and _defines(statement, top):
                    return statement
        # A class without methods has no code that tells where it came from.
        candidates = () if any(map(self._is_own, _functions_in(definition))) else self._history
        return next((each for each in candidates if _defines(each, top)), None)

    def _import_of(self, name: str) -> str | None:
        """The import that the name has its value from, if it does."""
        stars = []
        for statement in self._history:
            for node in (each for each in ast.walk(statement) if isinstance(each, Import)):
                aliases = [each for each in node.names if name in imported(_only(node, each))]
                if aliases and not isinstance(statement, Definition):
                    return "\n".join(ast.unparse(_only(node, each)) for each in aliases)
                if node.names[0].name == "*":
                    stars.append(ast.unparse(node))
            if name in stored(ast.Module([statement], [])):
                return None
        value = self._namespace[name]
        if inspect.ismodule(value):
            return f"import {value.__name__} as {name}"
        return "\n".join(reversed(stars)) if callable(value) else None

    def _other_uses(self) -> Iterator[str]:
        """The notebook's code that mentions one of the variables, and may run during training."""
        own = filter(self._is_own, map(_undecorated, list(self._namespace.values())))
        for statement in [*filter(None, map(self._statement_of, own)), *self._still_to_run()]:
            names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            if names & self._variables.keys():
                yield ast.unparse(statement)

    def _still_to_run(self) -> Iterator[ast.stmt]:
        """The running cell, from the statement that has started training."""
        frame = inspect.currentframe()
        while frame:
            if frame.f_locals is self._namespace:
                cell = _parse("".join(linecache.getlines(frame.f_code.co_filename)))
                yield from (each for each in cell if (each.end_lineno or 0) >= frame.f_lineno)
            frame = frame.f_back


def _parse(cell: str) -> list[ast.stmt]:
    with contextlib.suppress(SyntaxError, ValueError):  # The history has cells that failed.
        return ast.parse(cell).body
    return []


def _defines(statement: ast.stmt, name: str) -> bool:
    return any(isinstance(node, Definition) and node.name == name for node in ast.walk(statement))


def _only(statement: Import, alias: ast.alias) -> Import:
    if isinstance(statement, ast.Import):
        return ast.Import([alias])
    return ast.ImportFrom(statement.module, [alias], statement.level)


def _undecorated(value: Any) -> Any:
    """This looks no attribute up in the usual way, which could run code of any object's."""
    inner = inspect.getattr_static(value, "__wrapped__", None)
    return _undecorated(inner) if isinstance(inner, FunctionType) else value


def _functions_in(definition: type | FunctionType) -> Iterator[FunctionType]:
    """A function itself, or the methods that a class has from its own `class` statement."""
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    for function in map(_undecorated, members):
        # The methods that `dataclass` and `NamedTuple` write come from a "<string>".
        if isinstance(function, FunctionType) and function.__code__.co_filename != "<string>":
            yield function


def _literal(name: str, value: Any) -> ast.expr:
    """An expression for the value of the variable `name`, or for a part of that value."""
    kind = type(value)
    if kind is str and without_secrets(name, value) != value:
        raise ConfigError(f"the notebook's `{name}` holds a secret; if it must, {_AS_A_SETTING}")
    if value is None or kind in (bool, int, float, str, bytes):
        return ast.Constant(value)
    if kind is dict:
        values = [_literal(f"{name}.{key}", each) for key, each in value.items()]
        return ast.Dict([_literal(name, key) for key in value], values)
    if kind in (list, tuple, set):
        items = [_literal(name, each) for each in value]
        if kind is set:
            return ast.Set(sorted(items, key=ast.dump))
        return ast.List(items) if kind is list else ast.Tuple(items)
    raise ConfigError(
        f"it uses the notebook's `{name}`, and a {kind.__name__} is not copied into the sandbox; "
        f"hand it over in `sandbox.variables`, or {_AS_A_SETTING}"
    )
