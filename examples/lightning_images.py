"""Fine-tunes an image classifier under Lightning. If it is killed, the same command resumes it.

    python examples/lightning_images.py runs/digits

The callbacks that the team trusts stay in Lightning's list. Two others run in the sandbox, where
each can use only what it is granted. Both kinds keep their state across a kill.
"""

import argparse

import lightning as L
import matplotlib.pyplot as plt
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy
from torchvision.transforms import RandomCrop

import callbox

CLASSES = 10


class Classifier(L.LightningModule):
    def __init__(self, model, lr=1e-3):
        super().__init__()
        self.save_hyperparameters()
        self.net = timm.create_model(model, pretrained=True, in_chans=1, num_classes=CLASSES)
        self.augment = RandomCrop(32, padding=2)
        self.accuracy = MulticlassAccuracy(CLASSES)

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch):
        images, labels = batch
        loss = F.cross_entropy(self(self.augment(images)), labels, label_smoothing=0.1)
        self.log("train_loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        images, labels = batch
        logits = self(images)
        self.accuracy(logits, labels)
        self.log("val_loss", F.cross_entropy(logits, labels), prog_bar=True)
        self.log("val_accuracy", self.accuracy, prog_bar=True)
        return logits

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class EMA(L.Callback):
    """Validates with a moving average of the weights. It needs no `state_dict` to be resumed."""

    def __init__(self, decay=0.9):
        self.decay = decay
        self.average = {}

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        for name, weight in pl_module.state_dict().items():
            if weight.is_floating_point():
                self.average.setdefault(name, weight.clone()).lerp_(weight, 1 - self.decay)

    def on_validation_start(self, trainer, pl_module):
        self.swap(pl_module)

    def on_validation_end(self, trainer, pl_module):
        self.swap(pl_module)

    def swap(self, pl_module):
        weights = pl_module.state_dict()
        for name, average in self.average.items():
            other = weights[name].clone()
            weights[name].copy_(average)
            average.copy_(other)


class GradientNorm(L.Callback):
    def __init__(self, every=10):
        self.every = every

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        if (trainer.global_step + 1) % self.every == 0:
            grads = [p.grad for p in pl_module.parameters() if p.grad is not None]
            pl_module.log("grad_norm", torch.nn.utils.get_total_norm(grads))


class ConfusionMatrix(L.Callback):
    def on_validation_epoch_start(self, trainer, pl_module):
        self.counts = torch.zeros(CLASSES, CLASSES, dtype=torch.long)

    def on_validation_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        cells = batch[1] * CLASSES + outputs.argmax(dim=1)
        self.counts += torch.bincount(cells, minlength=CLASSES**2).view(CLASSES, CLASSES).cpu()

    def on_validation_epoch_end(self, trainer, pl_module):
        if trainer.sanity_checking:
            return
        figure, axes = plt.subplots(figsize=(4, 4), layout="constrained")
        axes.imshow(self.counts, cmap="Blues")
        axes.set(xlabel="predicted", ylabel="true", title=f"Epoch {trainer.current_epoch}")
        figure.savefig(f"epoch-{trainer.current_epoch}.png")
        plt.close(figure)


def loaders(count, batch_size):
    digits = load_digits()
    images = torch.tensor(digits.images[:count], dtype=torch.float32).unsqueeze(1) / 8 - 1
    images = F.interpolate(images, size=32, mode="bilinear")
    data = TensorDataset(images, torch.tensor(digits.target[:count]))
    train, val = random_split(data, [0.8, 0.2])
    return DataLoader(train, batch_size, shuffle=True, drop_last=True), DataLoader(val, batch_size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the run folder")
    parser.add_argument("--model", default="hf-hub:timm/resnet18.a1_in1k", help="a name for timm")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--images", type=int, help="use only so many")
    args = parser.parse_args()

    plugins = {
        "backup": {"use": "backup", "every_steps": 25},
        "best": {"use": "best-model", "monitor": "val_loss"},
        "gradients": {"use": GradientNorm, "sandbox": {"grant": ["compute", "data", "metrics"]}},
        "confusion": {"use": ConfusionMatrix, "sandbox": {"grant": ["compute", "samples"]}},
    }

    L.seed_everything(0)
    train, val = loaders(args.images, args.batch_size)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        logger=CSVLogger(args.run, name="logs"),
        log_every_n_steps=10,
        enable_checkpointing=False,  # `backup` takes the checkpoints.
        callbacks=[
            EMA(),
            EarlyStopping("val_loss", patience=3),
            callbox.lightning.Callback(args.run, plugins),
        ],
    )
    trainer.fit(Classifier(args.model), train, val)

    best = Classifier.load_from_checkpoint(callbox.read(args.run).best_model / "model.ckpt")
    L.Trainer(logger=False).validate(best, val)


if __name__ == "__main__":
    main()
