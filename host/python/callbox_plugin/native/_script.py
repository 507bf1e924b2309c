"""Picks a callback, and the statements that it needs, out of a training script. Nothing is run."""

import ast
import builtins
import importlib
import sys
from collections.abc import Iterable, Iterator

from . import _modules
from ._refusals import Problem

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.ClassDef | ast.FunctionDef
Import = ast.Import | ast.ImportFrom

# A call of one of these changes the object, so it belongs with the object's definition.
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_CONFIGURERS = {"addHandler", "setFormatter", "setLevel"}
_ALWAYS_DEFINED = {*dir(builtins), "__class__", "__file__"}
_AS_A_SETTING = "take it as an argument of `__init__`, and give it in the config"
# If the folder cannot be made, the callback's own line will show why.
_MAKE_FOLDER = "try: __import__('os').makedirs({}, exist_ok=True)\nexcept OSError: pass"


class Script:
    """The names that a callback can see, each with the statements that give it its value."""

    def __init__(self, tree: ast.Module, functions: Iterable[ast.FunctionDef] = ()) -> None:
        """`functions` are those that the callback is defined inside, outermost first."""
        self.tree = tree
        self.bindings: dict[str, list[ast.stmt]] = {}
        self._computed: dict[str, int] = {}
        """The line of each name that only running the script would give a value."""
        self._statements: list[ast.stmt] = []
        self._read(tree.body)
        for function in functions:
            for name in local_names(function):
                self.bindings.pop(name, None)
                self._computed.pop(name, None)
            self._computed.update(dict.fromkeys(parameters(function), function.lineno))
            self._read(function.body)
        self.imports = {
            name: imported(statements[-1])[name]
            for name, statements in self.bindings.items()
            if isinstance(statements[-1], Import)
        }
        """The dotted path that each imported name stands for."""

    def path_of(self, node: ast.AST) -> str | None:
        """What an expression stands for, even through a name such as `Base = tf.keras.Model`."""
        last = self.bindings.get(getattr(node, "id", ""), [node])[-1]
        return dotted(last.value if isinstance(last, ast.Assign) else node, self.imports)

    def needed_by(self, definition: Definition) -> tuple[list[ast.stmt], list[Problem]]:
        """The statements to execute, in the script's order, and what stands in the way."""
        needed: list[ast.stmt] = [definition]
        problems, seen = [], {definition.name}
        changes = list(_changes(self.tree))
        for statement in needed:
            for use in global_uses(statement):
                if use.id in seen:
                    continue
                seen.add(use.id)
                own = [node for name, node in changes if name == use.id]
                statements = self._statements_for(use.id, own)
                needed += [each for each in statements if each not in needed]
                if why := self._obstacle(use.id, own):
                    problems.append(Problem(use.lineno, why))
        needed += self._folders_for(needed)
        return sorted(needed, key=lambda each: (each.lineno, each.col_offset)), problems

    def _read(self, body: list[ast.stmt]) -> None:
        for statement in body:
            if isinstance(statement, ast.Try):
                self._read(statement.body + statement.orelse)
            elif isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
                self._read(statement.body)
            elif isinstance(statement, Import):
                self._bind_imports(statement)
            elif isinstance(statement, Definition | ast.AsyncFunctionDef):
                self.bindings[statement.name] = [statement]
            elif hasattr(statement, "body") or isinstance(statement, ast.Match):
                self._read_conditional(statement)
            else:
                self._statements.append(statement)
                for name in _stored(statement):
                    self.bindings.setdefault(name, []).append(statement)

    def _read_conditional(self, statement: ast.stmt) -> None:
        """Of two imports or definitions of a name, the second is taken to be the fallback."""
        for node in _in_scope(statement):
            if isinstance(node, Import) and not imported(node).keys() <= self._imported_names():
                self._bind_imports(node)
            elif isinstance(node, Definition):
                self.bindings.setdefault(node.name, [node])
        self._computed.update(dict.fromkeys(_stored(statement), statement.lineno))

    def _imported_names(self) -> set[str]:
        return {name for name, each in self.bindings.items() if isinstance(each[-1], Import)}

    def _bind_imports(self, statement: Import) -> None:
        for single in _one_name_each(statement):
            ((name, path),) = imported(single).items()
            # `import os` and `import os.path` both count, and a notebook imports things again.
            same = [
                each
                for each in self.bindings.get(name, [])
                if _modules.canonical(imported(each).get(name, "")) == _modules.canonical(path)
            ]
            self.bindings[name] = [*same, single]

    def _statements_for(self, name: str, changes: list[ast.AST]) -> list[ast.stmt]:
        if name in self.imports:
            return self.bindings[name]
        if self._obstacle(name, changes):
            return []
        changing = [each for each in self._statements if _changes_directly(each, name, changes)]
        return self.bindings.get(name, []) + changing

    def _obstacle(self, name: str, changes: list[ast.AST]) -> str | None:
        if name in self.imports:
            return None
        if name in self._computed:
            line = self._computed[name]
            return f"`{name}` gets its value as the script runs, at line {line}; {_AS_A_SETTING}"
        statements = self.bindings.get(name, [])
        if len(statements) > 1:
            lines = " and ".join(str(each.lineno) for each in statements[:2])
            return f"`{name}` is given values at lines {lines}; {_AS_A_SETTING}"
        at_top = {id(node) for each in self._statements for node in ast.walk(each)}
        if later := [node for node in changes if id(node) not in at_top]:
            return (
                f"`{name}` is changed at line {getattr(later[0], 'lineno', 0)}, but the script and "
                "the sandbox share no variables; keep it in an attribute, which the script reads "
                "with `run.state()`, or take it as an argument of `__init__`"
            )
        if not statements and name not in _ALWAYS_DEFINED:
            return f"`{name}` is not defined in this file; {_AS_A_SETTING}"
        return None

    def _names_bound_by(self, statements: list[ast.stmt]) -> set[str]:
        return {name for name, each in self.bindings.items() if each[-1] in statements}

    def _folders_for(self, needed: list[ast.stmt]) -> list[ast.stmt]:
        """Statements that make those of the script's folders which the callback names too."""
        defined, texts = self._names_bound_by(needed), _texts(needed)
        made = []
        for call in (node for node in _in_scope(self.tree) if isinstance(node, ast.Call)):
            if dotted(call.func, self.imports) in ("os.makedirs", "os.mkdir") and call.args:
                path = call.args[0]
            elif isinstance(call.func, ast.Attribute) and call.func.attr == "mkdir":
                path = call.func.value
            else:
                continue
            names = {use.id for use in global_uses(path)}
            is_named = any(text.startswith(tuple(_texts([path]))) for text in texts)
            if names <= defined and (names - self.imports.keys() or is_named):
                (statement,) = ast.parse(_MAKE_FOLDER.format(ast.unparse(path))).body
                made.append(ast.increment_lineno(statement, call.lineno - 1))
        return made


