"""The manual's batch script, with stand-ins for Slurm's two commands."""

import os
import subprocess

import pytest

import callbox
from test_docs import ENVIRONMENT, blocks

TRAIN = """
import os, signal, sys, callbox
with callbox.Run(sys.argv[1], {"backup": {"use": "backup", "every": 100}}) as run:
    for epoch in run.epochs(5):
        if epoch == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        run.epoch_end({"loss": 1})
"""


@pytest.mark.parametrize(
    ("array", "task"),
    [({}, b"7"), ({"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}, b"7_3")],
)
def test_the_batch_script_requeues_a_preempted_run_until_it_ends(tmp_path, array, task):
    programs = {
        "job.sh": dict(blocks("guides/run-on-a-cluster.md"))["bash"],
        "train.py": TRAIN,
        "srun": '#!/bin/sh\nexec "$@"',
        "scontrol": '#!/bin/sh\necho "$@"',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{ENVIRONMENT['PATH']}"
    environment = {**ENVIRONMENT, "PATH": path, "SLURM_JOB_ID": "7", **array}
    for expected in [(143, b"requeue %s\n" % task, 3), (0, b"", 5)]:
        done = subprocess.run("./job.sh", cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
        assert (done.returncode, done.stdout, callbox.read(tmp_path / "runs/7").epoch) == expected
