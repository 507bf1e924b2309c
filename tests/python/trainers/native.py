"""Trains with a file's callbacks, in the sandbox if the job has plugins and else as they are.

`job.options` has the `file`, each callback's settings by its name under `callbacks`, and a `cwd`.
A setting of "a function" stands for one that records its calls, and "the model" for the set-up's
object of that name.
"""

import inspect
import os
import random
import runpy
from pathlib import Path

import numpy

from . import BATCH, VAL_X, VAL_Y, X, Y, digest, network, rows

GRANTS = ["data", "hyperparameters", "metrics", "models", "predict", "weights"]
MORE_GRANTS = ["attributes", "compute", "samples"]
"""For the files named `real_...`. The others show that the grants of 0.2.0 still do."""


def callbacks(job, adapter, **objects):
    file, cwd = job.options["file"], Path(job.options["cwd"])
    cwd.mkdir(exist_ok=True)
    os.chdir(cwd)

    def with_functions(name, settings):
        def record(*arguments):
            with open(cwd / f"{name}.calls", "a") as calls:
                print(arguments, file=calls)

        meant = {"a function": record} | {f"the {key}": each for key, each in objects.items()}
        return {key: meant.get(str(value), value) for key, value in settings.items()}

    chosen = {name: with_functions(name, each) for name, each in job.options["callbacks"].items()}
    if job.plugins:
        sandbox = {"grant": GRANTS + MORE_GRANTS * Path(file).name.startswith("real_")}
        ours = {n: {"use": f"{file}:{n}", "sandbox": sandbox, **each} for n, each in chosen.items()}
        return [adapter(job.dir, {**ours, **job.plugins}, exclude=["job"])]
    defined = runpy.run_path(file)
    takes_env = {name for name in chosen if "env" in inspect.signature(defined[name]).parameters}
    return [defined[n] if n in takes_env else defined[n](**each) for n, each in chosen.items()]


def under_keras(job):
    import keras

    import callbox.keras

    keras.utils.set_random_seed(0)
    layers = [keras.Input([10]), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)]
    model = keras.Sequential(layers, name="small")
    model.compile(keras.optimizers.Adam(0.02), "mse", metrics=["mae"])
    ticker = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: job.tick())
    every = [ticker, *callbacks(job, callbox.keras.Callback)]
    history = model.fit(X, Y, BATCH, job.epochs, 0, every, validation_data=(VAL_X, VAL_Y)).history
    if job.variant == "tests":
        model.evaluate(VAL_X, VAL_Y, 64, 0, callbacks=every)
        model.predict(VAL_X, 64, 0, callbacks=every)
    return {"weights": digest(model.get_weights()), "metrics": sorted(history)}


def under_lightning(job):
    import lightning.pytorch as pl
    import torch
    from torch.nn.functional import mse_loss
    from torch.utils.data import DataLoader, TensorDataset

    import callbox.lightning

    if job.variant == "other name":
        import pytorch_lightning as pl

    class Module(pl.LightningModule):
        def __init__(self, rate=0.02, sizes=(4, 2), api_key="hunter2"):
            super().__init__()
            self.save_hyperparameters()
            self.layers = network(job)
            self.register_buffer("scale", torch.ones(1))

        def forward(self, x):
            return self.layers(x)

        def training_step(self, batch, index):
            job.tick()
            loss = mse_loss(self(batch[0]), batch[1])
            self.log("train_loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch, index):
            loss = mse_loss(self(batch[0]), batch[1])
            self.log("val_loss", loss, sync_dist=True)
            return {"loss": loss, "inputs": batch[0]}

        test_step = validation_step

        def predict_step(self, batch):
            return self(batch[0])

        def on_validation_epoch_end(self):
            self.all_gather(torch.ones(3))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.hparams.rate)

    def loader(x, y, size):
        return DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), size)

    steps = {"accumulate_grad_batches": 2, "val_check_interval": 2, "max_steps": job.epochs * 2 - 1}
    every = callbacks(job, callbox.lightning.Callback)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=job.ranks,
        strategy="ddp" if job.ranks > 1 else "auto",
        callbacks=every,
        logger=False,
        enable_checkpointing=any(isinstance(each, pl.callbacks.Checkpoint) for each in every),
        enable_progress_bar=False,
        enable_model_summary=False,
        max_epochs=job.epochs,
        **(steps if job.variant == "steps" else {}),
    )
    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    module = Module()
    trainer.fit(module, loader(X, Y, BATCH), loader(VAL_X, VAL_Y, 64))
    if job.variant == "tests":
        trainer.test(module, loader(VAL_X, VAL_Y, 64), verbose=False)
        trainer.predict(module, loader(VAL_X, VAL_Y, 64))
    return {"weights": digest(module.parameters())}


def under_transformers(job):
    import torch
    import transformers

    import callbox.transformers

    class Ticker(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            job.tick()

    class Model(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self):
            super().__init__(transformers.PretrainedConfig())
            self.layers = network(job)

        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(self.layers(x), labels)}

    every = [Ticker(), *callbacks(job, callbox.transformers.Callback)]
    by_steps = job.variant == "steps"
    arguments = transformers.TrainingArguments(
        ".",
        num_train_epochs=job.epochs,
        per_device_train_batch_size=BATCH // (2 if by_steps else 1),
        gradient_accumulation_steps=2 if by_steps else 1,
        per_device_eval_batch_size=64,
        learning_rate=0.02,
        eval_strategy="steps" if by_steps else "epoch",
        eval_steps=3,
        logging_steps=2,
        save_steps=7,
        hub_token="hunter2",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    arguments.webhook_url = "a secret address"
    data = {"train_dataset": rows(X, Y), "eval_dataset": rows(VAL_X, VAL_Y)}
    trainer = transformers.Trainer(Model(), arguments, **data, callbacks=every)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    if job.variant == "tests":
        trainer.evaluate()
        trainer.predict(data["eval_dataset"])
    return {"weights": digest(trainer.model.parameters())}


def under_xgboost(job):
    import xgboost

    import callbox.xgboost

    class Ticker(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            job.tick()

    random.seed(1)
    numpy.random.seed(2)
    data = xgboost.DMatrix(X, Y)
    model = xgboost.train(
        {"learning_rate": 0.2, "max_depth": 3, "nthread": 1, "eval_metric": ["mae", "rmse"]},
        data,
        job.epochs,
        evals=[(data, "train"), (xgboost.DMatrix(VAL_X, VAL_Y), "val")],
        verbose_eval=False,
        callbacks=[Ticker(), *callbacks(job, callbox.xgboost.Callback)],
    )
    return {"weights": digest([model.inplace_predict(VAL_X)]), "rounds": model.num_boosted_rounds()}


def under_lightgbm(job):
    import lightgbm

    import callbox.lightgbm

    model = lightgbm.train(
        {"learning_rate": 0.2, "min_child_samples": 8, "n_jobs": 1, "verbose": -1},
        lightgbm.Dataset(X, Y),
        job.epochs,
        valid_sets=[lightgbm.Dataset(VAL_X, VAL_Y)],
        valid_names=["held-out"],
        callbacks=[lambda env: job.tick(), *callbacks(job, callbox.lightgbm.Callback)],
    )
    scores = {name: dict(each) for name, each in model.best_score.items()}
    return {"weights": digest([model.predict(VAL_X)]), "best": [model.best_iteration, scores]}
