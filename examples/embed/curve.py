"""Fits a polynomial to noisy points by gradient descent: `curve.py CONFIG [EPOCH_TO_DIE_IN]`"""

import os
import signal
import sys
from array import array
from collections.abc import Iterator
from pathlib import Path

import callbox


class Model:
    def __init__(self) -> None:
        self.weights = array("d", [0] * 6)
        self.values = {"learning_rate": 0.2}
        self.get, self.set = self.values.get, self.values.__setitem__

    def predict(self, x: float) -> float:
        total = 0.0
        for weight in reversed(self.weights):
            total = total * x + weight
        return total

    def learn(self, x: float, y: float) -> float:
        error, power = self.predict(x) - y, 1.0
        for index in range(6):
            self.weights[index] -= self.values["learning_rate"] * error * power
            power *= x
        return error * error

    def save(self, folder: Path) -> None:
        (folder / "weights").write_bytes(self.weights)

    def load(self, folder: Path) -> None:
        self.weights = array("d", (folder / "weights").read_bytes())


def randoms(seed: int = 1) -> Iterator[float]:
    while True:
        seed = (seed * 1664525 + 1013904223) % 2**32
        yield seed / 2**31 - 1


noise = randoms()
points = [(x := next(noise), 3 * x * x * x - 2 * x + 0.2 * next(noise)) for _ in range(64)]
model = Model()
with callbox.Run(None, sys.argv[1], model) as run:
    for epoch in run.epochs(200):
        for x, y in points[:32]:
            run.iteration_end({"loss": model.learn(x, y)})
        errors, loss = [model.predict(x) - y for x, y in points[32:]], 0.0
        for error in errors:
            loss += error * error
        run.write_records({"error": errors})
        if sys.argv[2:] == [str(epoch)]:
            os.kill(os.getpid(), signal.SIGKILL)
        run.epoch_end({"val_loss": loss / 32})
print("best epoch:", run.state()["stop"]["best_epoch"])
