"""Reads a callback's source for what is not offered, and for the grants that it needs.

It follows the hooks' arguments through variables, loops, attributes of `self` and calls of the
script's own functions. What it cannot follow is refused at run time, by the stand-ins.
"""

import ast
import collections.abc
import contextlib
import inspect
import typing
from collections.abc import Iterator
from typing import Any

from .._handles import Refusal
from . import _modules
from ._offered import CALL_THE_SCRIPT, DATA_OR_WEIGHTS, Fact, Logs, Offered, Withheld
from ._refusals import NotOffered, NotOfferedElsewhere, Problem
from ._stand_in import StandIn
from ._syntax import Function, Import, dotted, imported, is_for_writing, walk_scopes
from ._torch import Network

Kinds = dict[str, Any]
"""What some variables hold: a stand-in's class or method, or a container such as `list[Module]`."""

_KEYWORDS = object()
"""The kind of a hook's `**kwargs`."""
_OUTPUT = object()
"""The kind of what running a real torch model gives."""
_COMPUTING = {"argmax", "argmin", "argsort", "log_softmax", "sigmoid", "softmax", "topk"}
_WRITERS = {"makedirs", "mkdir", "savefig", "to_csv", "touch", "write_bytes", "write_text"}
_LISTERS = {"glob", "iglob", "iterdir", "listdir", "rglob", "scandir", "walk"}
_READERS = {"copy2", "copyfile", "copytree", "getsize", "make_archive", "move", "rename", "st_size"}
_FILE_CALLS = {"open", "rmtree", "remove", "unlink", *_LISTERS}
_FILE_CALLS |= {"exists", "isdir", "isfile", "write_bytes", "write_text"}


class Findings:
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems
        self.problems_elsewhere: list[Problem] = []
        """The problems that the callback has only under another framework than its own."""
        self.grants: set[str] = set()
        self.own_grants: set[str] = set()
        """The grants that it needs only under its own framework."""
        self.real_uses: set[tuple[int, str, str, bool]] = set()
        """What it uses of the real objects: the line, the root, the member, and if it is set."""
        self.uses_checkpoint_folder = False
        self.words: set[str] = set()
        """The names of the attributes that it uses, and its short strings."""

    def needed_grants(self) -> list[str]:
        either = (
            {"data"} if DATA_OR_WEIGHTS in self.grants and "weights" not in self.grants else set()
        )
        return sorted((self.grants | either) - {DATA_OR_WEIGHTS})

    @contextlib.contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            # A comprehension's loop has no line of its own.
            placed = next(each for each in ast.walk(node) if hasattr(each, "lineno"))
            problem = Problem(placed.lineno, str(refusal))
            if isinstance(refusal, NotOfferedElsewhere):
                self.problems_elsewhere.append(problem)
                self.own_grants.update(filter(None, [refusal.grant]))
            else:
                self.problems.append(problem)


def check_imports(statements: list[ast.stmt], imports: dict[str, str], found: Findings) -> None:
    """Notes each use of a module that the callback cannot have."""
    for statement in (each for each in statements if not isinstance(each, Import)):
        nodes = list(walk_scopes(statement))
        inner = {name: path for node, _ in nodes for name, path in imported(node).items()}
        owners = {node.value for node, _ in nodes if isinstance(node, ast.Attribute)}
        for node, local in nodes:
            for path in imported(node).values():
                with found.at(node):
                    _modules.require(path)
            if isinstance(node, ast.Attribute | ast.Constant):
                found.words.add(node.attr if isinstance(node, ast.Attribute) else str(node.value))
            if node in owners or not isinstance(node, ast.Name | ast.Attribute):
                continue
            visible = {n: path for n, path in imports.items() if n not in local} | inner
            if used := dotted(node, visible):
                with found.at(node):
                    found.grants.update(_modules.grants_for(used))
                    _modules.refuse_installed_callback(used)


