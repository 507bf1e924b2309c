"""Where a fit is in its epoch: the place in each loader, and the metrics so far.

Lightning's own restart inside an epoch reads the data from its beginning and loses those metrics.
So a resume has it start that epoch as usual, and then moves it to where it was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torchmetrics

from .. import _random
from .._adapter import Wrappers, require
from ..torch import _workers
from ..torch._reader import Reader, Tracked

_SUMS = ("value", "cumulated_batch_size")


class Position:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        self.saved: dict[str, Any] = {}
        """What a checkpoint held."""
        self.validated_at: dict[str, int] = {}
        """The step of each validation metric."""
        self._tracked: list[Tracked] = []
        self._built: dict[str, Any] | None = None
        """The epoch and the random state in which the loaders were made."""
        self._sums: dict[str, dict[str, Any]] = {}
        """The epoch's logged sums, each until it is next logged."""

    def track(self, wrappers: Wrappers) -> None:
        require("lightning", self._loop, "_combined_loader", "_data_fetcher")
        wrappers.add(self._loop, "setup_data", self._build_loaders)
        # This comes between making the loaders and starting them.
        wrappers.add(self._loop, "_load_combined_loader_states", self._stand_in)

    def untrack(self) -> None:
        if self._tracked and self._loop._combined_loader is not None:
            self._loop._combined_loader._flattened = [each.loader for each in self._tracked]
        self._tracked = []

    def can_resume_inside_epochs(self) -> bool:
        return bool(self._tracked) and hasattr(self._loop._data_fetcher, "batches")

    def capture(self) -> dict[str, Any]:
        fetcher, results = self._loop._data_fetcher, self._loop.epoch_loop._results
        sums = {
            key: {name: getattr(result, name).cpu() for name in _SUMS if hasattr(result, name)}
            for key, result in results.items()
            if result.is_tensor and result.meta.on_epoch and not result.has_reset
        }
        return {
            "readers": [each.reader.capture() for each in self._tracked],
            "workers": _workers.capture(),
            "built": self._built,
            # From a stream, Lightning reads one batch ahead.
            "ahead": getattr(fetcher, "batches", []),
            "fetched": fetcher.fetched,
            "exhausted": getattr(self._loop._combined_loader._iterator, "_consumed", None),
            "accumulation": self._trainer.accumulate_grad_batches,
            "sums": {**self._sums, **sums},
            "metrics": {name: _metric_state(each) for name, each in self._metrics().items()},
            "shown": _to(self._trainer._logger_connector._callback_metrics, "cpu"),
            "validated at": self.validated_at,
        }

    def settle_loops(self, is_inside_epoch: bool) -> None:
        """Has the restored loops take the next epoch for a new one."""
        loop = self._loop
        loop._restarting = loop.epoch_loop.restarting = False
        # It would keep the iterator that it made before the random state was restored.
        loop._resuming_from_checkpoint = False
        loop._combined_loader_states_to_load = []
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
        self._loop._combined_loader = None
        _random.restore(built["random"])
        self._loop.setup_data()
        progress.load_state_dict(now)
        # If the next ones are due, they must wait until the random state is back.
        self._loop._last_train_dl_reload_epoch = self._trainer.current_epoch

    def restore(self, is_inside_epoch: bool) -> None:
        saved, device = self.saved, self._trainer.lightning_module.device
        for tracked, state in zip(self._tracked, saved.get("readers", ()), strict=False):
            tracked.reader.restore(state)
            if not is_inside_epoch:
                tracked.reader.restore_sources(tracked.loader)
        if saved.get("built") and self._trainer.reload_dataloaders_every_n_epochs:
            self._loop._last_train_dl_reload_epoch = saved["built"]["epoch"]
        if not self._loop._should_reload_train_dl:
            _workers.restore(saved.get("workers", {}))
        for name, metric in self._metrics().items():
            for key, value in saved.get("metrics", {}).get(name, {}).items():
                setattr(metric, key, _to(value, device))
        self._trainer._logger_connector._callback_metrics.update(
            _to(saved.get("shown", {}), device)
        )
        self.validated_at = saved.get("validated at", {})

    def enter_epoch(self, wrappers: Wrappers) -> None:
        """Call this when the epoch's first hooks have run."""
        epoch_loop, once = self._loop.epoch_loop, Wrappers("lightning")

        def go_on(start: Callable[[Any], None], fetcher: Any) -> None:
            once.remove()
            self._loop._resuming_from_checkpoint = True  # It keeps the iterator that follows.
            self._catch_up(fetcher)
            start(fetcher)
            fetcher.fetched = self.saved.get("fetched", fetcher.fetched)

        once.add(epoch_loop, "reset", lambda reset: None)
        once.add(epoch_loop, "on_run_start", go_on)
        self._sums = self.saved.get("sums", {})
        wrappers.add(epoch_loop._results, "update_metrics", self._log)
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
            self._loop._combined_loader._iterator._consumed = self.saved["exhausted"]

    def _log(self, update: Callable[..., None], key: str, value: Any, *others: object) -> None:
        for name, total in self._sums.pop(key, {}).items():
            setattr(self._loop.epoch_loop._results[key], name, total.to(value.device))
        update(key, value, *others)

    def _build_loaders(self, build: Callable[[], None]) -> None:
        if self._loop._combined_loader is None or self._loop._should_reload_train_dl:
            self.untrack()
            self._built = {"epoch": self._trainer.current_epoch, "random": _random.capture_cpu()}
        # Each epoch begins here, and must not inherit a sum that the last one never added to.
        self._sums = {}
        build()

    def _stand_in(self, load_states: Callable[[], None]) -> None:
        load_states()
        combined = self._loop._combined_loader
        self._tracked = [Tracked(loader, Reader()) for loader in combined.flattened]
        # `trainer.train_dataloader` goes on giving the loaders themselves.
        combined._flattened = list(self._tracked)

    def _metrics(self) -> dict[str, Any]:
        parts = self._trainer.lightning_module.named_modules()
        return {name: part for name, part in parts if isinstance(part, torchmetrics.Metric)}


def _metric_state(metric: Any) -> dict[str, Any]:
    """A metric leaves its sums out of the module's `state_dict`."""
    return {
        name: _to(getattr(metric, name), "cpu") for name in (*metric._defaults, "_update_count")
    }


def _to(value: Any, device: object) -> Any:
    if isinstance(value, dict):
        return {name: _to(each, device) for name, each in value.items()}
    if isinstance(value, list):
        return [_to(each, device) for each in value]
    return value.detach().to(device) if torch.is_tensor(value) else value
