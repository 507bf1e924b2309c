import lightning.pytorch as pl
import torch


class Average(pl.Callback):
    """Pulls a weight towards its own running average."""

    def on_train_epoch_end(self, trainer, pl_module):
        with torch.no_grad():
            if trainer.current_epoch == 0:
                self.weight = next(pl_module.parameters())
                self.average = self.weight.detach().clone()
            self.average.lerp_(self.weight, 0.5)
            self.weight.lerp_(self.average, 0.1)
