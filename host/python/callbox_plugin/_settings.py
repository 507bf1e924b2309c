"""A plugin's settings are the parameters of its `__init__`."""

import inspect
import types
import typing
from typing import Any, Literal, NamedTuple

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    bytes: "bytes",
    list: "a list",
    tuple: "a list",
    dict: "a table",
    type(None): "none",
}
REQUIRED = inspect.Parameter.empty


class Setting(NamedTuple):
    name: str
    hint: Any
    default: Any

    def expects(self) -> str:
        return _describe(self.hint)

    def accepts(self, value: object) -> bool:
        # An array has no one answer to `==`.
        return _fits(value, self.hint) or (value == self.default) is True


def settings_of(plugin: type) -> tuple[list[Setting], bool]:
    """The settings, and whether any other key is accepted too."""
    try:
        parameters = inspect.signature(plugin, eval_str=True).parameters.values()
    except NameError:  # An annotation names something that is imported only for type checkers.
        parameters = inspect.signature(plugin).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    settings = [Setting(p.name, _hint(p), p.default) for p in named]
    return settings, any(p.kind == p.VAR_KEYWORD for p in parameters)


def _hint(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not REQUIRED:
        return parameter.annotation
    # `min_delta=0` is meant to take any number, and `verbose=0` a flag.
    return {int: float | bool, float: float, bool: bool | int, str: str}.get(
        type(parameter.default), Any
    )


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)


def _fits(value: object, hint: Any) -> bool:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if _is_union(hint):
        return any(_fits(value, option) for option in arguments)
    if kind is Literal:
        return value in arguments
    if kind is list and arguments and isinstance(value, list):
        return all(_fits(item, arguments[0]) for item in value)
    accepted = {float: (int, float), tuple: (list,)}.get(kind, (kind,))
    return kind not in _WORDS or type(value) in accepted


def _describe(hint: Any) -> str:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if _is_union(hint):
        return ", or ".join(_describe(option) for option in arguments)
    if kind is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if kind is list and arguments:
        return f"a list, each item {_describe(arguments[0])}"
    return _WORDS.get(kind, "any value")
