"""The time that real training spends in callbacks."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy
import xgboost

import callbox
from measure import DISK, MEMORY, duration, row, scratch, seconds, slower

PAIRS = 5
ROUNDS, EPOCHS = 500, 20
XGBOOST_HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")
KERAS_HOOKS = tuple(name for name in dir(keras.callbacks.Callback) if name.startswith("on_"))

random = numpy.random.default_rng(0)
x = random.standard_normal((120_000, 30), dtype=numpy.float32)
y = numpy.sin(x[:, 0]) * x[:, 1] + x[:, 2] ** 2 + random.standard_normal(len(x), numpy.float32)
train, val = xgboost.DMatrix(x[:100_000], y[:100_000]), xgboost.DMatrix(x[100_000:], y[100_000:])

Make = Callable[..., list[Any]]


class Stopwatch:
    def __init__(self) -> None:
        self.total = 0.0

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object, **keywords: object) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            self.total += time.perf_counter() - start
            return result

        return call

    def watch(self, callbacks: list[Any], base: type, hooks: tuple[str, ...]) -> list[Any]:
        """Times only the hooks that each has, since Keras dispatches by which exist."""
        for callback in callbacks:
            for hook in hooks:
                if getattr(type(callback), hook) is not getattr(base, hook):
                    setattr(callback, hook, self.timed(getattr(callback, hook)))
        return callbacks


def boost(callbacks: list[Any], watch: Stopwatch) -> None:
    watch.watch(callbacks, xgboost.callback.TrainingCallback, XGBOOST_HOOKS)
    params = {"learning_rate": 0.02}
    xgboost.train(
        params, train, ROUNDS, evals=[(val, "val")], verbose_eval=False, callbacks=callbacks
    )


def fit(callbacks: list[Any], watch: Stopwatch) -> None:
    watch.watch(callbacks, keras.callbacks.Callback, KERAS_HOOKS)
    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input([30]), dense(64, "relu"), dense(64, "relu"), dense(1)])
    model.compile("adam", "mse")
    held_out = x[-2_000:], y[-2_000:]
    model.fit(x[:10_000], y[:10_000], 64, EPOCHS, 0, callbacks, validation_data=held_out)


def plugins(
    cadence: int, patience: int, background: bool, **log: object
) -> dict[str, dict[str, object]]:
    return {
        "stop": {"use": "early-stop", "patience": patience, "restore_best": True},
        "backup": {"use": "backup", "every": cadence, "background": background},
        "log": {"use": "log", **log},
    }


def xgboost_own(folder: Path) -> list[Any]:
    return [
        xgboost.callback.TrainingCheckPoint(folder, interval=10),
        xgboost.callback.EvaluationMonitor(period=10),
        xgboost.callback.EarlyStopping(rounds=ROUNDS, save_best=True),
    ]


def xgboost_ours(folder: Path, background: bool = False) -> list[Any]:
    return [callbox.xgboost.Callback(folder, plugins(10, ROUNDS, background, every=10))]


def keras_own(folder: Path) -> list[Any]:
    return [
        keras.callbacks.BackupAndRestore(folder / "backup"),
        keras.callbacks.CSVLogger(folder / "log.csv"),
        keras.callbacks.EarlyStopping(patience=EPOCHS, restore_best_weights=True),
    ]


def keras_ours(folder: Path, background: bool = False) -> list[Any]:
    return [
        callbox.keras.Callback(folder, plugins(1, EPOCHS, background, print=False, file="log.csv"))
    ]


def compare(work: str, run: Callable[[list[Any], Stopwatch], None], own: Make, ours: Make) -> None:
    def attempt(make: Make, place: Path) -> tuple[float, float]:
        """The time in callbacks, making them included, and the rest."""
        with scratch(place) as folder:
            watch = Stopwatch()
            total = seconds(lambda: run(watch.timed(make)(folder), watch))
        return watch.total, total - watch.total

    in_background = functools.partial(ours, background=True)
    sides = [(own, MEMORY), (ours, MEMORY), (ours, DISK), (own, DISK), (in_background, DISK)]
    results = [[attempt(*side) for side in sides] for _ in range(PAIRS + 1)][1:]
    for index, title, target in ((1, work, "at most +2%"), (2, "the same on disk, with fsync", "")):
        theirs = statistics.median(result[0][0] for result in results)
        spent = statistics.median(result[index][0] for result in results)
        more = statistics.median((each[index][0] - each[0][0]) / each[0][1] for each in results)
        result = f"{more:+.1%} of training"
        row(
            title,
            duration(spent),
            "its own callbacks",
            duration(theirs),
            result,
            target,
            more <= 0.02,
        )
    theirs, spent = (statistics.median(result[index][0] for result in results) for index in (3, 4))
    slower("the same on disk, in the background", spent, "its own callbacks", theirs, 1)


compare(f"XGBoost, {ROUNDS} rounds: time in callbacks", boost, xgboost_own, xgboost_ours)
compare(f"Keras, {EPOCHS} epochs: time in callbacks", fit, keras_own, keras_ours)
