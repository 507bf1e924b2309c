"""From a script's source to a driver for its callback."""

import __future__

import ast
import functools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from .._driver import Driver, SettingError
from .._plugin import Plugin
from . import _check, _modules, _paths, _sharing
from ._choice import Choice, attributes_to_be_given, choose, is_maker, lineage, takes_env
from ._driver import CallbackDriver, Source, Warn
from ._given import given_variables, stale_variables
from ._lightgbm import LightGBM
from ._refusals import Problem, explained, lines_of, refusal
from ._stand_in import StandIn
from ._syntax import with_usual_receivers


def load(
    file_name: str,
    source: str,
    name: str | None,
    report_code: Callable[[str], object] = str,
    given: Mapping[str, object] | None = None,
) -> Driver | None:
    """The driver for the callback of this name. Without a name, None if the script has none.

    `report_code` is given the statements that are run, without their comments and layout.
    `given` takes the place of the config's `sandbox.variables`.
    """
    given = given_variables() if given is None else given
    choice = choose(file_name, with_usual_receivers(ast.parse(source, file_name)), name, given)
    if choice is None:
        return None
    definition, script, stand_in = choice
    statements, problems = script.needed_by(definition)
    is_plugin = stand_in is None
    found = _check.Findings(problems)
    if not is_plugin:
        problems += _sharing.unrepeatable(script, statements)
    problems += stale_variables(script, statements, given)
    _check.check_imports(statements, script.imports, found)
    hooks = _hooks(choice, stand_in, found) if stand_in else {}
    if stand_in:
        _check.Flow(stand_in, statements, found).check(hooks)
    if found.problems:
        variables = script.variables_behind(statements, found.problems)
        raise refusal(file_name, found.problems, is_plugin, variables)

    report_code(ast.unparse(ast.Module(statements, [])))
    values = _new_module(file_name, given)
    try:
        with explained(file_name):
            _execute(file_name, statements, values)
    except SettingError:
        raise
    except Exception as error:
        if is_plugin or not (lines := lines_of(error, file_name)):
            raise
        # Such as a statement that reads the script's data, which the sandbox does not have.
        problems = [Problem(lines[0], f"in the sandbox this raises {error!r}")]
        variables = script.variables_behind(statements, problems)
        raise refusal(file_name, problems, variables=variables) from None
    finally:
        # A statement may have failed for want of a change that only the script makes.
        if problems := list(_sharing.changed_values(script, statements, values, is_plugin)):
            raise refusal(file_name, problems, is_plugin) from None
    made = values[definition.name]
    if stand_in is None:
        if isinstance(made, type) and issubclass(made, Plugin):
            return Driver(made)
        raise SettingError(
            f"`{name}` is neither a `callbox_plugin.Plugin` nor a callback for Keras, Lightning, "
            "Transformers, XGBoost or LightGBM"
        )
    hook_lines = {hook: functions[0].lineno for hook, functions in hooks.items()}
    is_ready = takes_env(definition) and not is_maker(definition)

    def check_settings(settings: Mapping[str, object], warn: Warn) -> list[Problem]:
        changed = _sharing.changed_settings(script, definition, settings)
        facts = script, definition, statements, settings, given
        problems, in_vain = [*changed, *_paths.failing_paths(*facts)], _paths.looks_in_vain(*facts)
        if not (found.grants & {"files", "models"} or _paths.may_write(statements)):
            return [*problems, *in_vain]
        # It may write the file under a name that is put together in another way.
        for line, text in sorted(set(in_vain)):
            warn(f"{file_name}, line {line}: {text}")
        return problems

    is_path = functools.partial(_paths.is_used_as_path_object, script, definition)
    known = Source(
        file_name,
        hook_lines,
        found,
        is_ready,
        check_settings,
        is_path,
        bool(given),
        attributes_to_be_given(definition, script),
    )
    return CallbackDriver(stand_in, made, known)


def _hooks(
    choice: Choice, stand_in: type[StandIn], found: _check.Findings
) -> dict[str, list[ast.FunctionDef]]:
    """The functions that are hooks, by the hooks' names. Notes those that would never be called."""
    definition = choice.definition
    if isinstance(definition, ast.FunctionDef):
        inner = [each for each in definition.body if isinstance(each, ast.FunctionDef)]
        return {
            "__call__": list(filter(takes_env, inner)) if is_maker(definition) else [definition]
        }
    hooks: dict[str, list[ast.FunctionDef]] = {}
    for method in (each for kind in lineage(definition, choice.script) for each in kind.body):
        if not isinstance(method, ast.FunctionDef) or _does_nothing(method):
            continue
        ways = [way for names, way in stand_in.never.items() if method.name in names.split()]
        # Such as a hook that a later release of the framework has dropped.
        is_stray = method.name.startswith("on_") and method.name not in found.words
        if method.name in stand_in.hooks:
            hooks.setdefault(method.name, []).append(method)
        elif ways or (is_stray and stand_in is not LightGBM):
            way = ways[0] if ways else f"{stand_in.title} has {stand_in.nearest(method.name)}"
            found.problems.append(Problem(method.lineno, f"`{method.name}` never comes; {way}"))
    return hooks


def _does_nothing(method: ast.FunctionDef) -> bool:
    def is_idle(statement: ast.stmt) -> bool:
        value = getattr(statement, "value", None)
        is_plain = isinstance(statement, ast.Pass | ast.Expr) and not isinstance(value, ast.Call)
        return is_plain and (value is None or isinstance(value, ast.Constant))

    return all(map(is_idle, method.body))


def _new_module(file_name: str, given: Mapping[str, object]) -> dict[str, Any]:
    """The script's variables go among the builtins, since the module's own are saved as state."""
    module = sys.modules["plugin"] = types.ModuleType("plugin")
    names = {**_modules.builtins_with_stand_ins(), **given}
    vars(module).update(__file__=file_name, __builtins__=names)
    return vars(module)


def _execute(file_name: str, statements: list[ast.stmt], values: dict[str, Any]) -> None:
    # Annotations name many classes that a callback has no other use for.
    flags = __future__.annotations.compiler_flag
    exec(compile(ast.Module(statements, []), file_name, "exec", flags, dont_inherit=True), values)
