"""What tells one fit from another among the objects of Transformers."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy
import transformers

from .._identity import arrays, code
from .._identity.parts import (
    Label,
    attributes,
    callback_settings,
    constructor_settings,
    is_a,
    layer_settings,
    script_attributes,
    steering,
)

# The arguments that say where, how fast or how loudly the Trainer works.
_INCIDENTAL = """
    accelerator_config activation_checkpointing activation_checkpointing_kwargs
    auto_find_batch_size batch_eval_metrics dataloader_in_order dataloader_multiprocessing_context
    dataloader_num_workers dataloader_persistent_workers dataloader_pin_memory
    dataloader_prefetch_factor ddp_backend ddp_bucket_cap_mb ddp_find_unused_parameters
    ddp_static_graph ddp_timeout debug disable_tqdm do_eval do_predict do_train
    enable_jit_checkpoint eval_accumulation_steps eval_on_start fsdp fsdp_config
    gradient_checkpointing gradient_checkpointing_kwargs hub_always_push hub_model_id
    hub_private_repo hub_revision hub_strategy hub_token ignore_data_skip log_level_replica
    log_on_each_node logging_first_step logging_strategy parallelism_config
    per_device_eval_batch_size project push_to_hub report_to save_on_each_node save_only_model
    save_strategy save_total_limit skip_memory_metrics torch_compile torch_compile_backend
    torch_compile_mode torch_empty_cache_steps trackio_bucket_id trackio_space_id
    trackio_static_space_id use_cache use_cpu
"""
# These choose the best model and the stop, so they may change while a run goes on.
_OF_EVALUATION = """
    eval_delay eval_steps eval_strategy greater_is_better load_best_model_at_end
    metric_for_best_model
"""
# Saving a model adds these to its config, and the Trainer changes them as training starts.
_NOT_SETTINGS = """
    _name_or_path architectures bos_token_id dtype eos_token_id pad_token_id problem_type
    torch_dtype transformers_version use_cache
"""
_PARTS = ("compute_loss_func", "data_collator", "optimizer_cls_and_kwargs", "processing_class")


def stand_in(value: Any) -> object:
    if is_a(value, "PreTrainedConfig", "PretrainedConfig"):
        settings = value.to_diff_dict()
        return {name: each for name, each in settings.items() if name not in _NOT_SETTINGS.split()}
    if is_a(value, "PreTrainedTokenizerBase"):
        # Its other attributes change with each call, and a cached data set makes none.
        names = "name_or_path", "padding_side", "truncation_side", "chat_template"
        return {"size": len(value), **{name: getattr(value, name, None) for name in names}}
    if isinstance(value, transformers.TrainingArguments):
        return _arguments(value)
    if isinstance(value, transformers.TrainerCallback):
        return callback_settings(value)
    return {} if is_a(value, "GenerationConfig", "Trainer") else NotImplemented


def details(trainer: Any) -> dict[str, object]:
    """All that shapes the model, apart from the model itself."""
    own = attributes(trainer)
    parts = {name: own.get(name) for name in _PARTS}
    # A subclass has arguments of its own, such as a reference model or reward functions.
    added = constructor_settings(trainer).keys() - code.constructor_defaults(transformers.Trainer)
    added_parts = {**{name: own.get(name) for name in added}, **script_attributes(trainer)}
    configs = getattr(trainer.model, "peft_config", {})
    return {
        "training data": trainer.train_dataset,
        "validation data": trainer.eval_dataset,
        "arguments": trainer.args,
        "trainer": {"class": type(trainer), **parts, **layer_settings(added_parts)},
        "base model": base_model(trainer.model),
        "adapters": {name: _adapter(config) for name, config in configs.items()},
    }


def extent(trainer: Any) -> dict[str, object]:
    """What counts only for the name of the fit."""
    arguments = {name: getattr(trainer.args, name, None) for name in _OF_EVALUATION.split()}
    # Of the Trainer's own callbacks, only this one does more than report.
    callbacks = steering(
        each
        for each in trainer.callback_handler.callbacks
        if is_a(each, "EarlyStoppingCallback") or not each.__module__.startswith("transformers")
    )
    return {**arguments, "compute_metrics": trainer.compute_metrics, "callbacks": callbacks}


def base_model(model: Any) -> object:
    """A model from the Hub is known by its name, and one in a folder by its files."""
    config = getattr(model, "config", None)
    name = getattr(config, "name_or_path", None)
    files = sorted(Path(name).glob("*model*")) if name and Path(name).is_dir() else []
    files = [each for each in files if re.search(r"\.(safetensors|bin)$", each.name)]
    if not files:
        return name or None
    samples = (numpy.memmap(each, mode="r") for each in files)
    return Label(f"#{arrays.checksum(part for each in samples for part in arrays.sample(each))}")


def _arguments(arguments: Any) -> dict[str, object]:
    """Those that are not at their defaults, so that a release that adds one changes nothing."""
    left_out = {*_INCIDENTAL.split(), *_OF_EVALUATION.split()}
    return {
        field.name: value
        for field in dataclasses.fields(arguments)
        if field.init and field.name not in left_out
        if (value := getattr(arguments, field.name, None)) != field.default
    }


def _adapter(config: Any) -> dict[str, object]:
    left_out = "base_model_name_or_path", "inference_mode", "peft_version"
    return {name: each for name, each in vars(config).items() if name not in left_out}
