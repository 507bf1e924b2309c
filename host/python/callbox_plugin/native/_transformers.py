"""Transformers' `TrainerCallback`, and the `args`, `state` and `control` that its hooks get."""

import contextlib
import enum
import logging
from collections.abc import Mapping
from typing import Any, ClassVar, cast

from .._handles import root
from .._host import call
from ._offered import Fact, Logs, Offered, either, host, needs, now, stop_flag, withheld
from ._real_transformers import SAVE_FLAG, Flags, checkpoint_folder, wanted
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
    "on_predict": Hook(f"{_USUAL} metrics", EVENT, None),
    "on_save": Hook(_USUAL, EVENT, None),
    "on_epoch_end": Hook(_USUAL, EVENT, "epoch-end"),
    "on_train_end": Hook(_USUAL, "train-end", "train-end"),
}
_NEVER = {
    "on_push_begin": "keep this hook in a callback outside the sandbox",
}
_SAVE = "transformers.on_save"
_STEP_OVER = "transformers.step_over"
"""Comes when the Trainer has logged, evaluated and saved, which is when it heeds `should_save`."""
_HISTORY = "transformers.log_history"
_DATA = AS_A_PLUGIN + "`self.model.predict(x)` or `self.model.validation()`"


class Strategy(str, enum.Enum):
    NO = "no"
    STEPS = "steps"
    EPOCH = "epoch"
    BEST = "best"


class Arguments(Offered):
    _name = "args"
    _otherwise = "take the value as a setting"
    _root = "args"

    output_dir = logging_dir = "."


def _epochs_done() -> float:
    steps = host.params["steps"]
    if now.hook == "on_epoch_end":
        return float(host.epoch + 1)
    return float(host.epoch + (call("run.batch") / steps if steps else 0))


class State(Offered):
    _name = "state"
    _root = "state"
    _otherwise = "keep the value in an attribute of the callback"

    global_step = Fact(lambda: host.step)
    epoch = Fact(_epochs_done)
    max_steps = Fact(lambda: (host.params["epochs"] or 0) * (host.params["steps"] or 0))
    num_train_epochs = Fact(lambda: host.params["epochs"])
    is_world_process_zero = Fact(lambda: host.rank == 0)
    is_local_process_zero = Fact(lambda: host.rank == 0)
    is_hyper_param_search = Fact(lambda: False)

    @property
    def log_history(self) -> list[dict[str, Any]]:
        return cast(list[dict[str, Any]], now.kept.setdefault(_HISTORY, []))


class Control(Offered):
    _name = "control"
    _root = "control"
    _instead: ClassVar[Mapping[str, str]] = {
        "should_evaluate": "set `eval_strategy`, `eval_steps` or `eval_on_start` in the script",
        "should_log": "set `logging_steps` or `logging_first_step` in the script",
        "should_epoch_stop": "set `should_training_stop`",
    }

    should_training_stop = stop_flag("should_training_stop")
    should_save = SAVE_FLAG
    should_evaluate = Fact(lambda: False)
    should_log = Fact(lambda: False)
    should_epoch_stop = Fact(lambda: False)


class Model(Network):
    @needs("models")
    def save_pretrained(self, save_directory: str, safe_serialization: bool = True) -> None:
        save(save_directory, weights_only=True)


class Scheduler(Offered):
    _name = "lr_scheduler"
    _is_lent = True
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
        if now.is_own_framework:
            return [_SAVE, _STEP_OVER] * ("should_save" in self.words)
        return ["evaluation-end"] * ("log_history" in self.words)

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        if source == _SAVE:
            wanted.discard("save")
        elif source == "evaluation-end" and "log_history" in self.words:
            State().log_history.append({**values, "epoch": _epochs_done(), "step": host.step})

    def run(self, source: str, values: Mapping[str, Any]) -> None:
        is_mirrored = source == _SAVE and self.uses_checkpoint_folder
        with checkpoint_folder() if is_mirrored else contextlib.nullcontext():
            super().run(source, values)
        if "save" in wanted and (source == _STEP_OVER or not now.is_own_framework):
            wanted.discard("save")
            host.models.save(f"checkpoint-{State().global_step}")
            self.call("on_save", values)

    def argument(self, name: str, values: Mapping[str, Any]) -> Any:
        if self.kinds[name] is Logs:
            return self.logs(values)
        if not now.is_own_framework:
            return super().argument(name, values)
        if "arguments" not in now.known:
            now.known["arguments"] = root("arguments")
        return now.known["arguments"][name]

    def after(self, hook: str, result: object) -> None:
        if isinstance(result, Flags):
            result.apply()


_CLASSES = {
    "TrainerCallback": Transformers.base,
    "TrainerControl": either(Control, "transformers.TrainerControl"),
    "TrainerState": either(State, "transformers.TrainerState"),
    "TrainingArguments": either(Arguments, "transformers.TrainingArguments"),
    "IntervalStrategy": Strategy,
}
MODULES = {
    **{f"transformers.{name}": kind for name, kind in _CLASSES.items()},
    **{f"transformers.trainer_callback.{name}": kind for name, kind in _CLASSES.items()},
    "transformers.training_args.TrainingArguments": _CLASSES["TrainingArguments"],
    "transformers.trainer_utils.IntervalStrategy": Strategy,
    "transformers.trainer_utils.SaveStrategy": Strategy,
    "transformers.trainer_utils.PREFIX_CHECKPOINT_DIR": "checkpoint",
    "transformers.logging.get_logger": logging.getLogger,
    "transformers.utils.logging.get_logger": logging.getLogger,
}
