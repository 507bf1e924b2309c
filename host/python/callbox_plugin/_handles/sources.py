"""Runs a framework's classes in the sandbox, from the source that is installed beside the trainer.

A module is never run whole, since that would import the entire framework. The statements that bind
a name are run when the name is first needed, which Python reports by looking among the builtins.
"""

import __future__

import array
import ast
import builtins
import functools
import importlib
import linecache
import math
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from . import wire
from .handle import ask

_PREFIX = "installed."
"""Of the modules' names. A saved attribute names its class's module, which must be found again."""


class _LittleNumPy(types.ModuleType):
    """The frameworks' callbacks compare single numbers with NumPy. A plugin that does not import
    NumPy itself runs in the interpreter that lacks it."""

    greater, less, inf = operator.gt, operator.lt, float("inf")
    isinf, isnan = math.isinf, math.isnan

    @staticmethod
    def float32(number: float) -> float:
        return float(array.array("f", [number])[0])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise wire.Refusal(f'its base class uses `numpy.{name}`; add "numpy" to `sandbox.packages`')


_LITTLE_NUMPY = _LittleNumPy("numpy")


@functools.cache
def _source(module: str) -> tuple[str, bool] | None:
    return ask("source", wire.text(module))  # type: ignore[no-any-return]


def is_module(path: str) -> bool:
    # Some file systems would take the class `Timer` for the module `timer`.
    return not path.rpartition(".")[2][:1].isupper() and _source(path) is not None


def is_installed(kind: type) -> bool:
    """Whether a class has come from a framework's source."""
    return kind.__module__.startswith(_PREFIX)


def absolute(name: str, level: int, variables: dict[str, Any]) -> str:
    package = variables["__package__"].rsplit(".", level - 1)[0]
    return f"{package}.{name}" if name else str(package)


class Installed:
    def __init__(self, find: Callable[[str], Any], import_: Callable[..., Any]) -> None:
        """`find` gives what a path names, or a plain `object` if ordinary importing has that."""
        self._find, self._import = find, import_
        self._modules: dict[str, _Module] = {}

    def member(self, path: str) -> Any:
        name, _, member = path.rpartition(".")
        if name not in self._modules and (source := _source(name)):
            self._modules[name] = _Module(name, *source, self._imported, self._import)
        if name not in self._modules or not self._modules[name].defines(member):
            raise wire.Refusal(f"`{path}` is not in the installed source")
        return getattr(self._modules[name], member)

    def _imported(self, module: str, member: str | None) -> Any:
        path = f"{module}.{member}" if member else module
        if type(found := self._find(path)) is not object:
            return found
        is_lacking = module == "numpy" and module not in sys.modules
        real = _LITTLE_NUMPY if is_lacking else importlib.import_module(module)
        if member is None or hasattr(real, member):
            return getattr(real, member) if member else real
        return importlib.import_module(path)


class _Module(types.ModuleType):
    __slots__ = ("_bindings", "_file", "_imported")

    def __init__(
        self,
        name: str,
        text: str,
        is_package: bool,
        imported: Callable[[str, str | None], Any],
        import_: Callable[..., Any],
    ) -> None:
        super().__init__(_PREFIX + name)
        self._imported, self._file = imported, f"<{name}>"
        self._bindings: dict[str, list[tuple[ast.stmt, ast.alias | None]]] = {}
        for statement in _top_level(ast.parse(text).body):
            for bound, alias in _bound_by(statement):
                self._bindings.setdefault(bound, []).append((statement, alias))
        linecache.cache[self._file] = len(text), None, text.splitlines(True), self._file
        package = name if is_package else name.rpartition(".")[0]
        vars(self).update(__package__=package, __builtins__=_Builtins(self, __import__=import_))
        sys.modules[self.__name__] = self

    def defines(self, name: str) -> bool:
        return name in self._bindings or name in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name not in self._bindings:
            raise AttributeError(name)
        for statement, alias in self._bindings.pop(name):
            if alias:
                vars(self)[name] = self._import(statement, alias)
            else:
                self._run(statement)
        try:
            return vars(self)[name]
        except KeyError:
            raise AttributeError(name) from None

    def _import(self, statement: Any, alias: ast.alias) -> Any:
        if isinstance(statement, ast.Import):
            return self._imported(
                alias.name if alias.asname else alias.name.partition(".")[0], None
            )
        module, level = statement.module or "", statement.level
        return self._imported(absolute(module, level, vars(self)) if level else module, alias.name)

    def _run(self, statement: ast.stmt) -> None:
        # Annotations name many classes that are of no other use.
        flags = __future__.annotations.compiler_flag
        code = compile(ast.Module([statement], []), self._file, "exec", flags, dont_inherit=True)
        exec(code, vars(self))


class _Builtins(dict[str, Any]):
    def __init__(self, module: _Module, **own: object) -> None:
        super().__init__(own)
        self._module = module

    def __missing__(self, name: str) -> Any:
        if self._module.defines(name):
            return getattr(self._module, name)
        return self.setdefault(name, vars(builtins)[name])


def _top_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        # A package that loads its parts lazily lists them for type checkers alone.
        if isinstance(statement, ast.If) and getattr(statement.test, "id", "") == "TYPE_CHECKING":
            yield from statement.body
        else:
            yield statement


def _bound_by(statement: ast.stmt) -> Iterator[tuple[str, ast.alias | None]]:
    """Each name, with its place in the statement if that is a plain import."""
    is_import = isinstance(statement, ast.Import | ast.ImportFrom)
    nodes: list[ast.AST] = [statement]
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, None
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0], node if is_import else None
        elif isinstance(node, ast.Name):
            yield from [(node.id, None)] * isinstance(node.ctx, ast.Store)
        elif not isinstance(node, ast.expr) or isinstance(node, ast.Tuple):
            nodes += ast.iter_child_nodes(node)
