import json
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.utilities import rank_zero_only


class Trace(L.Callback):
    def note(self, hook, trainer, *values):
        metrics = {name: f"{value.item():.5f}" for name, value in trainer.callback_metrics.items()}
        place = trainer.current_epoch, trainer.global_step, trainer.sanity_checking
        with open("trace.txt", "a") as trace:
            print(hook, *place, sorted(metrics.items()), *values, file=trace)

    def setup(self, trainer, pl_module, stage):
        self.note("setup", trainer, stage == "fit", trainer.max_epochs, trainer.is_global_zero)

    def on_fit_start(self, trainer, pl_module):
        sizes = [(name, p.shape, p.numel()) for name, p in pl_module.named_parameters()]
        self.kept = trainer, pl_module.hparams, pl_module.device, sizes, trainer.optimizers
        self.weights = list(pl_module.parameters())
        self.note("fit starts", trainer, sizes, pl_module.device, pl_module.hparams.rate)

    def on_sanity_check_start(self, trainer, pl_module):
        self.note("check starts", trainer)

    def on_train_start(self, trainer, pl_module):
        self.note("train starts", trainer, trainer.num_training_batches)

    def on_train_epoch_start(self, trainer, pl_module):
        self.note("epoch starts", trainer, trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.note("batch starts", trainer, batch_idx)

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.note("step comes", trainer, optimizer.param_groups[0]["eps"])

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.note("batch ends", trainer, batch_idx, outputs["loss"].detach().cpu() * 2)

    def on_validation_start(self, trainer, pl_module):
        self.note("validation starts", trainer)

    def on_validation_batch_end(self, trainer, module, outputs, batch, index, dataloader_idx=0):
        self.note("validation batch ends", trainer, index, torch.is_tensor(outputs["loss"]))

    def on_validation_epoch_end(self, trainer, pl_module):
        self.note("validation epoch ends", trainer)

    def on_validation_end(self, trainer, pl_module):
        self.metrics = trainer.callback_metrics
        self.note("validation ends", trainer, self.kept[1].rate, self.weights[0].shape)

    def on_train_epoch_end(self, trainer, pl_module):
        self.note("epoch ends", trainer)

    def on_train_end(self, trainer, pl_module):
        print("train ends", trainer.global_step)

    def teardown(self, trainer, pl_module, stage):
        print("torn down")


class Patience(Callback):
    def __init__(self, last_epoch=3, report=print):
        self.last_epoch, self.report, self.seen = last_epoch, report, []

    def on_validation_epoch_end(self, trainer, pl_module):
        if not trainer.sanity_checking:
            pl_module.log("doubled", trainer.callback_metrics["val_loss"] * 2)

    @rank_zero_only
    def on_validation_end(self, trainer, pl_module):
        if trainer.sanity_checking:
            return
        self.seen.append(trainer.callback_metrics["val_loss"].detach())
        self.report(round(min(self.seen).item(), 5))
        trainer.should_stop = trainer.current_epoch >= self.last_epoch

    def on_fit_end(self, trainer, pl_module):
        Path("seen.json").write_text(json.dumps([round(each.item(), 5) for each in self.seen]))


class Thaw(Callback):
    def __init__(self, folder=Path("saved")):
        self.folder = folder

    def on_train_epoch_start(self, trainer, pl_module):
        for name, weight in pl_module.named_parameters():
            weight.requires_grad = trainer.current_epoch >= 2 or not name.startswith("layers.0")
        print("training", sum(p.numel() for p in pl_module.parameters() if p.requires_grad))

    def on_train_epoch_end(self, trainer, pl_module):
        if trainer.current_epoch % 2:
            trainer.save_checkpoint(self.folder / f"{trainer.current_epoch}.ckpt")
