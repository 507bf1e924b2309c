"""All that the adapter uses of the Trainer that Transformers does not document."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import transformers

from .._framework import Framework
from ..torch import _names

TRANSFORMERS = Framework("transformers", "5.3", "5.27")

# The Trainer's methods that the adapter patches, since no hook comes at these moments.
TRAINING_LOOP = "_inner_training_loop"
RUN_EPOCH = "_run_epoch"
END_STEP = "_maybe_log_save_evaluate"
LOAD_MODEL = "_load_from_checkpoint"
LOAD_OPTIMIZER = "_load_optimizer_and_scheduler"

_CALLED = """_save _save_optimizer_and_scheduler _save_scaler _remove_unused_columns
_get_collator_with_removed_columns"""


def check(trainer: object) -> None:
    patched = TRAINING_LOOP, RUN_EPOCH, END_STEP, LOAD_MODEL, LOAD_OPTIMIZER
    TRANSFORMERS.require(trainer, *patched, *_CALLED.split())


def trainer_being_made() -> Any:
    """The Trainer whose constructor is running, which `on_init_end` is not given."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), transformers.Trainer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def without_unused_columns(trainer: Any, data: Any) -> tuple[Any, Any]:
    """A data set and a collator that, between them, drop what the model does not take."""
    if (datasets := sys.modules.get("datasets")) and isinstance(data, datasets.Dataset):
        return trainer._remove_unused_columns(data), trainer.data_collator
    return data, trainer._get_collator_with_removed_columns(trainer.data_collator)


def save_model(trainer: Any, folder: Path) -> None:
    """The Trainer's own save, without the push to the Hub that follows a user's."""
    with _plain_names(trainer):
        trainer.save_model(str(folder), _internal_call=True)


def save_weights(trainer: Any, folder: Path, weights: Mapping[str, Any]) -> None:
    """As `save_model`, with these weights in place of the model's own."""
    with _plain_names(trainer):
        trainer._save(str(folder), state_dict=dict(weights))


def save_optimizer(trainer: Any, folder: Path) -> None:
    trainer._save_optimizer_and_scheduler(str(folder))


def save_scaler(trainer: Any, folder: Path) -> None:
    trainer._save_scaler(str(folder))


def load_model(trainer: Any, folder: Path) -> None:
    trainer._load_from_checkpoint(str(folder))


def has_stock_load(trainer: Any) -> bool:
    return type(trainer)._load_from_checkpoint is transformers.Trainer._load_from_checkpoint


def has_stock_optimizer_save(trainer: Any) -> bool:
    return _is_stock(trainer, transformers.Trainer, "_save_optimizer_and_scheduler")


def has_stock_model_save(trainer: Any) -> bool:
    return _is_stock(trainer, transformers.Trainer, "save_model", "_save")


def is_plainly_saved(model: Any) -> bool:
    """Whether `save_pretrained` only writes the weights that it is given."""
    special = ("hf_quantizer", "hf_device_map", "_hf_peft_config_loaded")
    is_special = any(getattr(model, name, None) for name in special)
    return _is_stock(model, transformers.PreTrainedModel, "save_pretrained") and not is_special


def unsaved_weights(model: Any) -> list[str]:
    """The names that `save_pretrained` leaves out on purpose."""
    return list(getattr(model, "_keys_to_ignore_on_save", None) or ())


class LossTotals:
    """The Trainer's sums of the loss, which its own checkpoints forget."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    @property
    def logged(self) -> float:
        """The sum over all the steps up to the last log."""
        return float(self._trainer._total_loss_scalar)

    @logged.setter
    def logged(self, total: float) -> None:
        self._trainer._total_loss_scalar = total

    @property
    def unlogged(self) -> tuple[float, int]:
        """The sum since the last log, and the step of that log."""
        return self._trainer._tr_loss.item(), self._trainer._globalstep_last_logged

    @unlogged.setter
    def unlogged(self, saved: tuple[float, int]) -> None:
        total, self._trainer._globalstep_last_logged = saved
        self._trainer._tr_loss.fill_(total)


@contextlib.contextmanager
def _plain_names(trainer: Any) -> Iterator[None]:
    """`from_pretrained` passes over a weight whose name has what `torch.compile` puts into it."""

    def save(own: Callable[..., None], output_dir: object = None, state_dict: Any = None) -> None:
        weights = trainer.model.state_dict() if state_dict is None else state_dict
        weights = _names.to_plain(trainer.model, weights)
        with _names.parts_unwrapped(trainer.model):
            own(output_dir, state_dict=weights)

    with contextlib.ExitStack() as patches:
        if _names.has_wrappers(trainer.model):
            patches.enter_context(TRANSFORMERS.patch(trainer, "_save", save))
        yield


def _is_stock(owner: object, kind: type, *methods: str) -> bool:
    return all(
        getattr(getattr(owner, name, None), "__func__", None) is getattr(kind, name)
        for name in methods
    )
