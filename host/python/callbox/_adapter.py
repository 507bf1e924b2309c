"""What every framework's callback shares."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import ConfigError, ResumeError, UsageError
from ._fit import plain as plain
from ._log import warn
from ._run import Run

if TYPE_CHECKING:
    from ._run import Plugins, StrPath

Kind = TypeVar("Kind", bound=type)

SUPPORTED = {
    "keras": ("3.8", "3.16"),
    "lightgbm": ("4.5", "4.7"),
    "lightning": ("2.6", "2.6"),
    "torch": ("2.6", "2.16"),
    "transformers": ("5.3", "5.27"),
    "xgboost": ("2.1", "3.2"),
}
"""The oldest release of each framework that the tests pass on, and the newest."""

# A framework that raises does not tell its callbacks, so a run can be left open, as when a
# notebook cell is interrupted. The same thread coming back for that folder shows it to be over.
_left_open: weakref.WeakValueDictionary[tuple[int, object], Run] = weakref.WeakValueDictionary()


class Adapter:
    """Opens a run each time that training starts.

    `options` are those of `callbox.Run`, such as `resume` and `key`.
    """

    def __init__(self, dir: StrPath | None, plugins: Plugins, **options: Any) -> None:
        super().__init__()
        self._dir, self._plugins, self._options = dir, plugins, options
        self._run: Run | None = None
        self._has_finished = False

    @property
    def run(self) -> Run:
        """The run, from the start of training on."""
        if self._run is None:
            raise UsageError("training has not started, so there is no run yet")
        return self._run

    def __getstate__(self) -> dict[str, Any]:
        # Estimators are cloned and pickled along with their callbacks.
        return {**vars(self), "_run": None}

    def _open(self, trainer: Any, answers: object, facts: object) -> Run:
        """Loads the trainer, if there is a checkpoint. The others are for plugins' questions."""
        trainer.callbox_answers, trainer.callbox_facts = answers, facts
        folder = os.path.realpath(self._dir) if self._dir else str(self._plugins)
        place = threading.get_ident(), folder
        if earlier := _left_open.get(place):
            earlier.abandon()
        self._run = _left_open[place] = Run(self._dir, self._plugins, trainer, **self._options)
        return self._run

    def _begin(self, epochs: int | None, steps_per_epoch: int | None, is_over: bool) -> None:
        run = self.run
        # With `{fit}`, the folder is that of this very fit, so its model is the right one.
        is_named = "{fit}" in str(self._dir) or run.dir.name.startswith("fit-")
        if self._has_finished and run.resumed_from and is_over and not is_named:
            # Opening took back what the end of training did.
            run.train_end()
            raise ResumeError(
                f"this callback has already trained {run.dir} to its end, so training again would "
                "give the old model; put `{fit}` in `dir` for a folder for each fit, or set "
                '`resume` to "never"'
            )
        run.train_begin(epochs, steps_per_epoch)

    def _finish(self) -> None:
        self.run.train_end()
        self._has_finished = True

    def _warn_if_steps_are_wanted(self, limit: str) -> None:
        if self.run._wants_checkpoints_inside_epochs:
            warn(f"{limit}, so a checkpoint that is due by steps or seconds waits until then")

    @property
    def _has_stopped(self) -> bool:
        # Unlike `should_stop`, this leaves it to the adapter to say which epochs are whole.
        return self.run.stop_reason is not None


def relayed(hooks: Iterable[str]) -> Callable[[Kind], Kind]:
    """Has these hooks of an adapter go first to its `_relay`, which tells the plugins of them."""

    def with_relay(name: str, own: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(own)
        def hook(self: Any, *arguments: object, **keywords: object) -> None:
            if self._relay and self.run._wants_events:
                self._relay.announce(name, *arguments, **keywords)
            own(self, *arguments, **keywords)

        return hook

    def decorate(kind: Kind) -> Kind:
        for name in hooks:
            setattr(kind, name, with_relay(name, getattr(kind, name)))
        return kind

    return decorate


def caller_variables(package: str, function: str) -> dict[str, Any] | None:
    """The variables of a framework's training function, for what it does not tell its callbacks."""
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.partition(".")[0] == package:
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


class Wrappers:
    """Hooks into a framework's objects, where it has no callback, that can be taken out again."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._originals: list[tuple[object, str, object]] = []

    def add(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Sends one object's calls of a method to `around`, with the method as first argument."""
        require(self._framework, owner, name)
        method = getattr(owner, name)
        self._originals.append((owner, name, vars(owner).get(name)))
        vars(owner)[name] = functools.wraps(method)(functools.partial(around, method))

    def remove(self) -> None:
        while self._originals:
            owner, name, original = self._originals.pop()
            del vars(owner)[name]
            if original is not None:
                vars(owner)[name] = original


def require(framework: str, owner: object, *names: str, since: str = "") -> None:
    """Checks for the private hooks that an adapter uses where no public one will do."""
    for name in names:
        if not hasattr(owner, name):
            raise unsupported(framework, name, since)


def unsupported(framework: str, hook: str, since: str = "") -> ConfigError:
    version = getattr(sys.modules.get(framework), "__version__", "")
    oldest, newest = SUPPORTED[framework]
    return ConfigError(
        f"{framework} {version} lacks `{hook}`, which callbox needs; it supports {framework} "
        f"{since or oldest} to {newest}"
    )


def warn_inexact(cause: str, remedy: str = "") -> None:
    remedy = remedy and f"; {remedy}"
    warn(f"{cause}, so the resumed run is valid but not identical to an uninterrupted one{remedy}")
