"""The programs that wrote the runs beside this file, under callbox 0.2.0. Do not change them.

`<name>/finished` is a call that ran to its end, and `<name>/killed` one in which `tick` sent
SIGKILL. Each program returns its final model as numbers.

The data comes from whole numbers, so it is the same on every CPU. The validation labels are half
the training labels, so the validation loss falls and then rises by margins that no rounding closes.
"""

import numpy

_rows = numpy.arange(32)[:, None] * [3, 5, 7] % [11, 13, 17]
X = (_rows / 4 - 1.5).astype("float32")
Y = X[:, 0] - X[:, 1] + X[:, 2]
VAL_Y = Y / 2
BATCH, EPOCHS = 8, 30

PLUGINS = {
    "stop": {"use": "early-stop", "patience": 4, "restore_best": True},
    "plateau": {"use": "plateau", "patience": 2, "factor": 0.5},
    "backup": {"use": "backup", "every": 1, "max_to_keep": 1},
    "log": {"use": "log", "file": "metrics.csv", "print": False},
}
BY_STEP = {**PLUGINS, "backup": {**PLUGINS["backup"], "every_steps": 2}}
WITH_MODELS = {**PLUGINS, "export": {"use": "export", "max_to_keep": 1}}
# A killed run still has its lease, for which the next machine waits this long.
OPTIONS = {"takeover": "300ms"}


def _numbers(arrays):
    return numpy.concatenate([numpy.ravel(each) for each in arrays]).tolist()


def _network():
    import torch
    from torch import nn

    torch.manual_seed(0)
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 1), nn.Flatten(0))


def _examples(labels):
    return [{"x": x, "labels": label} for x, label in zip(X, labels, strict=True)]


def keras(dir, tick):
    import keras

    import callbox.keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([3]), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01, 0.5, use_ema=True, ema_momentum=0.5), "mse")
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: tick()),
        keras.callbacks.SwapEMAWeights(),
        keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True),
        callbox.keras.Callback(dir, PLUGINS, **OPTIONS),
    ]
    model.fit(X, Y, BATCH, EPOCHS, 0, callbacks, validation_data=(X, VAL_Y))
    return _numbers(model.get_weights())


def lightning(dir, tick):
    import lightning.pytorch as pl
    import torch
    from torch.nn.functional import mse_loss
    from torch.utils.data import DataLoader

    import callbox.lightning

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = _network()

        def training_step(self, batch, index):
            tick()
            loss = mse_loss(self.layers(batch["x"]), batch["labels"])
            self.log("train_loss", loss, on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch, index):
            self.log("val_loss", mse_loss(self.layers(batch["x"]), batch["labels"]))

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.01, 0.5)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)]

    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        callbacks=[callbox.lightning.Callback(dir, BY_STEP, **OPTIONS)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module = Module()
    loaders = DataLoader(_examples(Y), BATCH, shuffle=True), DataLoader(_examples(VAL_Y), 32)
    trainer.fit(module, *loaders)
    return _numbers(module.state_dict().values())


def transformers(dir, tick):
    import torch
    from torch.nn.functional import mse_loss
    from transformers import Trainer, TrainerCallback, TrainingArguments

    import callbox.transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = _network()

        def forward(self, x, labels):
            return {"loss": mse_loss(self.layers(x), labels)}

    class Tick(TrainerCallback):
        def on_step_begin(self, *_, **__):
            tick()

    arguments = TrainingArguments(
        "output",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=32,
        learning_rate=0.04,
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    callbacks = [Tick(), callbox.transformers.Callback(dir, BY_STEP, **OPTIONS)]
    data = {"train_dataset": _examples(Y), "eval_dataset": _examples(VAL_Y)}
    trainer = Trainer(Model(), arguments, **data, callbacks=callbacks)
    trainer.train()
    return _numbers(trainer.model.state_dict().values())


def torch(dir, tick):
    import torch
    from torch.nn.functional import mse_loss
    from torch.utils.data import DataLoader

    import callbox.torch

    model = _network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)
    noise = torch.Generator().manual_seed(1)
    loader = DataLoader(_examples(Y), BATCH, shuffle=True)
    state = callbox.torch.State(model, optimizer, scheduler, noise=noise)
    with callbox.Run(dir, BY_STEP, state, **OPTIONS) as run:
        for _ in run.epochs(EPOCHS):
            for batch in run.batches(loader):
                tick()
                labels = batch["labels"] + torch.rand(BATCH, generator=noise) - 0.5
                optimizer.zero_grad()
                loss = mse_loss(model.train()(batch["x"]), labels)
                loss.backward()
                optimizer.step()
                run.iteration_end({"loss": loss})
            scheduler.step()
            run.epoch_end(
                {"val_loss": mse_loss(model.eval()(torch.tensor(X)), torch.tensor(VAL_Y))}
            )
    return _numbers(model.state_dict().values())


def xgboost(dir, tick):
    import xgboost

    import callbox.xgboost

    class Tick(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_):
            tick()

    model = xgboost.train(
        {"learning_rate": 0.25, "max_depth": 2, "nthread": 1},
        xgboost.DMatrix(X, Y),
        EPOCHS,
        evals=[(xgboost.DMatrix(X, VAL_Y), "val")],
        verbose_eval=False,
        callbacks=[Tick(), callbox.xgboost.Callback(dir, WITH_MODELS, **OPTIONS)],
    )
    return _numbers([model.inplace_predict(X)])


def lightgbm(dir, tick):
    import lightgbm

    import callbox.lightgbm

    params = {"learning_rate": 0.25, "num_leaves": 4, "min_child_samples": 2, "n_jobs": 1}
    model = lightgbm.train(
        {**params, "verbose": -1},
        lightgbm.Dataset(X, Y),
        EPOCHS,
        valid_sets=[lightgbm.Dataset(X.copy(), VAL_Y)],
        callbacks=[lambda _: tick(), callbox.lightgbm.Callback(dir, WITH_MODELS, **OPTIONS)],
    )
    return _numbers([model.predict(X)])
