"""Running a model on one rank, while the others wait for it at their next exchange."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import UsageError
from . import _group, _names
from ._private import TorchDispatchMode, is_collective


@contextlib.contextmanager
def alone(module: Any) -> Iterator[None]:
    """Meanwhile, whatever would wait for another rank raises a `UsageError` instead."""
    if not _group.are_many():
        yield
        return
    with contextlib.ExitStack() as held:
        # DDP broadcasts its buffers in a forward pass, and remembers whether that had gradients.
        if any(isinstance(p, torch.nn.parallel.DistributedDataParallel) for p in module.modules()):
            held.enter_context(_names.parts_unwrapped(module))
        # Compiled code would hide its operators from the mode.
        held.enter_context(torch.compiler.set_stance("force_eager"))
        held.enter_context(_NoCollectives())
        yield


class _NoCollectives(TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, operator: Any, types: object, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if is_collective(operator):
            raise UsageError(
                f"the model needs the other ranks ({operator}), but a plugin runs it on one alone"
            )
        return operator(*arguments, **(keywords or {}))
