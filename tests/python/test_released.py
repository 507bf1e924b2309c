"""What each release built and stored, which every later one must load."""

import json
import shutil
from pathlib import Path

import pytest

import callbox
from callbox import _stored
from toy import ROOT, Line, cli, train, tree

RELEASES = sorted(path for path in (ROOT / "tests/released").iterdir() if path.is_dir())
# Each stored run was made by `train` with these, and `die_in=4`.
LOSSES = [0.9, 0.5, 0.6, 0.7, 0.6, 0.7, 0.8, 0.9]
PLUGINS = {
    "rust": {
        "use": "rust.wasm",
        "patience": 5,
        "restore_best": True,
        "sandbox": {"grant": ["models"]},
    },
    "c": {"use": "c.wasm"},
    "stop": {"use": "early-stop", "patience": 5},
    "plateau": {"use": "plateau", "patience": 2},
    "backup": {"use": "backup"},
    "best": {"use": "best-model"},
    "export": {"use": "export", "max_to_keep": 2},
    "log": {"use": "log", "file": "metrics.csv"},
    "rows": {"use": "tfrecord", "metrics_file": "metrics.tfrecord.gz"},
}
# From 0.2.0 on, a release also has the run `asking`, made in the same way with these and a `Line`.
ASKING = {
    "shrink": {
        "use": "shrink.wasm",
        "probe": [1, 3],
        "factor": lambda output: 0.5,
        "sandbox": {"grant": ["predict", "metrics", "data", "weights"]},
    },
    "keeper": {"use": "keeper.py", "sandbox": {"grant": ["metrics", "weights"]}},
    "backup": {"use": "backup", "background": True, "keep_every": 2, "max_to_keep": 1},
}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_its_plugins_load_and_its_run_resumes(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "release"))
    assert (callbox.read("run").condition, callbox.read("run").epoch) == ("interrupted", 4)
    assert "wrote" in cli("report", "run", "--output", "report.html")

    resumed, trainer = train("run", PLUGINS, LOSSES, resume="must")
    straight, expected = train("straight", PLUGINS, LOSSES)
    assert (resumed.resumed_from, resumed.epoch, trainer.weights) == ((4, 4), 7, [0, 1])
    assert resumed.state() == straight.state() and resumed.state()["c"]["rises"] == 2
    assert trainer.learning_rate == expected.learning_rate < 0.1
    assert tree(Path("run")) == tree(Path("straight"))


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_its_plugins_that_ask_load_and_their_run_resumes(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "release"))
    resumed, line = train("asking", ASKING, LOSSES, trainer=Line(), resume="must")
    train("straight", ASKING, LOSSES, trainer=Line())
    assert (resumed.resumed_from, line.matrix.tolist()) == ((4, 4), [[0.125], [0.125]])
    assert tree(Path("asking")) == tree(Path("straight"))
    assert callbox.read("asking").checkpoints[0].name == "00000002"


def test_a_later_release_s_pickle_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    path = tmp_path / "state.pickle"
    _stored.write_pickle(path, ("callbox", [1]))
    assert _stored.read_pickle(path) == ("callbox", [1])
    with monkeypatch.context() as later:
        later.setattr(_stored, "FORMAT", 2)
        _stored.write_pickle(path, Line())
    path.write_bytes(path.read_bytes().replace(b"Line", b"Gone"))
    with pytest.raises(callbox.ResumeError, match=r"state\.pickle has format 2.*upgrade callbox"):
        _stored.read_pickle(path)


def test_an_upgrade_does_not_lift_a_stop(dir):
    """A stop stands until its plugin's fingerprint changes. This is the one that 0.1.0 stored."""
    stop = {"use": "early-stop", "patience": 2, "restore_best": True}
    train(dir, {"backup": {"use": "backup"}, "stop": stop}, LOSSES)
    manifest = json.loads((callbox.read(dir).checkpoints[-1] / "manifest.json").read_text())
    stored = "5cc1d78f30e9bbfa1499803420164819a0b9066a8bb5b8bad1f3f173e4d42a87"
    assert manifest["plugins"]["stop"]["fingerprint"] == stored
