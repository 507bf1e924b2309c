"""A small model under each framework.

Each module's `train(job)` runs `job.plugins`, or with none the framework's own early stopping, and
returns its weights. `python -m trainers NAME` imports one, and forks for each attempt.
"""

import os
import signal
import time
import zlib
from dataclasses import dataclass, field

import numpy
from sklearn.datasets import load_diabetes

PATIENCE = 4
_x, _y = load_diabetes(return_X_y=True)
_x, _y = (_x * 20).astype("float32"), ((_y - _y.mean()) / _y.std()).astype("float32")
X, Y, VAL_X, VAL_Y = _x[:128], _y[:128], _x[128:256], _y[128:256]
BATCH = 32


@dataclass
class Job:
    dir: str | None = None
    plugins: dict | None = None
    options: dict = field(default_factory=dict)
    epochs: int = 60
    width: int = 32
    variant: str = ""
    ranks: int = 1
    rank: int = 0
    port: int = 0
    die_in: int | None = None
    """The epoch, partway through which the last rank gets the signal."""
    signal: int = signal.SIGKILL
    trained: list = field(default_factory=list)
    setup: str = ""
    """The name of a function in the framework's module of `setups`, to run in place of `train`."""
    programs: str = ""
    """A file with a function for each framework, to run in place of `train`."""
    ticks: int = 0
    die_at_tick: int | None = None
    seconds_per_tick: float = 0
    negates_validation: bool = False
    changes: dict = field(default_factory=dict)
    """For one of the `candidates`."""
    opened: object = bool
    """The `candidates` call this with each run that they open."""

    def tick(self):
        """A set-up calls this for each batch or round that it trains."""
        self.ticks += 1
        if self.ticks == self.die_at_tick and self.rank == self.ranks - 1:
            os.kill(os.getpid(), self.signal)
        time.sleep(self.seconds_per_tick)

    def callbacks(self, kind):
        """None for a run that shows what the script does without callbox."""
        return [self.callback(kind)] if self.plugins else []

    def note(self, epoch):
        if epoch not in self.trained:
            self.trained.append(epoch)
            if epoch == self.die_in and self.rank == self.ranks - 1:
                os.kill(os.getpid(), self.signal)

    def callback(self, kind):
        # Some modules hold the job, and what it has counted is neither their state nor a setting.
        self.ours = kind(self.dir, self.plugins, **{"exclude": ["job"], **self.options})
        return self.ours


def network(job):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Linear(10, job.width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(job.width, 1)
    return nn.Sequential(*layers, nn.Flatten(0))


def rows(x, y):
    return [{"x": features, "labels": label} for features, label in zip(x, y, strict=True)]


def flat(arrays):
    arrays = (each.cpu() if hasattr(each, "cpu") else each for each in arrays)
    return numpy.concatenate([numpy.ravel(array) for array in arrays]).tolist()


def digest(arrays):
    arrays = (each.detach().float().cpu() if hasattr(each, "detach") else each for each in arrays)
    return f"{zlib.crc32(b''.join(numpy.asarray(each).tobytes() for each in arrays)):08x}"