def definitions(
    node: ast.AST, around: tuple[ast.FunctionDef, ...] = ()
) -> Iterator[tuple[Definition, tuple[ast.FunctionDef, ...]]]:
    """Every class and function that is not part of a class, with the functions that it is in."""
    for child in _in_scope(node):
        if isinstance(child, Definition):
            yield child, around
        if isinstance(child, ast.FunctionDef):
            yield from definitions(child, (*around, child))


def imported(statement: ast.AST) -> dict[str, str]:
    """The names that an import binds, each with the dotted path that it then stands for."""
    if isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (f"{statement.module}." if statement.module else "")
        return {each.asname or each.name: module + each.name for each in statement.names}
    if isinstance(statement, ast.Import):
        tops = {each: each.name.partition(".")[0] for each in statement.names}
        return {a.asname or top: a.name if a.asname else top for a, top in tops.items()}
    return {}


def dotted(node: ast.AST, imports: dict[str, str]) -> str | None:
    """The full path of an expression such as `tf.keras.Model`, if it starts at an import."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value, imports)
        return owner and f"{owner}.{node.attr}"
    return imports.get(node.id) if isinstance(node, ast.Name) else None


def parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def local_names(function: Function) -> set[str]:
    names, outer = set(parameters(function)), set()
    for node in _in_scope(function):
        if isinstance(node, ast.Global):
            outer.update(node.names)
        elif not isinstance(node, ast.alias):
            # Definitions, `except ... as` and patterns bind a name.
            names.add(getattr(node, "name", None) or "")
        names.update(imported(node))
    return (names | set(_stored(function))) - outer


def global_uses(statement: ast.AST) -> list[ast.Name]:
    """The names that it reads from outside itself. Annotations are never evaluated."""
    return [
        node
        for node, local in walk_scopes(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in local
    ]


def walk_scopes(
    node: ast.AST, local: frozenset[str] = frozenset(), in_class: frozenset[str] = frozenset()
) -> Iterator[tuple[ast.AST, frozenset[str]]]:
    """Every node but annotations, with the names that are local where it stands."""
    yield node, local | in_class
    for field, value in ast.iter_fields(node):
        inner, own = local, in_class
        if isinstance(node, Function) and field == "body":
            inner, own = local | local_names(node), frozenset()
        elif isinstance(node, ast.ClassDef) and field == "body":
            own = frozenset(each.name for each in node.body if isinstance(each, Definition))
        elif hasattr(node, "generators"):
            inner = local.union(*(_stored(each) for each in node.generators))
        children = value if isinstance(value, list) else [value]
        for child in children if field not in ("annotation", "returns") else ():
            if isinstance(child, ast.AST):
                yield from walk_scopes(child, inner, own)
                # In `class A: size = size`, the second is the script's.
                if isinstance(node, ast.ClassDef) and isinstance(child, ast.Assign | ast.AnnAssign):
                    own = own.union(_stored(child))


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below this one, without going into functions, classes and comprehensions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Function | ast.ClassDef | ast.comprehension):
            yield from _in_scope(child)


def _stored(node: ast.AST) -> list[str]:
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return []
    names = (each for each in _in_scope(node) if isinstance(each, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _changes(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """Each place that changes a name of the script's, or what it holds, other than by binding."""
    for node, local in walk_scopes(tree):
        target: ast.AST | None = None
        if isinstance(node, ast.Global):
            yield from ((name, node) for name in node.names if _assigns(tree, node, name))
        elif isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            target = node
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _MUTATORS:
            target = node.func
        if (name := _root(target)) and name not in local:
            yield name, node


