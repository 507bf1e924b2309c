"""What a plugin may ask about a Trainer."""

from __future__ import annotations

from typing import Any

from transformers import TrainingArguments

from .._facts import WithheldError, attribute_fact, module_fact, plain_entries, plain_fact

_STATE = """global_step epoch max_steps num_train_epochs is_world_process_zero
is_local_process_zero is_hyper_param_search best_metric best_global_step best_model_checkpoint
logging_steps eval_steps save_steps train_batch_size num_input_tokens_seen total_flos"""
_CONTROL = "should_training_stop should_epoch_stop should_save should_evaluate should_log"
_STANDARD = {*dir(TrainingArguments), *TrainingArguments.__dataclass_fields__}


def trainer_fact(trainer: Any, name: str) -> object:
    owner, _, attribute = name.partition(".")
    if name == "state.log_history":
        return [plain_entries(logs) for logs in trainer.state.log_history]
    if owner == "state":
        return attribute_fact(trainer.state, attribute, _STATE)
    if owner == "control":
        return attribute_fact(trainer.control, attribute, _CONTROL)
    if name in ("hyperparameters.trial_name", "hyperparameters.trial_params"):
        return plain_fact(attribute, getattr(trainer.state, attribute))
    if name.startswith("hyperparameters.args."):
        return _argument(trainer.args, attribute.removeprefix("args."))
    if owner == "args":
        is_added = hasattr(trainer.args, attribute) and attribute not in _STANDARD
        return None if is_added else _argument(trainer.args, attribute)
    return module_fact(name, trainer.model, [trainer.optimizer] if trainer.optimizer else [])


def _argument(arguments: object, name: str) -> list[object] | None:
    """The value in a list, which is empty if there is no such argument. None if it is withheld."""
    if name.startswith("_"):
        return None
    if not hasattr(arguments, name):
        return []
    value = getattr(arguments, name)
    try:
        return [str(value) if name == "device" else plain_fact(name, value)]
    except WithheldError:
        return None