class Flow:
    """Follows the framework's objects from the hooks on."""

    def __init__(self, kind: type[StandIn], statements: list[ast.stmt], found: Findings) -> None:
        self._stand_in, self._found = kind, found
        self._attributes: Kinds = dict(kind.kinds)
        self._functions = [
            node
            for statement in statements
            for node in ast.walk(statement)
            if isinstance(node, ast.FunctionDef)
        ]
        self._seen: set[tuple[ast.AST, str]] = set()

    def check(self, hooks: dict[str, list[ast.FunctionDef]]) -> None:
        # Twice, since one hook may use an attribute that a later one sets.
        for _ in range(2):
            self._seen.clear()
            for name, functions in hooks.items():
                for function in functions:
                    self._check_hook(name, function)
            for function in self._functions:
                self._follow(function, {})
        if "models" in self._found.grants and not self._found.uses_checkpoint_folder:
            self._check_looks_at_saves()

    def _check_hook(self, name: str, function: ast.FunctionDef) -> None:
        by_place, _, by_name = self._stand_in.hooks[name].parameters.partition("*")
        kinds = self._stand_in.kinds
        arguments = [kinds.get(each) for each in by_place.split()]
        keywords = {each: kinds.get(each) for each in by_name.split()}
        variables = _bind(function, arguments, keywords)
        if function.args.kwarg:
            variables[function.args.kwarg.arg] = _KEYWORDS
        self._follow(function, variables)
        if self._stand_in.may_stop(function):
            self._found.grants.add("stop")
        if name == "on_save":
            self._check_checkpoint_files(function)

    def _check_looks_at_saves(self) -> None:
        """A listing would silently leave the saved models out, since they are not its files."""
        nodes = (node for function in self._functions for node in ast.walk(function))
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            with self._found.at(call):
                if _called_name(call) in _LISTERS:
                    raise NotOffered(
                        f"`{_called_name(call)}`, in a callback that saves models,",
                        "keep their names in an attribute, for `os.path.exists` and `os.remove`",
                    )

    def _check_checkpoint_files(self, hook: ast.FunctionDef) -> None:
        """`on_save` often adds to the Trainer's checkpoint, which is not in the plugin's folder."""
        text = ast.unparse(hook)
        if "PREFIX_CHECKPOINT_DIR" not in text and "checkpoint-" not in text:
            return
        for node in ast.walk(hook):
            name = _called_name(node) if isinstance(node, ast.Call) else getattr(node, "attr", "")
            with self._found.at(node):
                if name in _READERS:
                    raise NotOffered(
                        f"`{name}`, on the folder of the Trainer's own checkpoint,",
                        f"add notes to it, list it or remove from it, or {CALL_THE_SCRIPT}",
                    )
                if isinstance(node, ast.Call) and name in _FILE_CALLS:
                    self._found.uses_checkpoint_folder = True
                    raise NotOfferedElsewhere(
                        "the folder of the Trainer's own checkpoint",
                        "`args.output_dir` is the plugin's folder, so write a file there",
                        "models",
                    )

    def _follow(self, function: ast.FunctionDef, variables: Kinds) -> None:
        key = function, repr(sorted(variables.items()))
        if key not in self._seen:
            self._seen.add(key)
            for statement in function.body:
                self._kind_of(statement, variables)

    def _kind_of(self, node: ast.AST, variables: Kinds) -> Any:
        with self._found.at(node):
            return self._evaluate(node, variables)

    def _evaluate(self, node: ast.AST, variables: Kinds) -> Any:
        if isinstance(node, ast.Name):
            return variables.get(node.id)
        if isinstance(node, ast.Attribute):
            if known := self._attributes.get(ast.unparse(node)):
                return known
            return self._read(self._kind_of(node.value, variables), node)
        if isinstance(node, ast.Subscript):
            self._kind_of(node.slice, variables)
            return self._item(self._kind_of(node.value, variables), node.slice)
        if isinstance(node, ast.Call):
            return self._call(node, variables)
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            kind = node.value and self._kind_of(node.value, variables)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, kind, variables)
            return kind
        if isinstance(node, ast.For | ast.comprehension):
            self._assign(node.target, self._item(self._kind_of(node.iter, variables)), variables)
        if isinstance(node, Function):
            own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            variables = {name: kind for name, kind in variables.items() if name not in own}
        # A comprehension's loops come after its element in the source, but run before it.
        children = sorted(
            ast.iter_child_nodes(node), key=lambda each: not isinstance(each, ast.comprehension)
        )
        kinds = [self._kind_of(child, variables) for child in children]
        # As in `logs = logs or {}`.
        return next(filter(None, kinds), None) if isinstance(node, ast.BoolOp) else None

    def _read(self, owner: Any, node: ast.Attribute) -> Any:
        if owner is Logs and node.attr in ("update", "setdefault"):
            self._found.grants.add("metrics")
        if owner is _OUTPUT and node.attr in _COMPUTING:
            self._found.own_grants.add("compute")
        if not _is_a(owner, Offered):
            return getattr(owner, node.attr, None) if isinstance(owner, type) else None
        member = inspect.getattr_static(owner, node.attr, None)
        if member is None and owner._root and node.attr not in owner._absent:
            self._found.real_uses.add((node.lineno, owner._root, node.attr, False))
        if member is None and node.attr not in owner._absent:
            raise owner._refusal(node.attr)
        if isinstance(member, Fact):
            self._found.grants.update(member.grants)
            if member.elsewhere is None:
                self._needs_own_framework(node, member.refusal())
        return self._result(member.fget) if isinstance(member, property) else member

    def _needs_own_framework(self, node: ast.Attribute, refusal: NotOffered) -> None:
        self._found.problems_elsewhere.append(Problem(node.lineno, str(refusal)))

    def _result(self, function: Any) -> Any:
        self._found.grants.update(getattr(function, "grants", ()))
        return typing.get_type_hints(function).get("return")

    def _item(self, owner: Any, key: ast.AST | None = None) -> Any:
        """What indexing gives, or without a key what a loop does."""
        if owner is _KEYWORDS:
            return self._stand_in.kinds.get(str(getattr(key, "value", "")))
        if _is_a(owner, Withheld):
            raise owner._refusal("")
        if typing.get_origin(owner) in (list, collections.abc.Iterator):
            return owner if isinstance(key, ast.Slice) else typing.get_args(owner)[0]
        if _is_a(owner, Offered) and key and not hasattr(owner, "__getitem__"):
            raise owner._refuse_use(f"indexing `{owner._name}`", owner._otherwise)
        return None

    def _call(self, call: ast.Call, variables: Kinds) -> Any:
        name, callee = _called_name(call), self._kind_of(call.func, variables)
        arguments = [self._kind_of(each, variables) for each in call.args]
        keywords = {each.arg or "": self._kind_of(each.value, variables) for each in call.keywords}
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        if name == "setattr" and arguments and _is_a(arguments[0], Offered):
            self._write_by_name(arguments[0], call)
        if name in _WRITERS or (name == "open" and is_for_writing(call)):
            self._found.grants.add("files")
        if isinstance(owner, ast.Name) and variables.get(owner.id) is _KEYWORDS and call.args:
            return self._item(_KEYWORDS, call.args[0])
        if _is_a(callee, Offered):
            with self._found.at(call):
                raise callee._refusal("__call__")
            return _OUTPUT if issubclass(callee, Network) else None
        if inspect.isfunction(callee):
            self._check_arguments(callee, call)
            return self._result(callee)
        if name in ("list", "iter", "reversed", "next") and arguments and not owner:
            return self._item(arguments[0]) if name == "next" else arguments[0]
        if owner is None or ast.unparse(owner) in ("self", "super()"):
            for function in (each for each in self._functions if each.name == name):
                self._follow(function, _bind(function, arguments, keywords))
        return None

    def _check_arguments(self, method: Any, call: ast.Call) -> None:
        """An option that the stand-in lacks would otherwise fail only when the call is reached."""
        parameters = inspect.signature(method).parameters
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return
        # The real method may have it, unless it is one that saves.
        is_real = "models" not in getattr(method, "grants", ())
        for name in (each.arg for each in call.keywords if each.arg not in (None, *parameters)):
            what = f"`{_called_name(call)}` with `{name}`"
            with self._found.at(call):
                raise (NotOfferedElsewhere if is_real else NotOffered)(
                    what, "leave that argument out"
                )

    def _write_by_name(self, owner: Any, call: ast.Call) -> None:
        """For `setattr`, whose attribute the source may not show."""
        if isinstance(name := call.args[1], ast.Constant):
            self._write(
                owner, ast.copy_location(ast.Attribute(call.args[0], str(name.value)), call)
            )
        elif owner._is_lent or owner._root:
            raise NotOfferedElsewhere(
                f"`setattr` on `{owner._name}`", owner._otherwise, "attributes"
            )

    def _assign(self, target: ast.AST, kind: Any, variables: Kinds) -> None:
        if isinstance(target, ast.Name):
            # `if logs is None: logs = {}` leaves it what it was.
            variables[target.id] = kind or (Logs if variables.get(target.id) is Logs else None)
        elif isinstance(target, ast.Tuple | ast.List):
            self._item(kind)
            parts = typing.get_args(kind) if typing.get_origin(kind) is tuple else ()
            for index, each in enumerate(target.elts):
                self._assign(each, parts[index] if index < len(parts) else None, variables)
        elif isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
            if _is_a(kind, Offered):
                self._attributes[ast.unparse(target)] = kind
        elif isinstance(target, ast.Attribute | ast.Subscript):
            self._write(self._kind_of(target.value, variables), target)

    def _write(self, owner: Any, target: ast.Attribute | ast.Subscript) -> None:
        if owner is Logs:
            self._found.grants.add("metrics")
        elif isinstance(target, ast.Subscript) and _is_a(owner, Offered):
            raise owner._refuse_use(f"changing `{owner._name}`", owner._otherwise)
        elif _is_a(owner, dict) and hasattr(owner, "read_only"):
            what = f"changing `{ast.unparse(target.value)}`"
            raise NotOfferedElsewhere(what, owner.read_only, "metrics")
        elif isinstance(target, ast.Attribute) and _is_a(owner, Offered):
            setter = getattr(inspect.getattr_static(owner, target.attr, None), "fset", None)
            if setter is None and owner._root:
                self._found.real_uses.add((target.lineno, owner._root, target.attr, True))
            if setter is None:
                raise owner._refusal(target.attr, is_write=True)
            self._result(setter)


def _is_a(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, base)


def _bind(function: ast.FunctionDef, arguments: list[Any], keywords: Kinds) -> Kinds:
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    names = names[1:] if names[:1] == ["self"] else names
    by_name = {*names, *(each.arg for each in function.args.kwonlyargs)} & keywords.keys()
    variables = dict(zip(names, arguments, strict=False)) | {n: keywords[n] for n in by_name}
    return {name: kind for name, kind in variables.items() if kind}


def _called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))
