"""Transformers' `Trainer` and its arguments, its models, and tokenizers.

A stop and a save have no rows, since the plugin makes requests of those.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..._facts import plain_entries
from ..attributes import read_data, set_new, set_plain
from ..rules import ANY, DATA_SETS, InRole, Kind, Refused, Table, call, classes, read, write
from ..wire import Copy
from . import logged, tokenizer_files
from .checkpoint_folder import CHECKPOINT_FOLDER
from .evaluating import evaluate

if TYPE_CHECKING:
    from ..session import Session

_STATE = """global_step epoch max_steps num_train_epochs is_world_process_zero is_local_process_zero
is_hyper_param_search best_metric best_global_step best_model_checkpoint logging_steps eval_steps
save_steps train_batch_size num_input_tokens_seen total_flos"""
_FLAGS = "should_evaluate should_log should_epoch_stop"
# Other options name code to fetch, as `custom_generate` and `penalty_alpha` do, or take a function.
_GENERATING = """inputs input_ids attention_mask max_length max_new_tokens min_length min_new_tokens
do_sample temperature top_k top_p min_p typical_p num_beams num_return_sequences early_stopping
length_penalty repetition_penalty no_repeat_ngram_size bad_words_ids suppress_tokens use_cache
pad_token_id bos_token_id eos_token_id decoder_start_token_id forced_bos_token_id max_time
return_dict_in_generate output_scores output_logits output_attentions output_hidden_states"""
_MODEL_INPUTS = """token_type_ids position_ids decoder_input_ids inputs_embeds pixel_values
input_features input_values generation_config"""
_TOKENIZING = """text text_pair text_target conversation encoded_inputs return_tensors padding
padding_side truncation max_length pad_to_multiple_of add_special_tokens is_split_into_words
return_attention_mask return_token_type_ids return_offsets_mapping return_length
return_special_tokens_mask tokenize add_generation_prompt continue_final_message return_dict
enable_thinking"""
_DECODING = "token_ids sequences skip_special_tokens clean_up_tokenization_spaces"
_TOKENS = "bos eos pad unk sep cls mask"
_TOKEN_BYTES = 128


def _argument(session: Session, arguments: Any, name: str) -> object:
    standard = sys.modules["transformers"].TrainingArguments
    if name in standard.__dataclass_fields__ or isinstance(getattr(standard, name, 0), property):
        return getattr(arguments, name)
    value = read_data(session, arguments, name)
    session.require("hyperparameters")
    return value


def _as_plain(_: Session, owner: Any) -> object:
    return plain_entries(owner.to_dict())


def _logs_since(_: Session, state: Any, start: int) -> Copy:
    return Copy([plain_entries(logs) for logs in state.log_history[start:]])


def _set_flag(session: Session, control: Any, name: str, value: object) -> None:
    if bool(value) != getattr(control, name) and (
        _is_putting_back(session, (control, name, value)) or session.begin_change("attributes")
    ):
        setattr(control, name, bool(value))


def _is_putting_back(session: Session, operands: Sequence[Any]) -> bool:
    """Whether a flag gets the value that it has, or had before `evaluate` or `log` cleared it."""
    control, name, value = operands
    return bool(value) in (getattr(control, name), session.scratch.get("flags", {}).get(name))


def _dataset(_: Session, trainer: Any, name: str) -> object:
    from .torch.data import as_dataset

    rows = getattr(trainer, name)
    if isinstance(rows, dict):
        return {key: as_dataset(each) for key, each in rows.items()}
    return as_dataset(rows)


def _log(session: Session, trainer: Any, logs: Any) -> None:
    session.refuse_collective("`trainer.log`")
    logged.check_numbers(session, logs)
    session.scratch.setdefault("flags", dict(vars(trainer.control)))
    trainer.log({name: it.item() if hasattr(it, "item") else it for name, it in logs.items()})


def _generate(session: Session, function: Any, model: Any, arguments: Any, options: Any) -> Any:
    from .torch.modules import run

    config = options.get("generation_config")
    if config is not None and type(config).__name__ != "GenerationConfig":
        raise Refused("`generation_config` must be a GenerationConfig")
    return run(session, function, model, arguments, options)


def _set_option(session: Session, config: Any, name: str, value: object) -> None:
    if isinstance(value, str) or name not in _GENERATING.split():
        raise Refused(f"setting `{type(config).__name__}.{name}` is not offered in the sandbox")
    if session.budget.owns(config):
        setattr(config, name, value)
    else:
        set_plain(session, config, name, value)


def _make_config(session: Session, function: Any, _: None, arguments: Any, options: Any) -> Any:
    session.charge(config := function(**options), _TOKEN_BYTES)
    return config


def _read_config(session: Session, config: Any, name: str) -> object:
    return read_data(session, config, type(config).attribute_map.get(name, name))


def _tokenize(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    from .torch.guard import adopt

    given = [*arguments, *options.values()]
    rows = max((len(each) for each in given if isinstance(each, list | tuple)), default=1)
    longest = max((each for each in given if type(each) is int), default=0)
    session.budget.check_memory(rows * longest * _TOKEN_BYTES)
    result = function(*arguments, **options)
    if hasattr(result, "data") and isinstance(result.data, dict):
        session.charge(result, _TOKEN_BYTES)
        adopt(session, list(result.values()))
    else:
        adopt(session, result)
    return result


def _change_encoding(session: Session, function: Any, encoding: Any, *arguments: Any) -> Any:
    """One that the plugin has not made may be training's batch."""
    if not session.budget.owns(encoding):
        raise Refused("changing a batch is not offered in the sandbox; change `dict(batch)`")
    return function(*arguments[0], **arguments[1])


