"""The frozen base of a model with adapters, which held weights leave out.

That is safe only while the base stays as it is. So a weight that is about to change for the first
time leaves the base, and its old value is kept for the snapshots that lack it.
"""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._fingerprints import listing
from .._log import warn
from . import _tensors
from ._live import Live
from ._optimizers import weights_of
from ._private import bare_name

LEFT_OUT = "callbox frozen base"
"""In a snapshot, the fingerprint of each weight that it lacks."""
_ADAPTER = re.compile("lora|adapter", re.IGNORECASE)


class FrozenBase:
    def __init__(self, live: Live) -> None:
        self._live = live
        weights = self._weights().items() if _has_adapters(live.module) else ()
        self.names = {n for n, each in weights if not each.requires_grad and not _ADAPTER.search(n)}
        """The weights that have been frozen, and unchanged, since the start of the run."""
        self._thawed: set[str] = set()
        self._originals: dict[str, Any] = {}
        self._is_left_out = False
        """Whether a snapshot has left the base out, in this attempt or an earlier one."""
        self._fingerprints: dict[str, str] = {}
        self._trained: dict[int, list[int]] = {}

    @contextlib.contextmanager
    def watching_optimizers(self) -> Iterator[None]:
        """Meanwhile, a weight leaves the base before any optimizer of the process changes it."""
        if not self.names:
            yield
            return
        hook = register_optimizer_step_pre_hook(self._before_step)
        try:
            yield
        finally:
            hook.remove()

    def is_in_use(self) -> bool:
        return bool(self.names or self._thawed)

    def thaw(self, changing: Iterable[str]) -> None:
        """Call this before these weights change."""
        weights = self._weights() if self.names else {}
        ids = {id(weights.get(bare_name(name))) for name in changing}
        # A tied weight has several names.
        names = {name for name in self.names & weights.keys() if id(weights[name]) in ids}
        needed = names if self._is_left_out else set()
        now = self._fingerprint(needed)
        for name in needed:
            # If it has changed already, a restore must find that out.
            if not _differ(self._fingerprints.get(name), now.get(name)):
                self._originals[name] = weights[name].detach().to("cpu", copy=True)
        self._leave(names)

    def leave_out(self, weights: dict[str, Any]) -> dict[str, Any]:
        """A state dict without the base."""
        kept = copy.copy(weights)
        if not self.names:
            return kept
        before, self._fingerprints = self._fingerprints, self._fingerprint(self.names)
        # Something other than an optimizer changes these, as a moving average does.
        self._leave({n for n, now in self._fingerprints.items() if before.get(n, now) != now})
        left_out = {}
        for key in weights:
            if (name := bare_name(key)) in self.names:
                left_out[key] = self._fingerprints.get(name)
                del kept[key]
        self._is_left_out = True
        kept[LEFT_OUT] = left_out
        return kept

    def put_back(self, snapshot: Mapping[str, Any], live: Callable[[], Mapping[str, Any]]) -> Any:
        """A snapshot as a whole state dict."""
        if LEFT_OUT not in snapshot:
            return snapshot
        weights: Any = copy.copy(snapshot)
        left_out, current = weights.pop(LEFT_OUT), live()
        names = {key: bare_name(key) for key in left_out}
        now, changed = self._fingerprint(set(names.values()) - self._originals.keys()), []
        for key, name in names.items():
            weights[key] = self._originals.get(name, current[key])
            if _differ(left_out[key], now.get(name)):
                changed.append(key)
        if changed:
            warn(
                "the held weights leave out the frozen base, but something other than an optimizer "
                f"has changed it since, so these are not restored: {listing(changed)}"
            )
        return weights

    def state_dict(self) -> dict[str, Any]:
        return {
            "thawed": sorted(self._thawed),
            "originals": dict(self._originals),
            "is left out": self._is_left_out,
        }

    def load_state_dict(self, state: Mapping[str, Any], fill: Callable[[Any, Any], Any]) -> None:
        """Adds to what is known, since a plugin may load a model from before a later thaw."""
        self._leave(set(state.get("thawed", ())))
        self._is_left_out |= state.get("is left out", False)
        if state.get("originals"):
            self._originals = {**fill(state["originals"], self._weights()), **self._originals}

    def _leave(self, names: set[str]) -> None:
        self._thawed = self._thawed | names
        self.names = self.names - names

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> Any:
        if not self.names:
            return None
        self._note_step(optimizer)
        if not callable(closure := keywords.get("closure")):
            return None

        # Under Lightning the whole training step is in the closure, and may thaw a weight.
        def watched() -> object:
            loss = closure()
            self._note_step(optimizer)
            return loss

        return arguments, {**keywords, "closure": watched}

    def _note_step(self, optimizer: Any) -> None:
        trained = [id(w) for w in weights_of(optimizer) if w.requires_grad or w.grad is not None]
        if self._trained.get(id(optimizer)) != trained:
            self._trained[id(optimizer)], ids = trained, set(trained)
            self.thaw(name for name, weight in self._weights().items() if id(weight) in ids)

    def _fingerprint(self, names: set[str]) -> dict[str, str]:
        """Not of shards, since each rank would come to a verdict of its own."""
        weights = self._weights().items()
        return _tensors.whole(_tensors.of_all({n: each for n, each in weights if n in names}))

    def _weights(self) -> dict[str, Any]:
        weights = _tensors.resharded(self._live.module).named_parameters(remove_duplicate=False)
        return {bare_name(name): weight for name, weight in weights}


def _has_adapters(module: Any) -> bool:
    """Any other model is held whole, so that its held weights load as an ordinary state dict."""
    return any(
        hasattr(part, "peft_config") or _ADAPTER.search(type(part).__name__)
        for part in module.modules()
    ) or any(_ADAPTER.search(name) for name, _ in module.named_parameters())


def _differ(then: str | None, now: str | None) -> bool:
    """A resume in another precision is no change."""
    return bool(then and now and then != now and then.split()[0] == now.split()[0])
