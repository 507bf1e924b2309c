"""Follows a value through a script: into variables, attributes of `self`, calls and returns."""

import ast
import collections
import types
from collections.abc import Iterator

from ._syntax import Function, called_name, parameters, stored, walk_scopes


class Places:
    def __init__(self, tree: ast.Module) -> None:
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        self.owners: dict[ast.Name, ast.AST] = {}
        """The module, function, class or comprehension whose variable each name is."""
        self._names: dict[tuple[ast.AST, str], list[ast.Name]] = collections.defaultdict(list)
        self._attributes: dict[str, list[ast.Attribute]] = collections.defaultdict(list)
        self._calls: dict[str, list[ast.Call]] = collections.defaultdict(list)
        self._functions: dict[str, list[ast.FunctionDef]] = collections.defaultdict(list)
        self._classes: dict[str, ast.ClassDef] = {}
        for node, local in walk_scopes(tree):
            if isinstance(node, ast.Name):
                self.owners[node] = local.get(node.id, tree)
                self._names[self.owners[node], node.id].append(node)
            elif isinstance(node, ast.Attribute):
                self._attributes[node.attr].append(node)
            elif isinstance(node, ast.Call):
                self._calls[called_name(node)].append(node)
            elif isinstance(node, ast.FunctionDef):
                self._functions[node.name].append(node)
            elif isinstance(node, ast.ClassDef):
                self._classes[node.name] = node

    def mentions(self, owner: ast.AST, name: str) -> list[ast.Name]:
        """Every place that reads, assigns or deletes a variable."""
        return self._names.get((owner, name), [])

    def reads(self, owner: ast.AST, name: str, given_at: float = 0) -> list[ast.Name]:
        """The places that may see the value which a variable is given at this line."""
        body = owner.body if isinstance(owner, ast.FunctionDef) else []
        later = (each for each in body if isinstance(each, ast.Assign) and each.lineno > given_at)
        end = next((each.end_lineno for each in later if name in stored(each)), None)
        return [
            each
            for each in self.mentions(owner, name)
            if self._is_read(each) and (end is None or each.lineno <= end)
        ]

    def reads_of_attribute(self, kind: ast.ClassDef, name: str) -> list[ast.Attribute]:
        """The places where a class, or one that shares a base with it, reads `self.name`."""
        family = set(self._lineage(kind))
        return [
            each
            for each in self._attributes.get(name, [])
            if self._is_read(each)
            and getattr(each.value, "id", "") in ("self", "cls", kind.name)
            and not family.isdisjoint(self._lineage(self.around(each, ast.ClassDef)))
        ]

    def reads_of_self(self, kind: str, method: str) -> list[ast.Name]:
        """The places where a method of one of the script's classes reads its own object."""
        methods = self._methods(self._classes.get(kind), method)
        return [
            read
            for each in methods
            for name in parameters(each)[:1]
            for read in self.reads(each, name)
        ]

    def reads_of_argument(self, kind: ast.AST, name: str) -> list[ast.AST]:
        """The places that read an argument of a function, or of a class's constructor."""
        if isinstance(kind, ast.FunctionDef):
            return list(self.reads(kind, name))
        assert isinstance(kind, ast.ClassDef)
        takers = [each for each in self._methods(kind, "__init__") if name in parameters(each)]
        # A dataclass has no constructor in the source, and keeps each argument under its name.
        return list(self.reads(takers[0], name) if takers else self.reads_of_attribute(kind, name))

    def around(self, node: ast.AST, kind: type | types.UnionType) -> ast.AST | None:
        """The nearest node of this kind that holds the given one."""
        return next((each for each in self.ancestors(node) if isinstance(each, kind)), None)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def call_given(self, node: ast.AST) -> ast.Call | None:
        """The call that has this expression as an argument."""
        parent = self.parents.get(node)
        if isinstance(parent, ast.keyword) and parent.arg:
            parent = self.parents[parent]
        return parent if isinstance(parent, ast.Call) and parent.func is not node else None

    def callees(self, call: ast.Call) -> list[ast.FunctionDef]:
        """The script's own functions that a call may lead to."""
        name, receiver = called_name(call), getattr(call.func, "value", None)
        if receiver is None and name in self._classes:
            return self._methods(self._classes[name], "__init__")[:1]
        if receiver is None:
            return [each for each in self._functions.get(name, []) if not self.is_method(each)]
        if ast.unparse(receiver).partition("(")[0] in ("self", "super"):
            return self._methods(self.around(call, ast.ClassDef), name)
        return []

    def next_holders(self, node: ast.AST) -> list[ast.AST]:
        """The expressions that this expression's very value goes on to."""
        parent = self.parents.get(node)
        if isinstance(parent, ast.BoolOp | ast.IfExp):
            return [] if node is getattr(parent, "test", None) else [parent]
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node is parent.value:
            targets = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
            return [read for each in targets for read in self.reads_of_target(each)]
        if isinstance(parent, ast.Tuple):
            return self._unpacked(parent, node)
        if isinstance(parent, ast.Return):
            return list(
                self._calls.get(getattr(self.around(node, ast.FunctionDef), "name", ""), [])
            )
        if isinstance(parent, ast.arguments):
            return list(self.reads(self.parents[parent], self.parameter_with_default(parent, node)))
        if call := self.call_given(node):
            names = ((each, self._parameter(each, call, node)) for each in self.callees(call))
            return [read for function, name in names for read in self.reads(function, name)]
        return []

    def reads_of_target(self, target: ast.AST) -> list[ast.AST]:
        """The places that read what is assigned to a name or to an attribute of `self`."""
        kind = self.around(target, ast.ClassDef)
        if isinstance(target, ast.Name) and target in self.owners:
            owner = self.owners[target]
            if isinstance(owner, ast.ClassDef):
                return list(self.reads_of_attribute(owner, target.id))
            return list(self.reads(owner, target.id, target.lineno))
        if isinstance(target, ast.Attribute) and isinstance(kind, ast.ClassDef):
            return list(self.reads_of_attribute(kind, target.attr))
        return []

    def parameter_with_default(self, arguments: ast.arguments, default: ast.AST) -> str:
        by_place = reversed([*arguments.posonlyargs, *arguments.args])
        pairs = [
            *zip(by_place, reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        return next((name.arg for name, value in pairs if value is default), "")

    def _unpacked(self, values: ast.Tuple, value: ast.AST) -> list[ast.AST]:
        """For `a, b = x, y`."""
        assignment = self.parents[values]
        if not isinstance(assignment, ast.Assign) or assignment.value is not values:
            return []
        pairs = zip(getattr(assignment.targets[0], "elts", []), values.elts, strict=False)
        return [read for name, its in pairs if its is value for read in self.reads_of_target(name)]

    def _parameter(self, function: Function, call: ast.Call, argument: ast.AST) -> str:
        if argument not in call.args:
            return str(getattr(self.parents[argument], "arg", ""))
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        place = call.args.index(argument) + (names[:1] in (["self"], ["cls"]))
        return names[place] if place < len(names) else ""

    def _is_read(self, node: ast.Name | ast.Attribute) -> bool:
        return isinstance(node.ctx, ast.Load) or isinstance(self.parents[node], ast.AugAssign)

    def is_method(self, function: ast.FunctionDef) -> bool:
        return isinstance(self.parents[function], ast.ClassDef)

    def _methods(self, kind: ast.AST | None, name: str) -> list[ast.FunctionDef]:
        members = (member for each in self._lineage(kind) for member in each.body)
        return [each for each in members if isinstance(each, ast.FunctionDef) and each.name == name]

    def _lineage(self, kind: ast.AST | None) -> list[ast.ClassDef]:
        found = [kind] if isinstance(kind, ast.ClassDef) else []
        for each in found:
            bases = (self._classes.get(getattr(base, "id", "")) for base in each.bases)
            found += [base for base in bases if base and base not in found]
        return found
