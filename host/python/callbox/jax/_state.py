"""The trainer for a loop on JAX."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax

from .. import _random
from .._description import Fit
from .._errors import ResumeError, UsageError
from .._extra import ExtraState, store
from .._extra.store import Record
from .._fingerprints import listing
from .._fit import network_structure
from .._log import warn
from .._tensors import weight_collection
from .._trainer import Start
from . import _leaves, _trees
from ._trees import Leaves

Batch = TypeVar("Batch")
_NAME = "tree"


class State:
    """A pytree and the global random state, as the trainer of a `Run`.

    Read `state.tree` once the run is open, and assign to it after each step. A Flax nnx model or
    optimizer in the tree is updated in place, and needs neither.

    Args:
        tree: The parameters, the optimizer's state, the keys and all else that training changes.
        others: With more arguments, such as an nnx optimizer, the tree is a tuple of them all.
    """

    def __init__(self, tree: Any, *others: Any) -> None:
        self.tree = (tree, *others) if others else tree
        first = Leaves(self.tree)
        arrays = (each for each in first.by_path.values() if isinstance(each, jax.Array))
        self._first_arrays = [weakref.ref(each) for each in arrays]
        self._first = first.forget_values()
        self._extra: ExtraState | None = None
        self._epoch_start: dict[str, Any] | None = None
        """The random state at the start of this epoch."""
        self._interrupted: tuple[Record, _random.State] | None = None

    def describe_fit(self) -> Fit:
        leaves = self._leaves().by_path.values()
        shapes = (each.shape for each in leaves if isinstance(each, jax.Array) and each.shape)
        return Fit(framework="jax", structure=network_structure(shapes))

    def state_roots(self) -> dict[str, object]:
        """The plain attributes of nnx modules are no part of the tree."""
        return dict(_trees.modules(self.tree))

    saved_parts = state_roots

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        self._extra = start.extra_state
        yield

    def training_group(self) -> None:
        return None

    def why_unsavable(self) -> str | None:
        arrays = (each for each in self._leaves().by_path.values() if isinstance(each, jax.Array))
        if all(each.is_fully_addressable for each in arrays):
            return None
        return "callbox cannot save arrays that are spread over several processes"

    def save(self, folder: Path) -> None:
        store.write(folder, _NAME, self._copy_all())

    def state_bytes(self) -> int:
        leaves = self._leaves().by_path.values()
        return sum(
            each.size * each.dtype.itemsize for each in leaves if isinstance(each, jax.Array)
        )

    def save_later(self, folder: Path) -> Callable[[], None] | None:
        if type(self).save is not State.save:
            self.save(folder)  # A subclass's own way of saving is never passed over.
            return None
        return self.write_held(self._copy_all(), folder)

    def load(self, folder: Path) -> None:
        record = self.read_held(folder)
        saved, live = record.values["leaves"], self._leaves().by_path
        if lacking := [path for path in live if path not in saved and not callable(live[path])]:
            raise ResumeError(f"{folder} has nothing for these leaves: {listing(lacking)}")
        if surplus := [path for path in saved if path not in live]:
            warn(f"the tree has no place for these, so they are not restored: {listing(surplus)}")
        self._first_arrays = []
        self.restore(record)

    def save_local(self, folder: Path) -> None:
        _random.save(folder, epoch_start=self._epoch_start)

    def load_local(self, folder: Path) -> None:
        local = _random.load(folder)
        self._epoch_start = local["epoch_start"]
        _random.restore(local["random"])

    def export(self, folder: Path) -> None:
        store.write(folder, _NAME, self.snapshot())

    def snapshot(self) -> Record:
        return _leaves.copy_out(self._weights())

    def restore(self, snapshot: Record) -> None:
        leaves = self._leaves()
        self.tree = leaves.replaced(_leaves.bring_back(snapshot, leaves.by_path))

    def write_held(self, snapshot: Record, folder: Path) -> Callable[[], None]:
        return functools.partial(store.write, folder, _NAME, snapshot)

    def read_held(self, folder: Path) -> Record:
        if (record := store.read(folder, _NAME)) is None:
            raise ResumeError(f"{folder} has no {_NAME}.json, so another kind of trainer wrote it")
        return record

    def get(self, name: str) -> object:
        return next((float(each) for each in self._hyperparameters(name).values()), None)

    def set(self, name: str, value: Any) -> None:
        leaves, found = self._leaves(), self._hyperparameters(name)
        if not found:
            raise KeyError(
                f"the optimizer has no `{name}`; make it with `optax.inject_hyperparams`"
            )
        if any(f"hyperparams_states.{name}." in path for path in leaves.by_path):
            raise KeyError(f"`{name}` follows a schedule, which would overwrite a new value")
        # Several rates keep their ratios. Arithmetic keeps a leaf's type and its devices.
        first = float(next(iter(found.values())))
        ratios = {p: float(old) / first if first else 1 for p, old in found.items()}
        if name != "learning_rate":
            ratios = dict.fromkeys(found, 1)
        self.tree = leaves.replaced({p: old * 0 + value * ratios[p] for p, old in found.items()})

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        weights = self._weights().items()
        return weight_collection(name, {p: w for p, w in weights if isinstance(w, jax.Array)})

    def note_epoch_start(self, batches_read: int) -> None:
        """After a resume inside an epoch, its start draws what it drew before, such as an order."""
        leaves = self._leaves()
        if not batches_read:
            keys = {path: leaves.by_path[path] for path in sorted(leaves.of_randomness())}
            record = _leaves.copy_out(keys)
            blocks = {name: tuple(block) for name, block in record.blocks.items()}
            self._epoch_start = {"keys": (record.values, blocks), "random": _random.capture_cpu()}
        elif self._epoch_start:
            self._interrupted = _leaves.copy_out(leaves.by_path), _random.capture_cpu()
            values, blocks = self._epoch_start["keys"]
            self.restore(Record(values, {n: store.Block(*each) for n, each in blocks.items()}))
            _random.restore(self._epoch_start["random"])

    def skip_batches(self, data: Iterable[Batch], count: int) -> Iterator[Batch]:
        batches = iter(data)
        # Reading them may draw random numbers too, so it comes before the state is put back.
        next(itertools.islice(batches, count, count), None)
        if self._interrupted:
            (record, random), self._interrupted = self._interrupted, None
            self.restore(record)
            if self._extra:
                self._extra.restore()
            _random.restore(random)
        return batches

    def _leaves(self) -> Leaves:
        return Leaves(self.tree, self._first)

    def _copy_all(self) -> Record:
        leaves = self._leaves().by_path
        # Copying comes first, since it names a leaf that has been donated.
        record = _leaves.copy_out(leaves)
        self._check_savable(leaves)
        return record

    def _weights(self) -> dict[str, Any]:
        leaves = self._leaves()
        of_training = leaves.of_training()
        return {path: leaf for path, leaf in leaves.by_path.items() if path not in of_training}

    def _hyperparameters(self, name: str) -> dict[str, Any]:
        leaves = self._leaves().by_path.items()
        return {path: leaf for path, leaf in leaves if f".{path}".endswith(f".hyperparams.{name}")}

    def _check_savable(self, leaves: Mapping[str, Any]) -> None:
        """Refuses a checkpoint from which a resume would lose what has been trained."""
        arrays = [id(each) for each in leaves.values() if isinstance(each, jax.Array)]
        if arrays and arrays == [id(each()) for each in self._first_arrays]:
            raise UsageError(
                "`state.tree` is still as `State` was given it; assign to it after each step"
            )
        if new := [path for path in leaves if path not in self._first.by_path]:
            raise UsageError(
                f"a resume would have no place for these new leaves: {listing(new)}; give `State` "
                "the tree with all of its keys, and None for what comes later"
            )
