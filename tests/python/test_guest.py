"""callbox is a good guest in someone else's process."""

import os
import resource
import signal
import threading

import pytest

import callbox
from toy import cli, finish, start

SPINNER = """
    class Spinner(Plugin):
        def on_epoch_end(self, epoch, logs):
            while epoch:
                pass
    """
ONE_RUN = """
    import sys, tempfile, callbox
    plugins = {"p": {"use": "early-stop"}}
    with tempfile.TemporaryDirectory() as dir, callbox.Run(dir, plugins) as run:
        run.epoch_end({"val_loss": 1.0})
        print(run.state()["p"]["best"])
    """


def one_run(cache):
    return start(ONE_RUN, env={**os.environ, "CALLBOX_CACHE_DIR": str(cache)})


@pytest.mark.parametrize("order", ["before", "after"])
def test_faulthandler(dir, script, order):
    aborting = script("import os\nclass Mine(Plugin):\n def on_epoch_end(self, *_): os.abort()")
    program = """
        import faulthandler, sys, callbox
        if sys.argv[3] == "before":
            faulthandler.enable()
        run = callbox.Run(sys.argv[1], {"p": {"use": sys.argv[2], "sandbox": {"isolate": False}}})
        faulthandler.enable()
        try:
            run.epoch_end()
        except callbox.PluginError as error:
            print(error)
        """
    out, errors = finish(start(program, dir, aborting["use"], order))
    assert "failed in epoch-end" in out and "Fatal" not in errors


@pytest.mark.parametrize("mode", ["isolated", "in-process"])
def test_fork(tmp_path, script, mode):
    program = """
        import os, sys, callbox
        sandbox = {"timeout": "1s", "isolate": sys.argv[3] == "isolated"}
        spinner = {"p": {"use": sys.argv[2], "sandbox": sandbox}}
        with callbox.Run(sys.argv[1] + "/parent", {"backup": {"use": "backup"}, **spinner}) as run:
            if os.fork() == 0:
                child = callbox.Run(sys.argv[1] + "/child", spinner)
                try:
                    child.epoch_end(), child.epoch_end()
                except callbox.PluginError as error:
                    print(error.limit)
                sys.exit(0)
            assert os.wait()[1] == 0
            run.epoch_end()
        """
    assert finish(start(program, tmp_path, script(SPINNER)["use"], mode))[0] == "timeout\n"
    assert callbox.read(tmp_path / "parent").condition == "finished"


def test_ten_plugins_in_four_gibibytes_of_address_space(tmp_path, dir):
    program = """
        import sys
        from toy import train
        names = ["backup", "early-stop", "export", "tfrecord"] * 3
        print(train(sys.argv[1], {f"p{i}": {"use": names[i]} for i in range(10)}, [2, 1])[0].epoch)
        """
    process = start(
        program,
        dir,
        env={**os.environ, "CALLBOX_CACHE_DIR": str(tmp_path / "cold")},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
    )
    assert finish(process)[0] == "2\n"


def test_ctrl_c_during_a_spinning_hook(dir, script):
    program = """
        import os, signal, sys, threading, callbox
        signal.signal(signal.SIGINT, signal.default_int_handler)
        spinner = {"use": sys.argv[2], "sandbox": {"timeout": "1h", "on_error": "disable"}}
        with callbox.Run(sys.argv[1], {"backup": {"use": "backup"}, "p": spinner}) as run:
            run.epoch_end()
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            run.epoch_end()
        """
    errors = finish(start(program, dir, script(SPINNER)["use"]), -signal.SIGINT)[1]
    assert "KeyboardInterrupt" in errors
    assert (callbox.read(dir).condition, len(callbox.read(dir).checkpoints)) == ("interrupted", 1)


