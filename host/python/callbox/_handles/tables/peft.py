"""PEFT's wrapper, which hands on the members of the Transformers model within."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..rules import InRole, Kind, Table, call, classes, read
from .transformers import MODEL_ROWS

if TYPE_CHECKING:
    from ..session import Session


def _disable_adapter(session: Session, model: Any) -> InRole:
    return InRole(_without_adapter(session, model), "torch.Block")


@contextlib.contextmanager
def _without_adapter(session: Session, model: Any) -> Iterator[None]:
    """As it ends, the real block makes every adapter trainable, also one that was frozen."""
    from .torch.guard import Guard
    from .torch.modules import refuse_shards

    refuse_shards(session, model)
    flags = [(weight, weight.requires_grad) for weight in model.parameters()]
    try:
        with contextlib.ExitStack() as block:
            # Disabling an adapter that has been merged writes to the weights.
            with Guard(session):
                block.enter_context(model.disable_adapter())
            yield
    finally:
        for weight, is_trainable in flags if not session.may_change_training() else ():
            weight.requires_grad_(is_trainable)


TABLE = Table(
    names=[classes("peft", "PeftModel PeftModelForCausalLM PeftModelForSequenceClassification")],
    kinds=[
        Kind(
            "PeftModel",
            [
                *MODEL_ROWS,
                read("", "active_adapter active_adapters"),
                call("", "get_base_model get_nb_trainable_parameters"),
                call("", "disable_adapter", "predict", run=_disable_adapter),
            ],
        )
    ],
)
