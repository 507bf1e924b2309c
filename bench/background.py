"""How long a background checkpoint holds training up, beside torch's `async_save`."""

import shutil
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch.distributed.checkpoint import async_save
from torch.distributed.checkpoint.state_dict import get_state_dict

import callbox
import callbox.torch
from measure import DISK, MB, extra_memory, memory, row, scratch, seconds, slower

ROUNDS = 7
LAYERS, WIDTH = 15, 2040
"""With AdamW's two moments, 750 MB."""

model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
batch = torch.ones(8, WIDTH)
SIZE = 3 * sum(weight.nbytes for weight in model.parameters())
Start = Callable[[], Callable[[], bool]]
"""Starts a checkpoint, and returns a test of whether it has been written."""


def step() -> None:
    optimizer.zero_grad(set_to_none=False)
    model(batch).square().mean().backward()
    optimizer.step()


def attempt(start: Start) -> tuple[float, float, float]:
    """The time blocked, the mean step until it is written as a multiple of one before, and what
    those steps lost in all."""
    alone = statistics.median(seconds(step) for _ in range(5))
    # A virtual machine hands idle pages back to its host. Touching them gives each its best time.
    b"x".ljust(2 * SIZE)
    began = time.perf_counter()
    is_written = start()
    blocked, beside = time.perf_counter() - began, [seconds(step)]
    while not is_written():
        beside.append(seconds(step))
    return blocked, statistics.mean(beside) / alone, sum(beside) - len(beside) * alone


def compare(root: Path) -> None:
    plugins = {"backup": {"use": "backup"}}
    run = callbox.Run(root / "run", plugins, callbox.torch.State(model, optimizer))

    def ours() -> Callable[[], bool]:
        run.epoch_end()
        return (root / f"run/.callbox/checkpoints/{run.epoch:08}").exists

    def theirs() -> Callable[[], bool]:
        weights, moments = get_state_dict(model, optimizer)
        state = {"model": weights, "optimizer": moments}
        return async_save(state, checkpoint_id=root / "own", no_dist=True).done

    step()
    grown = extra_memory(lambda: (ours(), run.iteration_end(), run.checkpoint(), run.epoch_end()))
    results: dict[Start, list[tuple[float, float, float]]] = {ours: [], theirs: []}
    for number in range(ROUNDS + 1):
        for side in (ours, theirs) if number % 2 else (theirs, ours):
            shutil.rmtree(root / "own", ignore_errors=True)
            # This stands for the training between two checkpoints, in which an old one is deleted.
            time.sleep(3)
            run.iteration_end()
            results[side].append(attempt(side))
    run.abandon()

    mine, peer = (
        [statistics.median(each) for each in zip(*results[side][1:], strict=True)]
        for side in (ours, theirs)
    )
    title = f"background checkpoint of {SIZE / MB:.0f} MB of model and AdamW: training blocked"
    slower(title, mine[0], "`async_save`", peer[0], 0.5)
    steps = (f"{each[1]:.2f}× as long, {each[2]:.2f} s lost" for each in (mine, peer))
    row("the steps beside that write", next(steps), "`async_save`", next(steps), "", "", True)
    memory("extra memory for three such checkpoints in a row", grown, round(1.05 * SIZE, -7))


warnings.simplefilter("ignore")
with scratch(DISK) as folder:
    compare(folder)
