"""One writer at a time."""

import json
import os
import signal
import socket
import time

import pytest

import callbox
from toy import Toy, finish, start, train

PLUGINS = {"backup": {"use": "backup"}, "export": {"use": "export", "id": "epoch"}}
WRITER = f"""
    import callbox, toy
    with callbox.Run(sys.argv[1], {PLUGINS}, toy.Toy(), takeover=1.5) as run:
        run.epoch_end()
        print("ready", flush=True)
        input()
        run.epoch_end()
"""


@pytest.fixture
def writer(dir):
    process = start(WRITER, dir)
    assert process.stdout.readline() == "ready\n"
    yield process
    process.kill()
    process.communicate()


def move_to_another_node(dir):
    [path] = dir.glob(".callbox/attempts/*/owner.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "machine": "x", "host": "node7"}))


def test_a_second_process_is_refused_by_name(dir, writer):
    with pytest.raises(callbox.InUseError, match=f"process {writer.pid} on {socket.gethostname()}"):
        train(dir, PLUGINS, [1])
    assert callbox.read(dir).condition == "running"


def test_a_live_writer_on_another_node_is_refused(dir, writer):
    move_to_another_node(dir)
    with pytest.raises(callbox.InUseError, match="on node7"):
        train(dir, PLUGINS, [1])


def test_a_dead_writer_here_is_replaced_without_a_wait(dir, writer, caplog):
    writer.kill()
    os.waitid(os.P_PID, writer.pid, os.WEXITED | os.WNOWAIT)
    assert callbox.read(dir).condition == "interrupted"
    assert train(dir, PLUGINS, [1, 1])[0].resumed_from == (1, 0)
    assert "waiting" not in caplog.text


def test_a_silent_writer_is_taken_over_and_can_no_longer_commit(dir, writer):
    move_to_another_node(dir)
    writer.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, writer.pid, os.WSTOPPED)
    began = time.monotonic()
    with callbox.Run(dir, PLUGINS, Toy()):
        assert time.monotonic() - began >= 1.5
        writer.send_signal(signal.SIGCONT)
        writer.stdin.write("\n")
        _, errors = finish(writer, code=1)
    assert f"InUseError: {dir} was taken over by process {os.getpid()}" in errors
    run = callbox.read(dir)
    assert (len(run.checkpoints), os.listdir(dir / "export")) == (1, ["model-0"])
