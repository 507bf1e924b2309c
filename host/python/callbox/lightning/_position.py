"""Where a fit is in its epoch: the place in each loader, and the metrics so far.

Lightning's own restart inside an epoch reads the data from its beginning and loses those metrics.
So a resume has it start that epoch as usual, and then moves it to where it was.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from .. import _random
from .._attempt import Attempt
from ..torch._reader import Reader, Tracked
from ..torch._workers import Workers
from . import _private
from ._private import LIGHTNING

_SUMS = ("value", "cumulated_batch_size")


class Position:
    def __init__(self, trainer: Any, workers: Workers) -> None:
        self._trainer, self._loop, self._workers = trainer, trainer.fit_loop, workers
        self._loaders = _private.TrainingLoaders(trainer)
        self.saved: dict[str, Any] = {}
        """What a checkpoint held."""
        self.validated_at: dict[str, int] = {}
        """The step of each validation metric."""
        self._tracked: list[Tracked] = []
        self._built: dict[str, Any] | None = None
        """The epoch and the random state in which the loaders were made."""
        self._sums: dict[str, dict[str, Any]] = {}
        """The epoch's logged sums, each until it is next logged."""

    def track(self, run: Attempt) -> None:
        run.patch(self._loop, "setup_data", self._build_loaders)
        run.patch(self._loop, _private.LOADERS_MADE, self._stand_in)

    def untrack(self) -> None:
        if self._tracked and self._loaders.exist():
            self._loaders.replace(each.loader for each in self._tracked)
        self._tracked = []

    def loaders(self) -> list[Any]:
        return [each.loader for each in self._tracked]

    def can_resume_inside_epochs(self) -> bool:
        return bool(self._tracked) and hasattr(self._loaders.fetcher, "batches")

    def capture(self) -> dict[str, Any]:
        fetcher, results = self._loaders.fetcher, _private.training_results(self._trainer)
        sums = {
            key: {name: getattr(result, name).cpu() for name in _SUMS if hasattr(result, name)}
            for key, result in results.items()
            if result.is_tensor and result.meta.on_epoch and not result.has_reset
        }
        return {
            "readers": [each.reader.capture() for each in self._tracked],
            "workers": self._workers.capture(),
            "built": self._built,
            # From a stream, Lightning reads one batch ahead.
            "ahead": getattr(fetcher, "batches", []),
            "fetched": fetcher.fetched,
            "exhausted": self._loaders.exhausted,
            "accumulation": self._trainer.accumulate_grad_batches,
            "sums": {**self._sums, **sums},
            "shown": _to(_private.shown_metrics(self._trainer), "cpu"),
            "validated at": self.validated_at,
        }

    def settle_loops(self, is_inside_epoch: bool) -> None:
        """Has the restored loops take the next epoch for a new one."""
        loop = self._loop
        # Lightning would keep the iterator that it made before the random state was restored.
        self._loaders.forget_restart()
        for progress in (loop.epoch_progress.total, loop.epoch_progress.current):
            if is_inside_epoch:
                progress.ready = progress.started = progress.processed

    def rebuild_loaders(self) -> None:
        """Loaders that are made anew along the way must be made as they were last time."""
        built, progress = self.saved.get("built"), self._loop.epoch_progress.current
        if not built or not self._trainer.reload_dataloaders_every_n_epochs:
            return
        self.untrack()
        now = progress.state_dict()
        progress.processed = progress.completed = built["epoch"]
        _random.restore(built["random"])
        self._loaders.make_again()
        progress.load_state_dict(now)
        # If the next ones are due, they must wait until the random state is back.
        self._loaders.note_made_in(self._trainer.current_epoch)

    def restore(self, is_inside_epoch: bool) -> None:
        saved, device = self.saved, self._trainer.lightning_module.device
        for tracked, state in zip(self._tracked, saved.get("readers", ()), strict=False):
            tracked.reader.restore(state)
            if not is_inside_epoch:
                tracked.reader.restore_sources(tracked.loader)
        if saved.get("built") and self._trainer.reload_dataloaders_every_n_epochs:
            self._loaders.note_made_in(saved["built"]["epoch"])
        if not self._loaders.are_due_to_be_made_again():
            self._workers.restore(saved.get("workers", {}))
        # 0.2.0 kept the sums of torchmetrics here, which are now found as extra state.
        for name, metric in self._trainer.lightning_module.named_modules():
            for key, value in saved.get("metrics", {}).get(name, {}).items():
                setattr(metric, key, _to(value, device))
        _private.shown_metrics(self._trainer).update(_to(saved.get("shown", {}), device))
        self.validated_at = saved.get("validated at", {})

    def enter_epoch(self, run: Attempt) -> None:
        """Call this when the epoch's first hooks have run."""
        epoch_loop, once = self._loop.epoch_loop, contextlib.ExitStack()

        def go_on(start: Callable[[Any], None], fetcher: Any) -> None:
            once.close()
            self._loaders.keep_iterator()
            self._catch_up(fetcher)
            start(fetcher)
            fetcher.fetched = self.saved.get("fetched", fetcher.fetched)

        once.enter_context(LIGHTNING.patch(epoch_loop, "reset", lambda reset: None))
        once.enter_context(LIGHTNING.patch(epoch_loop, "on_run_start", go_on))
        run.hold(once)
        self._sums = self.saved.get("sums", {})
        run.patch(_private.training_results(self._trainer), "update_metrics", self._log)
        if "accumulation" in self.saved:
            self._trainer.accumulate_grad_batches = self.saved["accumulation"]

    def _catch_up(self, fetcher: Any) -> None:
        readers = self.saved.get("readers")
        for index, tracked in enumerate(self._tracked):
            # A rank that the earlier attempt lacked has only Lightning's count.
            done = self._loop.epoch_loop.batch_progress.current.ready
            tracked.skip = readers[index]["count"] if readers else done
        ahead = fetcher.prefetch_batches
        fetcher.prefetch_batches = 0 if readers else ahead
        iter(fetcher)
        fetcher.prefetch_batches = ahead
        if readers:
            fetcher.batches = self.saved["ahead"]
        if self.saved.get("exhausted"):
            self._loaders.exhausted = self.saved["exhausted"]

    def _log(self, update: Callable[..., None], key: str, value: Any, *others: object) -> None:
        for name, total in self._sums.pop(key, {}).items():
            setattr(_private.training_results(self._trainer)[key], name, total.to(value.device))
        update(key, value, *others)

    def _build_loaders(self, build: Callable[[], None]) -> None:
        if not self._loaders.exist() or self._loaders.are_due_to_be_made_again():
            self.untrack()
            self._built = {"epoch": self._trainer.current_epoch, "random": _random.capture_cpu()}
        # Each epoch begins here, and must not inherit a sum that the last one never added to.
        self._sums = {}
        build()

    def _stand_in(self, load_states: Callable[[], None]) -> None:
        load_states()
        self._tracked = [Tracked(each, Reader(self._workers)) for each in self._loaders.each()]
        self._loaders.replace(self._tracked)


def _to(value: Any, device: object) -> Any:
    if isinstance(value, dict):
        return {name: _to(each, device) for name, each in value.items()}
    if isinstance(value, list):
        return [_to(each, device) for each in value]
    return value.detach().to(device) if torch.is_tensor(value) else value
