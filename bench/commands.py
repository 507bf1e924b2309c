"""The other calls and commands, each on an input and on ten times that."""

import json
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet

import callbox
from measure import MEMORY, command, duration, interleave, row, scratch, seconds, slower

CONFIG = """
dir = "served"
resume = "never"
plugins.stop = { use = "early-stop", patience = 1000000 }
"""
Cases = dict[str, Callable[[], float]]
"""By each row's title, in which `{}` stands for the size."""


class Trainer:
    def save(self, folder: Path) -> None:
        (folder / "weights").write_text("0")

    def load(self, folder: Path) -> None:
        pass


def metrics(count: int = 2) -> dict[str, float]:
    return {f"loss_{n}": random.random() for n in range(1, count)} | {"val_loss": random.random()}


def train(folder: Path, plugins: dict[str, dict[str, object]], epochs: int, width: int = 2) -> None:
    values = [metrics(width) for _ in range(10)]
    shutil.rmtree(folder, ignore_errors=True)
    with callbox.Run(folder, plugins, Trainer()) as run:
        for epoch in run.epochs(epochs):
            run.epoch_end(values[epoch % 10])


def long_log(count: int, root: Path) -> Cases:
    run, config = root / "run", root / "callbox.toml"
    config.write_text(CONFIG)
    calls = [{"call": "iteration_end", "metrics": metrics()} for _ in range(count)]
    text = "".join(f"{json.dumps(call)}\n" for call in [{"call": "open", "protocol": 1}, *calls])
    line = [Path(sys.executable).with_name("callbox"), "serve", config]
    serve = partial(subprocess.run, line, input=text.encode(), capture_output=True, check=True)
    return {
        "`epoch_end`, {} times": partial(seconds, train, run, {}, count),
        "`metrics` of {} rows": partial(seconds, lambda: callbox.read(run).metrics),
        "`report` of {} rows": partial(command, "report", run),
        "`replay` of {} rows": partial(command, "replay", config, run),
        "`serve`, {} iterations": partial(seconds, serve),
    }


def wide_log(count: int, root: Path) -> Cases:
    plugins = {"log": {"use": "log", "print": False, "file": "a.csv"}, "tb": {"use": "tensorboard"}}
    work = partial(seconds, train, root / "run", plugins, 100, count)
    return {"100 epochs of {} metrics, to `log` and `tensorboard`": work}


def resumes(count: int, root: Path) -> Cases:
    train(root / "run", {}, count)
    test = partial(
        command, "test", "log", root / "run", "--set", "file=a.csv", "--set", "print=false"
    )
    return {"`test` on {} epochs": test}


def sweep(count: int, root: Path) -> Cases:
    train(root / "0", {}, 50)
    for number in range(1, count):
        shutil.copytree(root / "0", root / str(number))
    return {f"`{name}` of {{}} runs": partial(command, name, root) for name in ("status", "report")}


def records(count: int, root: Path) -> Cases:
    embeddings = numpy.random.default_rng(0).random((count, 64), "float32")
    texts = [f"the words of row {number}. " * 10 for number in range(count)]
    table, file = root / "in.parquet", root / "out.tfrecord"
    pyarrow.parquet.write_table(pyarrow.table({"text": texts, "vector": list(embeddings)}), table)

    def in_batches() -> None:
        with scratch(root) as folder, callbox.Run(folder, {"rows": {"use": "tfrecord"}}) as run:
            for batch in numpy.split(embeddings, count // 25):
                run.write_records({"vector": batch})

    return {
        "`tfrecord write` of {} rows": partial(command, "tfrecord", "write", table, file),
        "`tfrecord verify` of {} rows": partial(command, "tfrecord", "verify", file),
        "`tfrecord show` of {} rows": partial(command, "tfrecord", "show", "-n", "0", file),
        "`write_records` of {} rows, 25 at a time": partial(seconds, in_batches),
    }


def tensors(count: int, root: Path) -> Cases:
    values = numpy.random.default_rng(0).random((10, count // 10), "float32")

    def record() -> None:
        shutil.rmtree(root / "run", ignore_errors=True)
        with callbox.Run(root / "run", {"debug": {"use": "debug"}}, Trainer()) as run:
            run.write_tensors({f"layer_{number}": each for number, each in enumerate(values)})

    return {
        "`write_tensors` of {} numbers, to `debug`": partial(seconds, record),
        "`callbox.debug.read` of {} numbers": partial(seconds, callbox.debug.read, root / "run"),
    }


SIZES = {
    long_log: 10_000,
    wide_log: 300,
    resumes: 100,
    sweep: 100,
    records: 5_000,
    tensors: 100_000,
}
for prepare, size in SIZES.items():
    with scratch(MEMORY) as small, scratch(MEMORY) as large:
        few, many = prepare(size, small), prepare(10 * size, large)
        for work in few:
            ours, tenth = interleave(3, many[work], few[work])
            slower(work.format(f"{10 * size:,}"), ours, f"{size:,}", tenth)

with scratch(MEMORY) as root:
    (root / "callbox.toml").write_text(CONFIG)
    for words in (["plugins"], ["inspect", "guard"], ["check", root / "callbox.toml"]):
        [time] = interleave(5, partial(command, *words))
        row(f"`{words[0]}`", duration(time), "", "", "", "", True)
