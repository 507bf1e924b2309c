"""Lightning's `Trainer`, `LightningModule` and loggers.

A stop and a save have no rows, since the plugin makes requests of those.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..._facts import plain_entries
from ..attributes import read_data, set_new, set_plain
from ..rules import ANY, Kind, Refused, Row, Table, call, classes, read, write
from . import logged

if TYPE_CHECKING:
    from ..session import Session

_NUMBERS = """global_step current_epoch max_epochs min_epochs max_steps min_steps sanity_checking
training validating testing predicting evaluating interrupted fast_dev_run is_global_zero
global_rank local_rank node_rank world_size num_devices num_nodes device_ids precision
num_training_batches num_val_batches num_sanity_val_batches num_sanity_val_steps num_test_batches
num_predict_batches is_last_batch should_stop estimated_stepping_batches enable_validation
overfit_batches reload_dataloaders_every_n_epochs gradient_clip_algorithm
_val_check_time_interval"""
_SETTINGS = """accumulate_grad_batches check_val_every_n_epoch gradient_clip_val limit_test_batches
limit_train_batches limit_val_batches log_every_n_steps val_check_batch val_check_interval"""
_OBJECTS = """lightning_module model logger loggers datamodule state strategy fit_loop callbacks
checkpoint_callback checkpoint_callbacks early_stopping_callback lr_scheduler_configs
_logger_connector"""
_METRIC_BYTES = 16_384
_LOADERS = "train_dataloader val_dataloaders test_dataloaders"
_LOG_OPTIONS = """prog_bar logger on_step on_epoch reduce_fx sync_dist add_dataloader_idx batch_size
rank_zero_only"""


def _loaders(_: Session, trainer: Any, name: str) -> object:
    from .torch.data import as_loader

    return as_loader(getattr(trainer, name))


def _make_loader(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    """These are the user's methods, but Lightning says what they do and they take no arguments."""
    from .torch.data import as_loader

    session.budget.allow_model_time()
    session.keep_random_state()
    return as_loader(function())


def _hparams(_: Session, owner: Any, name: str) -> object:
    return plain_entries(owner.hparams)


def _claim(session: Session, trainer: Any, name: str) -> bool:
    """A plugin may add a metric, but not replace one of the module's."""
    from ...lightning._relay import is_logged_elsewhere

    logged.check_name(name)
    if name not in (own := session.memory.setdefault("logged", set())):
        if is_logged_elsewhere(trainer, name):
            session.warn(f"it logs `{name}`, which is left out since the module logs it too")
            return False
        session.budget.take(_METRIC_BYTES)
        own.add(name)
    return True


def _log(session: Session, module: Any, name: str, value: Any, *flags: Any, **options: Any) -> None:
    # Lightning drops what the sanity check logs, and a plugin gets that check afterwards.
    if module.trainer.sanity_checking or not _claim(session, module.trainer, name):
        return
    if session.has_peers:
        options.update(rank_zero_only=True, sync_dist=False)
    module.log(name, value, *flags, **options)


def _log_dict(session: Session, module: Any, dictionary: Any, *flags: Any, **options: Any) -> None:
    for name, value in dictionary.items():
        _log(session, module, name, value, *flags, **options)


def _metrics(session: Session, trainer: Any, name: str) -> Any:
    from ...lightning._private import metrics_without_reducing

    return metrics_without_reducing(trainer, name)


def _show_metrics(session: Session, trainer: Any, metrics: Any) -> None:
    """Takes the place of a write to `callback_metrics`, with the same rule as `log`."""
    logged.check_numbers(session, metrics)
    for name, value in metrics.items():
        if _claim(session, trainer, name):
            _metrics(session, trainer, "callback_metrics")[name] = value


def _log_metrics(session: Session, logger: Any, metrics: Any, step: int | None = None) -> None:
    logged.check_numbers(session, metrics)
    logger.log_metrics(metrics, step)


