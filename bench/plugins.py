"""What a Python plugin does at real sizes: its state, weights, files, pictures and NumPy."""

import os

# The sandbox has one thread, and so has its peer.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy

import callbox
from measure import DISK, MEMORY, duration, interleave, row, scratch, seconds, slower

PLUGIN = """
from callbox_plugin import Plugin
{imports}

class Measured(Plugin):
    def on_train_begin(self, logs):
        self.data = {data}

    def {hook}(self, count, logs):
        {work}
"""
BACKUP = {"backup": {"use": "backup", "background": False}}
IN_PROCESS = {"isolate": False}
RANDOM = "numpy.random.default_rng(0)"


@contextmanager
def running(
    place: Path,
    data: str,
    work: str,
    *,
    hook: str = "on_epoch_end",
    sandbox: dict[str, Any] | None = None,
    others: dict[str, Any] | None = None,
    trainer: object = None,
) -> Iterator[callbox.Run]:
    """A run whose plugin makes `self.data` once, and does `work` in each hook."""
    imports = "import numpy" * ("numpy" in data + work)
    with scratch(place) as folder:
        source = PLUGIN.format(imports=imports, data=data, hook=hook, work=work)
        (folder / "measured.py").write_text(source)
        entry = {"use": folder / "measured.py", "sandbox": sandbox or {}}
        run = callbox.Run(folder / "run", {"measured": entry, **(others or {})}, trainer)
        try:
            yield run
        finally:
            run.abandon()


def within(work: str, ours: float, peer: str, theirs: float, at_most: float | None) -> None:
    """A row whose target is a time."""
    target, met = f"at most {duration(at_most)}" if at_most else "", ours <= (at_most or 0)
    row(work, duration(ours), peer, duration(theirs), f"{ours / theirs:.2f}× the time", target, met)


def natively(expression: str) -> Any:
    """What the plugin's own expression gives in this process."""
    return eval(expression, {"numpy": numpy})


def history(what: str, item: str, count: int) -> None:
    data = f"[{item} for step in range({count})]"
    rows = natively(data)
    with (
        scratch(MEMORY) as folder,
        running(MEMORY, data, "self.data.append(self.data.pop(0))", others=BACKUP) as run,
    ):

        def dump() -> None:
            with open(folder / "pickled", "wb") as file:
                pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)

        ours, theirs = interleave(9, partial(seconds, run.epoch_end), partial(seconds, dump))
    slower(f"checkpoint of {count:,} {what}", ours, "`pickle.dump`", theirs, 5)


def arrays_of(megabytes: int) -> str:
    return f"[numpy.full(1_000_000, at + 0.5, 'float32') for at in range({megabytes // 4})]"


def arrays(work: str, megabytes: int, sandbox: dict[str, Any]) -> None:
    ours = natively(data := arrays_of(megabytes))
    with (
        scratch(DISK) as folder,
        running(DISK, data, "self.data[0][0] += 1", sandbox=sandbox, others=BACKUP) as run,
    ):

        def write() -> float:
            start = time.perf_counter()
            with open(folder / "plain", "wb", buffering=0) as file:
                file.writelines(ours)
                os.fsync(file.fileno())
            took = time.perf_counter() - start
            (folder / "plain").unlink()
            return took

        sides = settled(partial(seconds, run.epoch_end)), settled(write)
        checkpoint, plain = interleave(9 if megabytes < 1000 else 3, *sides)
    slower(work, checkpoint, "a plain write and fsync", plain, 1.5)


def settled(side: Callable[[], float]) -> Callable[[], float]:
    """Deleting the round's old files is timed on neither side."""

    def measure() -> float:
        took = side()
        time.sleep(took / 2)
        os.sync()
        return took

    return measure


class Weights:
    def __init__(self, megabytes: int) -> None:
        self.arrays = {f"layer{at}": each for at, each in enumerate(natively(arrays_of(megabytes)))}

    def save(self, folder: Path) -> None:
        numpy.savez(folder / "weights", **self.arrays)

    def load(self, folder: Path) -> None:
        self.set_weights(dict(numpy.load(folder / "weights.npz")))

    def get_weights(self) -> dict[str, Any]:
        return self.arrays

    def set_weights(self, arrays: dict[str, Any]) -> None:
        for name, array in arrays.items():
            self.arrays[name][...] = array

    def copy_out_and_back(self) -> None:
        self.set_weights({name: array.copy() for name, array in self.arrays.items()})


