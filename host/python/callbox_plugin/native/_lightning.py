"""Lightning's `Callback`, and the `trainer` and `pl_module` that its hooks get."""

import builtins
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, cast

from .._handles import root
from .._host import call
from .._plugin import FAILURE
from . import _real_lightning
from ._offered import Fact, Hyperparameter, Offered, either, host, needs, now, stop_flag, withheld
from ._real_lightning import Settings as Settings
from ._refusals import NotOffered
from ._saved import save
from ._scalars import Scalar
from ._stand_in import EVENT, Hook, StandIn, base_class
from ._torch import AS_A_PLUGIN, Network, Optimizer

_BOTH = "trainer pl_module"
_HOOKS = {
    "setup": Hook(f"{_BOTH} * stage", "train-begin", "train-begin"),
    "on_fit_start": Hook(_BOTH, "train-begin", "train-begin"),
    "on_sanity_check_start": Hook(_BOTH, EVENT, None),
    "on_sanity_check_end": Hook(_BOTH, EVENT, None),
    "on_train_start": Hook(_BOTH, "train-begin", "train-begin"),
    "on_train_epoch_start": Hook(_BOTH, EVENT, "epoch-begin"),
    "on_train_batch_start": Hook(f"{_BOTH} batch batch_idx", EVENT, "iteration-begin"),
    "on_before_zero_grad": Hook(f"{_BOTH} optimizer", EVENT, None),
    "on_before_backward": Hook(f"{_BOTH} loss", EVENT, None),
    "on_after_backward": Hook(_BOTH, EVENT, None),
    "on_before_optimizer_step": Hook(f"{_BOTH} optimizer", EVENT, None),
    "on_train_batch_end": Hook(f"{_BOTH} outputs batch batch_idx", EVENT, "iteration-end"),
    "on_validation_start": Hook(_BOTH, EVENT, "evaluation-end"),
    "on_validation_epoch_start": Hook(_BOTH, EVENT, "evaluation-end"),
    "on_validation_batch_start": Hook(f"{_BOTH} batch batch_idx dataloader_idx", EVENT, None),
    "on_validation_batch_end": Hook(f"{_BOTH} outputs batch batch_idx dataloader_idx", EVENT, None),
    "on_validation_epoch_end": Hook(_BOTH, EVENT, "evaluation-end"),
    "on_validation_end": Hook(_BOTH, EVENT, "evaluation-end"),
    "on_train_epoch_end": Hook(_BOTH, EVENT, "epoch-end"),
    "on_exception": Hook(f"{_BOTH} exception", FAILURE, FAILURE),
    "on_train_end": Hook(_BOTH, "train-end", "train-end"),
    "on_fit_end": Hook(_BOTH, "train-end", "train-end"),
    "teardown": Hook(f"{_BOTH} * stage", "train-end", "train-end"),
}
_HOOKS |= {
    name.replace("validation", stage): Hook(hook.parameters, EVENT, None)
    for name, hook in _HOOKS.items()
    for stage in ("test", "predict")
    if "validation" in name
}
_STAGE_HOOKS = {"lightning.setup": "setup", "lightning.teardown": "teardown"}
"""Outside `fit` these come as events."""
_NEVER = {
    "on_save_checkpoint on_load_checkpoint": "keep the state in attributes, which are all saved",
}
# Unless told otherwise, Lightning logs a value from these for the step, and others for the epoch.
_STEP_HOOKS = ("on_train_batch", "on_before", "on_after")
_FROM_THE_HOOK = {"batch", "loss", "optimizer", "outputs"}
_METRICS = "lightning.callback_metrics"

Batch = withheld(
    "batch",
    AS_A_PLUGIN + "`self.model.predict(x)` or `self.model.validation()`",
    _grants={"": "samples"},
)
# Checkpoints of release 0.2.0 name `Settings` as this module's.


class Metrics(dict[str, Scalar]):
    """Tells the check of the source that a dict is a copy, so that it refuses a write to it."""

    read_only = "log the value with `pl_module.log`"


class Module(Network):
    _name = "pl_module"

    current_epoch = Fact(lambda: host.epoch)
    global_step = Fact(lambda: host.step)
    global_rank = Fact(lambda: host.rank)
    hparams = Hyperparameter()

    @property
    def trainer(self) -> "Trainer":
        return Trainer()

    @needs("metrics")
    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        **options: Any,
    ) -> None:
        for_step = now.hook.startswith(_STEP_HOOKS)
        is_usual = on_step in (None, for_step) and on_epoch in (None, not for_step)
        if not is_usual or options.get("reduce_fx", "mean") != "mean":
            raise NotOffered(
                "`log` with other than this hook's own `on_step`, `on_epoch` and `reduce_fx`",
                "gather the values in an attribute, and log the result at the epoch's end",
            )
        now.added[name] = float(value)

    @needs("metrics")
    def log_dict(self, dictionary: Mapping[str, Any], *others: Any, **options: Any) -> None:
        for name, value in dictionary.items():
            self.log(name, value, *others, **options)

    def print(self, *values: object, **options: Any) -> None:
        _on_rank_zero(print)(*values, **options)


