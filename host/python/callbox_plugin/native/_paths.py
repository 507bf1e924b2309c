"""Finds the paths that a callback would fail on, which it may otherwise reach only after hours."""

import ast
import os
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping

from ._places import Places
from ._refusals import Problem
from ._script import Script
from ._syntax import Definition, called_name, global_uses

_TAKES_A_PATH = re.compile(
    r"open|makedirs|mkdir|touch|(read|write)_(text|bytes)|save\w*|imsave|imwrite|load(txt|_\w+)?"
    r"|listdir|i?glob|iterdir|remove|unlink|rmtree|rename|copy(file|tree)|move|\w*FileHandler"
)
_PATH_ARGUMENTS = {"filepath", "dirpath", "filename", "log_dir"}
"""The names under which the frameworks' own callbacks take a path."""
_ONLY_OF_PATHS = set(dir(pathlib.Path)) - set(dir(str))
_KEEPS_ITS_START = re.compile(
    r"(Pure|Posix)?Path|str|fspath|join|joinpath|format|dirname|normpath|abspath|with_\w+"
    r"|expanduser|resolve|absolute"
)


def failing_paths(
    script: Script,
    definition: Definition,
    needed: list[ast.stmt],
    settings: Mapping[str, object],
    variables: Mapping[str, object],
) -> Iterator[Problem]:
    """Each use of a path outside the plugin's folder, whether the config or the source has it."""
    places = script.places
    for name, value in settings.items():
        if isinstance(value, str | os.PathLike) and _is_outside(os.fspath(value)):
            reads = places.reads_of_argument(definition, name)
            # A base class may take it through `**kwargs`.
            lines = [definition.lineno] if name in _PATH_ARGUMENTS and not reads else []
            for line in lines or _uses_as_path(places, reads):
                yield _outside(line, f"the setting `{name}`, {os.fspath(value)!r},")
    for name, value in variables.items():
        if isinstance(value, str | os.PathLike) and _is_outside(os.fspath(value)):
            own = (use for each in needed for use in global_uses(each) if use.id == name)
            for line in _uses_as_path(places, own):
                yield _outside(line, f"the variable `{name}`, {os.fspath(value)!r},")
    for node in (node for each in needed for node in ast.walk(each)):
        text = node.value if isinstance(node, ast.Constant) and node in places.parents else None
        if isinstance(text, str) and _is_outside(text):
            uses = () if _is_overridden(places, node, settings) else _uses_as_path(places, [node])
            yield from (_outside(line, repr(text)) for line in uses)


def is_used_as_path_object(script: Script, definition: Definition, setting: str) -> bool:
    """Whether the source does with a setting what only a `pathlib.Path` can, and no text."""
    places = script.places
    work = list(places.reads_of_argument(definition, setting))
    for node in work:
        parent = places.parents[node]
        is_joined = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Div)
        if (is_joined and _begins(parent, node)) or getattr(parent, "attr", "") in _ONLY_OF_PATHS:
            return True
        work += [each for each in places.next_holders(node) if each not in work]
    return False


def _is_outside(path: str) -> bool:
    return "://" in path or os.path.normpath(path).partition("/")[0] in ("", "~", "..")


def _outside(line: int, what: str) -> Problem:
    way = "give a relative path, which is in the plugin's folder"
    return Problem(line, f"{what} is a path that the sandbox cannot reach; {way}")


def _is_overridden(places: Places, node: ast.AST, settings: Mapping[str, object]) -> bool:
    """Whether it is part of a default that a setting replaces."""
    for each in (node, *places.ancestors(node)):
        parent = places.parents.get(each)
        if isinstance(parent, ast.arguments):
            return places.parameter_with_default(parent, each) in settings
        if isinstance(parent, ast.AnnAssign) and isinstance(places.parents[parent], ast.ClassDef):
            return getattr(parent.target, "id", "") in settings
    return False


def _uses_as_path(places: Places, starts: Iterable[ast.AST]) -> Iterator[int]:
    """The lines that use a path which begins with the text of one of these expressions."""
    work = list(starts)
    for node in work:
        parent, onward = places.parents[node], places.next_holders(node)
        call = places.call_given(node)
        is_first = call is not None and call.args[:1] == [node]
        if isinstance(parent, ast.Attribute):
            outer = places.parents[parent]
            is_called = isinstance(outer, ast.Call) and outer.func is parent
            # In `"/".join(parts)` the text is not the start.
            if isinstance(outer, ast.Call) and is_called and parent.attr != "join":
                call, is_first = outer, True
            onward += [parent] if parent.attr == "parent" else []
        if call:
            keyword, name = getattr(parent, "arg", None), called_name(call)
            if keyword in _PATH_ARGUMENTS or (is_first and _TAKES_A_PATH.fullmatch(name)):
                yield call.lineno
            elif is_first and _KEEPS_ITS_START.fullmatch(name):
                onward.append(call)
        if _begins(parent, node):
            onward.append(parent)
        work += [each for each in onward if each not in work]


def _begins(whole: ast.AST, part: ast.AST) -> bool:
    """Whether the text of an expression starts with that of this part of it."""
    if isinstance(whole, ast.BinOp):
        return whole.left is part
    if isinstance(whole, ast.JoinedStr):
        return whole.values[0] is part
    return isinstance(whole, ast.FormattedValue) and whole.value is part
