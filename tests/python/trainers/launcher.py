"""The tests' end of `python -m trainers`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

NAMES = "keras keras-jax keras-torch xgboost lightgbm lightning transformers torch sklearn"
ALL = NAMES.split()


def under(*names):
    """For a test that only some frameworks have. The others are not collected."""
    return pytest.mark.under(names)


def on_gpus(count):
    """For a test that `make test-gpu` also runs, if the machine has so many."""
    return pytest.mark.on_gpus(count)


class Launcher:
    def __init__(self, name, scratch):
        self.name = name
        module, _, backend = name.partition("-")
        self._log = (scratch / "log").open("a+")
        self._process = subprocess.Popen(
            [sys.executable, "-m", "trainers", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=scratch,
            env={
                **os.environ,
                "PYTHONPATH": str(Path(__file__).parents[1]),
                "KERAS_BACKEND": backend or "tensorflow",
                "GLOO_SOCKET_IFNAME": "lo",
                "OMP_NUM_THREADS": "1",
                # CUDA must not start before the fork, as it would when an import looks for a GPU.
                "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
            },
        )

    def ranks(self, dir, plugins, **job):
        """Each rank's `exit`, and its `weights` and `trained` epochs or its `error`."""
        start = self._log.seek(0, os.SEEK_END)
        job = json.dumps({"dir": dir, "plugins": plugins, **job}, default=str)
        print(job, file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        self._log.seek(start)
        self.said = self._log.read()
        print(self.said[-6000:])
        return json.loads(reply)

    def __call__(self, dir, plugins, exit=0, **job):
        (outcome,) = self.ranks(dir, plugins, **job)
        assert outcome["exit"] == exit, outcome.get("error")
        return outcome

    def close(self):
        # An empty line ends it. Closing the pipe may not, since the loader workers that another
        # test has forked hold it open too.
        self._process.communicate("\n")
        self._log.close()