def test_two_threads_on_one_run(dir):
    def report():
        for _ in range(2000):
            run.iteration_end({"loss": 1.0})
            run.evaluation_end({"val_loss": 1.0})

    with callbox.Run(dir, {"rows": {"use": "tfrecord", "metrics": "iteration"}}) as run:
        threads = [threading.Thread(target=report) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert run.step == 4000
    assert "ok, 4000 records" in cli("tfrecord", "verify", dir / "rows/metrics.tfrecord")


def test_without_home():
    out, errors = finish(start(ONE_RUN, env={}))
    assert out == "1.0\n" and "there is no cache, since HOME is not set" in errors


def test_a_cache_that_cannot_be_written(tmp_path):
    # Permissions do not stop root, and a file in the way stops anyone.
    (tmp_path / "file").touch()
    out, errors = finish(one_run(tmp_path / "file/cache"))
    assert out == "1.0\n" and f"cannot write to the cache {tmp_path}/file/cache" in errors


def test_a_read_only_cache_filled_beforehand_is_used(tmp_path):
    finish(one_run(tmp_path))
    [entry] = tmp_path.iterdir()
    entry.chmod(0o444), tmp_path.chmod(0o555)
    before = entry.stat().st_ino
    assert finish(one_run(tmp_path)) == ("1.0\n", "")
    assert entry.stat().st_ino == before


def test_a_corrupt_cache_is_mended(tmp_path):
    finish(one_run(tmp_path))
    [entry] = tmp_path.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:9000] + bytes(64) + whole[9064:]):
        entry.write_bytes(damaged)
        assert finish(one_run(tmp_path)) == ("1.0\n", "")
        assert entry.read_bytes() == whole


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    out, errors = finish(one_run(tmp_path))
    assert out == "1.0\n" and "another user can write" in errors
    assert not list(tmp_path.iterdir())


def test_eight_processes_race_for_the_cache(tmp_path):
    racers = [one_run(tmp_path / "cache") for _ in range(8)]
    assert [finish(racer) for racer in racers] == [("1.0\n", "")] * 8
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_a_herd_builds_once_more_if_its_builder_is_killed(tmp_path):
    """The builder here is a stand-in, which kills the first job that runs it."""
    (tmp_path / "mine.py").touch()
    (builder := tmp_path / "componentize-py").write_text(
        f"""#!/bin/sh
        [ "$1" = --version ] && exec echo 1.0
        mktemp {tmp_path}/build.XXXXXX && sleep 0.5
        mkdir {tmp_path}/killed && kill -KILL $PPID
        printf '\\0asm\\r\\0\\1\\0' >out.wasm
        """
    )
    builder.chmod(0o755)
    environment = os.environ | {
        "CALLBOX_PYTHON": str(tmp_path / "python"),
        "CALLBOX_CACHE_DIR": str(tmp_path / "cache"),
        "TMPDIR": str(tmp_path),
    }
    program = "import sys, callbox; callbox.Run(sys.argv[1], {'p': {'use': sys.argv[2]}})"
    jobs = [start(program, tmp_path / run, tmp_path / "mine.py", env=environment) for run in "abcd"]
    said = [job.communicate(timeout=60)[1] for job in jobs]
    assert sorted(job.returncode for job in jobs) == [-signal.SIGKILL, 1, 1, 1]
    assert sum("does not export `describe`" in each for each in said) == 3
    assert len(list(tmp_path.glob("build.*"))) == 2


def test_the_policy_in_the_environment(tmp_path, dir, monkeypatch):
    (policy := tmp_path / "policy.toml").write_text('grants = ["stop"]')
    monkeypatch.setenv("CALLBOX_POLICY", str(policy))
    with pytest.raises(callbox.ConfigError, match=r"`checkpoints` grant.*policy\.toml"):
        callbox.Run(dir, {"backup": {"use": "backup"}})
    for nothing in ("", "\ufeff\r\n", "# grants = []"):
        policy.write_text(nothing)
        with pytest.raises(callbox.ConfigError, match=r"policy\.toml: the policy is empty"):
            callbox.Run(dir, {})
    policy.unlink()
    with pytest.raises(callbox.Error, match=r"policy\.toml"):
        callbox.Run(dir, {})
