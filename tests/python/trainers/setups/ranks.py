"""Jobs whose ranks are not all alike, or whose models are wrapped. Each returns its own weights."""

import io
import os
import time
from datetime import timedelta

import callbox

from .. import BATCH, X, Y, digest, flat, rows
from ..devices import BACKEND, DEVICE, IS_CPU


def layers(seed=0, width=8, device=DEVICE):
    import torch
    from torch import nn

    torch.manual_seed(seed)
    parts = nn.Linear(10, width), nn.BatchNorm1d(width), nn.Linear(width, 10)
    return nn.Sequential(*parts).to(device)


def loop(job, model, learn, epochs=2, **parts):
    """Four batches an epoch, of which each rank has its own."""
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), 0.05, foreach=False)
    state = callbox.torch.State(model, optimizer, **parts)
    data = torch.tensor(X, device=DEVICE)[job.rank :: job.ranks].chunk(4)
    with callbox.Run(job.dir, job.plugins, state, sync_every=1, **job.options) as run:
        for epoch in run.epochs(epochs):
            for batch in run.batches(data):
                job.tick()
                if learn(batch, run.step) is not False:
                    optimizer.step()
                    optimizer.zero_grad()
                run.iteration_end()
            with torch.no_grad():
                model.eval()(data[0])
            model.train()
            run.epoch_end({"val_loss": 1 / (1 + epoch)})
    weights = model.state_dict().values()
    return digest(each.full_tensor() if hasattr(each, "placements") else each for each in weights)


def stage_of(job):
    """With "alike", the stages have the same shapes and even start from the same weights."""
    stage = layers(0, 8 if job.variant == "alike" else 8 + job.rank)
    return stage.append(layers(1)) if job.rank and job.variant != "alike" else stage


def pass_through_stages(job, stage, batch):
    """Leaves the gradients of a pipeline of two stages."""
    import torch
    from torch import distributed

    passed = torch.empty_like(batch)
    if job.rank == 0:
        hidden = stage(batch)
        distributed.send(hidden.detach(), 1)
        distributed.recv(passed, 1)
        hidden.backward(passed)
    else:
        distributed.recv(passed, 0)
        (stage(passed.requires_grad_()) - batch).square().mean().backward()
        distributed.send(passed.grad, 0)


def pipeline(job):
    from torch import distributed

    if job.ranks > 1:
        distributed.init_process_group(BACKEND)
    stage = stage_of(job)
    return loop(job, stage, lambda batch, step: pass_through_stages(job, stage, batch))


def pipeline_under_lightning(job):
    import lightning.pytorch as pl
    import torch

    class Stages(pl.strategies.DDPStrategy):
        def configure_ddp(self):
            """The ranks have no weight in common."""

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.stage, self.automatic_optimization = stage_of(job), False

        def training_step(self, batch):
            job.tick()
            pass_through_stages(job, self.stage, batch["x"])
            self.optimizers().step()
            self.optimizers().zero_grad()
            self.lr_schedulers().step()

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.05 / (1 + job.rank))
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]

    module = train_with_lightning(job, Module(), Stages() if job.ranks > 1 else "auto")
    return digest(module.state_dict().values())


def pipeline_under_transformers(job):
    import torch
    import transformers as hf

    class Stages(hf.Trainer):
        def create_accelerator_and_postprocess(self):
            super().create_accelerator_and_postprocess()
            # The ranks have no weight in common, so there is nothing for DDP to do.
            self.accelerator.prepare_model = lambda model, **_: model

        def training_step(self, model, inputs, *_):
            pass_through_stages(job, model.train(), inputs["x"])
            return torch.zeros((), device=self.args.device)

    stage = stage_of(job)
    train_with_transformers(job, stage, rows(X, Y), Stages, remove_unused_columns=False)
    return digest(stage.state_dict().values())


def own_buffers(job):
    import torch

    torch.distributed.init_process_group(BACKEND)
    model = torch.nn.parallel.DistributedDataParallel(layers(), broadcast_buffers=False)
    return loop(job, model, lambda batch, step: model(batch).square().mean().backward())


def fsdp(job):
    """It accumulates over three batches without syncing, also across the end of an epoch."""
    from torch import distributed
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import init_device_mesh

    distributed.init_process_group(BACKEND)
    model, mesh = layers(), init_device_mesh(DEVICE, (job.ranks,))
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)

    def learn(batch, step):
        model.set_requires_gradient_sync(step % 3 == 2)
        model(batch).square().mean().backward()
        return step % 3 == 2

    return loop(job, model, learn, epochs=3)


def sharded_stages(job):
    import torch
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import init_device_mesh

    torch.distributed.init_process_group(BACKEND)
    mesh = init_device_mesh(DEVICE, (2, 1), mesh_dim_names=("stages", "data"))
    model = fully_shard(layers(seed=job.rank), mesh=mesh["data"])
    return loop(job, model, lambda batch, step: model(batch).square().mean().backward())


