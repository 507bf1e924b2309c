import os
from pathlib import Path

import lightning.pytorch as pl
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch import callbacks as stock
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.nn.functional import mse_loss
from torch.optim import Adam, lr_scheduler
from torch.utils.data import DataLoader, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

import callbox.lightning

from .. import digest
from ..devices import DEVICE
from .data import Augmented, Stream, net, rows, seed


class Steps:
    def __init__(self):
        super().__init__()
        seed()
        self.backbone, self.head, self.lr = net(4, 4), torch.nn.Linear(4, 1), 0.02

    def loss(self, batch):
        return mse_loss(self.head(self.backbone(batch[0])), batch[1])

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch, index, dataloader_idx=0):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return Adam([each for each in self.parameters() if each.requires_grad], self.lr)


class Net(Steps, pl.LightningModule):
    pass


def trainer_for(job, callbacks=(), package=pl, **options):
    class Tick(package.Callback):
        def on_train_batch_end(self, *_):
            job.tick()

    quiet = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "logger"], False)
    options = {**quiet, "enable_model_summary": False, "max_epochs": 3, **options}
    # Ours comes first, which is the worst place.
    callbacks = [*job.callbacks(callbox.lightning.Callback), Tick(), *callbacks]
    return package.Trainer(accelerator=DEVICE, callbacks=callbacks, **options)


def fit(job, module=None, callbacks=(), data=None, held_out=None, **options):
    module, trainer = module or Net(), trainer_for(job, callbacks, **options)
    if isinstance(data, pl.LightningDataModule):
        trainer.fit(module, data)
    else:
        data = DataLoader(rows(), 4, shuffle=True) if data is None else data
        trainer.fit(module, data, held_out or DataLoader(rows(8, 2), 4))
    shown = {name: float(value) for name, value in trainer.callback_metrics.items()}
    if not trainer.fit_loop.epoch_loop.batch_progress.is_last_batch:
        # The end of a partial epoch comes after the last checkpoint, so a relaunch lacks its mean.
        shown = {name: value for name, value in shown.items() if name.startswith("val")}
    return digest(module.state_dict().values()), trainer.global_step, shown


def plain(job):
    return fit(job, enable_progress_bar=True)


def large(job):
    module = Net()
    module.backbone, module.head = torch.nn.Linear(4, 700_000), torch.nn.Linear(700_000, 1)
    module.lr = 1e-6
    return fit(job, module, max_epochs=2)


def under_its_other_name(job):
    class Other(Steps, pytorch_lightning.LightningModule):
        pass

    return fit(job, Other(), package=pytorch_lightning)


def endless_stream(job):
    data = DataLoader(Stream(is_endless=True), 4)
    return fit(job, data=data, max_epochs=-1, max_steps=17, val_check_interval=5)


def stream_of_several_passes(job):
    return fit(job, data=DataLoader(Stream(), 4))


def accumulation_on_a_schedule(job):
    schedule = stock.GradientAccumulationScheduler({0: 3, 1: 2})
    return fit(job, callbacks=[schedule], data=DataLoader(Augmented(28), 4, shuffle=True))


def persistent_workers(job):
    options = {"num_workers": 2, "persistent_workers": True}
    data, held_out = DataLoader(Augmented(), 4, True, **options), DataLoader(rows(8), 4, **options)
    return fit(job, data=data, held_out=held_out)


def stateful_loader(job):
    return fit(job, data=StatefulDataLoader(Augmented(), 4, shuffle=True), max_steps=16)


def several_loaders(job):
    class Both(Net):
        def training_step(self, batch, index):
            return self.loss(batch["long"]) + self.loss(batch["short"])

    data = {"long": DataLoader(rows(), 4, True), "short": DataLoader(rows(8, 3), 4, True)}
    held_out = [DataLoader(rows(8, each), 4) for each in (4, 5)]
    return fit(job, Both(), data=data, held_out=held_out, val_check_interval=4)


def loaders_made_each_epoch(job):
    class Curriculum(pl.LightningDataModule):
        def train_dataloader(self):
            chosen = torch.randperm(40)[: 16 + 4 * self.trainer.current_epoch].tolist()
            return DataLoader(Subset(rows(40), chosen), 4, shuffle=True)

        def val_dataloader(self):
            return DataLoader(rows(8, 2), 4)

    return fit(job, data=Curriculum(), reload_dataloaders_every_n_epochs=1, max_epochs=4)


