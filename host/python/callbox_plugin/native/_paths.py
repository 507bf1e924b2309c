"""Finds the paths that a callback would fail on, which it may otherwise reach only after hours."""

import ast
import os
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from .._outside import INSTEAD, TO_SEE_THE_JOBS_FILES
from ._places import Places
from ._refusals import Problem
from ._script import Script
from ._syntax import Definition, called_name, global_uses, is_for_writing

LOOKS = r"l?exists|is_?file|is_?dir|listdir|scandir|iterdir|[ir]?glob|walk|stat|get(size|mtime)"
"""The calls that ask whether a file is there."""

_Use = Literal["look", "path", "other"]
_FILE_FUNCTION = re.compile(r"((os|os\.path|path|osp|glob)\.)?\w+")
_WRITES = re.compile(r"open|makedirs|mkdir|touch|(?i:write|save)|dump|to_csv|copy|move|FileHandler")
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


class _Start(NamedTuple):
    """A text of the config or the source, with the expressions that give it."""

    text: str
    what: str
    nodes: list[ast.AST]
    setting: str | None = None


def failing_paths(
    script: Script,
    definition: Definition,
    needed: list[ast.stmt],
    settings: Mapping[str, object],
    variables: Mapping[str, object],
) -> Iterator[Problem]:
    """Each use of a path outside the plugin's folder, whether the config or the source has it."""
    nodes = [node for each in needed for node in ast.walk(each)]
    starts = _starts(script.places, definition, nodes, settings)
    for start in (*starts, *_variables(needed, variables)):
        if not _is_outside(start.text):
            continue
        # A base class may take it through `**kwargs`.
        if start.setting in _PATH_ARGUMENTS and not start.nodes:
            yield _outside(definition.lineno, start.what)
        uses = _uses(script.places, start.nodes)
        yield from (_outside(call.lineno, start.what) for call, use in uses if use != "other")


def looks_outside(
    places: Places, kind: ast.ClassDef, nodes: list[ast.AST], settings: Mapping[str, object]
) -> Iterator[Problem]:
    """For a `Plugin`, which gets an OSError for any other use, and may expect that."""
    for start in _starts(places, kind, nodes, settings):
        if _is_outside(start.text) and not re.match(r"/(code|output)\b", start.text):
            uses = _uses(places, start.nodes)
            yield from (_outside(call.lineno, start.what) for call, use in uses if use == "look")


def looks_in_vain(
    script: Script,
    definition: Definition,
    needed: list[ast.stmt],
    settings: Mapping[str, object],
    variables: Mapping[str, object],
) -> Iterator[Problem]:
    """Each look for a relative path that the callback is not seen to write, such as a stop file.

    Natively that would find a file of the job's. The source alone decides, so that a plugin learns
    nothing of which files the job has.
    """
    nodes = [node for each in needed for node in ast.walk(each)]
    starts = _starts(script.places, definition, nodes, settings)
    for start in (*starts, *_variables(needed, variables)):
        uses = [] if _is_outside(start.text) else list(_uses(script.places, start.nodes))
        if any(use != "look" and not _only_reads(call) for call, use in uses):
            continue
        text = (
            f"{start.what} is looked for in the plugin's folder, and not in the job's, and the "
            f"callback does not seem to write it; {TO_SEE_THE_JOBS_FILES}"
        )
        yield from (Problem(call.lineno, text) for call, use in uses if use == "look")


def may_write(needed: list[ast.stmt]) -> bool:
    """Whether any call may make a file, also by a name that the source does not show."""
    calls = (node for each in needed for node in ast.walk(each) if isinstance(node, ast.Call))
    return any(_WRITES.search(called_name(call)) and not _only_reads(call) for call in calls)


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
    return Problem(line, f"{what} is a path that the sandbox cannot reach; {INSTEAD}")


def _is_overridden(places: Places, node: ast.AST, settings: Mapping[str, object]) -> bool:
    """Whether it is part of a default that a setting replaces."""
    for each in (node, *places.ancestors(node)):
        parent = places.parents.get(each)
        if isinstance(parent, ast.arguments):
            return places.parameter_with_default(parent, each) in settings
        if isinstance(parent, ast.AnnAssign) and isinstance(places.parents[parent], ast.ClassDef):
            return getattr(parent.target, "id", "") in settings
    return False


def _starts(
    places: Places, definition: Definition, nodes: list[ast.AST], settings: Mapping[str, object]
) -> Iterator[_Start]:
    for name, text in _texts(settings):
        reads = places.reads_of_argument(definition, name)
        yield _Start(text, f"the setting `{name}`, {text!r},", reads, name)
    for node in nodes:
        value = node.value if isinstance(node, ast.Constant) and node in places.parents else None
        if isinstance(value, str) and not _is_overridden(places, node, settings):
            yield _Start(value, repr(value), [node])


def _variables(needed: list[ast.stmt], variables: Mapping[str, object]) -> Iterator[_Start]:
    for name, text in _texts(variables):
        uses = (use for each in needed for use in global_uses(each) if use.id == name)
        yield _Start(text, f"the variable `{name}`, {text!r},", list(uses))


def _texts(values: Mapping[str, object]) -> list[tuple[str, str]]:
    return [(n, os.fspath(v)) for n, v in values.items() if isinstance(v, str | os.PathLike)]


def _only_reads(call: ast.Call) -> bool:
    name = called_name(call)
    if name == "open":
        return not is_for_writing(call)
    return bool(re.fullmatch(r"read_\w+|load\w*|remove|unlink|print|info|warn\w*", name))


def _uses(places: Places, starts: Iterable[ast.AST]) -> Iterator[tuple[ast.Call, _Use]]:
    """The calls that get a text which begins with that of one of these expressions."""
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
            # The text in `folder.glob("*.pt")` or `table.exists("key")` is no path.
            is_path = call.func is parent or _FILE_FUNCTION.fullmatch(ast.unparse(call.func))
            if is_first and is_path and re.fullmatch(LOOKS, name):
                yield call, "look"
            elif keyword in _PATH_ARGUMENTS or (is_first and _TAKES_A_PATH.fullmatch(name)):
                yield call, "path"
            elif is_first and _KEEPS_ITS_START.fullmatch(name):
                onward.append(call)
            elif not places.callees(call):
                yield call, "other"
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
