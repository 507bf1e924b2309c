"""Ranks under torchrun, and uploads, across a link between two network namespaces."""

import contextlib
import json
import select
import subprocess
import time
from pathlib import Path

import pytest

from machines import INTERFACE, bucket_among, two_machines
from toy import wait_for

pytestmark = pytest.mark.needs("server")
JOB = Path(__file__).with_name("two_machines_job.py")
UPLOAD = """
import random, sys, callbox

class Large:
    def save(self, folder):
        (folder / "weights").write_bytes(random.Random(0).randbytes(64 << 20))
    def load(self, folder):
        assert (folder / "weights").read_bytes() == random.Random(0).randbytes(64 << 20)

plugins = {"backup": {"use": "backup"}}
with callbox.Run("s3://bucket/run", plugins, Large(), work_dir=sys.argv[1]) as run:
    print(list(run.epochs(1)))
"""


@pytest.fixture
def machines():
    with two_machines() as machines:
        yield machines


def torchrun(machines, port, *arguments):
    meeting = "--nnodes=2", f"--master-addr={machines[0].address}", f"--master-port={port}"
    return [
        machine.start_python(
            *("-m", "torch.distributed.run", *meeting, f"--node-rank={number}", JOB, *arguments),
            stdout=subprocess.PIPE,
        )
        for number, machine in enumerate(machines)
    ]


def findings(launchers):
    for launcher in launchers:
        wait_for(lambda out=launcher.stdout: select.select([out], [], [], 1)[0], seconds=400)
    return [json.loads(launcher.stdout.readline()) for launcher in launchers]


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("place", "killed"), [("folder", 0), ("bucket", 1)])
def test_a_job_goes_on_exactly_after_one_machine_is_killed(machines, tmp_path, place, killed):
    is_bucket = place == "bucket"
    dir = "s3://bucket/run" if is_bucket else tmp_path / "run"
    with bucket_among(machines, tmp_path) if is_bucket else contextlib.nullcontext():
        launchers = torchrun(machines, 29500, dir, tmp_path / "work", "first")
        for found in findings(launchers):
            assert "set GLOO_SOCKET_IFNAME" in found["unconnected"]
            assert f"the same `{'work_dir' if is_bucket else 'dir'}`" in found["unshared"]
        machines[killed].kill()
        assert all(launcher.wait(120) != 0 for launcher in launchers)

        # A job in a bucket comes back to empty disks.
        launchers = torchrun(machines, 29501, dir, tmp_path / "other work", "again")
        both = findings(launchers)
        assert [launcher.wait(120) for launcher in launchers] == [0, 0]
    for found in both:
        assert (found["from"], found["resumed"]) == (6, found["straight"])
        assert found["best"] == f"{dir}/best/best"
    assert both[0]["resumed"] != both[1]["resumed"], "each rank has its own buffers"


def test_eight_chunks_at_once_get_through_ten_megabits_a_second(machines, tmp_path):
    def train_on(machine, work_dir):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = machine.start_python("-c", UPLOAD, tmp_path / work_dir, **pipes)
        return process.communicate(timeout=300)

    limit = "tbf", "rate", "10mbit", "burst", "64kb", "latency", "100ms"
    machines[1].run("tc", "qdisc", "add", "dev", INTERFACE, "root", *limit)
    with bucket_among(machines, tmp_path):
        start = time.monotonic()
        epochs, said = train_on(machines[1], "slow")
        assert epochs == "[0]\n" and "warning" not in said and "Error" not in said, said
        assert time.monotonic() - start > 50, "the link was as slow as it should be"
        assert train_on(machines[0], "fast")[0] == "[]\n"
