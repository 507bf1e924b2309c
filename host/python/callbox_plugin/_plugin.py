"""The base class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from . import _host
from ._capabilities import Facts, Files, Hyperparameters, Media, Models, Records, Tracker
from ._handles.handle import Objects
from ._host import call
from ._model import Model
from ._tensor import Tensor

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., None])
Logs = dict[str, float]

HOOKS: dict[str, tuple[str, str]] = {}
"""The interface and function in the WIT that each of `Plugin`'s hook methods stands for."""
FAILURE = "callbox.failure"
"""The event that `on_failure` stands for."""


def _hook(interface: str, function: str) -> Callable[[Method], Method]:
    def register(method: Method) -> Method:
        HOOKS[method.__name__] = interface, function
        return method

    return register


class _Fact(Generic[T]):
    """A property that gives way to an attribute: a ported callback may have its own `self.step`."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read

    def __get__(self, instance: object, owner: object = None) -> T:
        return self._read()


def _params() -> dict[str, Any]:
    return {"epochs": call("run.epochs"), "steps": call("run.steps-per-epoch"), "verbose": 0}


class Plugin:
    """A training callback. Define the hooks that you want, and take settings in `__init__`.

    Attributes, class attributes and globals that change after `__init__` are saved in each
    checkpoint, and restored.
    """

    grants: ClassVar[Sequence[str]] = ()
    """Grants that the plugin cannot work without, so that a run that lacks one fails at once."""
    hook_intervals: Mapping[str, int] = {}
    """To have a hook called only at every 100th step, set this to `{"on_train_batch_end": 100}`.
    For an epoch's hook it counts epochs."""

    files = Files()
    """The plugin's own folder, as `Files`. The built-in `open` works there too."""
    records = Records()
    """TFRecord files in that folder, as `Records`."""
    models = Models()
    """Saving, loading and exporting the model, as `Models`."""
    hyperparameters = Hyperparameters()
    """The trainer's hyperparameters, as `Hyperparameters`."""
    tracker = Tracker()
    """The experiment tracker that the config names, as `Tracker`."""
    media = Media()
    """Pictures and texts to show, as `Media`."""
    facts = Facts()
    """Plain values that the framework offers, as `Facts`."""
    objects = Objects()
    """Handles on the trainer's real objects, such as `self.objects.model`."""
    model = Model()
    """Predictions and weights, and as in Keras `stop_training` and `optimizer.learning_rate`."""

    params = _Fact(_params)
    """As in Keras: `epochs` and `steps`, each None if the trainer did not say."""
    epoch = _Fact(lambda: _host.position[0][0])
    """The current epoch, from 0."""
    step = _Fact(lambda: _host.position[0][1])
    """The number of iterations finished."""
    resumed = _Fact(lambda: bool(call("run.resumed")))
    """Whether the attributes came from a checkpoint."""
    name = _Fact(lambda: str(call("run.name")))
    """This plugin's name in the config."""
    boosting = _Fact(lambda: bool(call("run.boosting")))
    """Whether epochs are boosting rounds."""
    framework = _Fact(lambda: call("run.framework"))
    """The trainer's framework, such as "keras", or None if it did not say."""
    rank = _Fact(lambda: int(call("run.rank")))
    """This process's place among those that train together, from 0."""
    ranks = _Fact(lambda: int(call("run.ranks")))
    """The number of processes that train together."""
    elapsed = _Fact(lambda: float(call("run.elapsed")))
    """Seconds since this attempt began."""
    total_elapsed = _Fact(lambda: float(call("run.total-elapsed")))
    """Seconds that all attempts have taken. A resume does not roll this back."""

    def stop(self, reason: str = "it asked to") -> None:
        """Asks training to stop. Needs the `stop` grant, which is given by default."""
        call("stop.request", str(reason))

    def abort(self, reason: str) -> None:
        """Asks training to stop because the weights have gone bad. They go into no checkpoint."""
        call("stop.abort", str(reason))

    def report_best(
        self,
        metric: str,
        value: float,
        *,
        higher_is_better: bool = False,
        epoch: int | None = None,
        step: int | None = None,
    ) -> None:
        """Says that this evaluation, or the one at `epoch` and `step`, is the best so far.

        Readers show it, and a booster's model predicts with its round. Needs the `stop` or the
        `models` grant.
        """
        now_epoch, now_step, *_ = _host.position[0]
        best = {
            "metric": metric,
            "value": float(value),
            "higher_is_better": bool(higher_is_better),
            "epoch": now_epoch if epoch is None else int(epoch),
            "step": now_step if step is None else int(step),
        }
        call("best.report", best)

    def higher_is_better(self, metric: str) -> bool | None:
        """Which way a metric improves, if the framework has declared that."""
        answer: bool | None = call("metrics.higher-is-better", metric)
        return answer

    def enable_checkpoints(
        self,
        keep: int | None = 2,
        *,
        keep_every: int | None = None,
        background: bool | None = False,
        at_least_every: int | None = None,
    ) -> None:
        """For `__init__`: turns on resume, and keeps this many checkpoints or with None all.

        `keep_every` and `background` are those of the `backup` plugin, and a `background` of None
        goes by the state's size. With `at_least_every`, a checkpoint is also taken whenever that
        many seconds have passed without one.
        """
        call("checkpoints.enable", None if keep is None else max(0, min(int(keep), 2**32 - 1)))
        if keep_every is not None:
            call("checkpoints.keep-every", max(0, min(int(keep_every), 2**32 - 1)))
        if at_least_every is not None:
            call("checkpoints.at-least-every", max(0, min(int(at_least_every), 2**32 - 1)))
        if background is None:
            call("checkpoints.write-in-background-if-large")
        elif background:
            call("checkpoints.write-in-background")

    def checkpoint(self) -> None:
        """Asks for a checkpoint at the next exact resume point. Needs the `checkpoints` grant."""
        call("checkpoints.request")

    def collect(self, name: str, rows: int = 1000) -> None:
        """Asks for a collection of tensors, such as "weights", to be sent to `on_tensors`.

        `rows` is the most examples to compute it on. Needs the `data` grant.
        """
        call("collections.request", str(name), max(0, min(int(rows), 2**32 - 1)))

    def add_metric(self, name: str, value: float) -> None:
        """Adds a metric to this event, as `logs[name] = value` does. Needs the `metrics` grant."""
        call("metrics.add", name, float(value))

    def watch_event(self, name: str) -> None:
        """For `__init__`: has `on_event` called for each named event of this name."""
        call("events.watch", name)

    def warn(self, message: str) -> None:
        """Warns the user. For other messages, use `print`."""
        call("log.warn", str(message))

    def read_input(self, setting: str) -> bytes:
        """For `__init__`: reads the file that a setting names. Needs the `inputs` grant."""
        return bytes(call("inputs.read", setting))

    @_hook("on-train", "train-begin")
    def on_train_begin(self, logs: Logs) -> None:
        """Called at the start of every attempt.

        After a resume its changes to the model, the rates and saved models are not made again,
        unless they are under `if self.resumed:`. Saved attributes come back after it.
        """

    @_hook("on-train", "train-end")
    def on_train_end(self, logs: Logs) -> None:
        """Called when training ends, with the last epoch's metrics.

        It comes after the last checkpoint, so launching a finished run again repeats it.
        """

    @_hook("on-epoch", "epoch-begin")
    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Called before an epoch or a boosting round."""

    @_hook("on-epoch", "epoch-end")
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Called after a whole epoch or a boosting round."""

    @_hook("on-iteration", "iteration-begin")
    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Called before an iteration, with its index in the epoch."""

    @_hook("on-iteration", "iteration-end")
    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Called after an iteration, with its index in the epoch."""

    @_hook("on-iteration", "iteration-begin")
    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_begin`."""

    @_hook("on-iteration", "iteration-end")
    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_end`."""

    @_hook("on-evaluation", "evaluation-end")
    def on_evaluation_end(self, logs: Logs) -> None:
        """Called for an evaluation at any step, and just before `on_epoch_end` with its metrics."""

    @_hook("on-evaluation", "evaluation-end")
    def on_test_end(self, logs: Logs) -> None:
        """As in Keras: called with an evaluation's `val_` metrics, without that prefix."""

    @_hook("on-terminate", "terminate")
    def on_terminate(self, logs: Logs) -> None:
        """Called when the process is being preempted, after the checkpoint for that.

        If the hook changes anything, a second checkpoint follows.
        """

    def on_failure(self, error: str, message: str) -> None:
        """Called when the trainer or another plugin fails, with the name of the error's class.

        The message is empty without the `hyperparameters` grant, and has its secrets masked. A
        resume undoes the files that this hook writes.
        """

    @_hook("on-event", "event")
    def on_event(self, name: str, values: dict[str, Any]) -> None:
        """Called for each event that `watch_event` has named."""

    @_hook("on-data", "records")
    def on_records(self, columns: dict[str, list[Any]]) -> None:
        """Called with some rows of a record batch. Needs the `data` grant."""

    @_hook("on-data", "tensors")
    def on_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Called with named tensors. Needs the `data` grant."""
