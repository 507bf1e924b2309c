"""As `native`, in scripts that have loggers, data sets and adapters for their callbacks to use.

Each result has what was logged, read back with the tracker's own library.
"""

import os
import re
import sys
import zlib
from pathlib import Path

from . import BATCH, VAL_X, VAL_Y, X, Y, digest, network
from .native import callbacks


def events(job, cwd):
    """The values in every event file, by its folder, tag and step. The files are removed, since
    their names hold the time."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    found = {}
    for top in [cwd, *(Path(job.dir, name) for name in job.options["callbacks"])]:
        for file in sorted(top.rglob("*tfevents*")):
            for event in LegacyEventFileLoader(str(file)).Load():
                for value in event.summary.value:
                    name = f"{file.parent.relative_to(top)} {value.tag} {event.step}"
                    value.ClearField("metadata")
                    found[name] = zlib.crc32(value.SerializeToString())
            file.unlink()
    return found


def keras_with_tools(job):
    import keras
    import tensorflow as tf

    import callbox.keras

    cwd = Path(job.options["cwd"])
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([10]), keras.layers.Dense(8), keras.layers.Dense(1)])
    weight = keras.Variable(1.0, trainable=False)
    penalty = tf.Variable(0.0, trainable=False)

    def loss(truth, guess):
        return weight * keras.losses.mean_squared_error(truth, guess) + penalty * guess[:, 0] ** 2

    model.compile(keras.optimizers.Adam(0.02), loss)
    held_out = tf.data.Dataset.from_tensor_slices((VAL_X, VAL_Y)).batch(64)
    writer = tf.summary.create_file_writer(str(cwd / "given"))
    default = tf.summary.create_file_writer(str(cwd / "default"))
    default.set_as_default()
    objects = {"weight": weight, "penalty": penalty, "data": held_out, "writer": writer}
    ticker = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: [default.flush(), job.tick()])
    every = [ticker, *callbacks(job, callbox.keras.Callback, **objects)]
    history = model.fit(X, Y, BATCH, job.epochs, 0, every, validation_data=held_out).history
    default.close(), writer.close()
    numbers = [*history["learning_rate"], float(weight), float(penalty)]
    return {"weights": digest(model.get_weights()), "numbers": numbers, "events": events(job, cwd)}


def lightning_with_tools(job):
    import lightning.pytorch as pl
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    import callbox.lightning

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = network(job)

        def training_step(self, batch, index):
            job.tick()
            if job.variant == "fails" and self.global_step == 5:
                raise FloatingPointError("the loss has diverged")
            loss = torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])
            self.log("loss", loss, prog_bar=True)
            return loss

        def validation_step(self, batch, index):
            self.log("val_loss", (self.layers(batch[0]) - batch[1]).abs().mean())

        def on_train_epoch_start(self):
            # A kill must not lose what came before the checkpoint.
            self.logger.experiment.flush()

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.02)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    cwd = Path(job.options["cwd"])
    every = callbacks(job, callbox.lightning.Callback)
    outside = cwd.parent / "trackers"
    loggers = [pl.loggers.TensorBoardLogger(cwd, version=0, default_hp_metric=False, max_queue=1)]
    if job.variant == "trackers":
        outside.mkdir()
        os.environ.update(WANDB_CACHE_DIR=str(outside), WANDB_DATA_DIR=str(outside))
        os.environ.update(WANDB_CONFIG_DIR=str(outside), MLFLOW_DISABLE_TELEMETRY="true")
        store = {"tracking_uri": f"sqlite:///{outside}/m.db", "artifact_location": str(outside)}
        loggers += [
            pl.loggers.WandbLogger(save_dir=outside, offline=True),
            pl.loggers.MLFlowLogger(**store),
        ]
    trainer = pl.Trainer(
        accelerator="cpu",
        callbacks=every,
        logger=loggers,
        log_every_n_steps=2,
        enable_checkpointing=False,
        enable_progress_bar=any(isinstance(each, pl.callbacks.ProgressBar) for each in every),
        enable_model_summary=False,
        max_epochs=job.epochs,
    )
    module, data = Module(), TensorDataset(torch.tensor(X), torch.tensor(Y))
    try:
        trainer.fit(module, DataLoader(data, BATCH), DataLoader(data, 64))
    except FloatingPointError:
        return None
    result = {"weights": digest(module.parameters()), "events": events(job, cwd)}
    return result | (_tracked(*loggers[1:], outside) if loggers[1:] else {})


def _tracked(wandb, mlflow, folder):
    summary = dict(wandb.experiment.summary)
    wandb.experiment.finish()
    history = mlflow.experiment.get_metric_history(mlflow.run_id, "spread")
    files = (
        each for each in folder.rglob("*") if each.suffix == ".png" or "table" in each.suffixes[:1]
    )
    return {
        "wandb": {
            name: each for name, each in summary.items() if name.startswith(("spread", "best"))
        },
        "mlflow": [[each.step, each.value] for each in history],
        "files": sorted(
            {f"{re.split('[_.]', it.name)[0]} {zlib.crc32(it.read_bytes())}" for it in files}
        ),
    }


def adapted_trainer(folder, **arguments):
    """A Trainer of a tiny language model with LoRA, and its tokenizer."""
    # PEFT would import this, which looks for kernels on the Hub.
    sys.modules.setdefault("bitsandbytes", None)
    import datasets
    import peft
    import tokenizers
    import torch
    import transformers

    vocabulary = {word: at for at, word in enumerate(["<pad>", *"abcdefg"])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    torch.manual_seed(0)
    sizes = {"vocab_size": 8, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    adapter = peft.LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), adapter)
    ids = torch.randint(1, 8, (48, 6)).tolist()
    text = [tokenizer.decode(each[:2]) for each in ids]
    rows = datasets.Dataset.from_dict({"input_ids": ids, "labels": ids, "text": text})
    train, held_out = rows.select(range(32)), rows.select(range(32, 48))
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, **quiet, **arguments)
    collate = transformers.default_data_collator
    trainer = transformers.Trainer(model, arguments, collate, train, held_out)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer, tokenizer


def transformers_with_tools(job):
    import transformers

    import callbox.transformers

    class Ticker(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            job.tick()

    Path(job.options["cwd"]).mkdir(exist_ok=True)
    os.chdir(job.options["cwd"])
    schedule = {"num_train_epochs": job.epochs, "eval_strategy": "epoch", "save_steps": 7}
    trainer, tokenizer = adapted_trainer(".", learning_rate=0.1, **schedule)
    trainer.add_callback(Ticker())
    objects = {"trainer": trainer, "tokenizer": tokenizer, "rows": trainer.eval_dataset}
    for each in callbacks(job, callbox.transformers.Callback, **objects):
        each.attach(trainer) if job.plugins else trainer.add_callback(each)
    trainer.train()
    return {"weights": digest(trainer.model.parameters())}
