"""What one event costs."""

import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path

import extism

import callbox
from measure import MEMORY, TARGET, faster, interleave, scratch, slower

METRICS = {"accuracy": 0.9, "learning_rate": 0.001, "loss": 0.3, "precision": 0.8, "recall": 0.7}
EMPTY_MODULE = b'(module (func (export "empty") (result i32) i32.const 0))'
PYTHON_PLUGIN = """
from callbox_plugin import Plugin

class Last(Plugin):
    def on_train_batch_end(self, batch, logs):
        self.loss = logs["loss"]
"""


class Empty:
    def iteration_end(self, metrics: dict[str, float]) -> None:
        pass


def per_call(statement: str, calls: int, **names: object) -> Callable[[], float]:
    timer = timeit.Timer(statement, globals=names)
    return lambda: timer.timeit(calls) / calls


def event(run: object, calls: int, metrics: dict[str, float] = METRICS) -> Callable[[], float]:
    return per_call("run.iteration_end(metrics)", calls, run=run, metrics=metrics)


def from_rust(mode: str, folder: Path) -> list[float]:
    output = subprocess.check_output([TARGET / "release/hook-bench", mode, folder])
    return [float(time) for time in output.split()]


with scratch(MEMORY) as root:
    ours, theirs = from_rust("in-process", root / "rust")
    slower("iteration hook from Rust", ours, "an empty component call", theirs, 3)

    ours, theirs = from_rust("isolated", root / "isolated")
    slower("the same, isolated", ours, "a byte to another process and back", theirs, 2)

    plugin = extism.Plugin(EMPTY_MODULE)
    peer = per_call("plugin.call('empty', b'')", 2_000, plugin=plugin)
    with callbox.Run(root / "a", {"guard": {"use": "guard", "non_finite": "loss"}}) as run:
        ours, theirs = interleave(31, event(run, 50_000), peer)
    faster("iteration hook from Python", ours, "Extism, an empty call", theirs, 12)

    with callbox.Run(root / "b", {"stop": {"use": "early-stop"}}) as run:
        ours, theirs = interleave(31, event(run, 200_000), event(Empty(), 200_000))
    slower("event that no plugin wants", ours, "an empty Python method", theirs, 3)

    (root / "last.py").write_text(PYTHON_PLUGIN)
    last = {"use": root / "last.py", "sandbox": {"isolate": False}}
    many = METRICS | {f"class_{at}": 0.5 for at in range(45)}
    with callbox.Run(root / "c", {"last": last}) as run:
        ours, theirs = interleave(31, event(run, 2_000), peer)
        faster(
            "a Python plugin's iteration hook, not isolated",
            ours,
            "Extism, an empty call",
            theirs,
            6,
        )
        ours, theirs = interleave(31, event(run, 2_000, many), event(run, 2_000))
        slower("the same with 50 metrics", ours, "with 5", theirs, 11)
