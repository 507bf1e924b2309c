"""Transformers' `TrainerCallback`, and the `args`, `state` and `control` that its hooks get."""

import enum
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

from .._data import AnswerError
from .._host import call
from ._offered import (
    Fact,
    Hyperparameter,
    Logs,
    Offered,
    fact,
    host,
    needs,
    now,
    stop_flag,
    withheld,
)
from ._refusals import NotOffered
from ._saved import save
from ._stand_in import EVENT, Hook, StandIn, base_class
from ._torch import AS_A_PLUGIN, Network, Optimizer

_USUAL = (
    "args state control * model processing_class optimizer lr_scheduler train_dataloader "
    "eval_dataloader"
)
_HOOKS = {
    "on_init_end": Hook(_USUAL, "train-begin", "train-begin"),
    "on_train_begin": Hook(_USUAL, "train-begin", "train-begin"),
    "on_epoch_begin": Hook(_USUAL, EVENT, "epoch-begin"),
    "on_step_begin": Hook(_USUAL, EVENT, "iteration-begin"),
    "on_substep_end": Hook(_USUAL, EVENT, None),
    "on_pre_optimizer_step": Hook(_USUAL, EVENT, None),
    "on_optimizer_step": Hook(_USUAL, EVENT, None),
    "on_step_end": Hook(_USUAL, EVENT, "iteration-end"),
    "on_log": Hook(f"{_USUAL} logs", EVENT, "evaluation-end"),
    "on_prediction_step": Hook(_USUAL, EVENT, None),
    "on_evaluate": Hook(f"{_USUAL} metrics", EVENT, "evaluation-end"),
    "on_save": Hook(_USUAL, EVENT, None),
    "on_epoch_end": Hook(_USUAL, EVENT, "epoch-end"),
    "on_train_end": Hook(_USUAL, "train-end", "train-end"),
}
_NEVER = {
    "on_predict on_push_begin": (
        "callbox runs only in `train`, so keep this hook in a callback outside the sandbox"
    )
}
_LOG, _SAVE = "transformers.on_log", "transformers.on_save"
_STEP_OVER = "transformers.step_over"
"""Comes when the Trainer has logged, evaluated and saved, which is when it heeds `should_save`."""
_HISTORY = "transformers.log_history"
_DATA = AS_A_PLUGIN + "`self.model.predict(x)` or `self.model.validation()`"

_history: list[dict[str, Any]] = []
_wanted: set[str] = set()
"""What the callback has asked for through `control`, and the Trainer has not yet come to."""


class Strategy(str, enum.Enum):
    NO = "no"
    STEPS = "steps"
    EPOCH = "epoch"
    BEST = "best"


class Arguments(Offered):
    _name = "args"
    _otherwise = "take the value as a setting"
    _has_any_attribute = True

    output_dir = logging_dir = "."

    def __getattr__(self, name: str) -> Any:
        found = _argument(name) if now.is_own_framework and not name.startswith("_") else None
        if found is None:
            return super().__getattr__(name)
        if not found:
            raise AttributeError(f"'TrainingArguments' object has no attribute '{name}'")
        is_strategy = name in ("eval_strategy", "logging_strategy", "save_strategy")
        return Strategy(found[0]) if is_strategy else found[0]


def _argument(name: str) -> Any:
    """The value in a list, which is empty if there is no such argument. None if it is withheld."""
    if (found := fact(f"args.{name}")) is not None:
        return found
    try:
        return fact(f"hyperparameters.args.{name}")
    except (PermissionError, AnswerError):
        raise NotOffered(
            f"without the `hyperparameters` grant, `args.{name}`", "add it to `sandbox.grant`"
        ) from None


def _epochs_done() -> float:
    steps = host.params["steps"]
    if now.hook == "on_epoch_end":
        return float(host.epoch + 1)
    return float(host.epoch + (call("run.batch") / steps if steps else 0))


class State(Offered):
    _name = "state"
    _otherwise = "keep the value in an attribute of the callback"

    global_step = Fact(lambda: host.step)
    epoch = Fact(_epochs_done)
    max_steps = Fact(lambda: (host.params["epochs"] or 0) * (host.params["steps"] or 0))
    num_train_epochs = Fact(lambda: host.params["epochs"])
    is_world_process_zero = Fact(lambda: host.rank == 0)
    is_local_process_zero = Fact(lambda: host.rank == 0)
    is_hyper_param_search = Fact(lambda: False)
    best_metric = Fact()
    best_global_step = Fact()
    best_model_checkpoint = Fact()
    logging_steps = Fact()
    eval_steps = Fact()
    save_steps = Fact()
    train_batch_size = Fact()
    num_input_tokens_seen = Fact()
    total_flos = Fact()
    trial_name = Hyperparameter()
    trial_params = Hyperparameter()

    @property
    def log_history(self) -> list[dict[str, Any]]:
        return _history if now.is_own_framework else now.kept.setdefault(_HISTORY, [])


