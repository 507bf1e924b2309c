"""The base of every framework's callback."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ._attempt import Attempt
from ._errors import UsageError
from ._framework import Framework

if TYPE_CHECKING:
    from ._protocols import Trainer
    from ._run import Plugins, StrPath

Kind = TypeVar("Kind", bound=type)


class Adapter:
    """Keeps a run's config, and opens an attempt each time that training starts.

    A subclass sets `framework`. `options` are those of `callbox.Run`, such as `resume` and `key`.
    """

    framework: ClassVar[Framework]

    def __init__(self, dir: StrPath | None, plugins: Plugins, **options: Any) -> None:
        super().__init__()
        self._dir, self._plugins, self._options = dir, plugins, options
        self._attempt: Attempt | None = None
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
        if self._attempt is not None and error is not None:
            self._attempt.fail(error)
        elif self._attempt is not None:
            self._attempt.abandon()

    def __getstate__(self) -> dict[str, Any]:
        # Estimators are cloned and pickled along with their callbacks.
        return {**vars(self), "_attempt": None, "_had_finished": self._has_finished()}

    def _has_finished(self) -> bool:
        return self._had_finished or bool(self._attempt and self._attempt.has_finished)


def relayed(hooks: Iterable[str]) -> Callable[[Kind], Kind]:
    """Has these hooks of an adapter go first to its `_relay`, which tells the plugins of them."""

    def with_relay(name: str, own: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(own)
        def hook(self: Any, *arguments: object, **keywords: object) -> None:
            if self._attempt is not None and self._attempt.is_in_plugin:
                return
            if self._relay and self.run.wants_events:
                self._relay.announce(name, *arguments, **keywords)
            own(self, *arguments, **keywords)

        return hook

    def decorate(kind: Kind) -> Kind:
        for name in hooks:
            setattr(kind, name, with_relay(name, getattr(kind, name)))
        return kind

    return decorate
