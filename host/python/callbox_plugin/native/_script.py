"""Picks a callback, and the statements that it needs, out of a training script. Nothing is run."""

import ast
import builtins
import functools
import importlib
import math
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence

from . import _modules
from ._changes import is_certain_change
from ._places import Places
from ._refusals import Problem, as_a_variable, lost_write
from ._syntax import (
    Definition,
    Function,
    Import,
    called_name,
    dotted,
    global_uses,
    imported,
    in_scope,
    local_names,
    parameters,
    stored,
)

_CONFIGURE_A_LOGGER = {"addHandler", "setFormatter", "setLevel"}
_MAY_TRAIN = re.compile("fit|train|run|main|optimize|search|cv")
_ALWAYS_DEFINED = {*dir(builtins), "__class__", "__file__"}
# If the folder cannot be made, the callback's own line will show why.
_MAKE_FOLDER = "try: __import__('os').makedirs({}, exist_ok=True)\nexcept OSError: pass"


class Script:
    """The names that a callback can see, each with the statements that give it its value."""

    def __init__(
        self,
        tree: ast.Module,
        functions: Sequence[ast.FunctionDef] = (),
        given: Collection[str] = (),
    ) -> None:
        """`functions` are those that the callback is defined inside, outermost first. The names
        that are `given` get their values from the running script, and need no statements."""
        self.tree, self._given = tree, given
        self._scopes = tree, *functions
        self._owners = {name: each for each in functions for name in local_names(each)}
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
        for name in given:
            self.bindings.pop(name, None)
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

    @functools.cached_property
    def places(self) -> Places:
        return Places(self.tree)

    def owner_of(self, name: str) -> ast.AST:
        """The module or function whose variable the callback means by this name."""
        return self._owners.get(name, self.tree)

    def reads_of(self, name: str) -> list[ast.Name]:
        """Every place in the script that reads that variable."""
        return self.places.reads(self.owner_of(name), name, given_at=math.inf)

    def needed_by(self, definition: Definition) -> tuple[list[ast.stmt], list[Problem]]:
        """The statements to execute, in the script's order, and what stands in the way."""
        needed: list[ast.stmt] = [definition, *self._set_up(definition.name, definition)]
        problems, seen = [], {definition.name}
        for statement in needed:
            for use in global_uses(statement):
                if use.id in self.imports:
                    needed += [each for each in self.bindings[use.id] if each not in needed]
                elif self.places.owners.get(use, self.owner_of(use.id)) is not self.owner_of(
                    use.id
                ):
                    text = f"`{use.id}` is both a global and a local variable; rename one of them"
                    problems.append(Problem(use.lineno, text))
                elif use.id not in seen and use.id not in self._given:
                    seen.add(use.id)
                    if problem := self._obstacle(use, statement):
                        problems.append(problem)
                        continue
                    its = self.bindings.get(use.id, []) + self._set_up(use.id, definition)
                    needed += [each for each in its if each not in needed]
        if definition.name in self._computed:
            problems.append(self._only_known_by_running(definition.name, definition.lineno))
        needed += self._folders_for(needed)
        return sorted(needed, key=lambda each: (each.lineno, each.col_offset)), problems

    def variables_behind(self, needed: list[ast.stmt], problems: list[Problem]) -> list[str]:
        """The variables that the callback's own code uses, and whose values hold a problem."""
        lines = {each.line for each in problems}
        uses = (use for each in needed if isinstance(each, Definition) for use in global_uses(each))
        names = dict.fromkeys(use.id for use in uses)
        return [name for name in names if not lines.isdisjoint(self._lines_behind(name))]

    def _lines_behind(self, name: str) -> Iterator[int]:
        statements = list(self.bindings.get(name, []))
        for statement in statements:
            if not isinstance(statement, Definition | Import):
                yield from range(statement.lineno, (statement.end_lineno or 0) + 1)
                used = (self.bindings.get(use.id, []) for use in global_uses(statement))
                statements += [each for its in used for each in its if each not in statements]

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
                for name in stored(statement):
                    self.bindings.setdefault(name, []).append(statement)

    def _read_conditional(self, statement: ast.stmt) -> None:
        """Of two imports of a name, the second is taken to be the fallback."""
        for node in in_scope(statement):
            if isinstance(node, Import) and not imported(node).keys() <= self._imported_names():
                self._bind_imports(node)
            elif isinstance(node, Definition) and node.name not in self._imported_names():
                if node.name in self.bindings:
                    self._computed[node.name] = statement.lineno
                self.bindings[node.name] = [node]
        self._computed.update(dict.fromkeys(stored(statement), statement.lineno))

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

    def _set_up(self, name: str, callback: Definition) -> list[ast.stmt]:
        """The plain statements that change a variable's value before training can have begun."""
        found: list[ast.stmt] = []
        for read in self.reads_of(name):
            node: ast.AST = read
            while not self._is_setting_up(node) and self._is_indexed(node):
                node = self.places.parents[node]
            statement = self.places.around(read, ast.stmt)
            if self._is_setting_up(node):
                found += [each for each in self._statements if each is statement]
        end = self._first_call_after(callback, found)
        return [each for each in dict.fromkeys(found) if each.lineno < end]

    def _is_setting_up(self, node: ast.AST) -> bool:
        is_configured = getattr(self.places.parents[node], "attr", "") in _CONFIGURE_A_LOGGER
        return is_configured or is_certain_change(self.places, node)

    def _is_indexed(self, node: ast.AST) -> bool:
        parent = self.places.parents[node]
        return isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node

    def _first_call_after(self, callback: Definition, but: list[ast.stmt]) -> float:
        """The line of the first call that may train, and so see the values as they are then."""
        calls = (each for scope in self._scopes for each in in_scope(scope))
        lines = (
            call.lineno
            for call in calls
            if isinstance(call, ast.Call) and call.lineno > callback.lineno
            if self.places.callees(call) or _MAY_TRAIN.search(called_name(call))
            if self.places.around(call, ast.stmt) not in but
        )
        return min(lines, default=math.inf)

    def _obstacle(self, use: ast.Name, statement: ast.stmt) -> Problem | None:
        name, owner, line = use.id, self.owner_of(use.id), use.lineno
        for mention in self.places.mentions(owner, name):
            scope = self.places.around(mention, Function) or self.tree
            if isinstance(mention.ctx, ast.Load) or scope is owner:
                continue
            if statement in self.places.ancestors(mention):
                return lost_write(f"`{name}`", mention.lineno)
            text = f"`{name}` is changed at line {mention.lineno}, which the sandbox would not see"
            return Problem(line, f"{text}; {as_a_variable(name)}")
        if name in self._computed:
            return self._only_known_by_running(name, line)
        statements = self.bindings.get(name, [])
        if len(statements) > 1:
            lines = " and ".join(str(each.lineno) for each in statements[:2])
            return Problem(
                line, f"`{name}` is given values at lines {lines}; {as_a_variable(name)}"
            )
        if not statements and name not in _ALWAYS_DEFINED:
            return Problem(line, f"`{name}` is not defined in this file; {as_a_variable(name)}")
        return None

    def _only_known_by_running(self, name: str, line: int) -> Problem:
        text = f"`{name}` gets its value as the script runs, at line {self._computed[name]}"
        return Problem(line, f"{text}; {as_a_variable(name)}")

    def _names_bound_by(self, statements: list[ast.stmt]) -> set[str]:
        return {name for name, each in self.bindings.items() if each[-1] in statements}

    def _folders_for(self, needed: list[ast.stmt]) -> list[ast.stmt]:
        """Statements that make those of the script's folders which the callback names too."""
        defined, texts = {*self._names_bound_by(needed), *self._given}, _texts(needed)
        made = []
        for call in (node for node in in_scope(self.tree) if isinstance(node, ast.Call)):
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
    """Every class, and every function that is not a method, with the functions that it is in."""
    for child in in_scope(node):
        is_method = isinstance(node, ast.ClassDef) and isinstance(child, ast.FunctionDef)
        if isinstance(child, Definition) and not is_method:
            yield child, around
        if isinstance(child, ast.FunctionDef):
            yield from definitions(child, (*around, child))
        elif isinstance(child, ast.ClassDef):
            yield from definitions(child, around)


def _texts(nodes: Iterable[ast.AST]) -> set[str]:
    constants = (
        each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Constant)
    )
    return {each.value for each in constants if isinstance(each.value, str)}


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