def _log_image(session: Session, logger: Any, key: str, images: Any, **options: Any) -> None:
    logged.check_pixels(images)
    logged.spend(session, {key: images})
    logger.log_image(key, images, **options)


def _log_table(session: Session, function: Any, _: object, arguments: Any, options: Any) -> None:
    logged.check_name(arguments[0] if arguments else options.get("key"))
    session.budget.spend_disk(len(repr((arguments, options))))
    if not session.is_repeating:
        function(*arguments, **options)


def _freeze(session: Session, *call: Any) -> object:
    from .torch.modules import CHANGE

    return CHANGE["through"](session, *call)


def _run(session: Session, *call: Any) -> object:
    from .torch.modules import run

    return run(session, *call)


def _move_batch(session: Session, module: Any, batch: Any, device: Any, dataloader_idx: int) -> Any:
    from .torch.guard import Guard

    with Guard(session):
        return module.transfer_batch_to_device(batch, device, dataloader_idx)


def _read_data(session: Session, owner: Any, name: str) -> object:
    from .torch.data import as_dataset

    value = read_data(session, owner, name)
    # A data module's own attributes are its settings, unless they are its data.
    session.require("hyperparameters|attributes" if isinstance(value, int | float) else "samples")
    is_long = isinstance(value, list) and len(value) > 10_000
    return as_dataset(value) if is_long else value


def _clear_list(session: Session, module: Any, name: str) -> None:
    """Lightning's own recipe has a module gather its steps' outputs, and a callback clear them."""
    if name.startswith("_") or type(gathered := read_data(session, module, name)) is not list:
        raise Refused(f"`{type(module).__name__}.{name[:100]}` is no list that can be cleared")
    if session.begin_change("attributes"):
        gathered.clear()


def _trainer_parts(trainer: Any) -> Iterator[tuple[str, object]]:
    yield from ((name, getattr(trainer, name)) for name in ("datamodule", "strategy", "state"))
    yield from ((f"optimizer {at}", each) for at, each in enumerate(trainer.optimizers))
    for at, config in enumerate(trainer.lr_scheduler_configs):
        yield from [(f"schedule {at}", config), (f"scheduler {at}", config.scheduler)]
    for at, logger in enumerate(trainer.loggers):
        yield from [(f"logger {at}", logger), (f"experiment {at}", vars(logger).get("_experiment"))]
    for name in _LOADERS.split():
        loaders = getattr(trainer, name)
        several = loaders if isinstance(loaders, list) and name != "train_dataloader" else [loaders]
        yield from ((f"{name} {at}", each) for at, each in enumerate(several[:16]))


def _read_added(session: Session, trainer: Any, name: str) -> object:
    """The attributes that a plugin has added."""
    value = read_data(session, trainer, name)
    if not session.offer.has_set(trainer, name):
        raise Refused(f"`Trainer.{name}` is not offered in the sandbox")
    return value


def _reads(name: str, members: str, *others: Row) -> Kind:
    return Kind(name, [read("", members), *others])


_LOG: dict[str, Any] = {"positional": 6, "is_output": True}
_HPARAMS = read("", "hparams", "hyperparameters", run=_hparams)
_MAKE_LOADER = call(
    "", "train_dataloader val_dataloader test_dataloader", "samples", through=_make_loader
)
_PROGRESS = "ready started processed completed"

