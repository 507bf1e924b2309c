"""Fits that are interrupted and started again on the very same objects, as in a notebook.

The launcher runs this file as its `programs`. Each returns the weights of a straight fit, and those
of one that was interrupted twice.
"""

import contextlib

import callbox
from trainers import BATCH, VAL_X, VAL_Y, Job, X, Y, digest, network, rows

PLUGINS = {"backup": {"use": "backup", "every_steps": 3}}


def program(prepare):
    """`prepare(dir, tick)` makes the objects, and returns a function that trains them."""

    def run(dir, _):
        left = []

        def tick():
            if left and left.pop():
                raise KeyboardInterrupt

        straight, fit = prepare(f"{dir}/straight", tick)(), prepare(f"{dir}/interrupted", tick)
        for ticks in 10, 5:
            left[:] = [True, *[False] * (ticks - 1)]
            # Lightning turns an interrupt into an exit.
            with contextlib.suppress(KeyboardInterrupt, SystemExit):
                fit()
            assert not left
        return digest(straight), digest(fit())

    return run


@program
def torch(dir, tick):
    import torch

    model = network(Job())
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    loader = torch.utils.data.DataLoader(rows(X, Y), BATCH, shuffle=True)
    state = callbox.torch.State(model, optimizer, scheduler)

    def fit():
        with callbox.Run(dir, PLUGINS, state) as run:
            for _ in run.epochs(5):
                for batch in run.batches(loader):
                    (model(batch["x"]) - batch["labels"]).square().mean().backward()
                    tick()
                    optimizer.step()
                    optimizer.zero_grad()
                    run.iteration_end()
                scheduler.step()
        return model.parameters()

    return fit


@program
def lightning(dir, tick):
    import lightning.pytorch as pl
    from torch.utils.data import DataLoader

    from trainers.with_lightning import Module

    class Tick(pl.Callback):
        def on_after_backward(self, *_):
            tick()

    module = Module(Job())
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    callbacks = [Tick(), callbox.lightning.Callback(dir, PLUGINS, exclude=["job", "tick"])]
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=5, accumulate_grad_batches=2, callbacks=callbacks, **quiet
    )
    data = DataLoader(rows(X, Y), BATCH // 2, shuffle=True), DataLoader(rows(VAL_X, VAL_Y), 128)
    return lambda: trainer.fit(module, *data) or module.parameters()


@program
def transformers(dir, tick):
    import transformers as hf

    from trainers.with_transformers import Model

    class Tick(hf.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            tick()

    sizes = {"num_train_epochs": 5, "per_device_train_batch_size": BATCH, "learning_rate": 0.02}
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = hf.TrainingArguments(f"{dir}-output", **sizes, **quiet)
    callbacks = [Tick(), callbox.transformers.Callback(dir, PLUGINS, exclude=["tick"])]
    trainer = hf.Trainer(Model(Job()), arguments, train_dataset=rows(X, Y), callbacks=callbacks)
    return lambda: trainer.train() and trainer.model.parameters()


@program
def keras(dir, tick):
    import keras

    class Tick(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            tick()

    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(8), keras.layers.Dropout(0.1), keras.layers.Dense(1)
    model = keras.Sequential([keras.Input([10]), *layers])
    model.compile("adam", "mse")
    backup = {"backup": {"use": "backup"}}
    callbacks = [Tick(), callbox.keras.Callback(dir, backup, exclude=["tick"])]
    return lambda: model.fit(X, Y, BATCH, 5, 0, callbacks) and model.get_weights()
