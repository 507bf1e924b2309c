"""The methods that callbox calls on a trainer, written out for readers and for type checkers.

`_trainer.py` looks them up. It does not import this module, since `typing` is slow to import.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from ._description import Fit
from ._trainer import Start

Writer = Callable[[], object]
"""Writes files that a trainer has readied. It may run on another thread."""


class Trainer(Protocol):
    """The model being trained. It may add any of the groups in `OptionalMethods`.

    A trainer need not inherit from these. Its methods are looked up once, when the run opens, and
    one that lacks the rest of its group is a `ConfigError`.
    """

    def save(self, folder: Path) -> None:
        """Writes everything that a resume needs into `folder`, which is empty."""

    def load(self, folder: Path) -> None:
        """Reads what `save` wrote."""


class OptionalMethods:
    """A trainer has all of the methods in a group, or none of them."""

    class Described(Protocol):
        def describe_fit(self) -> Fit:
            """What tells this fit from another. It is called before anything is loaded."""

    class Adjusting(Protocol):
        def take_settings(self, has_changes: bool) -> None:
            """After a resume, applies the script's settings again where `load` has replaced them.

            Without it, a changed learning rate goes through `get` and `set`.
            """

    class Rooted(Protocol):
        def state_roots(self) -> Mapping[str, object]:
            """The live objects that training may change, by paths that every launch gives them.

            callbox saves what changes on them. The model's path is "model".
            """

    class PartlySaved(Rooted, Protocol):
        def saved_parts(self) -> Mapping[str, object]:
            """The layers, tensors and optimizers below those roots that `save` writes, by path."""

    class Scoped(Protocol):
        def during_run(self, start: Start) -> AbstractContextManager[object]:
            """A context that is entered before `load`, and left when the run closes."""

    class Exporting(Protocol):
        def export(self, folder: Path) -> None:
            """Writes a model for serving. Without it, `save` is used."""

    class Snapshots(Protocol):
        def snapshot(self) -> Any:
            """Returns a copy of the weights in memory. Without it, `save` and `load` are used."""

        def restore(self, snapshot: Any) -> None:
            """`restore` puts a snapshot back, and may be called many times with the same one."""

    class Marks(Protocol):
        def snapshot_mark(self) -> Any:
            """In place of `snapshot`, returns a plain value that still identifies the weights after
            a save and a load, as the number of a boosting round does."""

        def restore(self, mark: Any) -> None: ...

    class HeldWeights(Snapshots, Protocol):
        def write_held(self, snapshot: Any, folder: Path) -> Writer | None:
            """Writes a snapshot into a checkpoint, or returns a function that will. It needs
            `snapshot` and `restore`."""

        def read_held(self, folder: Path) -> Any:
            """`read_held` returns the snapshot that was written."""

    class LocalState(Protocol):
        def save_local(self, folder: Path) -> None:
            """Writes what is this rank's own, such as its random state."""

        def load_local(self, folder: Path) -> None:
            """`load_local` reads that. A resume calls it after `load`."""

    class Background(Protocol):
        def save_later(self, folder: Path) -> Writer | None:
            """Copies what `save` would write, and returns a function that writes the copy."""

    class Measurable(Protocol):
        def state_bytes(self) -> int:
            """About how much `save_later` would copy, for the choice at the first checkpoint."""

    class Sharded(Protocol):
        def saves_in_parts(self) -> bool:
            """Whether each rank has only a part of the state, so that all must save."""

    class ShardedCheckpoints(Sharded, Protocol):
        def save_part(self, folder: Path) -> None:
            """Stands in for `save` in the checkpoints of a trainer that saves in parts."""

    class Unsavable(Protocol):
        def why_unsavable(self) -> str | None:
            """Why `save` cannot work, if it cannot. A run that would call it is refused."""

    class Readable(Protocol):
        def get(self, name: str) -> object:
            """Returns a hyperparameter. None, or `KeyError(name)`, says that there is none."""

    class Settable(Protocol):
        def set(self, name: str, value: Any) -> None:
            """Changes a hyperparameter, such as "learning_rate". `plateau` needs this and `get`."""

    class Collecting(Protocol):
        def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
            """A collection of tensors, such as "weights", or None if there is no such one."""

    class Grouped(Protocol):
        def training_group(self) -> object:
            """The processes that train together, or None for this one alone."""

    class Split(Protocol):
        def compare_ranks(self) -> None:
            """Called on all ranks before each evaluation, epoch's end and the end of training."""

        def check_whole(self) -> None:
            """`check_whole` raises if the ranks were found to hold different parts of the model. It
            is called before the model is saved, exported or held for a plugin."""

    class Answering(Protocol):
        def answerer(self) -> object:
            """The object that answers plugins' questions, if the trainer itself does not."""

    class Skipping(Protocol):
        def skip_batches(self, data: Iterable[Any], count: int) -> Iterator[Any]:
            """The batches of `data` after the first `count`, for `Run.batches`."""

    class EpochStarts(Protocol):
        def note_epoch_start(self, batches_read: int) -> None:
            """`Run.epochs` calls this before each epoch, also one that a resume goes on with."""

    class Accumulating(Protocol):
        def is_accumulating(self) -> bool:
            """Whether the last batch ended inside an optimizer step, where no checkpoint falls."""

    class Postponing(Protocol):
        def can_save_now(self) -> bool:
            """Asked at an epoch's end. If not, a checkpoint waits for the next resume point."""


class Extra(Protocol):
    """A helper of callbox's that keeps one file or folder in each rank's part of a checkpoint."""

    name: str

    def has_state(self) -> bool: ...

    def save(self, path: Path) -> None: ...

    def load(self, path: Path) -> None: ...
