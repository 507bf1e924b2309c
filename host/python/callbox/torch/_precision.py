"""The autocast that a hand-written loop trains under, which predictions for plugins follow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ._live import Live


class Precision:
    def __init__(self, live: Live) -> None:
        self._live = live
        self.dtype: Any = None
        """The type that autocast computes in, or None without autocast."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Looks at the loop's first training call of the model, and then leaves the model alone."""

        def note(*_: object) -> None:
            # In compiled code, the hook's side effects would break the graph.
            if torch.compiler.is_compiling() or not torch.is_grad_enabled():
                return
            device = self._device()
            is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
            self.dtype = torch.get_autocast_dtype(device) if is_on else None
            hook.remove()

        if isinstance(self._live.wrapped, torch.jit.ScriptModule):
            yield  # A scripted module takes no hooks.
            return
        with self._live.wrapped.register_forward_pre_hook(note) as hook:
            yield

    def applied(self) -> Any:
        """A context in which to call the model."""
        if self.dtype is None:
            return contextlib.nullcontext()
        # The loop's own autocast may be on, and must not find casts that have no gradients.
        return torch.autocast(self._device(), self.dtype, cache_enabled=False)

    def _device(self) -> str:
        return str(next((each.device.type for each in self._live.module.parameters()), "cpu"))
