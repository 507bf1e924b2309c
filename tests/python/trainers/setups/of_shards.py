"""Sharded training. A job's variant names how, and each returns the final weights.

The ranks share out each batch, so any number of them trains the same model, to rounding. That is
not so with the word "noisy", which adds dropout and batch norm.
"""

import itertools
import os
import signal
import time

import lightning.pytorch as pl
import torch
import transformers as hf
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

import abilities
import callbox.lightning
import callbox.torch
import callbox.transformers

from .. import VAL_X, VAL_Y, X, Y, flat, rows
from ..devices import BACKEND, DEVICE, IS_CPU, on_device

ROWS, BATCH = 96, 24
LOSSES = [5, 3, 4, 4.5, 4.7, 4.8]
"""The validation loss of each epoch, so that the best is an early one."""


def network(job):
    torch.manual_seed(0)
    noise = [nn.BatchNorm1d(job.width), nn.Dropout(0.2)] if "noisy" in job.variant else []
    layers = nn.Linear(10, job.width), nn.Tanh(), nn.Linear(job.width, job.width), *noise
    return nn.Sequential(*layers, nn.Linear(job.width, 1))


def shard(job, layers, mesh):
    if "tp" in job.variant:
        parallelize_module(layers, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if "fsdp" in job.variant:
        fully_shard(layers[0], mesh=mesh)
        fully_shard(layers, mesh=mesh)


def optimizer_for(job, model):
    if "zero" in job.variant:
        return ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01)
    return torch.optim.AdamW(model.parameters(), 0.01, foreach=False)


def whole(model):
    options = StateDictOptions(full_state_dict=True)
    weights = flat(each.detach() for each in get_model_state_dict(model, options=options).values())
    # More would not fit in the launcher's pipe.
    return weights[:5000]


def die_in_a_write(job):
    """The last rank is killed inside the write of checkpoint `die_in`, of which there is one every
    two steps, once training has gone a step further."""
    save, numbers = distributed.checkpoint.save, itertools.count(1)

    def save_and_die(tensors, storage_writer, **options):
        is_checkpoint = storage_writer.path.name == "trainer"
        if is_checkpoint and next(numbers) == job.die_in and job.rank == job.ranks - 1:
            while job.ticks <= 2 * job.die_in:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGKILL)
        save(tensors, storage_writer=storage_writer, **options)

    if job.die_in is not None:
        distributed.checkpoint.save = save_and_die


def join(job):
    job.options["sync_every"] = 1
    die_in_a_write(job)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(job.port))
    os.environ.update(RANK=str(job.rank), LOCAL_RANK=str(job.rank), WORLD_SIZE=str(job.ranks))
    os.environ.update(LOCAL_WORLD_SIZE=str(job.ranks), GROUP_RANK="0", TORCHELASTIC_RUN_ID="test")


