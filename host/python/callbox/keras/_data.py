"""Bringing a `fit`'s training data to where it was at the end of an epoch."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Iterator
from typing import Any

import keras

from .. import _random
from .._adapter import caller_variables, require, warn_inexact
from .._fit import digest, validation_detail

_MOST_SECONDS = 60.0
"""How long a resume may spend on reading past the data of the epochs that are done."""
_UNREPEATABLE = re.compile(r"^(?!Stateless).*Random|PyFunc|AssignVariable|^Multinomial")


class TrainingData:
    def __init__(self) -> None:
        # Look before the first epoch: looking at `fit`'s variables keeps an epoch's pipeline alive.
        call = caller_variables("keras", "fit") or {}
        self._epochs: Any = call.get("epoch_iterator")
        self._adapter: Any = getattr(self._epochs, "data_adapter", None)
        self._first_epoch: int = call.get("initial_epoch", 0)
        self._batch_size = call.get("batch_size")
        self._given = call.get("x"), call.get("y"), call.get("sample_weight")
        self._class_weight = call.get("class_weight")
        self._validation = call.get("validation_data")
        self._loader = getattr(self._adapter, "_dataloader", None)
        self.saved: dict[str, Any] = {}
        """What a checkpoint held."""

    def details(self) -> dict[str, str]:
        rows = getattr(self._loader, "dataset", self._given), self._class_weight
        details = {"training data": digest(rows), "batch size": str(self._batch_size)}
        return details | validation_detail(self._validation)

    def capture(self) -> dict[str, Any]:
        # Keras seeds each epoch's shuffle with this count.
        state = {"shuffles": getattr(self._adapter, "_epoch", None)}
        if self._loader is not None:
            from ..torch import _sources, _workers

            state.update(
                sources=_sources.Sources(self._loader).capture(), workers=_workers.capture()
            )
        return state

    def catch_up(self, epoch: int) -> None:
        """Also puts back the random state, which reading past the data may draw on."""
        saved = self.saved
        if self._epochs is None:
            warn_inexact("callbox cannot see the training data outside Keras's own `fit`")
        elif self._epochs.steps_per_epoch or not self._is_in_the_checkpoint():
            self._go_through(epoch - self._first_epoch)
        elif self._loader is not None:
            from ..torch import _sources, _workers

            _sources.Sources(self._loader).restore(saved.get("sources", {}))
            _workers.restore(saved.get("workers", {}))
        if saved.get("shuffles") is not None and hasattr(self._adapter, "_epoch"):
            self._adapter._epoch = saved["shuffles"]
        if saved:
            _random.restore(saved["random"])

    def _is_in_the_checkpoint(self) -> bool:
        is_arrays = type(self._adapter).__name__ == "ArrayDataAdapter"
        return self._loader is not None or (is_arrays and hasattr(self._adapter, "_epoch"))

    def _go_through(self, count: int) -> None:
        """Runs Keras's own loop over the data for so many epochs, without training."""
        epochs, before = self._epochs, _random.capture_cpu()
        require("keras", epochs, "_enumerate_iterator", "catch_stop_iteration")
        deadline = time.monotonic() + _MOST_SECONDS
        for _ in range(count):
            reads = self._reads()
            with epochs.catch_stop_iteration():
                for *_, batches in epochs._enumerate_iterator():
                    if time.monotonic() > deadline and not epochs.num_batches:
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
        elif operation := _unrepeatable_operation(self._given[0]):
            warn_inexact(f"no checkpoint holds the state of the tf.data pipeline's {operation}")

    def _reads(self) -> Iterator[None]:
        """One item for each batch that has to be read in an epoch."""
        epochs = self._epochs
        if epochs.steps_per_epoch or self._adapter.num_batches is None:
            return itertools.repeat(None)
        # tf.data seeds a shuffle as a pass starts, which on other backends is at its first batch.
        is_lazy = keras.backend.backend() != "tensorflow" and hasattr(
            self._given[0], "element_spec"
        )
        return itertools.repeat(None, int(is_lazy))


def _unrepeatable_operation(data: Any) -> str | None:
    if not hasattr(data, "_functions"):
        return None
    for function in data._functions():
        graph = function.function.graph.as_graph_def()
        nodes = itertools.chain(graph.node, *(each.node_def for each in graph.library.function))
        if found := next((node.op for node in nodes if _UNREPEATABLE.search(node.op)), None):
            return str(found)
    return next(filter(None, map(_unrepeatable_operation, data._inputs())), None)
