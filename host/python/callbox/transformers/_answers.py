"""Answers plugins' questions under `transformers.Trainer`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .._errors import UsageError
from .._handles.rules import Computed, InRole
from .._handles.tables.checkpoint_folder import Folder
from .._validation import NO_DATA, gather
from ..torch._answers import NetworkAnswers, check_not_sharded
from ..torch._frozen import FrozenBase
from ..torch._live import Live
from ._facts import trainer_fact
from ._private import without_unused_columns

# The key under which the Trainer's saved state names the metrics that plugins have added.
_ADDED = "callbox"
_GIVEN = "model processing_class optimizer lr_scheduler train_dataloader eval_dataloader"


class Objects:
    """What a Trainer offers plugins, also outside training."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.is_in_save = False
        """Whether `on_save` is being announced, the one time that plugins get the checkpoint."""

    def fact(self, name: str) -> object:
        return trainer_fact(self._trainer, name)

    def save_as(self, path: str, weights_only: bool) -> None:
        check_not_sharded(self._trainer.model)
        _save(self._trainer, path, weights_only)

    def real_objects(self) -> dict[str, object]:
        trainer = self._trainer
        given = {name: getattr(trainer.callback_handler, name) for name in _GIVEN.split()}
        given.update(args=trainer.args, state=trainer.state, control=trainer.control)
        roots = {**given, "trainer": trainer}
        roots["arguments"] = Computed(lambda _: given)
        if self.is_in_save:
            folder = Path(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")
            roots["checkpoint"] = InRole(
                Folder(folder, trainer.model), "transformers.CheckpointFolder"
            )
        return roots


class TrainingAnswers(NetworkAnswers):
    def __init__(self, live: Live, base: FrozenBase, trainer: Any) -> None:
        super().__init__(live, base)
        self._trainer = trainer
        self._has_optimizers = False
        self._unclipped: Any = None
        self.objects = Objects(trainer)

    def fact(self, name: str) -> object:
        return self.objects.fact(name)

    def real_objects(self) -> dict[str, object]:
        return {**self.objects.real_objects(), **super().real_objects()}

    def save_as(self, path: str, weights_only: bool) -> None:
        _save(self._trainer, path, weights_only)

    def clip(self, clip: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        self._unclipped = clip(*arguments, **keywords)
        return self._unclipped

    def note_unclipped_gradients(self) -> None:
        """Clipping has scaled them all by one factor, and would hide every spike."""
        self.note_gradients(self._trainer.optimizer)
        total, self._unclipped = self._unclipped, None
        if total is not None and self._norms:
            norms = torch.stack([norm.to(total.device) for norm in self._norms.values()])
            clipped = torch.linalg.vector_norm(norms).clamp_min(torch.finfo().tiny)
            self._norms = dict(zip(self._norms, norms * (total / clipped), strict=True))

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        arguments = self._trainer.args
        # Counting tokens across devices would wait for ranks that are not here.
        averages, arguments.average_tokens_across_devices = (
            arguments.average_tokens_across_devices,
            False,
        )
        try:
            with self._undisturbed():
                return gather(map(self._predict_on, self._loader()), rows)
        finally:
            arguments.average_tokens_across_devices = averages

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        state = self._trainer.state
        state.log_history.append({**metrics, "epoch": state.epoch, "step": state.global_step})
        state.stateful_callbacks[_ADDED] = sorted({*added_names(state), *metrics})

    def _loader(self) -> Any:
        """Not the Trainer's own, which has one rank's share and keeps in step with the others."""
        trainer, data = self._trainer, self._trainer.eval_dataset
        if data is None:
            raise UsageError(NO_DATA)
        data = next(iter(data.values())) if isinstance(data, dict) else data
        data, collate = without_unused_columns(trainer, data)
        return torch.utils.data.DataLoader(data, trainer.args.eval_batch_size, collate_fn=collate)

    def _predict_on(self, batch: Any) -> tuple[Any, Any]:
        """As `compute_metrics` would get them."""
        trainer = self._trainer
        _, logits, labels = trainer.prediction_step(trainer.model, batch, False)
        if prepare := trainer.preprocess_logits_for_metrics:
            logits = prepare(logits, labels)
        return logits, labels

    def _forward(self, inputs: Any) -> Any:
        outputs = super()._forward(inputs)
        if not isinstance(outputs, Mapping):
            return outputs
        tensors = {name: each for name, each in outputs.items() if torch.is_tensor(each)}
        return tensors.get("logits", tensors)

    def _group_for(self, name: str, groups: list[Any]) -> Any:
        """The Trainer's optimizer has one group with weight decay, and one without."""
        decays = name in self._trainer.get_decay_parameter_names(self._trainer.model)
        return groups[0] if decays else min(groups, key=lambda group: group.get("weight_decay", 0))


def added_names(state: Any) -> list[str]:
    return list(state.stateful_callbacks.get(_ADDED, ()))


def _save(trainer: Any, path: str, weights_only: bool) -> None:
    """`Trainer.save_model` would add the training arguments, which may hold a token."""
    trainer.model.save_pretrained(path)
    if not weights_only and trainer.processing_class is not None:
        trainer.processing_class.save_pretrained(path)