def loop(job):
    join(job)
    model = layers = network(job).to(DEVICE)
    if "plain" not in job.variant:
        distributed.init_process_group(BACKEND)
        shard(job, layers, init_device_mesh(DEVICE, (job.ranks,)))
    if "zero" in job.variant:
        model = nn.parallel.DistributedDataParallel(layers)
    torch.manual_seed(job.rank)
    optimizer = optimizer_for(job, model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    mine = slice(None) if "tp" in job.variant else slice(job.rank, None, job.ranks)
    batches = [each.split(BATCH) for each in on_device(*map(torch.tensor, (X[:ROWS], Y[:ROWS])))]
    state = callbox.torch.State(model, optimizer, scheduler)
    with callbox.Run(job.dir, job.plugins, state, **job.options) as run:
        for epoch in run.epochs(job.epochs):
            for x, y in run.batches(list(zip(*batches, strict=True))):
                job.tick()
                optimizer.zero_grad()
                loss = mse_loss(model.train()(x[mine])[:, 0], y[mine])
                loss.backward()
                optimizer.step()
                run.iteration_end({"loss": loss})
            scheduler.step()
            with torch.no_grad():
                layers.eval()(torch.tensor(VAL_X, device=DEVICE))
            run.epoch_end({"val_loss": LOSSES[epoch]})
    # torch refuses to move a shard, or its gradient, to which anything has a weak reference.
    return whole(layers.to(DEVICE))


class Module(pl.LightningModule):
    def __init__(self, job):
        super().__init__()
        self.job, self.layers = job, network(job)

    def configure_model(self):
        if self.device_mesh is not None:
            name = "tensor_parallel" if "tp" in self.job.variant else "data_parallel"
            shard(self.job, self.layers, self.device_mesh[name])

    def training_step(self, batch, index):
        self.job.tick()
        loss = mse_loss(self.layers(batch["x"])[:, 0], batch["labels"])
        # Whoever reads this first after an epoch reduces it over the ranks.
        self.log("train_loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.layers(batch["x"])
        self.log("val_loss", LOSSES[self.current_epoch])

    def configure_optimizers(self):
        optimizer = optimizer_for(self.job, self)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


class Accumulating(Module):
    """It steps at every third batch, and until then has FSDP2 sync nothing, also across epochs."""

    def __init__(self, job):
        super().__init__(job)
        self.automatic_optimization, self.batches = False, 0

    def training_step(self, batch, index):
        self.batches += 1
        self.layers.set_requires_gradient_sync(self.batches % 3 == 0)
        self.manual_backward(super().training_step(batch, index))
        if self.batches % 3 == 0:
            self.optimizers().step()
            self.optimizers().zero_grad()


def lightning(job):
    join(job)
    strategy = "ddp" if "zero" in job.variant else "auto"
    if "fsdp" in job.variant or "tp" in job.variant:
        sizes = (1, job.ranks) if "tp" in job.variant else (job.ranks, 1)
        strategy = pl.strategies.ModelParallelStrategy(*sizes)
    trainer = pl.Trainer(
        accelerator=DEVICE,
        devices=job.ranks,
        strategy=strategy,
        max_epochs=job.epochs,
        callbacks=job.callbacks(callbox.lightning.Callback),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    size = BATCH if "tp" in job.variant else BATCH // job.ranks
    module = (Accumulating if "accumulating" in job.variant else Module)(job)
    data = rows(X[:ROWS], Y[:ROWS])
    sampler = range(ROWS) if "tp" in job.variant else range(job.rank, ROWS, job.ranks)
    trainer._accelerator_connector.use_distributed_sampler = False
    trainer.fit(
        module, DataLoader(data, size, sampler=sampler), DataLoader(rows(VAL_X, VAL_Y), 128)
    )
    return whole(module.layers.to(DEVICE))


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 32, "num_hidden_layers": 1}
    return hf.LlamaForCausalLM(hf.LlamaConfig(num_attention_heads=2, **sizes))


def transformers(job):
    """The Trainer turns its `fsdp` argument off on a CPU, but takes a model that comes sharded."""

    class Ticks(hf.TrainerCallback):
        def on_step_begin(self, *_, **__):
            job.tick()

    class Scripted(hf.Trainer):
        def evaluate(self, *_, **__):
            metrics = {"eval_loss": LOSSES[round(self.state.epoch) - 1]}
            self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
            return metrics

    os.environ["RANK"] = "0"  # No other rank would write it.
    llama().save_pretrained(base := f"base-{os.getpid()}")
    join(job)
    distributed.init_process_group(BACKEND)
    layout = hf.distributed.DistributedConfig(fsdp_size=job.ranks)
    model = hf.LlamaForCausalLM.from_pretrained(base, distributed_config=layout)
    arguments = hf.TrainingArguments(
        f"output-{job.port}",
        num_train_epochs=job.epochs,
        per_device_train_batch_size=BATCH // job.ranks,
        gradient_accumulation_steps=3 if "accumulating" in job.variant else 1,
        learning_rate=0.01,
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=IS_CPU,
        ddp_backend=BACKEND,
        report_to="none",
        disable_tqdm=True,
    )
    texts = torch.randint(32, (ROWS, 6), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": text, "labels": text} for text in texts]
    callbacks = [Ticks(), *job.callbacks(callbox.transformers.Callback)]
    Scripted(model, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks).train()
    return whole(model)


def with_every_ability(job):
    """The variant's first word names the set-up."""
    setup, facts = job.variant.split()[0], "device parameter_names hyperparameters.param_groups"
    facts = [*facts.split(), "trainer.callback_metrics", "trainer.logged_metrics"]
    lightning_facts, trainer_facts = callbox.lightning._facts, callbox.transformers._facts
    for owner, names in {
        "trainer": lightning_facts._TRAINER,
        "pl_module": lightning_facts._MODULE,
        "state": f"{trainer_facts._STATE} log_history last_log",
        "control": trainer_facts._CONTROL,
        "args": "device world_size train_batch_size",
    }.items():
        facts += [f"{owner}.{name}" for name in names.split()]
    events = [] if setup == "loop" else getattr(callbox, setup)._relay.HOOKS
    job.plugins |= abilities.plugins([f"{setup}.{name}" for name in events], facts)
    return globals()[setup](job)


def under_fsdp1(job):
    class FullyShardedDataParallel(nn.Sequential):
        """The real one needs a GPU."""

    with callbox.Run(
        job.dir, job.plugins, callbox.torch.State(FullyShardedDataParallel(network(job)))
    ) as run:
        return list(run.steps(2))