class Control(Offered):
    _name = "control"
    _instead: ClassVar[Mapping[str, str]] = {
        "should_evaluate": "set `eval_strategy`, `eval_steps` or `eval_on_start` in the script",
        "should_log": "set `logging_steps` or `logging_first_step` in the script",
        "should_epoch_stop": "set `should_training_stop`",
    }

    should_training_stop = stop_flag(
        "should_training_stop", lambda: fact("control.should_training_stop")
    )
    should_evaluate = Fact(lambda: False)
    should_log = Fact(lambda: False)
    should_epoch_stop = Fact(lambda: False)

    @property
    def should_save(self) -> bool:
        return "save" in _wanted or bool(now.is_own_framework and fact("control.should_save"))

    @should_save.setter
    @needs("models")
    def should_save(self, wanted: bool) -> None:
        if not wanted and now.is_own_framework and fact("control.should_save"):
            raise NotOffered("holding back the Trainer's own save", "set `save_strategy` instead")
        # The Trainer clears the flag as the first step begins.
        if wanted and now.hook not in ("on_init_end", "on_train_begin", "on_epoch_begin"):
            _wanted.add("save")
        else:
            _wanted.discard("save")


class Model(Network):
    @needs("models")
    def save_pretrained(self, save_directory: str, safe_serialization: bool = True) -> None:
        save(save_directory)


class Scheduler(Offered):
    _name = "lr_scheduler"
    _otherwise = Optimizer._otherwise

    @needs("hyperparameters")
    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in Optimizer().param_groups]


class Transformers(StandIn):
    title = "Transformers"
    base = base_class("TrainerCallback", _HOOKS, _NEVER)
    hooks = _HOOKS
    epoch_start = "on_epoch_begin"
    never = _NEVER
    kinds: ClassVar[Mapping[str, Any]] = {
        "args": Arguments,
        "state": State,
        "control": Control,
        "model": Model,
        "optimizer": Optimizer,
        "lr_scheduler": Scheduler,
        "processing_class": withheld("processing_class"),
        "train_dataloader": withheld("train_dataloader", _DATA),
        "eval_dataloader": withheld("eval_dataloader", _DATA),
        "logs": Logs,
        "metrics": Logs,
    }

    def follows(self) -> list[str]:
        logs = [_LOG, "train-begin"] if now.is_own_framework else ["evaluation-end"]
        saves = [_SAVE, _STEP_OVER] if now.is_own_framework else []
        return logs * ("log_history" in self.words) + saves * ("should_save" in self.words)

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        if source == _SAVE:
            _wanted.discard("save")
        elif "log_history" not in self.words:
            return
        elif source == "train-begin" and now.is_own_framework:
            _history[:] = fact("state.log_history")
        elif source == _LOG:
            _history.append(fact("state.last_log"))
        elif source == "evaluation-end":
            State().log_history.append({**values, "epoch": _epochs_done(), "step": host.step})

    def run(self, source: str, values: Mapping[str, Any]) -> None:
        super().run(source, values)
        if "save" in _wanted and (source == _STEP_OVER or not now.is_own_framework):
            _wanted.discard("save")
            host.models.save(f"checkpoint-{State().global_step}")
            self.call("on_save", values)

    def argument(self, name: str, values: Mapping[str, Any]) -> Any:
        return self.logs(values) if self.kinds[name] is Logs else super().argument(name, values)


_CLASSES = {
    "TrainerCallback": Transformers.base,
    "TrainerControl": Control,
    "TrainerState": State,
    "TrainingArguments": Arguments,
    "IntervalStrategy": Strategy,
}
MODULES = {
    **{f"transformers.{name}": kind for name, kind in _CLASSES.items()},
    **{f"transformers.trainer_callback.{name}": kind for name, kind in _CLASSES.items()},
    "transformers.training_args.TrainingArguments": Arguments,
    "transformers.trainer_utils.IntervalStrategy": Strategy,
    "transformers.trainer_utils.SaveStrategy": Strategy,
    "transformers.trainer_utils.PREFIX_CHECKPOINT_DIR": "checkpoint",
    "transformers.logging.get_logger": logging.getLogger,
    "transformers.utils.logging.get_logger": logging.getLogger,
}
