import os

import torch
from torch.nn.functional import mse_loss
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

import callbox.transformers

from . import BATCH, PATIENCE, VAL_X, VAL_Y, X, Y, flat, network, rows
from .devices import BACKEND, IS_CPU


class Model(torch.nn.Module):
    def __init__(self, job):
        super().__init__()
        self.layers = network(job)

    def forward(self, x, labels):
        return {"loss": mse_loss(self.layers(x), labels)}


def train(job):
    class Note(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step % 4 == 3:
                job.note(int(state.epoch))

    native = {"save_strategy": "epoch", "load_best_model_at_end": True}
    arguments = TrainingArguments(
        f"output-{job.port}",
        num_train_epochs=job.epochs,
        per_device_train_batch_size=BATCH // job.ranks,
        per_device_eval_batch_size=128,
        learning_rate=0.02,
        eval_strategy="steps" if job.variant == "steps" else "epoch",
        eval_steps=3,
        logging_steps=5,
        use_cpu=IS_CPU,
        ddp_backend=BACKEND if "RANK" in os.environ else None,
        report_to="none",
        disable_tqdm=True,
        **({"save_strategy": "no"} if job.plugins else native),
    )
    native = EarlyStoppingCallback(PATIENCE)
    stopper = job.callback(callbox.transformers.Callback) if job.plugins else native
    data = {"train_dataset": rows(X, Y), "eval_dataset": rows(VAL_X, VAL_Y)}
    trainer = Trainer(Model(job), arguments, **data, callbacks=[Note(), stopper])
    trainer.train()
    return flat(trainer.model.state_dict().values())