TABLE = Table(
    names=[
        classes("lightning", "Trainer LightningModule LightningDataModule"),
        classes("lightning.loggers", ANY),
        classes("lightning.loggers.logger", "Logger"),
        classes("lightning.loggers.tensorboard", "TensorBoardLogger"),
        classes("lightning.loggers.wandb", "WandbLogger"),
        classes("lightning.strategies", ANY),
    ],
    kinds=[
        Kind(
            "Trainer",
            [
                read("", ANY, run=_read_added),
                read("", f"{_NUMBERS} {_SETTINGS} {_OBJECTS}"),
                read("", "callback_metrics logged_metrics progress_bar_metrics", run=_metrics),
                call("", "show_metrics", "metrics", run=_show_metrics, is_output=True),
                read("", "optimizers", "hyperparameters"),
                read("", _LOADERS, run=_loaders),
                write("", ANY, "attributes", run=set_new),
                write("", _SETTINGS, "attributes", run=set_plain),
            ],
            is_lasting=True,
            is_handed=True,
            parts=_trainer_parts,
        ),
        Kind(
            "LightningModule",
            [
                read("", "current_epoch global_step global_rank local_rank device dtype on_gpu"),
                read("", "trainer logger loggers automatic_optimization"),
                read("", "example_input_array", guard="samples"),
                _HPARAMS,
                _MAKE_LOADER,
                call("", "log", "metrics", keywords=f"name value {_LOG_OPTIONS}", run=_log, **_LOG),
                call("", "log_dict", "metrics", keywords=_LOG_OPTIONS, run=_log_dict, **_LOG),
                call(
                    "", "optimizers lr_schedulers", "hyperparameters", keywords="use_pl_optimizer"
                ),
                call("", "predict_step", "predict", keywords=ANY, through=_run),
                call("", "transfer_batch_to_device", "compute", keywords=ANY, run=_move_batch),
                call("", "clear_list", "attributes", run=_clear_list),
                call("", "freeze unfreeze", "weights", through=_freeze),
            ],
        ),
        Kind(
            "LightningDataModule",
            [read("", ANY, run=_read_data), _HPARAMS, _MAKE_LOADER],
            is_lasting=True,
            is_handed=True,
        ),
        Kind(
            "Logger",
            [
                read("", "name version"),
                read("", "experiment", logged.GRANT),
                call("", "log_metrics", logged.GRANT, keywords=ANY, run=_log_metrics, **_LOG),
                call("", "save", logged.GRANT, is_output=True),
            ],
            is_lasting=True,
            is_handed=True,
        ),
        _reads("MLFlowLogger", "run_id experiment_id"),
        Kind(
            "WandbLogger",
            [
                call(
                    "",
                    "log_image",
                    logged.GRANT,
                    keywords="key images step caption",
                    run=_log_image,
                    **_LOG,
                ),
                call(
                    "",
                    "log_table log_text",
                    logged.GRANT,
                    keywords="key columns data step",
                    positional=3,
                    through=_log_table,
                ),
            ],
        ),
        Kind(
            "Strategy",
            [read("", "root_device is_global_zero global_rank world_size")],
            is_lasting=True,
        ),
        Kind("Replay", [call("", "__iter__ __next__")]),
        _reads("TrainerState", "fn stage status finished stopped"),
        _reads("LRSchedulerConfig", "scheduler name interval frequency monitor reduce_on_plateau"),
        _reads("ModelCheckpoint", "best_model_path best_model_score last_model_path monitor mode"),
        _reads("EarlyStopping", "best_score wait_count patience stopped_epoch monitor mode"),
        # What the framework's own callbacks read, when they run from their source.
        _reads("_LoggerConnector", "should_update_logs"),
        _reads("_FitLoop", "epoch_loop epoch_progress total_batch_idx batch_idx max_epochs"),
        _reads(
            "_TrainingEpochLoop",
            "val_loop batch_progress total_batch_idx batch_idx _batches_that_stepped",
            call("", "_should_check_val_epoch"),
        ),
        _reads("_EvaluationLoop", "_has_run batch_progress"),
        _reads("_BaseProgress", f"current total is_last_batch {_PROGRESS}"),
    ],
    sources="lightning.callbacks lightning.trainer.states lightning.utilities.exceptions "
    "lightning.utilities.types lightning.utilities.grad_norm lightning.utilities.grads "
    "lightning.utilities.rank_zero",
)
