import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import callbox.torch

from .. import X, Y
from . import EDITED

# Lightning's candidates have these too.
OTHERS = {
    "rate": {"rate": 0.1},
    "setting": {"momentum": 0.5},
    "scheduled": {"gamma": 0.5},
    "scheduled rate": {"gamma": 0.5, "rate": 0.1},
    "other schedule": {"gamma": 0.9},
    "dropout": {"dropout": 0.5},
    "attribute": {"temperature": 2.0},
    "activation": {"activation": nn.GELU},
    "weights of the loss": {"pos_weight": 2.0},
    "base": {"bias": 1.0},
    "other base": {"bias": 2.0},
    "batch": {"batch_size": 32},
    "data": {"x": EDITED},
    "fold": {"fold": 0},
    "other fold": {"fold": 1},
    "seed": {"seed": 1},
    "other seed": {"seed": 2},
    "seed and loaded weights": {"seed": 2, "is_loaded": True},
}
SAME = {"workers": {"num_workers": 1}}


class Net(nn.Module):
    def __init__(self, dropout=0.1, temperature=1.0, activation=nn.ReLU, pos_weight=1.0, bias=0.0):
        super().__init__()
        hidden = nn.Linear(10, 4), nn.LayerNorm(4), activation(), nn.Dropout(dropout)
        self.layers, self.temperature = nn.Sequential(*hidden, nn.Linear(4, 1)), temperature
        self.loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([pos_weight]))
        self.noise = torch.randn(8, 10)
        self.register_buffer("projection", torch.randn(10))
        nn.init.constant_(self.layers[1].bias, bias)

    def forward(self, batch):
        return self.loss(self.layers(batch[0])[:, 0] / self.temperature, (batch[1] > 0).float())


def parts(seed=None, is_loaded=False, x=X, fold=None, batch_size=64, num_workers=0, **settings):
    """The model, a loader and the held-out rows. Without a fold, the split has no seed."""
    torch.seed() if seed is None else torch.manual_seed(seed)
    model = Net(**settings)
    if is_loaded:
        model.load_state_dict(Net().state_dict())
    source = torch.default_generator if fold is None else torch.Generator().manual_seed(fold)
    rows = TensorDataset(torch.tensor(x), torch.tensor(Y))
    held_out, kept = random_split(rows, [64, 64], source)
    return model, DataLoader(kept, batch_size, True, num_workers=num_workers), held_out


def optimizers(model, rate, momentum, gamma):
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum)
    return optimizer, gamma and torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma)


def fit(job, rate=0.3, momentum=0.9, gamma=None, reports_split=False, **changes):
    """Returns the rate of the last step."""
    model, loader, held_out = parts(**changes)
    optimizer, scheduler = optimizers(model, rate, momentum, gamma)
    state = callbox.torch.State(model, optimizer, scheduler)
    with callbox.Run(job.dir, job.plugins, state, **job.options) as run:
        job.opened(run)
        for _ in run.epochs(6):
            for batch in run.batches(loader):
                optimizer.zero_grad()
                model(batch).backward()
                optimizer.step()
                job.tick()
                run.iteration_end()
            if scheduler:
                scheduler.step()
    split = [loader.dataset.indices, held_out.indices]
    return split if reports_split else optimizer.param_groups[0]["lr"]
