import os
import random

import datasets
import optuna
import peft
import torch
import transformers as hf
from torch.utils.data import DataLoader, IterableDataset

import callbox.transformers

from .. import digest
from ..devices import DEVICE, IS_CPU

hf.logging.disable_progress_bar()
SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**SMALL, "vocab_size": 20, "max_position_embeddings": 16, "pad_token_id": 0}
DECODER = {**TEXT, "num_key_value_heads": 1, "bos_token_id": 1, "eos_token_id": 2}
IMAGE = {**SMALL, "image_size": 8, "patch_size": 4}
PAIR = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 8 for side in ("encoder", "decoder")},
    **{f"{kind}_token_id": 1 for kind in ("pad", "bos", "eos", "decoder_start")},
    "d_model": 8,
    "vocab_size": 20,
}


def texts(count=16, seed=1):
    ids = torch.randint(3, 20, (count, 6), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": each, "labels": each} for each in ids.tolist()]


def sentences():
    return [{**row, "labels": index % 2} for index, row in enumerate(texts())]


def signals(name, *shape, labels=sentences):
    source = torch.Generator().manual_seed(1)
    return [{name: torch.randn(shape, generator=source), "labels": r["labels"]} for r in labels()]


def images():
    return signals("pixel_values", 3, 8, 8)


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, attention_dropout=0.1))


def resnet():
    return hf.ResNetForImageClassification(
        hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    )


ARCHITECTURES = {
    "bert": (lambda: hf.BertForSequenceClassification(hf.BertConfig(**TEXT)), sentences),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**DECODER)), texts),
    "gpt_neox": (lambda: hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(**TEXT, rotary_pct=0.5)), texts),
    "llama": (llama, texts),
    "mixtral": (lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER)), texts),
    "qwen3_moe": (
        lambda: hf.Qwen3MoeForCausalLM(
            hf.Qwen3MoeConfig(**DECODER, moe_intermediate_size=8, num_experts=8)
        ),
        texts,
    ),
    "t5": (
        lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(
                vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0
            )
        ),
        texts,
    ),
    "bart": (lambda: hf.BartForConditionalGeneration(hf.BartConfig(**PAIR)), texts),
    "whisper": (
        lambda: hf.WhisperForConditionalGeneration(
            hf.WhisperConfig(**PAIR, num_mel_bins=4, max_source_positions=4)
        ),
        lambda: signals("input_features", 4, 8, labels=texts),
    ),
    "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(**IMAGE)), images),
    "dinov2": (lambda: hf.Dinov2ForImageClassification(hf.Dinov2Config(**IMAGE)), images),
    "swin": (
        lambda: hf.SwinForImageClassification(
            hf.SwinConfig(
                image_size=8, patch_size=2, embed_dim=8, depths=[1], num_heads=[2], window_size=2
            )
        ),
        images,
    ),
    "resnet": (resnet, images),
}
# The launcher then imports each architecture once, and not in every attempt.
for _make, _ in ARCHITECTURES.values():
    _make()


def trainer_for(job, make=llama, rows=None, callbacks=(), parts=None, kind=hf.Trainer, **settings):
    class Tick(hf.TrainerCallback):
        def on_step_end(self, *_, **__):
            job.tick()

    settings = {
        "num_train_epochs": 3,
        "per_device_train_batch_size": 4,
        "learning_rate": 0.02,
        "save_strategy": "no",
        "logging_steps": 5,
        "report_to": "none",
        **settings,
    }
    seq2seq = kind is hf.Seq2SeqTrainer
    arguments = (hf.Seq2SeqTrainingArguments if seq2seq else hf.TrainingArguments)(
        f"{job.dir or os.getpid()}-output", use_cpu=IS_CPU, disable_tqdm=True, **settings
    )
    hf.set_seed(0)
    parts = {"train_dataset": texts() if rows is None else rows, **(parts or {})}
    if make:
        parts["model"] = make()
    # Ours comes first, which is the worst place.
    callbacks = [*job.callbacks(callbox.transformers.Callback), Tick(), *callbacks]
    return kind(args=arguments, callbacks=callbacks, **parts)


