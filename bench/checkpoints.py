"""What a checkpoint adds to the trainer's own save."""

import os
import shutil
import time
from pathlib import Path

import callbox
from measure import DISK, MEMORY, extra_memory, interleave, memory, scratch, seconds, slower


class Weights:
    def __init__(self, size: int) -> None:
        self.data = os.urandom(size)

    def save(self, folder: Path) -> None:
        (folder / "weights").write_bytes(self.data)

    def load(self, folder: Path) -> None:
        self.data = (folder / "weights").read_bytes()


def settle() -> None:
    """Stands for the training between two checkpoints, in which an old one is deleted."""
    time.sleep(1)
    os.sync()
    # A virtual machine hands idle pages back to its host, after which a save takes ten times as
    # long. Touching them gives both sides their fastest save.
    b"x".ljust(3 * 10**9)


def large_model(root: Path) -> None:
    weights = Weights(10**9)

    def save_and_sync(folder: Path) -> None:
        folder.mkdir()
        weights.save(folder)
        for path in (folder / "weights", folder, root):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def own() -> float:
        shutil.rmtree(root / "own", ignore_errors=True)
        settle()
        return seconds(save_and_sync, root / "own")

    def checkpoint() -> float:
        settle()
        return seconds(run.epoch_end)

    plugins = {"backup": {"use": "backup", "background": False}}
    with callbox.Run(root / "run", plugins, weights) as run:
        ours, theirs = interleave(7, checkpoint, own)
        slower("checkpoint of a 1 GB model", ours, "its save and fsync", theirs, 1.2)
        memory("extra memory for that checkpoint", extra_memory(run.epoch_end))


def long_run(root: Path) -> None:
    plugins = {
        "stop": {"use": "early-stop", "restore_best": True},
        "backup": {"use": "backup"},
        "export": {"use": "export"},
        "log": {"use": "log", "print": False, "file": "log.csv"},
        "metrics": {"use": "tfrecord"},
    }

    def epoch(run: callbox.Run) -> float:
        return seconds(run.epoch_end, {"val_loss": 1 / (1 + run.epoch)})

    young, old = (callbox.Run(root / name, plugins, Weights(1_000)) for name in ("young", "old"))
    for run, epochs in ((old, 10_000), (young, 10)):
        while run.epoch < epochs:
            epoch(run)
    late, early = interleave(101, lambda: epoch(old), lambda: epoch(young))
    # Equal times measure a little to either side of 1.
    slower("checkpoint at epoch 10,000", late, "at epoch 10", early, 1.1)
    young.abandon()
    old.abandon()


with scratch(DISK) as folder:
    large_model(folder)
with scratch(MEMORY) as folder:
    long_run(folder)
