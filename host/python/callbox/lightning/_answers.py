"""Answers plugins' questions under Lightning."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from .._errors import UsageError
from .._validation import NO_DATA, batches_of, gather, split
from ..torch._answers import NetworkAnswers, borrowed

if TYPE_CHECKING:
    from .._run import Run
    from ._fit import Fit


class FitAnswers(NetworkAnswers):
    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        self._fit, self._trainer = fit, fit.trainer
        self._has_optimizers = False

    def callbox_begin(self, run: Run) -> None:
        """Lightning has a hook of its own for gradients, which comes before it clips them."""
        self.wants_gradients = run._may_ask_for_gradients

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        trainer, module = self._trainer, self._fit._module()
        stage = trainer.state.stage
        try:
            # A module's hooks look at this to tell whether to augment a batch.
            trainer.validating = True
            with self._undisturbed():
                batches = map(module._apply_batch_transfer_handler, batches_of(self._loader()))
                return gather((self._predict_on(*each) for each in enumerate(batches)), rows)
        finally:
            trainer.state.stage = stage

    def set_weights(self, arrays: Mapping[str, Any]) -> None:
        super().set_weights(arrays)
        self._fit.validated = self._fit._restored = None

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        trainer = self._trainer
        tensors = {name: torch.tensor(value) for name, value in metrics.items()}
        trainer.callback_metrics.update(tensors)
        trainer.logged_metrics.update(tensors)
        # Lightning goes on showing them, but they are no metrics of any later step.
        self._fit.position.validated_at.update(dict.fromkeys(metrics, -1))
        step = max(trainer.fit_loop.epoch_loop._batches_that_stepped - 1, 0)
        for logger in trainer.loggers:
            logger.log_metrics(dict(metrics), step)

    def _loader(self) -> Any:
        """The first, if there are several."""
        source = self._trainer.fit_loop.epoch_loop.val_loop._data_source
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
        module, (inputs, labels) = self._fit._module(), split(batch)
        if _defines(module, "predict_step") and not _defines(module, "forward"):
            return module.predict_step(batch, index), labels
        return self._forward(self._to_tensors(inputs)), labels

    def _forward(self, inputs: Any) -> Any:
        if not _defines(self._fit._module(), "forward"):
            raise UsageError("the LightningModule has no `forward`")
        return super()._forward(inputs)


def _defines(module: object, method: str) -> bool:
    return not getattr(module, method).__qualname__.startswith("LightningModule.")
