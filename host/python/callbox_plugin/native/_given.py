"""The variables that the script hands over in `sandbox.variables`."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from .._handles import root
from .._host import call
from ._changes import changes
from ._places import Places
from ._refusals import Problem, lost_write
from ._script import Script
from ._syntax import Function, called_name, global_uses, in_scope

SETTING = "$variables"
"""The trainer's side lists their names in this setting, and offers each as a root."""


def given_variables() -> dict[str, Any]:
    names = call("settings.get", SETTING) if SETTING in call("settings.names") else ()
    return {name: root(f"{SETTING}.{name}") for name in names}


def stale_variables(
    script: Script, needed: list[ast.stmt], given: Mapping[str, object]
) -> Iterator[Problem]:
    """The callback has each variable as it was when training began. So it must not change one, and
    nor must any code that runs during training."""
    places, statements = script.places, set(needed)
    uses = {use.id: use for each in reversed(needed) for use in reversed(global_uses(each))}
    for name in uses.keys() & given.keys():
        mentions = places.mentions(script.owner_of(name), name)
        changed = changes(places, script.reads_of(name), given[name])
        assigned = [each for each in mentions if not isinstance(each.ctx, ast.Load)]
        for node in [*assigned, *(node for node, is_certain in changed if is_certain)]:
            line = getattr(node, "lineno", 0)
            if not statements.isdisjoint(places.ancestors(node)):
                yield lost_write(f"`{name}`", line)
            elif _may_run_in_training(places, node, set()):
                text = f"`{name}` is changed at line {line}, which the sandbox would not see"
                yield Problem(uses[name].lineno, f"{text}; give a function that returns it")


def _may_run_in_training(places: Places, node: ast.AST, seen: set[ast.AST]) -> bool:
    """A method may, and so may a function that is handed to something or is called by those."""
    function = places.around(node, Function)
    if function is None or function in seen or _trains(function):
        return False
    seen.add(function)
    if not isinstance(function, ast.FunctionDef) or places.is_method(function):
        return True
    owner = places.around(function, Function) or places.around(function, ast.Module)
    for read in places.mentions(owner or function, function.name):
        is_called = getattr(places.parents[read], "func", None) is read
        if not is_called or _may_run_in_training(places, read, seen):
            return True
    return False


def _trains(function: ast.AST) -> bool:
    """Whether it starts training. `self.train()` and `model.train()` only switch a mode."""
    calls = (each for each in in_scope(function) if isinstance(each, ast.Call))
    return any(
        called_name(each) == "fit" or (called_name(each) == "train" and _is_a_trainers(each))
        for each in calls
    )


def _is_a_trainers(call: ast.Call) -> bool:
    return len(call.args) > 1 or "trainer" in ast.unparse(call.func).lower()