def wrapped_parts(job):
    """Returns its outputs on the training rows."""
    import torch

    torch.distributed.init_process_group(BACKEND)
    model = layers()
    model[0] = torch.compile(torch.nn.parallel.DistributedDataParallel(model[0]))
    model[1] = torch.nn.parallel.DistributedDataParallel(model[1])
    model[2] = torch.nn.parallel.DistributedDataParallel(torch.compile(model[2]))
    with torch.compiler.set_stance("force_eager"):
        loop(job, model, lambda batch, step: model(batch).square().mean().backward())
        return flat([model.eval()(torch.tensor(X, device=DEVICE)).detach()])


def compiled_shards(job):
    """Returns its outputs on the training rows."""
    import torch
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import init_device_mesh

    torch.distributed.init_process_group(BACKEND)
    model, mesh = layers(), init_device_mesh(DEVICE, (job.ranks,))
    model[0] = fully_shard(torch.compile(model[0]), mesh=mesh)
    model = torch.compile(fully_shard(model, mesh=mesh))
    with torch.compiler.set_stance("force_eager"):
        loop(job, model, lambda batch, step: model(batch).square().mean().backward())
        return flat([model.eval()(torch.tensor(X, device=DEVICE)).detach()])


def compiled_under_lightning(job):
    """Returns its outputs, and those of the best and the last exported model as they load."""
    import lightning.pytorch as pl
    import peft
    import torch

    def adapted():
        return peft.get_peft_model(layers(device="cpu"), peft.LoraConfig(target_modules=["0"]))

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.compile(adapted())

        def training_step(self, batch):
            job.tick()
            return self.net(batch["x"]).square().mean()

        def on_train_epoch_end(self):
            self.log("val_loss", 1 / (1 + self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.05)

    with torch.compiler.set_stance("force_eager"):
        train_with_lightning(job, torch.compile(module := Module()))
        folder, plain = callbox.read(job.dir), torch.nn.ModuleDict({"net": adapted()})
        best = Module.load_from_checkpoint(folder.best_model / "model.ckpt", "cpu")
        plain.load_state_dict(torch.load(folder.exports[-1] / "model.pt", "cpu"))
        return [flat([m.net.eval()(torch.tensor(X)).detach()]) for m in (module, best, plain)]


def collective_in_forward(job):
    """As a contrastive loss or a layer of experts has."""
    import torch

    torch.distributed.init_process_group(BACKEND)
    inner = layers()
    inner.register_forward_pre_hook(lambda _, inputs: torch.distributed.all_reduce(inputs[0] + 0))
    model = torch.nn.parallel.DistributedDataParallel(inner)
    return loop(job, model, lambda batch, step: model(batch).square().mean().backward())


def slow_leader(job):
    """Here 1 s stands for gloo's default of 30 minutes."""
    from torch import distributed

    distributed.init_process_group(BACKEND, timeout=timedelta(seconds=100))
    distributed.distributed_c10d.default_pg_timeout = timedelta(seconds=1)
    if job.variant == "unreachable":
        os.environ["GLOO_SOCKET_IFNAME"] = "no-such-interface"
    with callbox.Run(job.dir, job.plugins, callbox.torch.State(layers())) as run:
        time.sleep(2 * (job.rank == 0))
        run.epoch_end()


def with_an_expert():
    """The last layer is each rank's own, and DDP leaves it alone."""
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers()

        def forward(self, x, labels):
            return {"loss": (self.layers(x)[:, 0] - labels).square().mean()}

    model = Model()
    return model, ["layers.2.weight", "layers.2.bias"]


def experts_under_lightning(job):
    import lightning.pytorch as pl
    import torch

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, names = with_an_expert()
            self._ddp_params_and_buffers_to_ignore = [f"model.{name}" for name in names]

        def training_step(self, batch):
            job.tick()
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.05)

    return digest(train_with_lightning(job, Module()).parameters())


