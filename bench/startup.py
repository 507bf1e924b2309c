"""What it costs to have callbox at all: start-up time and idle memory."""

import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import callbox
from measure import DISK, MB, MEMORY, interleave, memory, scratch, seconds, slower

TRAINER = """
import sys, callbox
class Trainer:
    def save(self, folder): pass
    def load(self, folder): pass
"""
OPEN_AND_CLOSE = f"""{TRAINER}
plugins = {{name: {{"use": name}} for name in ("backup", "early-stop", "export", "tfrecord")}}
callbox.Run(sys.argv[1], plugins, Trainer()).abandon()
"""
IDLE = f"""{TRAINER}
from measure import resident
names = "backup early-stop export tfrecord plateau best-model latest-model log guard tensorboard"
plugins = {{name: {{"use": name}} for name in names.split()}}
callbox.Run(sys.argv[1] + "/empty", {{}}, Trainer()).abandon()
before = resident()
run = callbox.Run(sys.argv[1] + "/full", plugins, Trainer())
print((resident() - before) / len(plugins))
"""

with scratch(DISK) as root:
    # The packages of this environment would slow Python's own start, and so flatter callbox.
    venv.create(root / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": root / "venv"}))
    shutil.copytree(Path(callbox.__file__).parent, packages / "callbox")
    compileall.compile_dir(packages, quiet=1)  # as pip does
    environment = os.environ | {"CALLBOX_CACHE_DIR": str(root / "cache"), "PYTHONPATH": ""}

    def python(source: str, place: Path = MEMORY, cold: bool = False) -> float:
        if cold:
            shutil.rmtree(root / "cache")
        with scratch(place) as folder:
            command = [root / "venv/bin/python", "-c", source, folder]
            return seconds(lambda: subprocess.check_call(command, env=environment))

    bare, warm, on_disk = interleave(
        101,
        lambda: python("pass"),
        lambda: python(OPEN_AND_CLOSE),
        lambda: python(OPEN_AND_CLOSE, DISK),
    )
    [cold] = interleave(5, lambda: python(OPEN_AND_CLOSE, cold=True))
    slower("start Python, import, open and close four plugins", warm, "starting Python", bare, 2)
    slower("the same on disk, with fsync", on_disk, "starting Python", bare)
    slower("the same with a cold cache", cold, "starting Python", bare)

    def idle() -> float:
        with scratch(MEMORY) as folder:
            command = [sys.executable, "-c", IDLE, folder]
            return float(subprocess.check_output(command, cwd=Path(__file__).parent))

    memory("memory per idle standard plugin", *interleave(3, idle), 2 * MB)
