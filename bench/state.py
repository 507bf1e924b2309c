"""What looking for extra state adds to a checkpoint that has none."""

from pathlib import Path

import torch
from torch import nn

import callbox
import callbox.torch
from measure import MEMORY, interleave, scratch, seconds, slower


def convolution(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
        self.main = nn.Sequential(*first, nn.ReLU(), *second)
        self.shortcut = nn.Sequential(*convolution(inputs, outputs, 1, 2) if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.main(x) + self.shortcut(x)).relu()


def compare(root: Path) -> None:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = *convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(torch.ones(2, 3, 32, 32)).sum().backward()
    optimizer.step()

    def open_run(name: str, exclude: list[str]) -> callbox.Run:
        state = callbox.torch.State(model, optimizer)
        plugins = {"backup": {"use": "backup", "background": False}}
        return callbox.Run(root / name, plugins, state, exclude=exclude)

    with open_run("looking", []) as looking, open_run("blind", ["*"]) as blind:
        sides = (lambda: seconds(looking.epoch_end)), (lambda: seconds(blind.epoch_end))
        ours, theirs = interleave(41, *sides)
    work = "checkpoint of ResNet-18 and SGD, looking for extra state"
    slower(work, ours, "without looking", theirs, 1.05)


# Without a sync to wait for, the looking has its largest share.
with scratch(MEMORY) as folder:
    compare(folder)