def train(job, *arguments, **settings):
    trainer = trainer_for(job, *arguments, **settings)
    output = trainer.train()
    losses = [(log["step"], log["loss"]) for log in trainer.state.log_history if "loss" in log]
    figures = output.global_step, output.training_loss, trainer.state.total_flos
    return digest(trainer.model.state_dict().values()), figures, losses, trainer.state.best_metric


def architecture(job):
    make, rows = ARCHITECTURES[job.variant]
    return train(job, make, rows(), num_train_epochs=2)


def large(job):
    config = hf.BertConfig(**{**TEXT, "vocab_size": 520_000})
    return train(job, lambda: hf.BertForSequenceClassification(config), sentences())


def lora(job):
    config = peft.LoraConfig(r=2, lora_dropout=0.1, modules_to_save=["lm_head"])
    return train(job, lambda: peft.get_peft_model(llama(), config))


def lora_beside_batch_norm_and_a_thawed_layer(job):
    def make():
        model = peft.get_peft_model(resnet(), peft.LoraConfig(r=2, target_modules=["convolution"]))
        model.classifier.requires_grad_(True)
        return model

    return train(job, make, images())


def adapter_added_to_the_model(job):
    def make():
        model = llama()
        model.add_adapter(peft.LoraConfig(r=2, target_modules=["q_proj"]))
        return model

    return train(job, make)


def p_tuning(job):
    config = peft.PromptEncoderConfig(
        task_type="CAUSAL_LM", num_virtual_tokens=2, encoder_hidden_size=4
    )
    return train(job, lambda: peft.get_peft_model(llama(), config))


def masked_words(job, seed=None, **settings):
    words = ["[PAD]", "[UNK]", "[MASK]", "[CLS]", "[SEP]", *"abcdefghijklmno"]
    tokenizer = hf.BertTokenizer({word: index for index, word in enumerate(words)})
    collator = hf.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.6, seed=seed)
    rows = datasets.Dataset.from_list(texts(20)).remove_columns("labels")
    parts = {"data_collator": collator, "processing_class": tokenizer}
    make = lambda: hf.BertForMaskedLM(hf.BertConfig(**TEXT))  # noqa: E731
    return train(job, make, rows, parts=parts, gradient_accumulation_steps=2, **settings)


def masked_words_with_a_seed(job):
    return masked_words(job, seed=3, dataloader_num_workers=1)


class Stream(IterableDataset):
    def __init__(self):
        self.random = random.Random(0)

    def __iter__(self):
        yield from self.random.sample(texts(20), 20)


def stream_of_several_passes(job):
    return train(job, rows=Stream(), max_steps=13)


def shuffled_stream_of_datasets(job):
    rows = datasets.Dataset.from_list(texts(24)).to_iterable_dataset(2).shuffle(1, buffer_size=5)
    return train(job, rows=rows, max_steps=10, gradient_accumulation_steps=2)


def grouped_by_length(job):
    return train(job, train_sampling_strategy="group_by_length", neftune_noise_alpha=5)


def augmenting_workers(job):
    def shuffled(batch):
        return {name: [random.sample(each, 6) for each in batch[name]] for name in batch}

    rows = datasets.Dataset.from_list(texts()).with_transform(shuffled)
    return train(job, rows=rows, dataloader_num_workers=2, dataloader_persistent_workers=True)


def loader_and_optimizer_of_its_own(job):
    class Custom(hf.Trainer):
        def get_train_dataloader(self):
            generator = torch.Generator().manual_seed(2)
            return DataLoader(texts(), 4, True, generator=generator, collate_fn=self.data_collator)

        def create_optimizer(self):
            self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1, momentum=0.9)

    return train(job, kind=Custom, lr_scheduler_type="cosine", warmup_steps=2)


def evaluated(**settings):
    return {"eval_strategy": "steps", "eval_steps": 3, "metric_for_best_model": "loss", **settings}


