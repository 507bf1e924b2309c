"""Answers plugins' questions under Lightning."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .._errors import UsageError
from .._validation import NO_DATA, batches_of, gather, split
from ..torch._answers import NetworkAnswers, borrowed, check_not_sharded
from ..torch._frozen import FrozenBase
from ..torch._live import Live
from . import _private
from ._facts import Facts
from ._objects import Objects
from ._position import Position


class TrainingAnswers(NetworkAnswers):
    def __init__(
        self,
        live: Live,
        base: FrozenBase,
        trainer: Any,
        position: Position,
        on_new_weights: Callable[[], None],
    ) -> None:
        super().__init__(live, base)
        self._trainer, self._position, self._on_new_weights = trainer, position, on_new_weights
        self._has_optimizers = False
        self.facts, self.objects = Facts(trainer), Objects(trainer)

    def real_objects(self) -> dict[str, object]:
        return {**super().real_objects(), **self.objects.roots()}

    def fact(self, name: str) -> object:
        return self.facts.fact(name)

    def save_as(self, path: str, weights_only: bool) -> None:
        _save_alone(self._trainer, path, weights_only)

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        trainer, module = self._trainer, self._live.module
        stage = trainer.state.stage
        try:
            # A module's hooks look at this to tell whether to augment a batch.
            trainer.validating = True
            with self._undisturbed():
                batches = (_private.to_device(module, each) for each in batches_of(self._loader()))
                return gather((self._predict_on(*each) for each in enumerate(batches)), rows)
        finally:
            trainer.state.stage = stage

    def set_weights(self, arrays: Mapping[str, Any]) -> None:
        super().set_weights(arrays)
        self._on_new_weights()

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        trainer = self._trainer
        tensors = {name: torch.tensor(value) for name, value in metrics.items()}
        trainer.callback_metrics.update(tensors)
        trainer.logged_metrics.update(tensors)
        # Lightning goes on showing them, but they are no metrics of any later step.
        self._position.validated_at.update(dict.fromkeys(metrics, -1))
        for logger in trainer.loggers:
            logger.log_metrics(dict(metrics), _private.logger_step(trainer))

    @contextlib.contextmanager
    def _undisturbed(self) -> Iterator[None]:
        with super()._undisturbed(), self._trainer.precision_plugin.forward_context():
            yield

    def _loader(self) -> Any:
        """The first, if there are several."""
        source = _private.validation_source(self._trainer)
        if not source.is_defined():
            raise UsageError(NO_DATA)
        # With several ranks, the loader that Lightning uses has only this rank's share.
        loaders = self._trainer.val_dataloaders if self._trainer.world_size == 1 else None
        loaders = source.dataloader() if loaders is None else loaders
        if isinstance(loaders, Mapping):
            loaders = list(loaders.values())
        is_several = isinstance(loaders, list | tuple) and hasattr(loaders[0], "dataset")
        return borrowed(loaders[0] if is_several else loaders)

    def _predict_on(self, index: int, batch: Any) -> tuple[Any, Any]:
        module, (inputs, labels) = self._live.module, split(batch)
        if _defines(module, "predict_step") and not _defines(module, "forward"):
            return module.predict_step(batch, index), labels
        return self._forward(self._to_tensors(inputs)), labels

    def _forward(self, inputs: Any) -> Any:
        if not _defines(self._live.module, "forward"):
            raise UsageError("the LightningModule has no `forward`")
        return super()._forward(inputs)


def _save_alone(trainer: Any, path: str, weights_only: bool) -> None:
    """`save_checkpoint` has a barrier, and only rank 0 is here."""
    torch.save(_private.checkpoint_connector(trainer).dump_checkpoint(weights_only), path)


def _defines(module: object, method: str) -> bool:
    return not getattr(module, method).__qualname__.startswith("LightningModule.")


class VisitAnswers:
    """For the hooks of a `validate`, a `test` or a `predict`."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self.objects = trainer, Objects(trainer)
        self.fact = Facts(trainer).fact

    def real_objects(self) -> dict[str, object]:
        return {"model": self._trainer.lightning_module, **self.objects.roots()}

    def save_as(self, path: str, weights_only: bool) -> None:
        check_not_sharded(self._trainer.model)
        _save_alone(self._trainer, path, weights_only)
