"""One classifier under each framework, for plugins that ask about the model.

Each returns its `predictions` on the validation data, its `weights` and the framework's `history`.
The variant "frozen" starts with a frozen encoder. "sgd" and "clipped" use plain gradient descent,
and the second clips the gradients. "spike" has one step with a huge gradient.
"""

import os

import numpy

import callbox

from .. import BATCH, VAL_X, VAL_Y, X, Y, digest, rows

LABELS, VAL_LABELS = (Y > 0).astype("int64"), (VAL_Y > 0).astype("int64")
RATE = 0.05
CLIP = 1e-3
SPIKE_AT = 11


def train(framework, job):
    study = None
    if job.plugins and "prune" in job.plugins:
        import optuna

        study = optuna.create_study(
            pruner=optuna.pruners.ThresholdPruner(lower=1, n_warmup_steps=4)
        )
        job.plugins["prune"]["trial"] = callbox.expose(study.ask(), "report", "should_prune")
    predictions, weights, history = globals()[f"with_{framework}"](job)
    return {
        "predictions": numpy.asarray(predictions).tolist(),
        "weights": {name: digest([each]) for name, each in weights.items()},
        "history": history,
        "reported": study and study.trials[0].intermediate_values,
    }


def network(job):
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            layers = nn.Linear(10, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1)
            self.encoder, self.head = nn.Sequential(*layers), nn.Linear(8, 2)
            if job.variant == "spike":
                self.head.bias.register_hook(lambda g: g + 100 * (job.ticks == SPIKE_AT))
            self.encoder.requires_grad_(job.variant != "frozen")

        def forward(self, x):
            return self.head(self.encoder(x))

    torch.manual_seed(0)
    return Network()


def optimizer_of(job, model):
    import torch

    kind = torch.optim.SGD if job.variant in ("sgd", "clipped") else torch.optim.AdamW
    return kind([weight for weight in model.parameters() if weight.requires_grad], RATE)


def loader(x, labels, **options):
    import torch

    data = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(labels))
    return torch.utils.data.DataLoader(data, BATCH, **options)


def outcome(model, history):
    import torch

    return model.eval()(torch.tensor(VAL_X)).detach(), model.state_dict(), history


def with_torch(job):
    from torch.nn.functional import cross_entropy

    model = network(job)
    optimizer, data = optimizer_of(job, model), loader(X, LABELS, shuffle=True)
    state, validation = callbox.torch.State(model, optimizer), loader(VAL_X, VAL_LABELS)
    with callbox.Run(job.dir, job.plugins, state, validation_data=validation) as run:
        for _ in run.epochs(job.epochs):
            for x, labels in run.batches(data):
                job.tick()
                loss = cross_entropy(model(x), labels)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                run.iteration_end({"loss": loss})
            run.epoch_end()
    return outcome(model, None)


def with_lightning(job):
    import lightning.pytorch as pl
    from torch.nn.functional import cross_entropy

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            parts = network(job)
            self.encoder, self.head = parts.encoder, parts.head

        def forward(self, x):
            return self.head(self.encoder(x))

        def training_step(self, batch):
            job.tick()
            return cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val_loss", cross_entropy(self(batch[0]), batch[1]), sync_dist=True)

        def configure_optimizers(self):
            return optimizer_of(job, self)

    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=job.ranks,
        strategy="ddp" if job.ranks > 1 else "auto",
        max_epochs=job.epochs,
        gradient_clip_val=CLIP if job.variant == "clipped" else None,
        callbacks=job.callbacks(callbox.lightning.Callback),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module = Module()
    trainer.fit(module, loader(X, LABELS, shuffle=True), loader(VAL_X, VAL_LABELS))
    return outcome(module, {name: [v.item()] for name, v in trainer.callback_metrics.items()})


def with_transformers(job):
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            parts = network(job)
            self.encoder, self.head = parts.encoder, parts.head

        def forward(self, x, labels=None):
            logits = self.head(self.encoder(x))
            if labels is None:
                return logits
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    arguments = TrainingArguments(
        f"output-{job.port}",
        num_train_epochs=job.epochs,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        optim="sgd" if job.variant in ("sgd", "clipped") else "adamw_torch",
        learning_rate=RATE,
        weight_decay=0 if job.variant in ("sgd", "clipped") else 0.1,
        max_grad_norm={"sgd": 0, "clipped": CLIP}.get(job.variant, 1),
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=True,
        ddp_backend="gloo" if job.ranks > 1 else None,
        report_to="none",
        disable_tqdm=True,
    )

    class Ticking(Trainer):
        def training_step(self, *arguments, **keywords):
            job.tick()
            return super().training_step(*arguments, **keywords)

    data = {"train_dataset": rows(X, LABELS), "eval_dataset": rows(VAL_X, VAL_LABELS)}
    callbacks = job.callbacks(callbox.transformers.Callback)
    trainer = Ticking(Model(), arguments, **data, callbacks=callbacks)
    trainer.train()
    history = {}
    for logs in trainer.state.log_history:
        for name in (name for name in logs if "f1" in name or "sum" in name):
            history.setdefault(name, []).append(logs[name])
    return outcome(trainer.model, history)


def with_keras(job):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    hidden = layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.1)
    encoder = keras.Sequential(hidden, name="encoder")
    inputs = keras.Input([10])
    model = keras.Model(inputs, layers.Dense(2, name="head")(encoder(inputs)))
    encoder.trainable = job.variant != "frozen"
    clipping = {"global_clipnorm": CLIP} if job.variant == "clipped" else {}
    kind = keras.optimizers.SGD if job.variant in ("sgd", "clipped") else keras.optimizers.AdamW
    model.compile(kind(RATE, **clipping), keras.losses.SparseCategoricalCrossentropy(True))
    tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: job.tick())
    callbacks = [tick, *job.callbacks(callbox.keras.Callback)]
    validation = VAL_X, VAL_LABELS
    fit = model.fit(X, LABELS, BATCH, job.epochs, 0, callbacks, validation_data=validation)
    weights = {weight.path: weight.numpy() for weight in model.weights}
    return model.predict(VAL_X, verbose=0), weights, fit.history


def with_xgboost(job):
    import xgboost

    class Tick(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_):
            job.tick()

    history, validation = {}, xgboost.DMatrix(VAL_X, VAL_LABELS)
    model = xgboost.train(
        {"objective": "binary:logistic", "max_depth": 2, "nthread": 1},
        xgboost.DMatrix(X, LABELS),
        job.epochs,
        evals=[(validation, "val")],
        evals_result=history,
        verbose_eval=False,
        callbacks=[Tick(), *job.callbacks(callbox.xgboost.Callback)],
    )
    return model.predict(validation), {}, history.get("plugins", {})


def with_lightgbm(job):
    import lightgbm

    history = {}
    callbacks = [lambda _: job.tick(), lightgbm.record_evaluation(history)]
    model = lightgbm.train(
        {"objective": "binary", "min_child_samples": 8, "n_jobs": 1, "verbose": -1},
        lightgbm.Dataset(X, LABELS),
        job.epochs,
        valid_sets=[lightgbm.Dataset(VAL_X, VAL_LABELS)],
        callbacks=[*callbacks, *job.callbacks(callbox.lightgbm.Callback)],
    )
    return model.predict(VAL_X), {}, history.get("plugins", {})
