"""The base of every framework's callback."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from . import _native
from ._answers import Answers
from ._attempt import Attempt
from ._classes import with_files
from ._errors import InUseError, UsageError
from ._framework import Framework
from ._log import warn
from ._run import config
from ._visit import Visit

if TYPE_CHECKING:
    from ._protocols import Trainer
    from ._run import Plugins, StrPath

Kind = TypeVar("Kind", bound=type)

_NO_VISIT = (
    "a plugin has hooks for this test or prediction, and cannot get them: {}. Leave callbox's "
    "callback out of this call. A callback that you trust can stay in the framework's own list of "
    "callbacks."
)


class Adapter:
    """Keeps a run's config, and opens an attempt each time that training starts.

    A subclass sets `framework`. `options` are those of `callbox.Run`, such as `resume` and `key`.
    """

    framework: ClassVar[Framework]
    """The framework's name, and the releases that the adapter is tested with."""

    def __init__(self, dir: StrPath | None, plugins: Plugins, **options: Any) -> None:
        super().__init__()
        self._dir, self._plugins, self._options = dir, plugins, options
        self._attempt: Attempt | None = None
        self._visit: Visit | None = None
        """The open run of a test or a prediction, if one is going on."""
        self._watched: set[str] | None = None
        self._had_finished = False
        """Whether an attempt before the current one trained its run to the end."""

    @property
    def run(self) -> Attempt:
        """The run, from the start of training on."""
        if self._attempt is None:
            raise UsageError("training has not started, so there is no run yet")
        return self._attempt

    def open_attempt(self, trainer: Trainer) -> Attempt:
        """Opens the run, which loads the trainer if there is a checkpoint."""
        self.close_attempt()
        if isinstance(self._attempt, Visit) and _has_state(self._attempt):
            warn("training starts the plugins anew, without what they noted in the hooks before it")
        self._had_finished = self._has_finished()
        self._attempt = Attempt(
            self.framework,
            self._dir,
            self._plugins,
            trainer,
            follows_finished=self._had_finished,
            **self._options,
        )
        return self._attempt

    def close_attempt(self, error: BaseException | None = None) -> None:
        """Abandons the attempt, if one is still open, and tells its plugins of any `error` that
        has ended training. Its run can be resumed."""
        self.close_visit(error)
        if self._attempt is not None and error is not None:
            self._attempt.fail(error)
        elif self._attempt is not None:
            self._attempt.abandon()

    def open_visit(
        self, events: Iterable[str], answerer: object, rank: int = 0, ranks: int = 1
    ) -> Attempt | None:
        """Opens the run for events outside training, such as those of a test or a prediction.

        It returns None if no plugin watches one of `events`. `answerer` has the methods that answer
        plugins, such as `real_objects` and `save_as`. Every rank calls this, and none waits for
        another.
        """
        self.close_visit()
        if self.watched().isdisjoint(events):
            return None
        given = self._dir, self._plugins, answerer, self._attempt, self._options
        try:
            self._visit = Visit(self.framework, *given, (rank, ranks))
        except (UsageError, InUseError) as error:
            raise type(error)(_NO_VISIT.format(error)) from None
        return self._visit

    def close_visit(self, error: BaseException | None = None) -> None:
        """Closes what `open_visit` opened. `run.state()` then has the plugins' new state."""
        visit, self._visit = self._visit, None
        if visit is None or visit.closed:
            return
        if error is not None:
            visit.fail(error)
            return
        visit.train_end()
        self._attempt = self._attempt or visit
        self._attempt._later_states = {**self._attempt._later_states, **_native.Run.state(visit)}

    def watched(self) -> set[str]:
        """The hooks and the events that the plugins want, also before any run is open."""
        if self._watched is None:
            answers, plugins = Answers(None, None), self._plugins
            if not isinstance(plugins, str | os.PathLike):
                plugins = answers.hand_over(plugins)
            keys = config(self._dir, plugins, work_dir=self._options.get("work_dir"))
            # A metric may yet say which way it improves, and there is no model to ask.
            offer = weakref.ref(answers.offer)
            self._watched = set(_native.hooks(*keys, offer, declares_directions=True))
        return self._watched

    def __getstate__(self) -> dict[str, Any]:
        # Estimators are cloned and pickled along with their callbacks.
        closed = dict.fromkeys(["_attempt", "_visit"])
        # A pickle with a class of the script in it would load nowhere else.
        plain = {"_plugins": with_files(self._plugins), "_had_finished": self._has_finished()}
        return {**vars(self), **closed, **plain}

    def _has_finished(self) -> bool:
        return self._had_finished or bool(self._attempt and self._attempt.has_finished)


def _has_state(visit: Visit) -> bool:
    return any(not name.startswith("__") for each in visit.state().values() for name in each)


def relayed(hooks: Iterable[str]) -> Callable[[Kind], Kind]:
    """Has these hooks of an adapter go first to its `_relay`, which tells the plugins of them."""

    def with_relay(name: str, own: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(own)
        def hook(self: Any, *arguments: object, **keywords: object) -> None:
            run = self._visit or self._attempt
            if run is not None and run.is_in_plugin:
                return
            # In a visit only rank 0 may have plugins, but the relay has steps that all ranks take.
            if self._relay and (self._visit or run.wants_events):
                self._relay.announce(name, *arguments, **keywords)
            own(self, *arguments, **keywords)

        return hook

    def decorate(kind: Kind) -> Kind:
        for name in hooks:
            setattr(kind, name, with_relay(name, getattr(kind, name)))
        return kind

    return decorate