class Trainer(Offered):
    _name = "trainer"
    _root = "trainer"
    _instead: ClassVar[Mapping[str, str]] = {
        "logger loggers": "use `pl_module.log`, or give a function of the script as a setting",
        "datamodule train_dataloader val_dataloaders": Batch._otherwise,
        "checkpoint_callback checkpoint_callbacks": "save with `trainer.save_checkpoint`",
        "strategy": "use `is_global_zero` and `should_stop`, which callbox shares between ranks",
    }

    global_step = Fact(lambda: host.step)
    current_epoch = Fact(lambda: host.epoch)
    max_epochs = Fact(lambda: host.params["epochs"])
    max_steps = Fact(lambda: -1)
    min_epochs = Fact(lambda: 0)
    sanity_checking = Fact(lambda: False)
    training = Fact(lambda: "validation" not in now.hook)
    validating = Fact(lambda: "validation" in now.hook)
    testing = Fact(lambda: False)
    fast_dev_run = Fact(lambda: False)
    is_global_zero = Fact(lambda: host.rank == 0)
    global_rank = Fact(lambda: host.rank)
    world_size = Fact(lambda: host.ranks)
    num_training_batches = Fact(lambda: host.params["steps"] or float("inf"))
    accumulate_grad_batches = Fact(lambda: 1)
    should_stop = stop_flag("should_stop")
    default_root_dir = log_dir = "."

    @property
    def callback_metrics(self) -> Metrics:
        return _metrics()

    logged_metrics = callback_metrics

    @property
    def lightning_module(self) -> Module:
        return Module()

    model = lightning_module

    @property
    @needs("hyperparameters")
    def optimizers(self) -> list[Optimizer]:
        return [Optimizer()]

    @needs("models")
    def save_checkpoint(self, filepath: str, weights_only: bool | None = None) -> None:
        save(filepath, bool(weights_only))


def _metrics() -> Metrics:
    values = {**now.kept.get(_METRICS, {}), **now.added}
    return cast(Metrics, {name: Scalar(value) for name, value in values.items()})


def _on_rank_zero(function: Callable[..., Any], default: object = None) -> Callable[..., Any]:
    @functools.wraps(function)
    def guarded(*arguments: object, **keywords: object) -> Any:
        return function(*arguments, **keywords) if host.rank == 0 else default

    return guarded


def _exception(name: str) -> type[BaseException]:
    """The built-in class of this name, or else a new one."""
    kind = getattr(builtins, name, None)
    is_built_in = isinstance(kind, type) and issubclass(kind, BaseException)
    return kind if is_built_in and "Unicode" not in name else type(name, (Exception,), {})  # type: ignore[return-value]


class Lightning(StandIn):
    title = "Lightning"
    base = base_class("Callback", _HOOKS, _NEVER)
    hooks = _HOOKS
    epoch_start = "on_train_epoch_start"
    never = _NEVER
    kinds: ClassVar[Mapping[str, Any]] = {
        "trainer": Trainer,
        "pl_module": Module,
        "batch": Batch,
        "optimizer": Optimizer,
    }

    def follows(self) -> list[str]:
        if now.is_own_framework:
            return [event for event, hook in _STAGE_HOOKS.items() if hook in self.defined]
        if not self.words & {"callback_metrics", "logged_metrics"}:
            return []
        return ["evaluation-end"]

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        if source in _STAGE_HOOKS:
            self.call(_STAGE_HOOKS[source], values)
        elif not now.is_own_framework and self.follows():
            now.kept.setdefault(_METRICS, {}).update(values)

    def call(self, hook: str, values: Mapping[str, Any]) -> None:
        if hook == "on_train_start" and now.is_own_framework and not now.is_repeating:
            # The check comes before callbox's training begins, so the adapter has recorded it.
            for name, arguments in root("sanity_check"):
                now.known = {"arguments": arguments}
                try:
                    super().call(name, arguments)
                except BaseException as error:
                    error.add_note(
                        f"(in the sanity check's `{name}`, which comes as training begins)"
                    )
                    raise
            now.known = {}
        super().call(hook, values)

    def arguments(self, hook: str, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        arguments, keywords = super().arguments(hook, values)
        # Lightning passes `dataloader_idx` only if there are several loaders.
        is_left_out = (
            "dataloader_idx" in self.hooks[hook].parameters and "dataloader_idx" not in values
        )
        return arguments[:-1] if is_left_out else arguments, keywords

    def argument(self, name: str, values: Mapping[str, Any]) -> Any:
        if name == "stage":
            return values.get("stage", "fit")
        if name == "exception":
            return _exception(values["error"])(*filter(None, [values.get("message")]))
        if now.is_own_framework and name in _FROM_THE_HOOK:
            if "arguments" not in now.known:
                now.known["arguments"] = root("arguments")
            return now.known["arguments"][name]
        if name in self.kinds:
            return super().argument(name, values)
        if now.is_own_framework:
            return values.get(name)
        if name == "outputs":
            return {name: Scalar(value) for name, value in values.items()}
        return call("run.batch") - now.hook.endswith("_end")


_UTILITIES = {
    "rank_zero_only": _on_rank_zero,
    "rank_prefixed_message": lambda text, rank: text if rank is None else f"[rank: {rank}] {text}",
    "rank_zero_debug": lambda *_, **__: None,
    "rank_zero_info": _on_rank_zero(print),
    "rank_zero_warn": _on_rank_zero(lambda message, *_, **__: host.warn(message)),
}
MODULES = {
    "lightning.Callback": Lightning.base,
    "lightning.Trainer": either(Trainer, "lightning.Trainer"),
    "lightning.LightningModule": either(Module, "lightning.LightningModule"),
    **_real_lightning.MODULES,
    "lightning.callbacks.Callback": Lightning.base,
    "lightning.callbacks.base.Callback": Lightning.base,
    "lightning.callbacks.callback.Callback": Lightning.base,
    "lightning.utilities.exceptions.MisconfigurationException": type(
        "MisconfigurationException", (Exception,), {}
    ),
    **{f"lightning.utilities.{name}": each for name, each in _UTILITIES.items()},
    **{f"lightning.utilities.rank_zero.{name}": each for name, each in _UTILITIES.items()},
}
