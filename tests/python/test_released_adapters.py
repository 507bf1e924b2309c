"""The runs that each release stored under each framework, which every later one must resume."""

import shutil

import pytest

import callbox
from toy import ROOT, tree
from trainers.launcher import under

pytestmark = under("keras", "lightning", "transformers", "xgboost", "lightgbm", "torch")
STORED = sorted(ROOT.glob("tests/released/*/adapters"))


def close_to(numbers):
    """The stored run may come from a CPU that rounds otherwise."""
    return pytest.approx(numbers, rel=1e-4, abs=1e-5)


def losses(dir):
    """The validation loss of each epoch, under whichever name the framework gives it."""
    names = {"val_loss", "eval_loss", "val-rmse", "valid_0-l2"}
    metrics = callbox.read(dir).metrics
    [name] = names & set(metrics)
    return list(metrics[name])


def logged_positions(dir):
    return [line.split(",")[:2] for line in (dir / "log/metrics.csv").read_text().splitlines()]


def copy_of(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "stored")
    # Git keeps no empty folder.
    for folder in (copy / "empty-folders.txt").read_text().split():
        (copy / folder).mkdir(exist_ok=True)
    return copy


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.parent.name)
def test_a_killed_and_a_finished_run_end_as_a_straight_one(train, tmp_path, stored):
    copy = copy_of(stored, tmp_path)
    killed, finished = copy / train.name / "killed", copy / train.name / "finished"
    job = {"programs": stored / "programs.py"}
    straight = train(expected := tmp_path / "straight", None, **job)

    for dir in (killed, finished):
        ticks_done = callbox.read(dir).epoch if train.name == "keras" else callbox.read(dir).step
        resumed = train(dir, None, **job)
        assert resumed["ticks"] == straight["ticks"] - ticks_done
        assert (resumed["ticks"] == 0) == (dir == finished)
        assert "not identical" not in train.said and "diverged" not in train.said
        assert resumed["result"] == close_to(straight["result"])
        # The best model is older than the kill, so only these show that training went on exactly.
        assert losses(dir) == close_to(losses(expected))
        assert logged_positions(dir) == logged_positions(expected)
        assert callbox.read(dir).best_model == dir / "stop/best"


def test_a_run_of_a_later_release_is_refused(train, tmp_path):
    """Here callbox is made to know only a format that is older than the stored run's."""
    killed = copy_of(STORED[0], tmp_path) / train.name / "killed"
    source = (STORED[0] / "programs.py").read_text()
    older = tmp_path / "older.py"
    older.write_text(f"{source}\nimport callbox._stored\ncallbox._stored.FORMAT = 0")
    before = tree(killed / ".callbox/checkpoints")
    error = train(killed, None, exit=1, programs=older)["error"]
    assert error.startswith("ResumeError") and "has format 1" in error and "upgrade" in error
    assert tree(killed / ".callbox/checkpoints") == before
