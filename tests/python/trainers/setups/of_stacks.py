"""Set-ups from the documentation of libraries that are built on the trainers."""

import copy
import os
import random

import bitsandbytes
import datasets
import ema_pytorch
import lightly.loss
import lightly.models.modules
import lightly.models.utils
import lightly.utils.scheduler
import lightning.pytorch as pl
import opacus
import peft
import schedulefree
import sentence_transformers as st
import timm.data
import timm.optim
import timm.scheduler
import timm.utils
import tokenizers
import torch
import transformers as hf
import trl
from lightly.models.modules.memory_bank import MemoryBankModule
from pytorch_metric_learning import losses as metric_losses
from sentence_transformers.sentence_transformer import losses, modules
from torch.utils.data import DataLoader, TensorDataset
from trl import DPOTrainer, GRPOTrainer, RLOOTrainer, SFTTrainer

import callbox.transformers

from .. import digest
from . import of_lightning, of_torch, of_transformers
from .data import net, rows, seed

datasets.disable_progress_bars()
WORDS = ["[PAD]", "[EOS]", "[UNK]", *"abcdefghijklmnopq"]


def tokenizer():
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    names = {"pad_token": "[PAD]", "eos_token": "[EOS]", "unk_token": "[UNK]"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, **names)


def table(*columns, count=16):
    source = random.Random(0)
    return datasets.Dataset.from_dict(
        {
            name: ["".join(f" {w}" for w in source.choices(WORDS[3:], k=3)) for _ in range(count)]
            for name in columns
        }
    )


def saved_llama():
    """The folder of a model, since these trainers load their reference model by its name."""
    folder = "llama"
    hf.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "eos_token_id": 1}
    hf.LlamaForCausalLM(hf.LlamaConfig(**of_transformers.DECODER | sizes)).save_pretrained(folder)
    return folder


def train(job, kind, config, parts, **settings):
    """The weights, and every figure of the log that is not a time."""

    class Tick(hf.TrainerCallback):
        def on_step_end(self, *_, **__):
            job.tick()

    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "bf16": False}
    sizes = {"max_steps": 10, "per_device_train_batch_size": 4, "logging_steps": 4}
    settings = {**quiet, **sizes, "learning_rate": 0.02, **settings}
    arguments = config(f"{job.dir or os.getpid()}-output", use_cpu=True, **settings)
    callbacks = [*job.callbacks(callbox.transformers.Callback), Tick()]
    hf.set_seed(0)
    trainer = kind(args=arguments, callbacks=callbacks, **parts)
    trainer.train()
    logs = [
        {name: str(value) for name, value in log.items() if "time" not in name}
        for log in trainer.state.log_history
        if "loss" in log
    ]
    return digest(trainer.model.state_dict().values()), logs


def sft(job, **more):
    parts = {"model": saved_llama(), "train_dataset": table("text"), **more}
    return train(job, SFTTrainer, trl.SFTConfig, {"processing_class": tokenizer(), **parts})


def qlora(job):
    in_4_bits = hf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = hf.AutoModelForCausalLM.from_pretrained(
        saved_llama(), quantization_config=in_4_bits, device_map="cpu"
    )
    return sft(job, model=model, peft_config=peft.LoraConfig(r=2, task_type="CAUSAL_LM"))


def qlora_by_hand(job):
    """Returns the loss of the weights that training leaves, and then that of each epoch."""
    seed()
    base = bitsandbytes.nn.Linear4bit(64, 64, quant_type="nf4").to("cpu").requires_grad_(False)
    model = torch.nn.ModuleDict({"base": base, "lora": torch.nn.Linear(64, 64)})
    optimizer, x = torch.optim.Adam(model.lora.parameters(), 0.01), torch.randn(8, 64)

    def loss():
        return (base(x) + model.lora(x)).square().mean()

    with of_torch.start(job, model, optimizer) as run:
        for epoch in run.epochs(8):
            job.tick()
            optimizer.zero_grad()
            (loss() * (1 if epoch < 3 else -9)).backward()
            optimizer.step()
            run.epoch_end({"val_loss": loss()})
    return loss().item()


