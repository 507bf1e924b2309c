"""Runs a Python plugin that imports a module, and says how long that took.

python python_plugin.py math|numpy
"""

import sys
import tempfile
import time
from pathlib import Path

started = time.monotonic()

import callbox  # noqa: E402

SOURCE = """
import {module} as module
from callbox_plugin import Plugin

class Root(Plugin):
    def on_epoch_end(self, epoch, logs):
        self.root = float(module.sqrt(logs["loss"]))
"""

with tempfile.TemporaryDirectory() as folder:
    plugin = Path(folder, "root.py")
    plugin.write_text(SOURCE.format(module=sys.argv[1]))
    with callbox.Run(f"{folder}/run", {"root": {"use": str(plugin)}}) as run:
        run.epoch_end({"loss": 9.0})
        assert run.state()["root"]["root"] == 3
print(f"a plugin that imports {sys.argv[1]} first ran in {time.monotonic() - started:.1f} s")
