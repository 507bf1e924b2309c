"""Each front end finds a program to isolate a plugin in, and the plugin behaves as ever."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import callbox
import toy
from toy import RELEASE, ROOT, Toy, tree

ISOLATED, IN_PROCESS = {"isolate": True}, {"isolate": False}
LOSSES = [5.0, 3.0, 4.0, 4.0, 4.0, 4.0]
COUNTER = """
class Counter(Plugin):
    def __init__(self):
        self.seen = []

    def on_epoch_end(self, epoch, logs):
        self.seen.append(logs["val_loss"])
        print("seen", len(self.seen))
        self.files.append("losses", f"{logs['val_loss']}\\n".encode())
        if epoch:
            self.files.publish("before", self.files.read("losses"))
        if len(self.seen) == 5:
            self.model.stop_training = True
"""


def children():
    """The command lines of this process's isolated plugins, by process id."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            status, command = (process / "status").read_text(), (process / "cmdline").read_text()
        except OSError:
            continue
        if f"PPid:\t{os.getpid()}\n" in status and "\0sandbox\0" in command:
            found[int(process.name)] = command.split("\0")
    return found


def test_a_python_plugin_resumes_in_either_mode(tmp_path, script, caplog):
    def outcome(name, *modes):
        caplog.clear()
        for sandbox, die_in in zip(modes, [3, None], strict=True):
            plugins = {"mine": script(COUNTER, sandbox=sandbox), "backup": {"use": "backup"}}
            _, trainer = toy.train(tmp_path / name, plugins, LOSSES, die_in=die_in)
        said = [line for line in caplog.messages if "seen" in line]
        return trainer.weights, tree(tmp_path / name), callbox.read(tmp_path / name).state(), said

    caplog.set_level("INFO")
    expected = outcome("plain", IN_PROCESS, IN_PROCESS)
    assert expected[0] == [0, 1, 2, 3, 4] and len(expected[3]) == 5
    assert outcome("isolated", None, None) == expected
    assert outcome("mixed", IN_PROCESS, ISOLATED) == expected


def test_ordinary_files_work_beside_one_that_no_plugin_could_name(dir, script):
    source = """
    import os, tempfile

    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            with tempfile.TemporaryFile("w+", dir=".") as scratch, open("seen", "a") as seen:
                print(sorted(os.listdir()), file=scratch)
                scratch.seek(0)
                seen.write(scratch.read())
    """
    (dir / "mine").mkdir(parents=True)
    (dir / "mine/two\nlines").touch()
    toy.train(dir, {"mine": script(source, sandbox=ISOLATED)}, LOSSES[:2])
    assert (dir / "mine/seen").read_text() == "['seen']\n" * 2


def test_the_child_runs_nothing_from_the_trainer_s_surroundings(dir, tmp_path, monkeypatch):
    for name in ("_native.py", "sitecustomize.py"):
        (tmp_path / name).write_text("raise SystemExit('this was imported')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TOKEN", "hunter2")
    with callbox.Run(dir, {"stop": {"use": "early-stop", "sandbox": ISOLATED}}):
        [(child, command)] = children().items()
        assert command[0] == sys.executable
        assert b"hunter2" not in Path(f"/proc/{child}/environ").read_bytes()
    assert children() == {}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_leaves_the_child_alone(dir):
    run = callbox.Run(dir, {"stop": {"use": "early-stop", "sandbox": ISOLATED}}, Toy())
    if (worker := os.fork()) == 0:
        del run
        os._exit(0)
    assert os.waitpid(worker, 0)[1] == 0
    with run:
        run.epoch_end({"val_loss": 0.5})
        assert run.state()["stop"]["best"] == 0.5


@pytest.fixture
def embed(tmp_path):
    """Runs a program of examples/embed, and returns its errors and its run folder."""
    (tmp_path / "policy.toml").write_text('isolate = "all"')

    def embed(name, *command, **environment):
        (folder := tmp_path / name).mkdir()
        shutil.copy(ROOT / "examples/embed/callbox.json", folder)
        environment = {**os.environ, "CALLBOX_POLICY": str(tmp_path / "policy.toml"), **environment}
        command = [*command, "callbox.json"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return done.returncode and done.stderr, folder / "run"

    return embed


def requests(run):
    lines = map(json.loads, (run / ".callbox/audit.jsonl").read_text().splitlines())
    return [{**line, "time": None} for line in lines if line["event"] == "request"]


@pytest.mark.needs("compiler")
def test_every_front_end_finds_its_program(embed, tmp_path):
    examples, node = ROOT / "examples/embed", shutil.which("node")
    library = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lcallbox"]
    build = ["cc", "-ffp-contract=off", f"-I{ROOT}/host/c", examples / "curve.c", *library]
    subprocess.run([*build, "-o", tmp_path / "curve"], check=True)
    (tmp_path / "alone").mkdir()
    alone = shutil.copy(RELEASE / "curve", tmp_path / "alone")
    pip_s = Path(sys.executable).parent

    _, expected = embed("expected", alone, CALLBOX_POLICY="")
    for name, command, environment in [
        ("python", [sys.executable, examples / "curve.py"], {"PATH": ""}),
        ("beside-the-library", [tmp_path / "curve"], {"PATH": ""}),
        ("beside-the-program", [RELEASE / "curve"], {"PATH": ""}),
        ("on-the-path", [alone], {"PATH": str(pip_s)}),
        ("named", [alone], {"PATH": "", "CALLBOX_SANDBOX": str(RELEASE / "callbox")}),
        ("serve", [node, examples / "curve.mjs"], {"PATH": str(RELEASE)}),
        ("pip-s-serve", [node, examples / "curve.mjs"], {"PATH": str(pip_s)}),
    ]:
        errors, run = embed(name, *command, **environment)
        assert not errors, name
        assert (tree(run), requests(run)) == (tree(expected), requests(expected)), name

    errors, _ = embed("nowhere", alone, PATH="")
    assert "cannot be isolated" in errors and "set CALLBOX_SANDBOX" in errors


@pytest.mark.slow
def test_an_adapter_ends_as_it_does_without_isolation(train, tmp_path):
    plain = {
        "stop": {"use": "early-stop", "patience": 3, "restore_best": True},
        "plateau": {"use": "plateau", "patience": 2},
        "backup": {"use": "backup"},
        "rows": {"use": "tfrecord", "metrics": "iteration"},
    }
    isolated = {name: entry | {"sandbox": ISOLATED} for name, entry in plain.items()}
    expected = train(tmp_path / "plain", plain)
    for epoch, how in [(1, signal.SIGKILL), (3, signal.SIGTERM)]:
        train(tmp_path / "isolated", isolated, exit=-how, die_in=epoch, signal=how)
    resumed = train(tmp_path / "isolated", isolated)
    assert resumed["weights"] == expected["weights"]
    assert tree(tmp_path / "isolated/rows") == tree(tmp_path / "plain/rows") != {}
    assert callbox.read(tmp_path / "isolated").state() == callbox.read(tmp_path / "plain").state()


def test_the_commands_isolate_a_custom_plugin_unless_told_not_to(tmp_path, script):
    plugin = script("class Mine(Plugin): pass")["use"]
    (log := tmp_path / "log.csv").write_text("val_loss\n1.0\n")
    unable = os.environ | {"CALLBOX_SANDBOX": str(tmp_path / "absent")}
    for command in [("inspect", plugin), ("test", plugin, log)]:
        assert "`sandbox.isolate = false`" in toy.cli(*command, env=unable, code=1)
        toy.cli(*command, "--no-isolate", env=unable)