def weights(work: str, megabytes: int, sandbox: dict[str, Any]) -> None:
    trainer, sandbox = Weights(megabytes), {"grant": ["data", "weights"], **sandbox}
    both = "self.model.set_weights(self.model.get_weights())"
    with running(MEMORY, "numpy", both, sandbox=sandbox, trainer=trainer) as run:
        sides = partial(seconds, run.epoch_end), partial(seconds, trainer.copy_out_and_back)
        ours, theirs = interleave(9 if megabytes < 1000 else 3, *sides)
    slower(work, ours, "a copy out and a copy back", theirs, 3)


def line(work: str, length: int, sandbox: dict[str, Any], at_most: float | None) -> None:
    def step(run: callbox.Run) -> float:
        return seconds(lambda: [run.iteration_end({"loss": 0.3}) for _ in range(2000)]) / 2000

    data, text = "open('log', 'w')", repr("x" * (length - 1) + "\n")
    opened = partial(running, MEMORY, data, hook="on_train_batch_end", sandbox=sandbox)
    with opened(f"self.data.write({text})") as writing, opened("pass") as idle:
        ours, theirs = interleave(9, partial(step, writing), partial(step, idle))
    within(work, ours, "a step that writes nothing", theirs, at_most)


def picture(side: int, at_most: float) -> None:
    shades = f"numpy.indices(({side}, {side}, 3)).sum(0) * 100 // {side}"
    data = f"({shades} + {RANDOM}.integers(0, 16, ({side}, {side}, 3))).astype('uint8')"
    show = "self.media.image('sample', self.data)"
    with running(MEMORY, data, show, sandbox={"grant": ["metrics"]}) as run:
        (ours,) = interleave(9, partial(seconds, run.epoch_end))
    target = f"at most {duration(at_most)}"
    row(f"a {side:,} × {side:,} picture", duration(ours), "", "", "", target, ours <= at_most)


def computing(work: str, function: str, shape: object, kind: str, at_most: float) -> None:
    data = f"{RANDOM}.standard_normal({shape}, '{kind}')"
    native = partial(natively(f"lambda x: {function}"), natively(data))
    with running(MEMORY, data, f"x = self.data; {function}") as run:
        ours, theirs = interleave(7, partial(seconds, run.epoch_end), partial(seconds, native))
    slower(f"{work}, {kind}", ours, "NumPy outside the sandbox", theirs, at_most)


def main() -> None:
    step = '{"step": step, "loss": 1 / (step + 1), "accuracy": step / 1e6, "rate": 0.1}'
    for times in (1, 10):
        history("floats", "1 / (step + 1)", 400_000 * times)
    for times in (1, 10):
        history("dicts", step, 40_000 * times)
    for measure, what in [
        (arrays, "checkpoint of {} of arrays"),
        (weights, "get and set {} of weights"),
    ]:
        measure(what.format("100 MB"), 100, {})
        measure("the same, not isolated", 100, IN_PROCESS)
        measure(what.format("1 GB"), 1000, {})
    line(
        "a step that writes a line of 40 bytes to an open file, not isolated", 40, IN_PROCESS, 5e-6
    )
    line("the same with 400 bytes", 400, IN_PROCESS, 5e-6)
    line("the same with 40 bytes, isolated", 40, {}, None)
    picture(512, 0.02)
    picture(1620, 0.2)
    for kind in ("float32", "float64"):
        for name in ("exp", "sort"):
            for count in (1_000_000, 10_000_000):
                computing(f"`{name}` of {count:,}", f"numpy.{name}(x)", count, kind, 3)
        for side in (512, 1100):
            computing(f"`matmul` of {side:,} × {side:,}", "x @ x", (side, side), kind, 20)


if __name__ == "__main__":
    main()
