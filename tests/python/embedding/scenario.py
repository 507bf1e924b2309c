"""One job that uses all that a host offers: `scenario.py CONFIG RANK RANKS STEP SIGNAL`

scenario.rs, scenario.c and scenario.mjs are the same program. Each prints what it was asked to do
and how the run ended. At the step, it sends the signal to its whole process group. The ranks meet
through files in the folder `meetings`.
"""

import os
import sys
import time
from array import array
from pathlib import Path

import numpy

import callbox.adapter

config, (rank, ranks, die_at, signal) = sys.argv[1], map(int, sys.argv[2:])


class Group:
    rank, ranks, meetings = rank, ranks, 0

    def all_gather(self, message):
        self.meetings += 1
        Path(f"meetings/draft.{rank}").write_bytes(message)
        os.rename(f"meetings/draft.{rank}", f"meetings/{self.meetings}.{rank}")
        paths = [Path(f"meetings/{self.meetings}.{other}") for other in range(ranks)]
        while not all(path.exists() for path in paths):
            time.sleep(0.001)
        return [path.read_bytes() for path in paths]


def write(path, numbers):
    path.write_bytes(array("d", numbers))


def read(path):
    return list(array("d", path.read_bytes()))


class Model:
    def __init__(self):
        self.weights, self.noise, self.rate = [0.0, 0.0], rank + 1.0, 0.5

    def save(self, folder):
        write(folder / "weights", self.weights)

    def load(self, folder):
        self.weights = read(folder / "weights")

    def save_later(self, folder):
        print("save_later")
        copy = list(self.weights)
        return lambda: write(folder / "weights", copy)

    def save_local(self, folder):
        write(folder / "noise", [self.noise])

    def load_local(self, folder):
        [self.noise] = read(folder / "noise")

    def export(self, folder):
        write(folder / "served", self.weights)

    def snapshot(self):
        print("snapshot")
        return list(self.weights)

    def restore(self, snapshot):
        print("restore")
        self.weights = list(snapshot)

    def write_held(self, snapshot, folder):
        print("write_held")
        return lambda: write(folder / "held", snapshot)

    def read_held(self, folder):
        print("read_held")
        return read(folder / "held")

    def get(self, name):
        return self.rate if name == "learning_rate" else None

    def set(self, name, value):
        self.rate = value

    def collect(self, name, rows):
        return (
            {"feature_importance": numpy.array([self.weights])}
            if name == "feature_importance"
            else None
        )


model = Model()
model.describe_fit = lambda: callbox.adapter.Fit(declares_directions=True)
with callbox.Run(None, config, model, group=Group()) as run:
    print("resumed", int(run.resumed_from is not None))
    run._declare_directions({"closeness": True})
    for _ in run.epochs(20):
        for _ in run.batches(range(4)):
            model.noise = (model.noise * 75 + 74) % 65537
            model.weights = [model.weights[0] + model.rate, model.weights[1] - 1]
            run.iteration_end({"loss": model.noise})
            run.write_records({"noise": [model.noise]})
            run.write_tensors({"pair": numpy.array(model.weights)})
            for name, value in run.announce("sampled", {"noise": model.noise}).items():
                print(name, int(value))
            if run.step == die_at:
                os.kill(0, signal)
        run.epoch_end({"closeness": 9 - abs(model.weights[0] - 6)})
print(f"noise {model.noise:g}")
print(f"ended {run.epoch} {run.step} {model.weights[0]:g} {run.best.epoch} {run.stop_reason}")
