"""The script and the sandbox share no variables, so each has a copy of the values that both use.

These rules refuse a callback for which that would show: one side changes its copy, or the
statement that makes the value gives another in the sandbox.
"""

import ast
import re
from collections.abc import Iterator, Mapping

from ._changes import changes, is_certain_change
from ._refusals import AS_A_SETTING, IN_AN_ATTRIBUTE, Problem, as_a_variable, lost_write
from ._script import Script
from ._syntax import Definition, called_name, dotted, global_uses, in_scope

# What a call reads beside its arguments, by the call's dotted path or else by its last name.
_NOT_REPEATABLE = {
    r"(numpy\.)?random\.(?!Random$|RandomState$|default_rng$|Generator$|PCG64$)\w+"
    r"|(tensorflow|keras)\.random\..+|torch\.(rand\w*|normal|bernoulli|multinomial)"
    r"|(uuid|secrets|tempfile)\..+|os\.urandom": "the script's random state",
    r"time\.(?!strptime|sleep)\w+|.*\.(now|utcnow|today)|timeit\..+": "the script's start time",
    r"glob\..+|os\.(getcwd|listdir|scandir|walk|stat|cpu_count)|input"
    r"|.*\.(abspath|realpath|expanduser|resolve|absolute|cwd|home|exists|is_?file|is_?dir)"
    r"|.*\.(getsize|getmtime|iterdir|r?glob)": "the script's files and machine",
}
_GENERATORS = r"(numpy\.)?random\.(Random|RandomState|default_rng)"


def unrepeatable(script: Script, needed: list[ast.stmt]) -> Iterator[Problem]:
    """The calls that run as the callback is loaded, and that gave the script another value."""
    calls = [call for each in needed for call in _calls_in(each)]
    for call in calls:
        inner = (each for callee in script.places.callees(call) for each in in_scope(callee))
        calls += [each for each in inner if isinstance(each, ast.Call) and each not in calls]
        owner = "." * isinstance(call.func, ast.Attribute)
        path = dotted(call.func, script.imports) or owner + called_name(call)
        sources = [what for paths, what in _NOT_REPEATABLE.items() if re.fullmatch(paths, path)]
        if re.fullmatch(_GENERATORS, path) and not (call.args or call.keywords):
            sources.append("the script's random state")
        for source in sources:
            yield Problem(call.lineno, f"{source} is not offered in the sandbox; {AS_A_SETTING}")


def changed_values(
    script: Script, needed: list[ast.stmt], values: Mapping[str, object], owns_globals: bool
) -> Iterator[Problem]:
    """The script's variables that one side changes. `values` are the sandbox's copies.

    Another module may read any global, unless the callback `owns_globals`.
    """
    places, statements = script.places, set(needed)

    def home(node: ast.AST) -> ast.AST | None:
        return next((each for each in places.ancestors(node) if each in statements), None)

    uses = {use.id: use for each in reversed(needed) for use in reversed(global_uses(each))}
    for name, use in uses.items():
        if name not in values or name in script.imports:
            continue
        value, reads = values[name], script.reads_of(name)
        own, others = [each for each in reads if home(each)], [r for r in reads if not home(r)]
        may_be_read = others or (script.owner_of(name) is script.tree and not owns_globals)
        for node, is_certain in changes(places, own, value):
            # What the other statements do has been done to both copies.
            if is_certain and may_be_read and isinstance(home(node), Definition):
                yield lost_write(f"`{name}`", _line(node))
        way = as_a_variable(name)
        for node, is_certain in changes(places, others, value):
            text = f"`{name}` {'is' if is_certain else 'may be'} changed at line {_line(node)}"
            yield Problem(use.lineno, f"{text}, which the sandbox would not see; {way}")
    for kind in (each for each in needed if isinstance(each, ast.ClassDef)):
        for read in script.reads_of(kind.name):
            attribute = places.parents[read]
            if isinstance(attribute, ast.Attribute) and not home(read):
                yield from _shared_class_attribute(script, kind, attribute, values.get(kind.name))


def changed_settings(
    script: Script, definition: Definition, settings: Mapping[str, object]
) -> Iterator[Problem]:
    """The lists, dicts and arrays that the script hands over, and that the callback changes."""
    for name, value in settings.items():
        if not (isinstance(value, list | dict) or type(value).__name__ == "ndarray"):
            continue
        reads = script.places.reads_of_argument(definition, name)
        for node, is_certain in changes(script.places, reads, value):
            if is_certain:
                way = f"change a copy, as from `copy.deepcopy({name})`, and {IN_AN_ATTRIBUTE}"
                yield lost_write(f"the setting `{name}`", _line(node), way)


def _shared_class_attribute(
    script: Script, kind: ast.ClassDef, use: ast.Attribute, live: object
) -> Iterator[Problem]:
    """`use` is a place where the script itself has `Class.attribute`."""
    places, name = script.places, f"`{kind.name}.{use.attr}`"
    value = vars(live).get(use.attr) if isinstance(live, type) else None
    if is_certain_change(places, use.value) or any(c for _, c in changes(places, [use], value)):
        text = f"{name} is changed here, which the sandbox would not see; {AS_A_SETTING}"
        yield Problem(use.lineno, text)
        return
    inside = (each for each in ast.walk(kind) if isinstance(each, ast.Attribute))
    assigned = [
        each
        for each in inside
        if each.attr == use.attr and isinstance(each.ctx, ast.Store)
        if ast.unparse(each.value) != "self"
    ]
    changed = changes(places, places.reads_of_attribute(kind, use.attr), value)
    for node in [*assigned, *(node for node, is_certain in changed if is_certain)]:
        yield lost_write(name, _line(node))


def _calls_in(statement: ast.AST) -> Iterator[ast.Call]:
    """The calls that executing it makes. The bodies of its functions do not run yet."""
    if isinstance(statement, ast.Call):
        yield statement
    for field, value in ast.iter_fields(statement):
        if field != "body" or not isinstance(statement, ast.FunctionDef | ast.Lambda):
            children = value if isinstance(value, list) else [value]
            for child in (each for each in children if isinstance(each, ast.AST)):
                yield from _calls_in(child)


def _line(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)
