"""What it costs a callback to work on the real objects through handles."""

import itertools
import runpy
import time
from pathlib import Path

import lightning.pytorch as pl
import torch
from torch import nn

import callbox
import callbox.lightning
import callbox.torch
from measure import MEMORY, duration, interleave, row, scratch, slower

OPERATIONS = 6000
OPERATING = f"""
from callbox_plugin import Plugin

class Operating(Plugin):
    def on_epoch_end(self, epoch, logs):
        weight = self.objects.model.weight
        for _ in range({OPERATIONS // 4}):
            weight.data.detach().sum().item()
"""
CALLBACKS = """
import torch
from lightning.pytorch import Callback

class GradientNorm(Callback):
    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        squares = (p.grad.detach().norm(2).item() ** 2 for p in pl_module.parameters())
        pl_module.log("gradient_norm", sum(squares) ** 0.5)

class MovingAverage(Callback):
    def __init__(self):
        self.average = {}

    @torch.no_grad()
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        for name, weight in pl_module.named_parameters():
            if name not in self.average:
                self.average[name] = weight.clone()
            self.average[name].mul_(0.99).add_(weight, alpha=0.01)
"""
GRANTS = ["compute", "data", "metrics"]
STEPS, BATCH, SIDE = 6, 8, 112


def operation(folder: Path, isolate: bool) -> float:
    entry = {"use": folder / "operating.py", "sandbox": {"grant": GRANTS, "isolate": isolate}}
    state = callbox.torch.State(nn.Linear(4, 4))
    with callbox.Run(folder / f"run-{isolate}", {"mine": entry}, state) as run:

        def hook() -> float:
            start = time.perf_counter()
            run.epoch_end({"loss": 1.0})
            return (time.perf_counter() - start) / OPERATIONS

        return interleave(9, hook)[0]


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.main = nn.Sequential(
            *normed(before, after, 3, stride), nn.ReLU(), *normed(after, after, 3)
        )
        self.skip = nn.Sequential(*normed(before, after, 1, stride) if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.main(x) + self.skip(x))


def normed(before: int, after: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


class ResNet18(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        stem = [*normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
        self.layers = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
        self.starts: list[float] = []

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        self.starts.append(time.perf_counter())
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def step(callback: pl.Callback) -> float:
    """The quickest, since whatever else the machine does can only slow a step."""
    batches = [[torch.randn(BATCH, 3, SIDE, SIDE), torch.arange(BATCH)]] * STEPS
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    model, loader = ResNet18(), torch.utils.data.DataLoader(batches, None)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[callback], **quiet)
    trainer.fit(model, loader)
    return min(end - start for start, end in zip(model.starts[1:], model.starts[2:], strict=False))


def steps(folder: Path, name: str) -> list[float]:
    """Isolated, and outside the sandbox. They take turns, since the machine's speed drifts by more
    than they differ."""
    file, runs = folder / "callbacks.py", itertools.count()
    plugins = {"mine": {"use": f"{file}:{name}", "sandbox": {"grant": GRANTS}}}
    return interleave(
        3,
        lambda: step(callbox.lightning.Callback(folder / f"{name}-{next(runs)}", plugins)),
        lambda: step(runpy.run_path(str(file))[name]()),
    )


with scratch(MEMORY) as root:
    (root / "operating.py").write_text(OPERATING)
    (root / "callbacks.py").write_text(CALLBACKS)
    inside = operation(root, isolate=False)
    row("an operation on a handle", duration(inside), "", "", "", "at most 15 µs", inside <= 15e-6)
    row("the same, isolated", duration(operation(root, isolate=True)), "", "", "", "", True)
    for name, work in [("GradientNorm", "gradient norm"), ("MovingAverage", "EMA")]:
        ours, theirs = steps(root, name)
        work = f"a ResNet-18 step with an isolated {work} callback"
        slower(work, ours, "the same callback outside the sandbox", theirs, at_most=1.1)
