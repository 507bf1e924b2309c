"""Looking at a long run, and going back in one that has many files."""

import itertools
import random
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import callbox
from measure import LINEAR, MB, MEMORY, command, duration, interleave, memory, row, scratch, slower

STATUS_MEMORY = """
import os, sys, callbox._native, measure
out = os.dup(1)
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
callbox._native.main(["callbox", "status", sys.argv[1]])
os.write(out, b"%d" % measure.resident("VmHWM"))
"""
READ_MEMORY = """
import sys, callbox, measure
print(measure.extra_memory(lambda: callbox.read(sys.argv[1]).condition))
"""
DUMP = """
from pathlib import Path
from callbox_plugin import Plugin

class Dump(Plugin):
    def on_train_batch_end(self, batch, logs):
        Path(f"{self.step}.txt").write_text(str(logs))
"""


def in_a_new_process(source: str, run: Path) -> int:
    arguments = [sys.executable, "-c", source, run]
    return int(subprocess.check_output(arguments, cwd=Path(__file__).parent))


def status(rows: int, folder: Path) -> None:
    with callbox.Run(folder, {}) as run:
        for _ in run.steps(rows):
            run.iteration_end()
            run.evaluation_end({name: random.random() for name in ("loss", "val_loss", "val_auc")})
    [time] = interleave(11, partial(command, "status", folder))
    row(f"`status` of {rows:,} rows", duration(time), "", "", "", "at most 0.1 s", time <= 0.1)
    memory("the whole memory of its process", in_a_new_process(STATUS_MEMORY, folder), 50 * MB)


def status_of_an_older_run(folder: Path) -> None:
    (folder / ".callbox/metrics.index.jsonl").unlink()
    [time] = interleave(3, partial(command, "status", folder))
    row("the same without the index, as 0.2.0 left it", duration(time), "", "", "", "", True)


def sparse_log(rows: int, folder: Path) -> None:
    with callbox.Run(folder, {}) as run:
        for _ in run.steps(rows):
            run.iteration_end()
            run.evaluation_end({"val_loss": 1.0})
        run.epoch_end({f"class_{index}": 0.5 for index in range(500)})
    size = (folder / ".callbox/metrics.jsonl").stat().st_size
    work = f"`callbox.read` of a sparse {size / MB:.0f} MB log, until `metrics` is used"
    memory(work, in_a_new_process(READ_MEMORY, folder), 20 * MB)


def going_back(root: Path) -> None:
    (root / "dump.py").write_text(DUMP)
    numbers = itertools.count()

    def train(files: int) -> Path:
        """Half of the files come after checkpoint 1."""
        backup = {"use": "backup", "every_steps": files // 2}
        plugins = {"dump": {"use": root / "dump.py"}, "backup": backup}
        with callbox.Run(root / f"run{files}", plugins) as run:
            for _ in run.steps(files):
                run.iteration_end({"loss": 1.0})
        return root / f"run{files}"

    def fork(run: Path) -> float:
        return command("fork", run, root / f"fork{next(numbers)}", "--from", "1")

    def rewind(run: Path) -> float:
        copy = shutil.copytree(run, root / f"copy{next(numbers)}")
        return command("rewind", copy, "--to", "1")

    runs = train(10_000), train(1_000)
    for work in (fork, rewind):
        many, few = interleave(3, *(partial(work, run) for run in runs))
        slower(f"`{work.__name__}` of 10,000 files", many, "1,000 files", few, LINEAR)


with scratch(MEMORY) as root:
    for rows in (100_000, 1_000_000):
        status(rows, root / f"status{rows}")
    status_of_an_older_run(root / "status1000000")
    for rows in (20_000, 200_000):
        sparse_log(rows, root / f"sparse{rows}")
    going_back(root)
