"""The objects that are being trained."""

from __future__ import annotations

import abc
from typing import Any

import torch

from ._private import uncompiled


class Live(abc.ABC):
    """Each read gives the object of that moment, since a framework makes or replaces some late."""

    @property
    @abc.abstractmethod
    def module(self) -> Any:
        """The model, without the wrappers of DDP and `torch.compile`."""

    @property
    @abc.abstractmethod
    def optimizers(self) -> list[Any]: ...

    @property
    @abc.abstractmethod
    def schedulers(self) -> list[Any]: ...

    @property
    @abc.abstractmethod
    def wrapped(self) -> Any:
        """The model as training calls it."""

    @property
    def ddp(self) -> Any:
        """The `DistributedDataParallel` around the model, or None."""
        model = uncompiled(self.wrapped)
        return model if isinstance(model, torch.nn.parallel.DistributedDataParallel) else None

    @property
    def modules(self) -> dict[str, Any]:
        """The model, and any other module that a checkpoint holds, by name."""
        return {"model": self.module}
