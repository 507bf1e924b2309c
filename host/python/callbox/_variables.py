"""`sandbox.variables`, which has the values of the script's names that a callback uses."""

from __future__ import annotations

from typing import Any

from ._answers import Exposed, grants_in
from ._errors import ConfigError
from ._handles.offer import Offer
from ._handles.originals import Originals
from ._handles.script import ScriptFunction, ScriptObject, lendable

_CONTAINERS = dict, list, set, tuple
_SETTING = "$variables"
"""Tells the sandbox their names. It then asks for each as a root."""


def take_variables(offer: Offer, plugin: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Lends the variables to the plugin, and returns its entry as the host takes it."""
    sandbox = {**entry["sandbox"]}
    given = sandbox.pop("variables")
    _check(given, f"plugin `{plugin}`: `sandbox.variables`")
    lent = {name: _lent(name, value) for name, value in given.items()}
    for name, value in lent.items():
        offer.hand(plugin, f"{_SETTING}.{name}", value)
    offer.copied[plugin] = {
        name: Originals(each) for name, each in given.items() if isinstance(each, _CONTAINERS)
    }
    if any(map(_is_for_calling, lent.values())):
        sandbox["grant"] = [*grants_in(entry), "calls"]
    # A number counts as a setting, so that a stop is lifted when the script changes a patience.
    names = {name: each if type(each) in (int, float) else None for name, each in given.items()}
    return {**entry, "sandbox": sandbox, **({_SETTING: names} if names else {})}


def _check(given: object, what: str) -> None:
    if isinstance(given, dict) and "__builtins__" in given:
        raise ConfigError(
            f"{what} takes the variables one by one, since `globals()` would let the callback "
            "call whatever the script has imported"
        )
    if not isinstance(given, dict) or not all(str(name).isidentifier() for name in given):
        raise ConfigError(f'{what} takes values by their names, as in {{"model": model}}')


def _lent(name: str, value: object) -> object:
    if isinstance(value, Exposed):
        return ScriptObject(value.owner, value.methods)
    return lendable(value, name)


def _is_for_calling(lent: object) -> bool:
    return isinstance(lent, ScriptFunction) or (isinstance(lent, ScriptObject) and bool(lent.only))
