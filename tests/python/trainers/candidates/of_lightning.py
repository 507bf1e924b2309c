import lightning.pytorch as pl
from torch.utils.data import DataLoader

import callbox.lightning

from .. import digest
from . import callbacks, of_torch

OTHERS = {
    **of_torch.OTHERS,
    "clipping": {"trainer": {"gradient_clip_val": 0.5}},
    "accumulation": {"trainer": {"accumulate_grad_batches": 2}},
    "length": {"trainer": {"max_epochs": 9}},
    "patience": {"others": [pl.callbacks.EarlyStopping("loss", patience=3)]},
    "other patience": {"others": [pl.callbacks.EarlyStopping("loss", patience=4)]},
    "data module": {"has_module": True},
    "data module's data": {"has_module": True, "x": of_torch.EDITED},
}
SAME = {**of_torch.SAME, "progress": {"trainer": {"enable_progress_bar": True}}}


class Module(pl.LightningModule):
    def __init__(self, net, rate, momentum, gamma):
        super().__init__()
        self.net, self.rate, self.momentum, self.gamma = net, rate, momentum, gamma

    def training_step(self, batch, index):
        return self.net(batch)

    def configure_optimizers(self):
        optimizer, scheduler = of_torch.optimizers(self, self.rate, self.momentum, self.gamma)
        return [optimizer], [scheduler] if scheduler else []


class Data(pl.LightningDataModule):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def train_dataloader(self):
        return DataLoader(self.rows, 64)


def train(job, module, data, others=(), **options):
    class Tick(pl.Callback):
        def on_train_batch_end(self, *_):
            job.tick()

    quiet = "enable_checkpointing", "enable_progress_bar", "enable_model_summary", "logger"
    listed = [*callbacks(job, callbox.lightning.Callback), Tick(), *others]
    options = {**dict.fromkeys(quiet, False), "max_epochs": 6, **options}
    trainer = pl.Trainer(accelerator="cpu", callbacks=listed, **options)
    trainer.fit(module, data)
    return trainer


def fit(job, rate=0.3, momentum=0.9, gamma=None, trainer=(), others=(), **changes):
    """Returns the rate of the last step."""
    has_module, reports_split = changes.pop("has_module", 0), changes.pop("reports_split", 0)
    net, loader, held_out = of_torch.parts(**changes)
    data = Data(loader.dataset) if has_module else loader
    done = train(job, Module(net, rate, momentum, gamma), data, others, **dict(trainer))
    split = [loader.dataset.indices, held_out.indices]
    return split if reports_split else done.optimizers[0].param_groups[0]["lr"]


def stages(job):
    net, loader, _ = of_torch.parts(seed=0)
    module = Module(net, 0.3, 0.9, None)
    net.layers[0].requires_grad_(False)
    train(job, module, loader, max_epochs=3)
    first = digest(net.parameters())
    net.requires_grad_(True)
    module.rate = 0.01
    train(job, module, loader, max_epochs=4)
    return [first, digest(net.parameters())]