def own_early_stopping_and_best_model(job):
    return train(
        job,
        callbacks=[hf.EarlyStoppingCallback(4, 9)],
        parts={"eval_dataset": texts(4, 2)},
        num_train_epochs=9,
        **evaluated(save_strategy="steps", save_steps=3, load_best_model_at_end=True),
    )


def two_evaluation_sets_and_a_plateau(job):
    return train(
        job,
        parts={"eval_dataset": {"old": texts(4, 2), "new": texts(4, 3)}},
        lr_scheduler_type="reduce_lr_on_plateau",
        lr_scheduler_kwargs={"patience": 0},
        **evaluated(metric_for_best_model="new_loss", eval_on_start=True),
    )


def generation(job):
    return train(
        job,
        ARCHITECTURES["t5"][0],
        parts={"eval_dataset": texts(2, 2), "compute_metrics": lambda p: {"sum": p[0].sum()}},
        kind=hf.Seq2SeqTrainer,
        optim="adafactor",
        **evaluated(eval_strategy="epoch", predict_with_generate=True, generation_max_length=3),
    )


def model_init_and_thawing(job):
    class Thaw(hf.TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            model.lm_head.requires_grad_(False)

        def on_step_end(self, args, state, control, model, **_):
            if state.global_step == 2:
                model.lm_head.requires_grad_(True)

    parts = {"model_init": llama}
    return train(job, None, callbacks=[Thaw()], parts=parts, bf16=True, num_train_epochs=2.5)


def saved_with_renamed_weights(job):
    """As 0.1.0 saved them, and without fingerprints."""
    training = callbox.transformers._training
    training._weights.save = lambda trainer, folder, *_: trainer.save_model(str(folder))
    training._NOTES = f"../../notes-{os.getpid()}.json"
    return architecture(job)


def best_model_from_pretrained(job):
    make, rows = ARCHITECTURES[job.variant]
    trainer = trainer_for(job, make, rows(), parts={"eval_dataset": rows()}, **evaluated())
    trainer.train()
    best = type(trainer.model).from_pretrained(callbox.read(job.dir).best_model)
    return [digest(each.state_dict().values()) for each in (trainer.model, best)]


def lora_on_a_random_base(job):
    def make():
        torch.seed()
        return peft.get_peft_model(llama(), peft.LoraConfig(r=2))

    return train(job, make)


def search(job):
    trainer = trainer_for(job, None, parts={"model_init": llama, "eval_dataset": texts(4, 2)})
    best = trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-3, 0.1)},
        n_trials=3,
        backend="optuna",
        sampler=optuna.samplers.RandomSampler(0),
    )
    return best.run_id, best.objective


def without_a_private_hook(job):
    del hf.Trainer._run_epoch
    return train(job)


def declared_direction(job):
    parts = {"eval_dataset": texts(4, 2), "compute_metrics": lambda _: {"fit": 1}}
    train(job, parts=parts, **evaluated(metric_for_best_model="fit", greater_is_better=True))


def state_outside_the_state_dicts(job):
    class Anchored(hf.Trainer):
        """Its second model follows the first, as the reference of TRL's DPO can."""

        tokens = 0

        def compute_loss(self, model, inputs, **_):
            self.tokens += inputs["input_ids"].numel()
            with torch.no_grad():
                for slow, fast in zip(self.slow.parameters(), model.parameters(), strict=True):
                    slow.lerp_(fast, 0.3)
                anchor = self.slow(inputs["input_ids"]).logits
            output = model(**inputs, output_hidden_states=True)
            gap = (output.logits - anchor).square().mean()
            return output.loss + gap * len(output.hidden_states)

    class Epochs(hf.TrainerCallback):
        def __init__(self):
            self.begun = []

        def on_epoch_begin(self, args, state, control, **_):
            if state.global_step < state.max_steps:
                self.begun.append(int(state.epoch))

    trainer = trainer_for(job, callbacks=[epochs := Epochs()], kind=Anchored)
    trainer.slow = llama().to(DEVICE).eval()
    trainer.train()
    models = trainer.model, trainer.slow
    return [digest(each.parameters()) for each in models], trainer.tokens, epochs.begun
