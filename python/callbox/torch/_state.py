"""The trainer for a hand-written loop."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch

from .. import _random
from .._adapter import plain
from ._network import WEIGHTS, Network

Batch = TypeVar("Batch")
TRAINING = "training.pt"


class State(Network):
    """A model, its optimizer and scheduler, and the random state, as the trainer of a `Run`.

    Under torch.distributed, the ranks of the default group train together.

    Args:
        example_inputs: With these, an export is a `torch.export` program and not a state dict.
        others: Anything else with `state_dict` and `load_state_dict`, such as a gradient scaler.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Any = None,
        scheduler: Any = None,
        *,
        example_inputs: Any = None,
        **others: Any,
    ) -> None:
        self._model, self._inputs = model, example_inputs
        parts = {"optimizer": optimizer, "scheduler": scheduler, **others}
        self._parts = {name: part for name, part in parts.items() if part is not None}
        self._random_at_epoch: _random.State | None = None

    def save(self, folder: Path) -> None:
        torch.save(self._module().state_dict(), folder / WEIGHTS)
        states = {name: part.state_dict() for name, part in self._parts.items()}
        torch.save(states, folder / TRAINING)

    def load(self, folder: Path) -> None:
        self.restore(torch.load(folder / WEIGHTS, "cpu", weights_only=False))
        states = torch.load(folder / TRAINING, "cpu", weights_only=False)
        for name, part in self._parts.items():
            if name in states:
                part.load_state_dict(states[name])

    def save_local(self, folder: Path) -> None:
        _random.save(folder, at_epoch=self._random_at_epoch)

    def load_local(self, folder: Path) -> None:
        local = _random.load(folder)
        self._random_at_epoch = local["at_epoch"]
        _random.restore(local["random"])

    def skip_batches(self, data: Iterable[Batch], count: int) -> Iterator[Batch]:
        """A shuffling loader gives the same order again if it starts from the same random state."""
        now = _random.capture()
        if count == 0:
            self._random_at_epoch = now
            return iter(data)
        _random.restore(self._random_at_epoch or now)
        batches = iter(data)
        collections.deque(itertools.islice(batches, count), maxlen=0)
        _random.restore(now)
        return batches

    def _module(self) -> Any:
        wrappers = torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel
        model = getattr(self._model, "_orig_mod", self._model)
        model = model.module if isinstance(model, wrappers) else model
        return getattr(model, "_orig_mod", model)

    def _optimizers(self) -> list[Any]:
        return [part for part in self._parts.values() if hasattr(part, "param_groups")]

    def _schedulers(self) -> list[Any]:
        return [part for part in self._parts.values() if hasattr(part, "get_last_lr")]

    def _hyperparameters(self) -> dict[str, object]:
        return next((plain(optimizer.defaults) for optimizer in self._optimizers()), {})

    def _example_inputs(self) -> Any:
        return self._inputs