def _move_encoding(session: Session, encoding: Any, device: Any) -> Any:
    from .torch.guard import Guard

    if not session.budget.owns(encoding):
        session.charge(encoding := copy.copy(encoding), _TOKEN_BYTES)
    with Guard(session):
        return encoding.to(device)


def _item(_: Session, mapping: Any, name: str) -> object:
    if name not in mapping and name not in getattr(mapping, "__dataclass_fields__", ()):
        raise AttributeError(name)
    return getattr(mapping, name)


def _trainer_parts(trainer: Any) -> Iterator[tuple[str, object]]:
    for name in ("args", "state", "control", "model", "processing_class", "optimizer"):
        yield name, getattr(trainer, name)
    for name in ("train_dataset", "eval_dataset"):
        rows = getattr(trainer, name)
        yield name, InRole(rows, "torch.Rows") if isinstance(rows, list) else rows


_MAPPING = [
    read("", ANY, run=_item),
    call("", "__getitem__ __contains__ __len__ get"),
    call("", "keys __iter__", run=lambda _, mapping: list(mapping)),
    call("", "values", run=lambda _, mapping: list(mapping.values())),
    call("", "items", run=lambda _, mapping: list(mapping.items())),
]
_GENERATE: dict[str, Any] = {"keywords": f"{_GENERATING} {_MODEL_INPUTS}", "through": _generate}
MODEL_ROWS = [
    read("", "config generation_config device dtype name_or_path base_model main_input_name"),
    call("", "generate", "predict", positional=1, **_GENERATE),
    call("", "num_parameters", keywords="only_trainable exclude_embeddings"),
    call("", "get_input_embeddings get_output_embeddings"),
]
_EVALUATE: dict[str, Any] = {
    "keywords": "eval_dataset test_dataset ignore_keys metric_key_prefix",
    "positional": 1,
    "takes": DATA_SETS,
    "through": evaluate,
}
_TOKENIZE: dict[str, Any] = {"keywords": _TOKENIZING, "through": _tokenize}
_TO_DICT = call("", "to_dict", "hyperparameters", run=_as_plain)
_CLASSES = "Trainer PreTrainedModel PreTrainedTokenizer PreTrainedTokenizerBase BatchEncoding"

