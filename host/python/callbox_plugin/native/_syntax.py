"""What the names in a piece of Python source stand for."""

import ast
from collections.abc import Iterator, Mapping
from types import MappingProxyType

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.ClassDef | ast.FunctionDef
Import = ast.Import | ast.ImportFrom
Locals = Mapping[str, ast.AST]
"""The names that are not global, each with the function, class or comprehension that owns it."""

_NONE: Locals = MappingProxyType({})
_ASSIGNMENT = ast.Assign | ast.AnnAssign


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


def called_name(call: ast.Call) -> str:
    """The last name of what is called, such as `join` for `os.path.join(...)`."""
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def is_for_writing(call: ast.Call) -> bool:
    modes = [*call.args, *(each.value for each in call.keywords if each.arg == "mode")]
    texts = (str(each.value) for each in modes if isinstance(each, ast.Constant))
    return any(text.strip("bt+") in ("w", "a", "x") for text in texts)


def parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def local_names(function: Function) -> set[str]:
    names, outer = set(parameters(function)), set()
    for node in in_scope(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            outer.update(node.names)
        elif not isinstance(node, ast.alias):
            # Definitions, `except ... as` and patterns bind a name.
            names.add(getattr(node, "name", None) or "")
        names.update(imported(node))
    return (names | set(stored(function))) - outer


def global_uses(statement: ast.AST) -> list[ast.Name]:
    """The names from outside itself that it reads, or declares in order to assign them."""
    uses = []
    for node, local in walk_scopes(statement):
        if isinstance(node, ast.Global | ast.Nonlocal):
            names = (name for name in node.names if name not in local)
            uses += [ast.copy_location(ast.Name(name, ast.Store()), node) for name in names]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in local:
            uses.append(node)
    return uses


def walk_scopes(
    node: ast.AST, local: Locals = _NONE, in_class: Locals = _NONE
) -> Iterator[tuple[ast.AST, Locals]]:
    """Every node but annotations, which are never evaluated, with the names local to its place."""
    yield node, {**local, **in_class} if in_class else local
    for field, value in ast.iter_fields(node):
        inner, own = local, in_class
        if isinstance(node, Function) and field == "body":
            inner, own = _inside(node, local), _NONE
        elif isinstance(node, ast.ClassDef) and field == "body":
            own = {each.name: node for each in node.body if isinstance(each, Definition)}
        elif hasattr(node, "generators"):
            inner = {**local, **{name: node for each in node.generators for name in stored(each)}}
        children = value if isinstance(value, list) else [value]
        for child in children if field not in ("annotation", "returns") else ():
            if not isinstance(child, ast.AST):
                continue
            if not (isinstance(node, ast.ClassDef) and isinstance(child, _ASSIGNMENT)):
                yield from walk_scopes(child, inner, own)
                continue
            # In `class A: size = size`, the first is the class's and the second is the script's.
            before, own = own, {**own, **dict.fromkeys(stored(child), node)}
            for each, names in walk_scopes(child, inner, before):
                is_target = isinstance(getattr(each, "ctx", None), ast.Store)
                yield each, {**names, **own} if is_target else names


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below this one, without going into functions, classes and comprehensions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Function | ast.ClassDef | ast.comprehension):
            yield from in_scope(child)


def stored(node: ast.AST) -> list[str]:
    """The names that it assigns in its own scope."""
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return []
    names = (each for each in in_scope(node) if isinstance(each, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _inside(function: Function, around: Locals) -> Locals:
    declarations = (each for each in in_scope(function) if isinstance(each, ast.Global))
    hidden = {name for each in declarations for name in each.names}
    visible = {name: owner for name, owner in around.items() if name not in hidden}
    return visible | dict.fromkeys(local_names(function), function)


def with_usual_receivers(tree: ast.Module) -> ast.Module:
    """Renames each method's receiver to `self`, by which name the checks know it."""
    for kind in (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef)):
        for method in (each for each in kind.body if isinstance(each, ast.FunctionDef)):
            _rename_receiver(method)
    return tree


def _rename_receiver(method: ast.FunctionDef) -> None:
    given = [*method.args.posonlyargs, *method.args.args]
    has_none = {"staticmethod", "classmethod"} & set(map(ast.unparse, method.decorator_list))
    if not given or has_none or given[0].arg in ("self", "cls"):
        return
    old, inner = given[0].arg, [each for line in method.body for each in ast.walk(line)]
    bound = {
        each.arg for each in ast.walk(method) if isinstance(each, ast.arg) and each is not given[0]
    }
    bound.update(name for each in inner if isinstance(each, ast.Nonlocal) for name in each.names)
    names = [each for each in inner if isinstance(each, ast.Name)]
    # The new name must not capture another variable, such as an enclosing method's `self`.
    if bound.isdisjoint([old, "self"]) and all(each.id != "self" for each in names):
        given[0].arg = "self"
        for each in (each for each in names if each.id == old):
            each.id = "self"