def dpo(job):
    parts = {"model": saved_llama(), "train_dataset": table("prompt", "chosen", "rejected")}
    parts["processing_class"] = tokenizer()
    moving = {"sync_ref_model": True, "ref_model_sync_steps": 2, "ref_model_mixup_alpha": 0.5}
    return train(job, DPOTrainer, trl.DPOConfig, parts, **moving)


def count_a(completions, **_):
    return [float(each.count("a") + len(each) / 9) for each in completions]


def grpo(job, kind=GRPOTrainer, config=trl.GRPOConfig):
    parts = {"model": saved_llama(), "train_dataset": table("prompt", count=8)}
    parts.update(processing_class=tokenizer(), reward_funcs=count_a)
    reuse = {"num_iterations": 2, "steps_per_generation": 2, "beta": 0.1}
    return train(job, kind, config, parts, num_generations=2, max_completion_length=4, **reuse)


def sentence_transformers(job):
    """The loss has a classifier of its own, which the optimizer trains and no model holds."""
    folder = "bert"
    hf.set_seed(0)
    hf.BertModel(hf.BertConfig(**of_transformers.TEXT)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    model = st.SentenceTransformer(modules=[modules.Transformer(folder), modules.Pooling(8)])
    pairs = table("premise", "hypothesis").add_column("label", [0, 1, 2, 1] * 4)
    loss = losses.SoftmaxLoss(model, 8, 3)
    parts = {"model": model, "train_dataset": pairs, "loss": loss}
    config = st.SentenceTransformerTrainingArguments
    return train(job, st.SentenceTransformerTrainer, config, parts), digest(loss.parameters())


def views(batch):
    return [batch[0] + 0.1 * torch.randn_like(batch[0]) for _ in range(2)]


class SelfSupervised(pl.LightningModule):
    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.06, 0.9)


def lightly_moco(job):
    class MoCo(SelfSupervised):
        def __init__(self):
            super().__init__()
            head = lightly.models.modules.MoCoProjectionHead(4, 8, 4)
            self.encoder = torch.nn.Sequential(net(4, 4), head)
            self.slow_encoder = copy.deepcopy(self.encoder)
            lightly.models.utils.deactivate_requires_grad(self.slow_encoder)
            self.criterion = lightly.loss.NTXentLoss(memory_bank_size=(20, 4))

        def training_step(self, batch, index):
            momentum = lightly.utils.scheduler.cosine_schedule(self.current_epoch, 3, 0.9, 1)
            lightly.models.utils.update_momentum(self.encoder, self.slow_encoder, m=momentum)
            query, key = views(batch)
            return self.criterion(self.encoder(query), self.slow_encoder(key).detach())

    seed()
    return of_lightning.fit(job, MoCo())


def lightly_swav(job):
    class SwaV(SelfSupervised):
        def __init__(self):
            super().__init__()
            self.encoder = net(4, 4)
            self.prototypes = lightly.models.modules.SwaVPrototypes(
                4, 6, n_steps_frozen_prototypes=1
            )
            self.queues = torch.nn.ModuleList(MemoryBankModule(size=(10, 4)) for _ in range(2))
            self.criterion = lightly.loss.SwaVLoss()

        def training_step(self, batch, index):
            self.prototypes.normalize()
            features = [torch.nn.functional.normalize(self.encoder(x)) for x in views(batch)]
            scores = [self.prototypes(each, self.current_epoch) for each in features]
            with torch.no_grad():
                pairs = zip(self.queues, features, strict=True)
                queued = [queue(each, update=True)[1].T for queue, each in pairs]
                queued = [self.prototypes(each, self.current_epoch) for each in queued]
            return self.criterion(scores, [], queued if self.current_epoch else None)

    seed()
    return of_lightning.fit(job, SwaV())


def classes():
    x = rows().tensors[0]
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), 4, shuffle=True)


