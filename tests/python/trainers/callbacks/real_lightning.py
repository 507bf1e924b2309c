import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint


class Gradients(Callback):
    def on_fit_start(self, trainer, pl_module):
        pl_module.layers[0].bias.requires_grad = False

    def on_validation_batch_end(self, trainer, pl_module, outputs, batch, index):
        if trainer.sanity_checking:
            print("checking", outputs["inputs"].equal(batch[0]), pl_module.training)
            torch.rand(1)

    def on_after_backward(self, trainer, pl_module):
        gradients = [p.grad.flatten() for p in pl_module.parameters() if p.grad is not None]
        pl_module.log("size", torch.cat(gradients).norm(), on_step=False, on_epoch=True)

    def on_train_epoch_end(self, trainer, pl_module):
        pl_module.eval()
        errors = [(pl_module(x) - y).abs().max() for x, y in trainer.val_dataloaders]
        pl_module.train()
        print(trainer.callback_metrics["size"], torch.stack(errors).detach().mean())


class Average(Callback):
    def __init__(self):
        self.count, self.sums = torch.zeros(1), {}

    def on_train_start(self, trainer, pl_module):
        self.weights = dict(pl_module.named_parameters())

    @torch.no_grad()
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, index):
        self.count += 1
        for name, weight in self.weights.items():
            self.sums.setdefault(name, torch.zeros_like(weight)).add_(weight)

    def on_train_end(self, trainer, pl_module):
        for name, weight in self.weights.items():
            weight.data.copy_(self.sums[name] / self.count)


class Keeper(ModelCheckpoint):
    def __init__(self):
        super().__init__("kept", "{epoch}-{val_loss:.3f}", "val_loss", save_top_k=2)


class Stopper(EarlyStopping):
    def __init__(self):
        super().__init__("val_loss", min_delta=100, patience=3)

    def on_train_end(self, trainer, pl_module):
        print("stops in epoch", self.stopped_epoch)


class Schedule(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        trainer.optimizers[0].param_groups[0]["lr"] *= 0.8
        pl_module.epochs_begun = getattr(pl_module, "epochs_begun", 0) + 1
        print("begins", pl_module.epochs_begun)
