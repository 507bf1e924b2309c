"""A tiny deterministic trainer, and ways to look at what a run leaves behind."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/cases"
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
CALLBOX = Path(sys.executable).with_name("callbox")


class Toy:
    """Its weights are the list of updates that it has had."""

    def __init__(self):
        self.weights = []
        self.learning_rate = 0.1
        self.calls = []

    def save(self, folder):
        self.calls.append("save")
        (folder / "weights.json").write_text(json.dumps(self.weights))

    def load(self, folder):
        self.calls.append("load")
        self.weights = weights_in(folder)

    def get(self, name):
        return {"learning_rate": self.learning_rate}[name]

    def set(self, name, value):
        setattr(self, name, value)


class SnapshotToy(Toy):
    def snapshot(self):
        return list(self.weights)

    def restore(self, weights):
        self.weights = list(weights)


class Line(Toy):
    """Multiplies its inputs by one matrix."""

    def __init__(self):
        import numpy

        super().__init__()
        self.matrix = numpy.ones((2, 1), "float32")
        self.told, self.trainable = [], {}

    def save(self, folder):
        super().save(folder)
        (folder / "matrix.json").write_text(json.dumps(self.matrix.tolist()))

    def load(self, folder):
        super().load(folder)
        self.matrix[...] = json.loads((folder / "matrix.json").read_text())

    def predict(self, inputs):
        return inputs @ self.matrix

    def get_weights(self):
        return {"matrix": self.matrix}

    def set_weights(self, arrays):
        self.matrix[...] = arrays["matrix"]

    def set_trainable(self, weights):
        self.calls.append(weights)
        self.trainable = weights

    def is_trainable(self, name, weight):
        return self.trainable.get(name, True)

    def add_metrics(self, metrics):
        self.told.append(metrics)


class Killed(BaseException):
    """Leaves a loop the way that Ctrl-C does."""


def weights_in(folder):
    return json.loads((folder / "weights.json").read_text())


def train(folder, plugins, losses, *, die_in=None, trainer=None, **options):
    """Runs an epoch for each loss. Returns the run and the trainer."""
    import callbox

    trainer = trainer or Toy()
    try:
        with callbox.Run(folder, plugins, trainer, **options) as run:
            for epoch in run.epochs(len(losses)):
                trainer.weights.append(epoch)
                run.iteration_end({"loss": 1.0})
                if epoch == die_in:
                    raise Killed
                run.epoch_end({"val_loss": losses[epoch]})
    except Killed:
        pass
    return run, trainer


def tree(folder, skip=".callbox"):
    """Each file's bytes by its relative path."""
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path): (folder / path).read_bytes() for path in paths if path.parts[0] != skip}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


def cases(name):
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


def cli(*arguments, code=0, **options):
    """Runs the command, and returns all that it printed."""
    done = subprocess.run(
        [CALLBOX, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code == 0 else done.stdout + done.stderr


def start(source, *arguments, **options):
    """Starts a Python program that can import this module."""
    source = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n" + textwrap.dedent(
        source
    )
    return subprocess.Popen(
        [sys.executable, "-c", source, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, code=0):
    """Waits for a program, and returns its standard output and error."""
    try:
        out, errors = process.communicate(timeout=180)
    finally:
        process.kill()
    assert process.returncode == code, out + errors
    return out, errors