def metric_learning(job):
    seed()
    model, data = net(4, 4), classes()
    arcface = metric_losses.ArcFaceLoss(3, 4)
    memory = metric_losses.CrossBatchMemory(metric_losses.ContrastiveLoss(), 4, memory_size=10)
    optimizers = [torch.optim.Adam(each.parameters(), 0.02) for each in (model, arcface)]
    with of_torch.start(job, model, optimizers, memory=memory) as run:
        for _ in run.epochs(3):
            for x, labels in run.batches(data):
                job.tick()
                embeddings = model(x)
                loss = arcface(embeddings, labels) + memory(embeddings, labels)
                loss.backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
                run.iteration_end({"loss": loss})
    return digest([*model.state_dict().values(), arcface.W])


def timm_recipe(job):
    seed()
    model, data = torch.nn.Sequential(torch.nn.Flatten(), net(4, 3)), classes()
    optimizer = timm.optim.create_optimizer_v2(model, "lookahead_adamw", lr=0.02)
    scheduler = timm.scheduler.CosineLRScheduler(optimizer, 3, warmup_t=1, warmup_lr_init=0.01)
    average = timm.utils.ModelEmaV3(model, 0.9, use_warmup=True)
    mix = timm.data.Mixup(0.8, num_classes=3)
    with of_torch.start(job, model, optimizer, scheduler, average=average) as run:
        for epoch in run.epochs(3):
            for x, labels in run.batches(data):
                job.tick()
                x, targets = mix(x.view(-1, 1, 2, 2), labels)
                optimizer.zero_grad()
                (loss := torch.nn.functional.cross_entropy(model(x), targets)).backward()
                optimizer.step()
                average.update(model, step=run.step + 1)
                run.iteration_end({"loss": loss})
            optimizer.sync_lookahead()
            scheduler.step(epoch + 1)
            run.epoch_end({})
    return digest([*model.state_dict().values(), *average.state_dict().values()])


def ema_in_a_callback(job):
    class Average(hf.TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            self.ema = ema_pytorch.EMA(model, beta=0.9, update_after_step=2, update_every=2)

        def on_step_end(self, *_, **__):
            self.ema.update()

    result = of_transformers.train(job, callbacks=[average := Average()])
    return result, digest(average.ema.ema_model.parameters())


def schedule_free(job):
    class Free(of_lightning.Net):
        def configure_optimizers(self):
            return schedulefree.AdamWScheduleFree(self.parameters(), 0.02, warmup_steps=3)

        def on_train_epoch_start(self):
            self.trainer.optimizers[0].train()

        def on_validation_start(self):
            self.trainer.optimizers[0].eval()

    return of_lightning.fit(job, Free())


def adalora(job):
    class Allocate(hf.TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **_):
            model.base_model.update_and_allocate(state.global_step)

    schedule = {"init_r": 4, "target_r": 2, "tinit": 1, "tfinal": 3, "deltaT": 2, "total_step": 12}
    config = peft.AdaLoraConfig(**schedule, task_type="CAUSAL_LM")

    def make():
        return peft.get_peft_model(of_transformers.llama(), config)

    result = of_transformers.train(job, make, callbacks=[Allocate()])
    # PEFT takes the adapter's name out of the keys whenever it saves.
    return result, list(config.rank_pattern.values())


def rloo(job):
    return grpo(job, RLOOTrainer, trl.RLOOConfig)


def differential_privacy(job):
    seed()
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    engine = opacus.PrivacyEngine(accountant="rdp")
    model, optimizer, data = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.05, 0.9),
        data_loader=DataLoader(rows(48), 8),
        noise_multiplier=1.1,
        max_grad_norm=1.0,
    )
    with of_torch.start(job, model, optimizer, engine=engine) as run:
        for _ in run.epochs(3):
            for batch in run.batches(data):
                run.iteration_end(of_torch.learn(job, model, optimizer, batch))
    return digest(model.state_dict().values()), engine.get_epsilon(1e-5)
