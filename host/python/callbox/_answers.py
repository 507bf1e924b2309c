"""Answers plugins' questions for one run, from the script's functions and the trainer's methods."""

from __future__ import annotations

import os
import sys

from ._arrays import from_host, to_host
from ._classes import refuse_objects, with_files
from ._errors import ConfigError, UsageError
from ._handles.offer import Offer
from ._log import warn
from ._portable import Portable
from ._trainer import find_method

# Importing `typing` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ANSWERING = """predict validation get_weights is_trainable set_weights set_trainable gradient_norms
add_metrics fact save_as"""
_OF_PLAIN_VALUES = "builtins", "pathlib", "numpy"
_NEED_WHOLE_MODEL = "predict", "validation", "save_as"


class Exposed(Portable):
    """What `expose` returns."""

    def __init__(self, owner: object, methods: dict[str, Callable[..., object]]) -> None:
        self.owner, self.methods = owner, methods


def expose(thing: object, *methods: str) -> Exposed:
    """A setting that lets a plugin call these methods of an object, and nothing else of it."""
    for name in methods:
        if not callable(getattr(thing, name, None)):
            raise ConfigError(f"a {type(thing).__name__} has no method `{name}` to expose")
    if not methods:
        raise ConfigError('`expose` needs the names of the methods, as in expose(client, "send")')
    return Exposed(thing, {name: getattr(thing, name) for name in methods})


class FunctionError(Exception):
    """Names only the class of an exception, since its text may hold a URL or a key."""


class Answers:
    """The native module calls this with each question, and each change to the model."""

    def __init__(
        self,
        answerer: object,
        validation_data: object,
        check_whole: Callable[[], object] | None = None,
    ) -> None:
        """`answerer` is the trainer, or the object that it has named to answer for it."""
        self._validation_data: Any = validation_data
        self._check_whole = check_whole
        found = ((name, find_method(answerer, name)) for name in _ANSWERING.split())
        self._methods = {name: method for name, method in found if method}
        self._functions: dict[str, Callable[..., object]] = {}
        self._warned_of: set[str] = set()
        self.offer = Offer(
            find_method(answerer, "real_objects"), find_method(answerer, "note_write")
        )

    def __call__(self, topic: str, argument: Any) -> object:
        if self._check_whole and topic in _NEED_WHOLE_MODEL:
            self._check_whole()
        if topic == "call":
            return to_host(
                self._call(
                    argument["function"], *from_host([argument["arguments"], argument["keywords"]])
                )
            )
        if topic == "weight_values":
            weights = self._method("get_weights")()
            return to_host({name: weights[name] for name in argument}, lends=True)
        if topic == "weights":
            return self._describe()
        if topic == "validation":
            predictions, labels = self._validate(argument)
            return to_host({"predictions": predictions, "labels": labels}, lends=True)
        if topic == "gradient_norms":
            return {name: float(norm) for name, norm in self._method(topic)().items()}
        if topic == "save_as":
            self._method(topic)(os.fsdecode(argument[0]), argument[1])
            self.offer.finish_save(os.fsdecode(argument[0]))
            return None
        answer = self._method(topic)(from_host(argument))
        return to_host(answer, lends=topic == "predict") if topic in ("predict", "fact") else None

    def hand_over(self, plugins: Any) -> Any:
        """A config's plugins, with a name in the place of each function of the script."""
        refuse_objects(plugins := with_files(plugins))
        if not hasattr(plugins, "items"):
            return plugins  # The host says what is wrong with it.
        return {
            name: self._settings(name, entry) if isinstance(entry, dict) else entry
            for name, entry in plugins.items()
        }

    def _settings(self, plugin: str, entry: dict[str, Any]) -> dict[str, Any]:
        source = str(entry.get("use"))
        # Other plugins take an array as nested lists.
        is_python = (".py" in source.lower() or os.path.isdir(source)) and not source.endswith(
            ".wasm"
        )

        entry = self._take_exposed(plugin, entry)
        if isinstance(entry.get("sandbox"), dict) and "variables" in entry["sandbox"]:
            from ._variables import take_variables

            entry = take_variables(self.offer, plugin, entry)
        may_compute = "compute" in grants_in(entry)

        def convert(value: Any, place: str, depth: int) -> object:
            if depth > 32:
                return value  # The host refuses it.
            if isinstance(value, Exposed):
                return {"$object": convert(value.methods, place, depth + 1)}
            if is_python and _has_no_config_form(value):
                self.offer.hand(plugin, place, value)
                return {"$object": place}
            if isinstance(value, dict):
                return {
                    key: convert(each, f"{place}.{key}", depth + 1) for key, each in value.items()
                }
            if isinstance(value, list | tuple):
                return [convert(each, f"{place}.{at}", depth + 1) for at, each in enumerate(value)]
            if is_python and _is_lent(value, may_compute):
                self.offer.hand(plugin, place, value)
                return {"$object": place}
            if callable(value) and not isinstance(value, type):
                self._functions[place] = value
                return {"$function": place}
            if is_python and (wrapped := self._as_own_object(plugin, value)) is not None:
                self.offer.hand(plugin, place, wrapped)
                return {"$object": place}
            return to_host(value) if is_python and getattr(value, "shape", None) else value

        settings = {key: convert(each, f"{plugin}.{key}", 0) for key, each in entry.items()}
        if any(place.startswith(f"{plugin}.with.") for place in self._functions):
            raise ConfigError(
                f"plugin `{plugin}`: `with` holds only plain values; give a function beside `use`"
            )
        return settings

    def _as_own_object(self, plugin: str, value: object) -> object:
        """What is lent for a record of settings, or for an object that has exposed methods."""
        if type(value).__module__ in _OF_PLAIN_VALUES:
            return None
        from ._handles.script import ScriptObject, is_record

        is_lent = is_record(value) or self.offer.has_exposed(plugin, value)
        return ScriptObject(value) if is_lent else None

    def _take_exposed(self, plugin: str, entry: dict[str, Any]) -> dict[str, Any]:
        """`sandbox.expose` lists the user's own methods that a plugin may call on a handle."""
        sandbox = entry.get("sandbox")
        if not isinstance(sandbox, dict) or "expose" not in sandbox:
            return entry
        sandbox = {**sandbox, "grant": [*grants_in(entry), "calls"]}
        listed = sandbox.pop("expose")
        for each in listed if isinstance(listed, list | tuple) else [listed]:
            if not isinstance(each, Exposed):
                raise ConfigError(
                    f"plugin `{plugin}`: `sandbox.expose` takes `callbox.expose(...)`"
                )
            self.offer.expose(plugin, each.owner, each.methods)
        return {**entry, "sandbox": sandbox}

    def _call(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> object:
        if name not in self._functions:
            raise FunctionError(f"the script has handed over no function `{name}`")
        from ._handles.originals import Originals, lost_change

        self.offer.put_back_variables()
        originals = Originals((arguments, keywords))
        try:
            result = self._functions[name](*arguments, **keywords)
        except Exception as error:
            raise FunctionError(f"`{name}` raised {type(error).__name__}") from error
        # A plugin that was written for the sandbox expects copies, so this is no error.
        if name not in self._warned_of and originals.have_changed():
            self._warned_of.add(name)
            warn(lost_change(name))
        return result

    def _validate(self, rows: int | None) -> tuple[Any, Any]:
        from . import _random, _validation

        if (data := self._validation_data) is None:
            if "validation" not in self._methods and "predict" in self._methods:
                raise UsageError(_validation.NO_DATA)
            predictions, labels = self._method("validation")(rows)
            return predictions, labels
        if "torch" in sys.modules:
            from .torch._answers import borrowed

            data = borrowed(data)
        predict = self._method("predict")
        with _random.kept():
            pairs = map(_validation.split, _validation.batches_of(data))
            return _validation.gather(((predict(x), labels) for x, labels in pairs), rows)

    def _describe(self) -> list[dict[str, object]]:
        is_trainable = self._methods.get("is_trainable", lambda _name, _weight: True)
        return [
            {
                "name": name,
                "shape": list(weight.shape),
                "dtype": str(weight.dtype).removeprefix("torch."),
                "device": str(getattr(weight, "device", "cpu")),
                "trainable": bool(is_trainable(name, weight)),
            }
            for name, weight in self._method("get_weights")().items()
        ]

    def _method(self, name: str) -> Callable[..., Any]:
        if name not in self._methods:
            raise Unsupported
        return self._methods[name]


class Unsupported(Exception):
    """The trainer lacks the method."""


def grants_in(entry: dict[str, Any]) -> list[object]:
    sandbox = entry.get("sandbox")
    grants = sandbox.get("grant", ()) if isinstance(sandbox, dict) else ()
    return list(grants) if isinstance(grants, list | tuple) else [grants]


def _has_no_config_form(value: object) -> bool:
    """A set, or a dict such as `id2label`. The plugin gets a copy of it, as an answer."""
    has_other_keys = type(value) is dict and not all(isinstance(key, str) for key in value)
    return has_other_keys or type(value) in (set, frozenset)


def _is_lent(value: object, may_compute: bool) -> bool:
    """Whether a setting arrives as a handle. Without `compute`, a tensor comes as an array."""
    if type(value).__module__ in _OF_PLAIN_VALUES:
        return False
    from ._handles.catalog import rules_of

    rules = rules_of(value)
    return rules.is_handed or (may_compute and rules.is_passable)