def train_with_lightning(job, module, strategy="ddp"):
    import lightning.pytorch as pl
    import torch

    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    job.options.setdefault("sync_every", 1)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    where = {"accelerator": DEVICE, "devices": job.ranks, "strategy": strategy}
    callbacks = job.callbacks(callbox.lightning.Callback)
    trainer = pl.Trainer(max_epochs=2, callbacks=callbacks, **where, **quiet)
    trainer.fit(module, torch.utils.data.DataLoader(rows(X, Y), BATCH // 2))
    return module


def train_with_transformers(job, model, data, kind=None, **arguments):
    import transformers as hf

    class Ticks(hf.TrainerCallback):
        def on_step_begin(self, *_, **__):
            job.tick()

    job.options.setdefault("sync_every", 1)
    arguments = hf.TrainingArguments(
        f"output-{job.port}",
        num_train_epochs=2,
        per_device_train_batch_size=BATCH // job.ranks,
        learning_rate=0.01,
        save_strategy="no",
        use_cpu=IS_CPU,
        ddp_backend=BACKEND if job.ranks > 1 else None,
        report_to="none",
        disable_tqdm=True,
        **arguments,
    )
    callbacks = [Ticks(), *job.callbacks(callbox.transformers.Callback)]
    kind = kind or hf.Trainer
    trainer = kind(model, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks)
    trainer.train()
    return trainer


def experts_under_transformers(job):
    model, model._ddp_params_and_buffers_to_ignore = with_an_expert()
    train_with_transformers(job, model, rows(X, Y))
    return digest(model.parameters())


def llama():
    import torch
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 32, "num_hidden_layers": 1}
    return hf.LlamaForCausalLM(hf.LlamaConfig(num_attention_heads=2, **sizes))


def allow_fsdp_on_the_cpu(ranks):
    """accelerate turns it on only for accelerators. All that follows is the real path."""
    import accelerate
    from torch import distributed
    from torch.distributed import fsdp
    from torch.distributed.tensor import init_device_mesh

    distributed.init_process_group(BACKEND)
    state, plugins = accelerate.state.AcceleratorState, []
    make, shard, mesh = state.__init__, fsdp.fully_shard, init_device_mesh(DEVICE, (ranks,))

    def make_with_fsdp(self, *arguments, **keywords):
        make(self, *arguments, **keywords)
        plugins.extend(filter(None, [keywords.get("fsdp_plugin")]))
        if plugins:
            self.distributed_type, self.fsdp_plugin = accelerate.DistributedType.FSDP, plugins[0]

    state.__init__ = make_with_fsdp
    fsdp.fully_shard = lambda module, **options: shard(module, **{**options, "mesh": mesh})


def compiled_llama(job):
    """Returns its outputs, and those of the best and the last exported model as they load."""
    import peft
    import torch
    import transformers as hf

    def logits(model):
        return flat([model.cpu().eval()(texts[:2]).logits.detach()])

    def load(folder):
        if "lora" in job.variant:
            return peft.PeftModel.from_pretrained(llama(), folder)
        return hf.LlamaForCausalLM.from_pretrained(folder)

    model, arguments = llama(), {}
    texts = torch.randint(32, (128, 6))
    if "lora" in job.variant:
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "up_proj"]))
    if "fsdp" in job.variant:
        if IS_CPU:
            allow_fsdp_on_the_cpu(job.ranks)
        arguments = {"fsdp": True, "torch_compile": True, "torch_compile_backend": "eager"}
    else:
        blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        blocks[0] = torch.compile(blocks[0])
    data = [{"input_ids": text, "labels": text} for text in texts]
    # The model is wrapped as ever, but is not traced, which would take a minute.
    with torch.compiler.set_stance("force_eager"):
        train_with_transformers(job, model, data, eval_strategy="epoch", **arguments)
        folder = callbox.read(job.dir)
        loaded = [logits(load(each)) for each in (folder.best_model, folder.exports[-1])]
        if "fsdp" not in job.variant:
            return [logits(model), *loaded]
    trained = {name: each.full_tensor() for name, each in model.named_parameters()}
    plain = llama()
    if "lora" in job.variant:
        plain = peft.get_peft_model(plain, peft.LoraConfig(target_modules=["q_proj", "up_proj"]))
    plain.load_state_dict({n.replace("_orig_mod.", ""): each for n, each in trained.items()})
    return [logits(plain), *loaded]


def mixed_precision_under_lightning(job):
    """Returns what the model gives in validation, where Lightning has autocast on."""
    import lightning.pytorch as pl
    import torch

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = layers()

        def forward(self, x):
            return self.layers(x)

        def training_step(self, batch):
            return self(batch["x"]).square().mean()

        def validation_step(self, batch):
            self.seen = self(batch["x"]).float().tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    callbacks, module = job.callbacks(callbox.lightning.Callback), Module()
    loader = torch.utils.data.DataLoader(rows(X[:4], Y[:4]), 4)
    options = {"accelerator": DEVICE, "precision": "bf16-mixed", **quiet}
    trainer = pl.Trainer(max_epochs=1, callbacks=callbacks, **options)
    trainer.fit(module, loader, loader)
    return module.seen


def mixed_precision(job):
    """Returns what the model gives under the loop's autocast."""
    import torch

    model, x = layers(), torch.tensor(X[:4], device=DEVICE)
    job.options["validation_data"] = X[:4], Y[:4]

    def learn(batch, step):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(batch).square().mean()
        loss.backward()

    loop(job, model, learn)
    torch.save(model, io.BytesIO())  # No hook is left on it.
    with torch.autocast(DEVICE, torch.bfloat16):
        return model.eval()(x).float().tolist()


def mixed_precision_under_transformers(job):
    """Returns what the Trainer itself predicts."""
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers()

        def forward(self, x, labels):
            logits = self.layers(x)
            return {"loss": (logits[:, 0] - labels).square().mean(), "logits": logits}

    data = rows(X[:4], Y[:4])
    predictions = train_with_transformers(job, Model(), data, bf16=True).predict(data).predictions
    return predictions.tolist()


def slow_steps(job):
    """Ten of them take longer than the grace."""
    import torch

    import callbox.torch

    torch.distributed.init_process_group(BACKEND)
    state = callbox.torch.State(torch.nn.Linear(2, 2))
    with callbox.Run(job.dir, job.plugins, state, **job.options) as run:
        for _ in run.steps(30):
            job.tick()
            time.sleep(0.6)
