"""Finds the callback in a script, and which framework it was written for."""

import ast
import re
from collections.abc import Collection
from typing import NamedTuple

from .._driver import SettingError
from . import _modules
from ._keras import Keras
from ._lightgbm import LightGBM
from ._lightning import Lightning
from ._script import Script, definitions
from ._stand_in import StandIn
from ._syntax import Definition, parameters
from ._transformers import Transformers
from ._xgboost import XGBoost

# The frameworks' own callbacks count too, so that a subclass of one is told why it cannot run.
_BASES: dict[str, type[StandIn]] = {
    r"keras\.callbacks\..+": Keras,
    r"lightning\.(Callback|callbacks\..+)": Lightning,
    r"transformers\..*Callback": Transformers,
    r"xgboost\.callback\..+": XGBoost,
}


class Choice(NamedTuple):
    definition: Definition
    script: Script
    stand_in: type[StandIn] | None
    """None for a class that is no framework's callback, such as a `callbox_plugin.Plugin`."""


def choose(
    file_name: str, tree: ast.Module, name: str | None, given: Collection[str]
) -> Choice | None:
    """The callback of this name, or without a name the only one. None if there are none at all."""
    scripts: dict[tuple[ast.FunctionDef, ...], Script] = {}
    everything = []
    for definition, around in definitions(tree):
        # The function that a LightGBM callback's maker returns is part of the maker.
        if not (around and isinstance(definition, ast.FunctionDef) and is_maker(around[-1])):
            script = scripts[around] = scripts.get(around) or Script(tree, around, given)
            everything.append(Choice(definition, script, _stand_in(definition, script)))
    callbacks = [each for each in everything if each.stand_in]
    names = ", ".join(dict.fromkeys(each.definition.name for each in callbacks))
    if name is not None:
        if named := [each for each in everything if each.definition.name == name]:
            return _only(file_name, named)
        known = f"its callbacks are {names}" if names else "it defines no callback"
        raise SettingError(f"{file_name} does not define `{name}`; {known}")
    bases = {base.name for each in callbacks for base in lineage(each.definition, each.script)[1:]}
    leaves = [each for each in callbacks if each.definition.name not in bases]
    if len({each.definition.name for each in leaves}) > 1:
        example = f"{file_name}:{leaves[0].definition.name}"
        raise SettingError(f'{file_name} has the callbacks {names}; name one, as in "{example}"')
    return _only(file_name, leaves) if leaves else None


def _only(file_name: str, same_name: list[Choice]) -> Choice:
    """A later definition replaces an earlier one, but not one in another function."""
    last = same_name[-1]
    if others := [each for each in same_name if each.script is not last.script and each.stand_in]:
        lines = f"{others[0].definition.lineno} and {last.definition.lineno}"
        name = last.definition.name
        raise SettingError(f"{file_name} defines `{name}` at lines {lines}; rename one of them")
    return last


def lineage(definition: Definition, script: Script) -> list[Definition]:
    """The class, and those of the script that it derives from."""
    found = [definition]
    for each in found:
        for base in getattr(each, "bases", ()):
            bound = script.bindings.get(getattr(base, "id", ""), [])
            found += [b for b in bound if isinstance(b, ast.ClassDef) and b not in found]
    return found


def attributes_to_be_given(definition: Definition, script: Script) -> list[str]:
    """Those that `__init__` leaves as None for the script to set, such as a `trainer`."""
    blank, assigned = [], set()
    for method in (each for kind in lineage(definition, script) for each in kind.body):
        if not isinstance(method, ast.FunctionDef) or method.name.startswith("set_"):
            continue
        for node in ast.walk(method):
            is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
            if isinstance(node, ast.Attribute) and is_stored and ast.unparse(node.value) == "self":
                value = getattr(script.places.parents[node], "value", node)
                if method.name == "__init__" and ast.unparse(value) == "None":
                    blank.append(node.attr)
                else:
                    assigned.add(node.attr)
    # Keras sets these two itself.
    return [each for each in dict.fromkeys(blank) if each not in {*assigned, "model", "params"}]


def takes_env(node: ast.AST) -> bool:
    """LightGBM's callbacks have no base class, and are known by this."""
    if not isinstance(node, ast.FunctionDef):
        return False
    names = [name for name in parameters(node) if name != "self"]
    attributes = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
    used = {each.attr for each in attributes if getattr(each.value, "id", None) in names}
    return len(names) == 1 and (
        "CallbackEnv" in ast.unparse(node.args)
        or bool(used & {"evaluation_result_list", "iteration", "end_iteration"})
        or (names == ["env"] and "model" in used)
    )


def is_maker(node: ast.AST) -> bool:
    """Whether it is a function that makes and returns a LightGBM callback."""
    if not isinstance(node, ast.FunctionDef):
        return False
    inner = {each.name for each in node.body if isinstance(each, Definition) and takes_env(each)}
    return any(getattr(getattr(each, "value", None), "id", "") in inner for each in node.body)


def _stand_in(definition: Definition, script: Script) -> type[StandIn] | None:
    if isinstance(definition, ast.FunctionDef):
        return LightGBM if takes_env(definition) or is_maker(definition) else None
    family = lineage(definition, script)
    for base in (base for each in family for base in getattr(each, "bases", ())):
        path = _modules.canonical(script.path_of(base) or "")
        for pattern, stand_in in _BASES.items():
            if re.fullmatch(pattern, path):
                return stand_in
    methods = (method for each in family for method in each.body)
    is_called = any(getattr(each, "name", "") == "__call__" and takes_env(each) for each in methods)
    return LightGBM if is_called else None