TABLE = Table(
    names=[
        classes("transformers", f"{_CLASSES} PreTrainedTokenizerFast Seq2SeqTrainer"),
        call(
            "transformers",
            "GenerationConfig",
            "predict",
            keywords=_GENERATING,
            through=_make_config,
        ),
    ],
    kinds=[
        Kind(
            "Trainer",
            [
                read("", "model args state control processing_class tokenizer accelerator"),
                read("", "optimizer lr_scheduler is_in_train"),
                read("", "train_dataset eval_dataset", run=_dataset),
                write("", ANY, "attributes", run=set_new),
                call("", "is_world_process_zero is_local_process_zero"),
                call("", "evaluate predict get_eval_dataloader", "predict samples", **_EVALUATE),
                call("", "log", logged.GRANT, keywords="logs", run=_log, is_output=True),
            ],
            is_lasting=True,
            is_handed=True,
            parts=_trainer_parts,
        ),
        Kind(
            "TrainingArguments",
            [read("", ANY, run=_argument), _TO_DICT],
            is_lasting=True,
            is_handed=True,
        ),
        Kind(
            "TrainerState",
            [
                read("", _STATE),
                read("", "trial_name trial_params", "hyperparameters"),
                call("", "logs_since", run=_logs_since),
            ],
            is_lasting=True,
        ),
        Kind(
            "TrainerControl",
            [
                read("", f"{_FLAGS} should_save should_training_stop"),
                write("", _FLAGS, "attributes", run=_set_flag, unless=_is_putting_back),
            ],
            is_lasting=True,
        ),
        Kind("PreTrainedModel", MODEL_ROWS),
        *(
            Kind(
                name,
                [
                    read("", ANY, run=_read_config),
                    write("", ANY, "attributes", run=_set_option),
                    _TO_DICT,
                ],
            )
            for name in ("PreTrainedConfig", "PretrainedConfig")
        ),
        Kind(
            "GenerationConfig",
            [read("", ANY, run=read_data), write("", ANY, "", run=_set_option), _TO_DICT],
            is_passable=True,
            is_handed=True,
            save=lambda _, it: {
                n: v for n, v in it.to_diff_dict().items() if n in _GENERATING.split()
            },
            load=lambda session, saved: _make_config(
                session,
                sys.modules["transformers"].GenerationConfig,
                None,
                (),
                {name: saved[name] for name in saved.keys() & _GENERATING.split()},
            ),
        ),
        Kind(
            "PreTrainedTokenizerBase",
            [
                read("", " ".join(f"{it}_token {it}_token_id" for it in _TOKENS.split())),
                read("", "vocab_size model_max_length padding_side chat_template name_or_path"),
                read("", "all_special_ids all_special_tokens"),
                write("", "padding_side truncation_side", "attributes", run=set_plain),
                call("", "__len__"),
                call("", "__call__ encode tokenize pad", "compute", positional=2, **_TOKENIZE),
                call("", "apply_chat_template", "compute", positional=1, **_TOKENIZE),
                call("", "decode batch_decode", "compute", keywords=_DECODING, positional=3),
                call("", "convert_ids_to_tokens convert_tokens_to_ids get_vocab", "compute"),
                call("", "convert_tokens_to_string", "compute"),
                *tokenizer_files.ROWS,
            ],
            is_lasting=True,
            is_handed=True,
        ),
        Kind(
            "BatchEncoding",
            [
                *_MAPPING,
                call("", "to", "compute", keywords="device", run=_move_encoding),
                call("", "pop __setitem__ __delitem__", through=_change_encoding),
            ],
            is_passable=True,
        ),
        Kind("ModelOutput", [*_MAPPING, call("", "to_tuple")]),
        Kind("Cache", is_passable=True),
        CHECKPOINT_FOLDER,
    ],
    sources="transformers.trainer_callback transformers.trainer_utils "
    "transformers.DefaultFlowCallback transformers.EarlyStoppingCallback "
    "transformers.PrinterCallback transformers.ProgressCallback",
)
