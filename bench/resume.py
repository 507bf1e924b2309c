"""A resume with all its checks, beside torch's own load of the same files."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import callbox
import callbox.torch
from measure import DISK, MB, interleave, scratch, seconds, slower

LAYERS = 15
PLUGINS = {"backup": {"use": "backup"}}
Work = Callable[[Path, torch.nn.Module, torch.optim.Optimizer], object]


def size_at(width: int) -> int:
    return 3 * 4 * LAYERS * width * (width + 1)


def save(folder: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    run = resume(folder, model, optimizer)
    sum(weight.sum() for weight in model.parameters()).backward()
    optimizer.step()
    optimizer.zero_grad()
    run.epoch_end()
    run.abandon()


def resume(folder: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> callbox.Run:
    return callbox.Run(folder, PLUGINS, callbox.torch.State(model, optimizer))


def load(folder: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    [files] = folder.glob(".callbox/checkpoints/*/trainer")
    model.load_state_dict(torch.load(files / "model.pt"))
    optimizer.load_state_dict(torch.load(files / "training.pt", weights_only=False)["optimizer"])


def launch(work: Work, width: int, folder: Path) -> float:
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
    optimizer, results = torch.optim.AdamW(model.parameters(), fused=True), []
    # A virtual machine hands idle pages back to its host. Touching them evens out the rounds.
    b"x".ljust(2 * size_at(width))
    time = seconds(lambda: results.append(work(folder, model, optimizer)))
    assert len(optimizer.state) == 2 * LAYERS
    if isinstance(run := results[0], callbox.Run):
        run.abandon()
    return time


def in_a_new_process(*arguments: object) -> float:
    """A resume is the first thing in its process, and has no freed memory to use again."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(launch, arguments)


# A process's first optimizer imports much of torch, which every round would otherwise repeat.
torch.optim.AdamW(torch.nn.Linear(1, 1).parameters())
for width in (645, 2040):
    with scratch(DISK) as root:
        in_a_new_process(save, width, root)
        sides = (partial(in_a_new_process, work, width, root) for work in (resume, load))
        ours, theirs = interleave(7, *sides)
    work = f"resume of {size_at(width) / MB:.0f} MB of model and AdamW, with its checks"
    slower(work, ours, "`torch.load` and `load_state_dict`", theirs, 0.7)