def one_cycle_over_estimated_steps(job):
    class Cycling(Net):
        def configure_optimizers(self):
            optimizer, steps = Adam(self.parameters()), self.trainer.estimated_stepping_batches
            scheduler = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    logger = pl.loggers.CSVLogger(f"logs-{os.getpid()}")
    monitor = stock.LearningRateMonitor("step")
    options = {"limit_train_batches": 5, "gradient_clip_val": 0.5, "log_every_n_steps": 1}
    return fit(job, Cycling(), [monitor], logger=logger, precision="bf16-mixed", **options)


def plateau_on_a_training_metric(job):
    class Measured(Net):
        def __init__(self):
            super().__init__()
            self.error = torchmetrics.MeanAbsoluteError()

        def on_train_epoch_start(self):
            self.losses = []

        def training_step(self, batch, index):
            self.error(self.head(self.backbone(batch[0])), batch[1])
            self.log("error", self.error, on_step=False, on_epoch=True)
            self.losses.append(super().training_step(batch, index))
            return self.losses[-1]

        def configure_optimizers(self):
            optimizer = Adam(self.parameters(), 0.3)
            scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.2)
            return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "error"}

    return fit(job, Measured(), max_epochs=4, check_val_every_n_epoch=2)


def backbone_finetuning(job):
    return fit(job, callbacks=[stock.BackboneFinetuning(1, train_bn=False)], max_epochs=4)


def thawing_in_the_module(job):
    class Thawing(Net):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.backbone.requires_grad_(True)
                self.trainer.optimizers[0].add_param_group({"params": self.backbone.parameters()})

    module = Thawing()
    module.backbone.requires_grad_(False)
    return fit(job, module, max_epochs=4)


def partial_checkpoint(job):
    class Partial(Net):
        def on_save_checkpoint(self, checkpoint):
            weights = checkpoint["state_dict"].items()
            checkpoint["state_dict"] = {n: w for n, w in weights if not n.startswith("backbone.0")}

    module = Partial()
    module.backbone[0].requires_grad_(False)
    module.strict_loading = False
    return fit(job, module)


def checkpoint_that_cannot_load(job):
    class Partial(Net):
        def on_save_checkpoint(self, checkpoint):
            del checkpoint["state_dict"]["head.bias"]

    return fit(job, Partial())


def pruning(job):
    options = {"parameter_names": ["weight"], "use_lottery_ticket_hypothesis": False}
    prune = stock.ModelPruning("l1_unstructured", amount=0.2, **options)
    return fit(job, callbacks=[prune], max_epochs=4)


def weight_averaging(job):
    average = stock.WeightAveraging(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.8))
    return fit(job, callbacks=[average], val_check_interval=3)


def stochastic_weight_averaging(job):
    average = stock.StochasticWeightAveraging(0.005, swa_epoch_start=2, annealing_epochs=3)
    return fit(job, callbacks=[average], max_epochs=4)


def own_early_stopping(job):
    best = stock.ModelCheckpoint(f"{job.dir or os.getpid()}-best", monitor="val_loss")
    stop = stock.EarlyStopping("val_loss", patience=3, min_delta=9)
    result = fit(job, callbacks=[stop, best], max_epochs=9, enable_checkpointing=True)
    return result, float(best.best_model_score), os.path.basename(best.best_model_path)


def own_early_stopping_inside_an_epoch(job):
    stop = stock.EarlyStopping("val_loss", patience=4, min_delta=9)
    return fit(job, callbacks=[stop], max_epochs=9, val_check_interval=2)


def gan_by_hand(job):
    class Pair(Net):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, index):
            for optimizer, sign in zip(self.optimizers(), (1, -1), strict=True):
                with optimizer.toggle_model():
                    fake = self.backbone(torch.randn(4, 4, device=self.device))
                    self.manual_backward(sign * (self.head(fake) - self.head(batch[0])).mean())
                    if sign == 1 or index % 2:
                        optimizer.step()
                        optimizer.zero_grad()

        def configure_optimizers(self):
            return Adam(self.head.parameters(), 0.02), Adam(self.backbone.parameters(), 0.01)

    return fit(job, Pair())


def layers_made_late(job):
    class Late(Net):
        def configure_model(self):
            self.head = torch.nn.Linear(4, 1)

        def on_fit_start(self):
            torch.nn.init.zeros_(self.head.bias)

    return fit(job, Late())


def after_the_tuner(job):
    module, trainer = Net(), trainer_for(job)
    data = DataLoader(rows(), 4, shuffle=True)
    pl.tuner.Tuner(trainer).lr_find(module, data, num_training=14, min_lr=1e-3, max_lr=0.1)
    trainer.fit(module, data)
    return digest(module.state_dict().values()), trainer.global_step


def step_that_takes_the_iterator(job):
    class Pulling(Net):
        def training_step(self, dataloader_iter):
            return self.loss(next(dataloader_iter)[0])

    return fit(job, Pulling(), max_epochs=5)


