from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

VERSION: str

def main(arguments: list[str]) -> int: ...
def hooks(
    file: str | PathLike[str] | None,
    keys: dict[str, object],
    offer: object = None,
    declares_directions: bool = False,
) -> list[str]: ...
def is_whole(dir: Path, path: Path) -> bool: ...
def read(
    dir: str | PathLike[str],
) -> tuple[dict[str, Any], tuple[bytes, bytes], dict[str, tuple[bytes, bytes]]]: ...
def read_state(dir: str | PathLike[str]) -> dict[str, dict[str, Any]]: ...
def status(dir: str | PathLike[str]) -> dict[str, Any]: ...
def without_secrets(name: str, text: str) -> str | None: ...
def write_tfrecord(
    data: object, target: object, settings: dict[str, object], threads: int | None
) -> tuple[int, list[str]]: ...

class Buffer:
    def __init__(self, array: object) -> None: ...

class Run:
    def _choose(
        self,
        file: str | PathLike[str] | None,
        keys: dict[str, object],
        facts: dict[str, object],
        trainer: object,
        group: object,
    ) -> None: ...
    def _fail(self, kind: str, message: str) -> None: ...
    def _load(self) -> None: ...
    def _next_batch(self) -> bool: ...
    def _end_batches(self) -> None: ...
    def _declare_directions(self, directions: dict[str, bool]) -> None: ...
    @property
    def _best(self) -> tuple[str, float, bool, int, int] | None: ...
    @property
    def _checkpoint(self) -> Path | None: ...
    @property
    def _changed_settings(self) -> list[str]: ...
    @property
    def _resumes_anyway(self) -> bool: ...
    @property
    def _wants_checkpoints_inside_epochs(self) -> bool: ...
    def _write_records(self, data: object) -> None: ...
    def _announce(self, name: str, values: dict[str, Any]) -> list[tuple[str, float]]: ...
    def _wants_event(self, name: str) -> bool: ...
    @property
    def _is_in_own_call(self) -> bool: ...
    @property
    def _wants_events(self) -> bool: ...
    @property
    def _may_ask_for_gradients(self) -> bool: ...
    @property
    def _may_ask_for_predictions(self) -> bool: ...
    @property
    def _may_add_metrics(self) -> bool: ...
    def _move_to(self, epoch: int, step: int) -> None: ...
    @property
    def _wants_iterations(self) -> bool: ...
    def write_tensors(self, tensors: Mapping[str, Any]) -> None:
        """Hands named arrays to the plugins that take data."""
    def train_begin(self, epochs: int | None = None, steps_per_epoch: int | None = None) -> None:
        """Begins training, and says how long it will be. The first event does this if it has not
        been done."""
    def epoch_begin(self) -> None:
        """Begins an epoch. `epochs` calls this."""
    def iteration_begin(self) -> None:
        """Begins an iteration. `batches` and `steps` call this."""
    def iteration_end(
        self, metrics: Mapping[str, Any] | None = None, step: int | None = None
    ) -> None:
        """Reports the end of a training step. The metrics are read only if a plugin is due. `step`
        replaces callbox's own count of steps."""
    def evaluation_end(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Reports an evaluation, at any step."""
    def epoch_end(
        self,
        metrics: Mapping[str, Any] | None = None,
        step: int | None = None,
        *,
        resume_point: bool = True,
    ) -> None:
        """Ends an epoch. A checkpoint may be taken here, so call it last in the epoch."""
    def resume_point(self) -> None:
        """Says that a checkpoint taken now would resume exactly. `batches` and `steps` call
        this."""
    def checkpoint(self) -> None:
        """Takes a checkpoint now, if a plugin such as `backup` has turned checkpoints on."""
    def terminate(self) -> None:
        """Takes a checkpoint, and then tells the plugins that the job is being preempted. If a
        signal is waiting, this ends the process."""
    def train_end(self) -> None:
        """Ends training and closes the run. Leaving a `with` block calls this."""
    def abandon(self) -> None:
        """Closes the run without ending training, so that it can be resumed."""
    def state(self) -> dict[str, dict[str, Any]]:
        """Each plugin's state, by its name. It can still be read when the run has ended."""
    @property
    def should_stop(self) -> bool:
        """Whether a plugin has asked to stop. Reading this changes nothing."""
    @property
    def stop_reason(self) -> str | None:
        """The reason that the plugin gave for stopping, or None."""
    @property
    def epoch(self) -> int:
        """The number of epochs finished, which is the index of the current one."""
    @property
    def step(self) -> int:
        """The number of iterations finished."""
    @property
    def batch(self) -> int:
        """The number of iterations finished in the current epoch."""
    @property
    def resumed_from(self) -> tuple[int, int] | None:
        """The epoch and step of the checkpoint that this attempt began from, or None."""
    @property
    def resumable(self) -> bool:
        """Whether a plugin has turned checkpoints on."""
    @property
    def closed(self) -> bool:
        """Whether the run has ended or been abandoned."""
    @property
    def dir(self) -> Path:
        """The run folder."""
