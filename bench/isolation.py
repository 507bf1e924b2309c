"""What it costs to start a plugin in a process of its own, and to keep it there."""

import os
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import callbox
from measure import MEMORY, interleave, memory, scratch, slower

PYTHON_PLUGIN = """
from callbox_plugin import Plugin

class Idle(Plugin):
    def on_epoch_end(self, epoch, logs):
        pass
"""


def open_run(folder: Path, source: str | Path, isolate: bool) -> callbox.Run:
    return callbox.Run(folder, {"plugin": {"use": source, "sandbox": {"isolate": isolate}}})


def opening(source: str | Path, isolate: bool) -> float:
    with scratch(MEMORY) as folder:
        start = time.perf_counter()
        with open_run(folder, source, isolate):
            return time.perf_counter() - start


def childrens_memory() -> int:
    """The memory that is this process's children's own. Their programs' pages are shared."""
    total = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            status = dict(re.findall(r"(\w+):\s*(\d+)", path.read_text()))
            if int(status["PPid"]) == os.getpid():
                total += int(status["RssAnon"]) * 1024
    return total


with scratch(MEMORY) as root:
    (root / "idle.py").write_text(PYTHON_PLUGIN)
    for kind, source in [("standard", "early-stop"), ("Python", root / "idle.py")]:
        sides = (partial(opening, source, isolate) for isolate in (True, False))
        ours, theirs = interleave(21, *sides)
        slower(f"open a run with an isolated {kind} plugin", ours, "the same, not isolated", theirs)
        with open_run(root / kind, source, True):
            memory(f"memory of an isolated {kind} plugin's process", childrens_memory())
