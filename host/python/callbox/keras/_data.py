"""Bringing a `fit`'s training data to where it was at the end of an epoch."""

from __future__ import annotations

import contextlib
import itertools
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import keras

from .. import _random
from .._log import warn_inexact
from ._private import EpochIterator, pipeline_operations

_MOST_SECONDS = 60.0
"""How long a resume may spend on reading past the data of the epochs that are done."""
_UNREPEATABLE = re.compile(r"^(?!Stateless).*Random|PyFunc|AssignVariable|^Multinomial")


class TrainingData:
    def __init__(self, call: Mapping[str, Any]) -> None:
        """`call` has the variables of `model.fit`."""
        epochs = call.get("epoch_iterator")
        self._epochs = None if epochs is None else EpochIterator(epochs)
        self._first_epoch: int = call.get("initial_epoch", 0)
        self._given = call.get("x"), call.get("y"), call.get("sample_weight")
        self._loader = self._epochs.torch_loader if self._epochs else None
        self._workers: Any = None
        self.saved: dict[str, Any] = {}
        """What a checkpoint held."""

    def watching_workers(self) -> contextlib.AbstractContextManager[object]:
        if self._loader is None:
            return contextlib.nullcontext()
        from ..torch._workers import Workers

        workers = self._workers = Workers()
        return workers.watching()

    def capture(self) -> dict[str, Any]:
        state: dict[str, Any] = {"shuffles": self._epochs.shuffles if self._epochs else None}
        if self._loader is not None:
            from ..torch._sources import Sources

            state.update(sources=Sources(self._loader).capture(), workers=self._workers.capture())
        return state

    def catch_up(self, epoch: int) -> None:
        """Also puts back the random state, which reading past the data may draw on."""
        if self._epochs is None:
            warn_inexact("callbox cannot see the training data outside Keras's own `fit`")
        else:
            self._find_place(self._epochs, epoch - self._first_epoch)
        if self.saved:
            _random.restore(self.saved["random"])

    def _find_place(self, epochs: EpochIterator, count: int) -> None:
        is_in_the_checkpoint = self._loader is not None or epochs.shuffles_by_count()
        if epochs.steps_per_epoch or not is_in_the_checkpoint:
            self._go_through(epochs, count)
        elif self._loader is not None:
            from ..torch._sources import Sources

            Sources(self._loader).restore(self.saved.get("sources", {}))
            self._workers.restore(self.saved.get("workers", {}))
        epochs.restore_shuffles(self.saved.get("shuffles"))

    def _go_through(self, epochs: EpochIterator, count: int) -> None:
        """Runs Keras's own loop over the data for so many epochs, without training."""
        before, deadline = _random.capture_cpu(), time.monotonic() + _MOST_SECONDS
        for _ in range(count):
            reads = self._reads(epochs)
            with epochs.epoch() as executions:
                for batches in executions:
                    if time.monotonic() > deadline and not epochs.knows_its_length():
                        raise StopIteration
                    for _ in itertools.islice(reads, epochs.steps_per_execution):
                        if time.monotonic() < deadline:
                            next(batches)
            if time.monotonic() > deadline:
                warn_inexact(f"reading past the data so far takes over {_MOST_SECONDS:g} seconds")
                return
        after, then = _random.capture_cpu(), self.saved.get("random", {})
        drawn = _random.differing(before, after)
        if epochs.steps_per_epoch and self._loader is None:
            # A thread may be reading ahead by any number of batches, now as at the checkpoint. What
            # it draws on is right as reading has left it, and would be wrong as it was saved.
            for name in drawn - {"torch"}:
                then.pop(name, None)
        shared = drawn & _random.differing(after, then)
        # On torch, Keras puts any data into a DataLoader, which draws a seed that nothing uses.
        if shared - (set() if self._loader is not None else {"torch"}):
            warn_inexact("the training data draws on a random state that is used elsewhere too")
        elif operation := next(
            filter(_UNREPEATABLE.search, pipeline_operations(self._given[0])), None
        ):
            warn_inexact(f"no checkpoint holds the state of the tf.data pipeline's {operation}")

    def _reads(self, epochs: EpochIterator) -> Iterator[None]:
        """One item for each batch that has to be read in an epoch."""
        if epochs.steps_per_epoch or not epochs.states_its_length():
            return itertools.repeat(None)
        # tf.data seeds a shuffle as a pass starts, which on other backends is at its first batch.
        is_lazy = keras.backend.backend() != "tensorflow" and hasattr(
            self._given[0], "element_spec"
        )
        return itertools.repeat(None, int(is_lazy))