def validated_loss(job):
    """Of the final model and of the best one's file, when validation sees other weights."""

    class Swap(pl.Callback):
        def on_validation_start(self, trainer, module):
            module.head.weight.data *= 0.5

        def on_validation_end(self, trainer, module):
            module.head.weight.data *= 2

    average = stock.WeightAveraging(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.8))
    module = Net()
    module.lr = 0.2
    fit(job, module, [Swap() if job.variant == "swap" else average], max_epochs=20)
    best = Net.load_from_checkpoint(callbox.read(job.dir).best_model / "model.ckpt")
    return [each.eval().loss(rows(8, 2).tensors).item() for each in (module, best)]


def trial_run(job):
    return fit(job, fast_dev_run=True)[1]


def declared_direction(job):
    class Scored(Net):
        def __init__(self):
            super().__init__()
            self.score = torchmetrics.R2Score()

        def validation_step(self, batch, index):
            self.score(self.head(self.backbone(batch[0])), batch[1])
            self.log("val_fit", self.score)

    fit(job, Scored())


def state_outside_the_state_dicts(job):
    class Curriculum(pl.LightningDataModule):
        size = 12

        def train_dataloader(self):
            return DataLoader(rows(self.size), 4, shuffle=True)

        def val_dataloader(self):
            return DataLoader(rows(8, 2), 4)

    class Module(Net):
        def __init__(self):
            super().__init__()
            self.losses, self.means, self.heat = [], [], 2.0

        def on_train_epoch_start(self):
            self.heat *= 0.8

        def training_step(self, batch, index):
            self.losses.append((loss := self.loss(batch) / self.heat).detach())
            return loss

        def on_train_epoch_end(self):
            self.means.append(torch.stack(self.losses).mean().item())
            self.losses.clear()
            self.trainer.datamodule.size += 8

    class WarmAverage(pl.Callback):
        average, steps = None, 0

        def on_train_start(self, trainer, module):
            self.first_rate = trainer.optimizers[0].param_groups[0]["lr"]

        def on_train_batch_end(self, trainer, module, *_):
            self.steps += 1
            trainer.optimizers[0].param_groups[0]["lr"] = self.first_rate * min(self.steps / 20, 1)
            self.average = self.average or torch.optim.swa_utils.AveragedModel(module.backbone)
            self.average.update_parameters(module.backbone)

    module, average = Module(), WarmAverage()
    result = fit(job, module, [average], Curriculum(), reload_dataloaders_every_n_epochs=1)
    return result, module.means, digest(average.average.parameters())


class Worsening(Net):
    """Its best epoch is the second, and it predicts with a number that training changes."""

    shift = 0.0

    def loss(self, batch):
        return mse_loss(self.head(self.backbone(batch[0])) + self.shift, batch[1])

    def on_train_epoch_start(self):
        self.shift = [3.0, 0.0, 5.0, 9.0][self.current_epoch]

    def test_step(self, batch, index):
        self.log("test_loss", self.loss(batch))


def records_of_its_own(job):
    """The logger's folders and rows, and the best of `ModelCheckpoint`, with its test loss."""
    root = Path(f"{job.dir or os.getpid()}-logs").resolve()
    logger = CSVLogger(root, version="fixed" if job.variant == "fixed" else None)
    loggers = [logger, TensorBoardLogger(root, "board")]
    keeper = stock.ModelCheckpoint(monitor="val_loss")
    options = {"logger": loggers, "log_every_n_steps": 2, "enable_checkpointing": True}
    trainer = trainer_for(job, [keeper], max_epochs=4, **options)
    held_out = DataLoader(rows(8, 2), 4)
    trainer.fit(Net(), DataLoader(rows(), 4, shuffle=True), held_out)
    logged = Path(logger.log_dir, "metrics.csv").read_text()
    (best,) = trainer.validate(dataloaders=held_out, ckpt_path="best", verbose=False)
    folders = sorted(str(path.relative_to(root)) for path in root.glob("*/*"))
    return folders, logged, str(Path(keeper.best_model_path).relative_to(root)), best


def tested_with_the_best(job):
    """The test loss without a module, of the last checkpoint, and with `ckpt_path="best"`."""
    root = f"{job.dir}-logs"
    trainer = trainer_for(job, max_epochs=4, enable_checkpointing=True, default_root_dir=root)
    held_out = DataLoader(rows(8, 2), 4)
    trainer.fit(module := Worsening(), DataLoader(rows(), 4, shuffle=True), held_out)
    last = trainer.checkpoint_callback.best_model_path
    ways = (None, None), (module, last), (module, "best")
    return [trainer.test(given, held_out, path, False)[0]["test_loss"] for given, path in ways]
