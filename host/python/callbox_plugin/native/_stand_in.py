"""What each framework's stand-in provides."""

import ast
import difflib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from ._offered import Logs, now

EVENT = "event"
"""The hook comes as a named event, which the framework's adapter sends at its exact moment."""


class Hook(NamedTuple):
    """One of a framework's hooks."""

    parameters: str
    """Their names between spaces. Those after a `*` are passed by name."""
    under_own_framework: str
    """The plugin hook that it comes with under its own framework."""
    elsewhere: str | None
    """The same under any other, if it has a counterpart."""

    def source(self) -> str | None:
        return self.under_own_framework if now.is_own_framework else self.elsewhere


class StandIn:
    """Calls a callback as its framework would."""

    title: ClassVar[str]
    """The framework's name. In lower case, it is the name that the host knows it by."""
    base: ClassVar[type] = object
    """The class that its callbacks derive from."""
    hooks: ClassVar[Mapping[str, Hook]]
    """Hooks that come with the same plugin hook are called in this order."""
    epoch_start: ClassVar[str] = ""
    """The hook that begins an epoch, which a resume inside the epoch repeats."""
    never: ClassVar[Mapping[str, str]] = {}
    """The portable way, for hooks that never come, given by their names between spaces."""
    kinds: ClassVar[Mapping[str, Any]] = {}
    """The types of the hooks' parameters by name, and of the callback's own as `self.name`."""

    uses_checkpoint_folder = False
    """Whether the callback's source works with the files of the framework's own checkpoints."""

    def __init__(self, callback: Any, defined: set[str], words: set[str]) -> None:
        """`words` are the names in the callback's source. What it never reads need not be kept."""
        self.callback, self.defined, self.words = callback, defined, words
        self._given_logs: list[tuple[dict[str, Any], Mapping[str, Any]]] = []

    @classmethod
    def nearest(cls, name: str, among: Iterable[str] = ()) -> str:
        """The hooks that are most like this one, as words for a message."""
        names = difflib.get_close_matches(name, list(among) or list(cls.hooks), 2, 0)
        return " or ".join(f"`{each}`" for each in names)

    @staticmethod
    def may_stop(hook: ast.FunctionDef) -> bool:
        """For a framework whose callbacks stop training by how they return."""
        return False

    def follows(self) -> list[str]:
        """The plugin hooks and events that `observe` needs, whichever the callback defines."""
        return []

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        """Comes before the callback's hooks, with the metrics or the event's values."""

    def argument(self, name: str, values: Mapping[str, Any]) -> Any:
        """The value of a hook's parameter."""
        return self.kinds[name]()

    def after(self, hook: str, result: object) -> None:
        """Acts on what a hook returned."""

    def call(self, hook: str, values: Mapping[str, Any]) -> None:
        if hook not in self.defined:
            return
        now.hook = hook
        arguments, keywords = self.arguments(hook, values)
        self.after(hook, getattr(self.callback, hook)(*arguments, **keywords))
        while self._given_logs:
            logs, given = self._given_logs.pop()
            now.added.update({n: v for n, v in logs.items() if v is not given.get(n)})

    def logs(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """An argument in which a name that the hook adds becomes a metric."""
        logs = dict(values) if now.is_own_framework else Logs(values)
        self._given_logs.append((logs, values))
        return logs

    def arguments(self, hook: str, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        by_place, _, by_name = self.hooks[hook].parameters.partition("*")
        arguments = [self.argument(name, values) for name in by_place.split()]
        return arguments, {name: self.argument(name, values) for name in by_name.split()}

    def run(self, source: str, values: Mapping[str, Any]) -> None:
        """Calls the hooks that come with a plugin hook, or with an event of this name."""
        self.observe(source, values)
        for name in self.hooks:
            if self.source_of(name) == source:
                self.call(name, values)

    def source_of(self, hook: str) -> str | None:
        source = self.hooks[hook].source()
        return self.event_of(hook) if source == EVENT else source

    def event_of(self, hook: str) -> str:
        """The event that it comes with under its own framework, if it comes with one."""
        is_event = self.hooks[hook].under_own_framework == EVENT
        return f"{self.title.lower()}.{hook}" if is_event else ""


def base_class(name: str, hooks: Mapping[str, Hook], never: Mapping[str, str]) -> Any:
    """A class whose hooks do nothing, for `super().on_train_begin(...)` to find."""
    names = [*hooks, *" ".join(never).split()]
    return type(name, (), dict.fromkeys(names, _ignore))


def _ignore(*_: object, **__: object) -> None:
    pass
