"""Lets a plugin's `use` be a class. Only its source enters the sandbox, so this finds its file."""

from __future__ import annotations

import os
import sys

from ._errors import ConfigError

# Importing `typing` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BASES = {"Plugin", "Callback", "TrainerCallback", "TrainingCallback"}
_FRAMEWORKS = "keras lightgbm lightning pytorch_lightning transformers xgboost"


def with_files(plugins: Any) -> Any:
    """A config's plugins, with a text such as "/home/me/train.py:Mine" in place of each class."""
    if not hasattr(plugins, "items"):
        return plugins
    return {name: _with_file(name, entry) for name, entry in plugins.items()}


def refuse_objects(plugins: Any) -> None:
    """Refuses a callback's object, and a class that stands anywhere but under `use`."""
    listed = enumerate(plugins if isinstance(plugins, list | tuple) else [plugins])
    for name, entry in plugins.items() if hasattr(plugins, "items") else listed:
        thing = entry.get("use") if isinstance(entry, dict) else entry
        kind = thing if isinstance(thing, type) else type(thing)
        if _BASES.isdisjoint(each.__name__ for each in kind.__mro__):
            continue
        key = name if isinstance(name, str) else "mine"
        example = f'{{"{key}": {{"use": {kind.__name__}}}}}'
        if thing is not kind:
            raise ConfigError(
                f"plugin `{name}` is a {kind.__name__} object, which cannot enter the sandbox; "
                f"give its class, with its arguments as settings beside `use`: {example}"
            )
        if isinstance(name, str):
            raise ConfigError(f"plugin `{name}` must have its class under `use`, as in {example}")
        raise ConfigError(f"the plugins must be a dict with an entry for each, as in {example}")


def _with_file(name: str, entry: Any) -> Any:
    use = entry.get("use") if isinstance(entry, dict) else None
    # A LightGBM callback may be a function.
    if not isinstance(use, type | type(_with_file)):
        return entry
    sandbox = entry.get("sandbox")
    given = sandbox.get("variables") if isinstance(sandbox, dict) else None
    try:
        file = _file_of(use, list(given) if isinstance(given, dict) else [])
        return {**entry, "use": f"{file}:{use.__name__}"}
    except ConfigError as error:
        raise ConfigError(f"plugin `{name}`: cannot use {use.__name__}: {error}") from None


def _file_of(definition: Any, given: list[str]) -> str:
    """`given` are the names in `sandbox.variables`."""
    if definition.__module__.partition(".")[0] in _FRAMEWORKS.split():
        raise ConfigError(
            "it is the framework's own callback; leave it in the framework's list, where callbox "
            "resumes it too"
        )
    module = getattr(sys.modules.get(definition.__module__), "__dict__", {})
    # A script that `runpy` or IPython's `%run` has run is not among the modules.
    members = (definition, *vars(definition).values())
    homes = (getattr(each, "__globals__", {}) for each in members)
    home = next((it for it in homes if it.get("__name__") == definition.__module__), module)
    # This is IPython's list of the cells that it has run.
    if "_ih" in home:
        from ._notebook import script_file

        return script_file(definition, home, given)
    file = str(home.get("__file__"))
    if not (file.endswith(".py") and os.path.isfile(file)):
        raise ConfigError(
            "the sandbox needs its source, which is in no .py file and no notebook's cell; "
            "move it to a file"
        )
    return os.path.abspath(file)
