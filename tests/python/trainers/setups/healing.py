"""Twelve batches in their order under each framework, of which the sixth has NaN labels.

A job without plugins leaves out the fifth and the sixth, as a rollback to step 4 does.
"""

import numpy

from .. import X, Y, flat

SIZE = 8


def data(job):
    x, y = (each[: 12 * SIZE].reshape(12, SIZE, -1).copy() for each in (X, Y))
    y[5] = numpy.nan
    if not job.plugins:
        x, y = numpy.delete(x, [4, 5], 0), numpy.delete(y, [4, 5], 0)
    return x.reshape(-1, 10), y.reshape(-1, 1)


def rate_factor(job, step):
    """A schedule that goes on through a rollback."""
    return 0.9 ** (step if job.plugins or step < 4 else step + 2)


def torch_parts(job):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(10, 1)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(job, step))
    rows = [{"x": x, "labels": y} for x, y in zip(*data(job), strict=True)]
    return model, optimizer, scheduler, rows


def torch(job):
    import torch

    import callbox.torch

    model, optimizer, scheduler, rows = torch_parts(job)
    trained = model
    if job.ranks > 1:
        torch.distributed.init_process_group("gloo")
        trained = torch.nn.parallel.DistributedDataParallel(model)
    loader = torch.utils.data.DataLoader(rows[job.rank :: job.ranks], SIZE // job.ranks)
    state = callbox.torch.State(trained, optimizer, scheduler)
    with callbox.Run(job.dir, job.plugins or {}, state, **job.options) as run:
        for _ in run.epochs(1):
            for batch in run.batches(loader):
                job.tick()
                optimizer.zero_grad()
                loss = torch.nn.functional.mse_loss(trained(batch["x"]), batch["labels"])
                loss.backward()
                optimizer.step()
                scheduler.step()
                run.iteration_end({"loss": loss})
    return flat(model.state_dict().values())


def lightning(job):
    import lightning
    import torch

    import callbox.lightning

    model, optimizer, scheduler, rows = torch_parts(job)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            job.tick()
            return torch.nn.functional.mse_loss(self.model(batch["x"]), batch["labels"])

        def configure_optimizers(self):
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    callbacks = job.callbacks(callbox.lightning.Callback)
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=callbacks, **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(rows, SIZE))
    return flat(model.state_dict().values())


def transformers(job):
    import torch
    import transformers

    import callbox.transformers

    model, optimizer, scheduler, rows = torch_parts(job)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x, labels):
            job.tick()
            return {"loss": torch.nn.functional.mse_loss(self.model(x), labels)}

    class InOrder(transformers.Trainer):
        def _get_train_sampler(self, *_):
            return torch.utils.data.SequentialSampler(rows)

    arguments = transformers.TrainingArguments(
        f"{job.dir}-trainer",
        num_train_epochs=1,
        per_device_train_batch_size=SIZE,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    callbacks, optimizers = job.callbacks(callbox.transformers.Callback), (optimizer, scheduler)
    InOrder(
        Model(), arguments, train_dataset=rows, callbacks=callbacks, optimizers=optimizers
    ).train()
    return flat(model.state_dict().values())


def keras(job):
    import keras

    import callbox.keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([10]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse")

    class Schedule(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            job.tick()
            self.model.optimizer.learning_rate.assign(0.02 * rate_factor(job, batch))

    callbacks = [Schedule(), *job.callbacks(callbox.keras.Callback)]
    model.fit(*data(job), SIZE, 1, 0, callbacks, shuffle=False)
    return flat(model.get_weights())
