"""A run that a framework's loop drives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import ResumeError
from ._framework import Framework
from ._log import warn
from ._run import Run

if TYPE_CHECKING:
    from ._run import Plugins, StrPath


class Attempt(Run):
    """One call of a framework's training function, from opening the run to closing it.

    However the attempt closes, it takes out its patches and leaves the contexts that it holds.
    `Adapter.open_attempt` makes one.
    """

    _ends_only_whole_epochs = True

    def __init__(
        self,
        framework: Framework,
        dir: StrPath | None,
        plugins: Plugins,
        trainer: object,
        *,
        follows_finished: bool = False,
        **options: Any,
    ) -> None:
        """`follows_finished` says that the same callback has trained a run to its end before."""
        self._framework, self._follows_finished = framework, follows_finished
        self._epochs: int | None = None
        self._is_done: Callable[[], object] = bool
        self._guards = 0
        """How many guarded calls are going on, one inside another."""
        self.has_finished = False
        """Whether training has ended, as opposed to being abandoned."""
        framework.warn_if_untested()
        super().__init__(dir, plugins, trainer, **options)

    def plan(self, epochs: int | None, is_done: Callable[[], object] = bool) -> None:
        """Says how many epochs the script asks for. `is_done` tells of any other end of training,
        such as the framework's own early stopping."""
        self._epochs, self._is_done = epochs, is_done

    def begin(self, steps_per_epoch: int | None = None) -> None:
        """Begins the training that `plan` has described."""
        # With `{fit}`, the folder is that of this very fit, so its model is the right one.
        is_named = self._launch.is_named
        if self._follows_finished and self.resumed_from and self.is_over and not is_named:
            # Opening the run took back what the end of training had done.
            self.train_end()
            raise ResumeError(
                f"this callback has already trained {self.dir} to its end, so training again would "
                "give the old model; put `{fit}` in `dir` for a folder for each fit, or set "
                '`resume` to "never"'
            )
        self.train_begin(self._epochs, steps_per_epoch)

    def train_end(self) -> None:
        super().train_end()
        self.has_finished = True

    @property
    def is_over(self) -> bool:
        """Whether nothing is left to train, by a plugin's stop or by the plan."""
        has_all_epochs = self._epochs is not None and self.epoch >= self._epochs
        return has_all_epochs or self.should_stop or bool(self._is_done())

    def patch(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Until the attempt closes, sends one object's calls of a method to `around`, which gets
        the method as its first argument. If the method is missing, the error names the supported
        releases."""
        self.hold(self._framework.patch(owner, name, around))

    def hold(self, context: contextlib.AbstractContextManager[object]) -> None:
        """Enters a context, and leaves it when the attempt closes."""
        self._hold(context)

    def guard(self, function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
        """Calls a function of the loop, and closes the attempt if it raises.

        This is for a framework that does not tell its callbacks of an exception, and fits `patch`.
        Only the outermost guard closes, since code between two guards may catch the exception.
        """
        # A guard runs several times in each step, so it avoids the cost of a context manager.
        self._guards += 1
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            self._close_if_outermost(error)
            raise
        finally:
            self._guards -= 1

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """As `guard`, for a block."""
        self._guards += 1
        try:
            yield
        except BaseException as error:
            self._close_if_outermost(error)
            raise
        finally:
            self._guards -= 1

    def move_to(self, epoch: int, step: int) -> None:
        """Takes over the framework's own count, which may not start at 0."""
        self._move_to(epoch, step)

    def declare_directions(self, is_higher_better: Mapping[str, bool]) -> None:
        """Says which way each of these metrics improves. The `Fit` must have
        `declares_directions`."""
        self._declare_directions(dict(is_higher_better))

    def warn_if_steps_are_wanted(self, limit: str) -> None:
        """For a loop with no resume points inside an epoch. `limit` says why it has none."""
        if self._wants_checkpoints_inside_epochs:
            warn(f"{limit}, so a checkpoint that is due by steps or seconds waits until then")

    def wants_event(self, name: str) -> bool:
        """Whether a plugin watches this event of `announce`."""
        return self._wants_event(name)

    @property
    def wants_events(self) -> bool:
        """Whether a plugin watches any event of `announce`."""
        return self._wants_events

    @property
    def is_in_plugin(self) -> bool:
        """Whether a plugin's hook has led here, as by `trainer.evaluate`. The run is then busy."""
        return self._is_in_own_call

    @property
    def wants_iterations(self) -> bool:
        """Whether an iteration's metrics may be read, and so are worth working out."""
        return self._wants_iterations

    @property
    def wants_gradients(self) -> bool:
        """Whether a plugin may ask for the gradients' norms."""
        return self._may_ask_for_gradients

    @property
    def may_add_metrics(self) -> bool:
        """Whether a plugin may add a metric to an event."""
        return self._may_add_metrics

    def _close_if_outermost(self, error: BaseException) -> None:
        if self._guards == 1:
            self.fail(error)