def _assigns(tree: ast.Module, declaration: ast.Global, name: str) -> bool:
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return any(declaration in _in_scope(each) and name in _stored(each) for each in functions)


def _changes_directly(statement: ast.stmt, name: str, changes: list[ast.AST]) -> bool:
    nodes = list(ast.walk(statement))
    methods = (node for node in nodes if isinstance(node, ast.Attribute))
    is_configured = any(each.attr in _CONFIGURERS and _root(each) == name for each in methods)
    return is_configured or any(node in changes for node in nodes)


def _texts(nodes: Iterable[ast.AST]) -> set[str]:
    constants = (
        each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Constant)
    )
    return {each.value for each in constants if isinstance(each.value, str)}


def _root(node: ast.AST | None) -> str | None:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _one_name_each(statement: Import) -> Iterator[Import]:
    """So that `import os, torch` can give `os` alone."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield ast.copy_location(ast.Import([alias]), statement)
            continue
        for name in _starred(statement.module or "") if alias.name == "*" else [alias.name]:
            single = ast.ImportFrom(
                statement.module, [ast.alias(name, alias.asname)], statement.level
            )
            yield ast.fix_missing_locations(ast.copy_location(single, statement))


def _starred(module: str) -> list[str]:
    if module.partition(".")[0] not in sys.stdlib_module_names or module not in sys.modules:
        return _modules.names_in(module)
    found = importlib.import_module(module)
    return list(getattr(found, "__all__", [name for name in dir(found) if name[0] != "_"]))
