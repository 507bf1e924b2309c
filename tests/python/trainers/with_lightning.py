import os

import lightning.pytorch as pl
import torch
import torch._dynamo  # An optimizer would import it in every attempt.
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

import callbox.lightning

from . import BATCH, PATIENCE, VAL_X, VAL_Y, X, Y, flat, network, rows
from .devices import DEVICE


class Module(pl.LightningModule):
    def __init__(self, job):
        super().__init__()
        self.job, self.layers = job, network(job)

    def training_step(self, batch, index):
        if index == 2:
            self.job.note(self.current_epoch)
        loss = mse_loss(self.layers(batch["x"]), batch["labels"])
        self.log("train_loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", mse_loss(self.layers(batch["x"]), batch["labels"]), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at: 0.99**at)]


def train(job):
    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    if job.plugins:
        callbacks = [job.callback(callbox.lightning.Callback)]
    else:
        best = pl.callbacks.ModelCheckpoint(f"best-{os.getpid()}", monitor="val_loss")
        callbacks = [pl.callbacks.EarlyStopping("val_loss", patience=PATIENCE), best]
    limits = {"max_epochs": job.epochs}
    if job.variant == "steps":
        limits = {
            "max_steps": job.epochs * 2,
            "accumulate_grad_batches": 2,
            "val_check_interval": 2,
        }
    trainer = pl.Trainer(
        accelerator=DEVICE,
        devices=job.ranks,
        strategy="ddp" if job.ranks > 1 else "auto",
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=not job.plugins,
        enable_progress_bar=False,
        enable_model_summary=False,
        **limits,
    )
    module = Module(job)
    loader = DataLoader(rows(X, Y), BATCH // job.ranks, shuffle=True)
    trainer.fit(module, loader, DataLoader(rows(VAL_X, VAL_Y), 128))
    if not job.plugins:
        module.load_state_dict(torch.load(best.best_model_path)["state_dict"])
    return flat(module.state_dict().values())
