"""All that the adapter uses of Lightning that Lightning does not document."""

from __future__ import annotations

import csv
import shutil
import signal
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._framework import Framework

LIGHTNING = Framework("lightning", "2.6", "2.6", other_name="pytorch_lightning")

LOADERS_MADE = "_load_combined_loader_states"
"""The method of the fit loop that comes between making the loaders and starting them."""

CHOOSE_CHECKPOINT = "_parse_ckpt_path"
"""The method of the checkpoint connector that turns "best" into a path."""

_FIT_LOOP = """_combined_loader _combined_loader_states_to_load _data_fetcher _data_source
_last_train_dl_reload_epoch _restarting _resuming_from_checkpoint"""
_METRICS = "_callback_metrics _logged_metrics _progress_bar_metrics"


def check(trainer: Any) -> None:
    require, loop = LIGHTNING.require, trainer.fit_loop
    require(trainer, "_checkpoint_connector", "_logger_connector", "_signal_connector")
    require(trainer._logger_connector, "_first_loop_iter", *_METRICS.split())
    require(loop, LOADERS_MADE, *_FIT_LOOP.split())
    require(type(loop), "_can_stop_early", "_should_reload_train_dl")
    require(loop.epoch_loop, "_batches_that_stepped", "_num_ready_batches_reached", "_results")
    require(loop.epoch_loop.val_loop, "_data_source", "_results")


def is_a(thing: object, *names: str) -> bool:
    """By name, since `lightning` and `pytorch_lightning` each have classes of their own."""
    return any(kind.__name__ in names for kind in type(thing).__mro__)


def is_tuning(trainer: Any) -> bool:
    """Whether this fit is one of the `Tuner`'s trials."""
    finders = (c for c in trainer.callbacks if is_a(c, "LearningRateFinder", "BatchSizeFinder"))
    return any(each._early_exit for each in finders)


def resets_to_lottery_ticket(trainer: Any) -> bool:
    pruners = (each for each in trainer.callbacks if is_a(each, "ModelPruning"))
    return any(each._use_lottery_ticket_hypothesis for each in pruners)


def prepare_weight_averaging_to_end(trainer: Any) -> None:
    """`StochasticWeightAveraging` notes this in its last epoch, and puts it back at the end."""
    for each in trainer.callbacks:
        if is_a(each, "StochasticWeightAveraging"):
            each._accumulate_grad_batches = trainer.accumulate_grad_batches


def earlier_sigterm_handler(trainer: Any) -> Any:
    """The handler that Lightning found when it set its own, or None."""
    return trainer._signal_connector._original_handlers.get(signal.SIGTERM)


def checkpoint_connector(trainer: Any) -> Any:
    """The object that reads, restores and dumps the Trainer's checkpoints."""
    return trainer._checkpoint_connector


def loaded_checkpoint(trainer: Any) -> Any:
    """What Lightning has read, and is about to restore."""
    return trainer._checkpoint_connector._loaded_checkpoint


def may_stop_early(trainer: Any) -> bool:
    """Whether `min_epochs` and `min_steps` are met."""
    return bool(trainer.fit_loop._can_stop_early)


def is_at_epoch_end(trainer: Any) -> bool:
    return bool(trainer.fit_loop.epoch_loop._num_ready_batches_reached())


def logger_step(trainer: Any) -> int:
    """The step under which Lightning's loggers have recorded the last batch."""
    return max(int(trainer.fit_loop.epoch_loop._batches_that_stepped) - 1, 0)


def training_source(trainer: Any) -> Any:
    """Where the training loaders come from: `instance` is a loader, a module or a data module."""
    return trainer.fit_loop._data_source


def validation_source(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.val_loop._data_source


def to_device(module: Any, batch: Any) -> Any:
    """Passes a batch through the module's hooks for moving one."""
    return module._apply_batch_transfer_handler(batch)


def bare_optimizer(optimizer: Any) -> Any:
    """The optimizer inside a `LightningOptimizer`."""
    return getattr(optimizer, "_optimizer", optimizer)


def running_hook(trainer: Any) -> str | None:
    return trainer.lightning_module._current_fx_name  # type: ignore[no-any-return]


def training_results(trainer: Any) -> Any:
    """What the module has logged in this epoch's training, by hook and name."""
    return trainer.fit_loop.epoch_loop._results


def validation_results(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.val_loop._results


def step_metrics(trainer: Any) -> dict[str, Any]:
    """What the module has logged for the current step."""
    return dict(trainer._results.metrics(on_step=True)["callback"])


def shown_metrics(trainer: Any) -> Any:
    """The dict behind `callback_metrics`. Reading that property may wait for the other ranks."""
    return trainer._logger_connector._callback_metrics


def metrics_without_reducing(trainer: Any, name: str) -> Any:
    """One of the Trainer's dicts of metrics, such as `callback_metrics`, for one rank alone.

    Outside a batch, reading the property reduces the epoch's values over the ranks.
    """
    connector = trainer._logger_connector
    may_reduce = trainer.world_size > 1 and connector._first_loop_iter is None
    return getattr(connector, f"_{name}" if may_reduce else name)


def directions(results: Any) -> dict[str, bool]:
    """Whether higher is better, for each logged torchmetrics metric that says so."""
    found = {}
    for result in results.values():
        if (is_higher_better := getattr(result.value, "higher_is_better", None)) is not None:
            names = results._forked_name(result, on_step=False)
            found.update(dict.fromkeys(names, is_higher_better))
    return found


def has_newest_version(logger: Any) -> bool:
    """Whether it has the last numbered folder, as it does when it has chosen one for itself."""
    return bool(logger.version == logger._get_next_version() - 1)


def set_version(logger: Any, version: int) -> None:
    """Has a logger that is already open write to the folder of another version."""
    logger.finalize("success")
    logger._version, logger._experiment = version, None


def replace_rows(logger: Any, rows: Path) -> None:
    """Has a `CSVLogger` add to a copy of these rows. Opening its folder deletes the file there."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Experiment logs directory")
        writer = logger.experiment
    shutil.copyfile(rows, writer.metrics_file_path)
    with rows.open(newline="") as file:
        writer.metrics_keys = next(csv.reader(file), [])


class TrainingLoaders:
    """The fit loop's loaders, and its place in them."""

    def __init__(self, trainer: Any) -> None:
        self._loop = trainer.fit_loop

    @property
    def fetcher(self) -> Any:
        return self._loop._data_fetcher

    @property
    def exhausted(self) -> list[bool] | None:
        """Which of several loaders have run out in this epoch."""
        return getattr(self._loop._combined_loader._iterator, "_consumed", None)

    @exhausted.setter
    def exhausted(self, flags: list[bool]) -> None:
        self._loop._combined_loader._iterator._consumed = flags

    def exist(self) -> bool:
        return self._loop._combined_loader is not None

    def each(self) -> list[Any]:
        return list(self._loop._combined_loader.flattened)

    def replace(self, loaders: Iterable[Any]) -> None:
        """The loop reads from these, while `trainer.train_dataloader` gives the script's own."""
        self._loop._combined_loader._flattened = list(loaders)

    def make_again(self) -> None:
        self._loop._combined_loader = None
        self._loop.setup_data()

    def are_due_to_be_made_again(self) -> bool:
        return bool(self._loop._should_reload_train_dl)

    def note_made_in(self, epoch: int) -> None:
        self._loop._last_train_dl_reload_epoch = epoch

    def forget_restart(self) -> None:
        """Has the restored loops begin the next epoch as a new one, with a new iterator."""
        loop = self._loop
        loop._restarting = loop.epoch_loop.restarting = False
        loop._resuming_from_checkpoint = False
        loop._combined_loader_states_to_load = []

    def keep_iterator(self) -> None:
        """Has the epoch that is starting use the fetcher's iterator as it is."""
        self._loop._resuming_from_checkpoint = True
