import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

import callbox
from toy import SnapshotToy, Toy, train, tree, weights_in

LOSSES = [5, 4, 3, 4, 4, 4, 2, 4, 4, 4, 4, 4, 4]
PLUGINS = {
    "stop": {"use": "early-stop", "patience": 3, "restore_best": True},
    "backup": {"use": "backup", "every": 2},
    "export": {"use": "export", "max_to_keep": 2},
    "rows": {"use": "tfrecord"},
}


def changed(name, **settings):
    return {**PLUGINS, name: {**PLUGINS[name], **settings}}


def outcome(dir, plugins=PLUGINS, **options):
    run, trainer = train(dir, plugins, LOSSES, **options)
    return run.epoch, run.state(), trainer.weights, tree(dir)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return outcome(tmp_path_factory.mktemp("straight"))


def checkpoints(dir):
    return callbox.read(dir).checkpoints


@pytest.mark.parametrize("kind", [Toy, SnapshotToy])
@pytest.mark.parametrize("epoch", range(6))
def test_an_interruption_changes_nothing(dir, expected, epoch, kind, caplog):
    train(dir, PLUGINS, LOSSES, die_in=epoch, trainer=kind())
    assert callbox.read(dir).condition == "interrupted"
    assert outcome(dir, trainer=kind()) == expected
    assert (f"at epoch {epoch // 2 * 2}, step" in caplog.text) == (epoch >= 2)


def test_the_best_model_matches_the_state_when_training_is_not_deterministic(dir):
    plugins = changed("export", monitor="val_loss", max_to_keep=1, id="epoch")
    train(dir, plugins, [5, 4, 1, 9], die_in=3)
    run, _ = train(dir, plugins, [5, 4, 9, 9, 9, 9])
    assert run.state()["stop"]["best_epoch"] == 1
    assert weights_in(dir / "stop/best") == weights_in(dir / "export/model-1") == [0, 1]
    assert os.listdir(dir / "export") == ["model-1"]


def test_files_that_no_plugin_touched_stay(dir):
    train(dir, PLUGINS, LOSSES, die_in=3)
    (dir / "export/notes.txt").write_text("mine")
    train(dir, PLUGINS, LOSSES)
    assert (dir / "export/notes.txt").read_text() == "mine"


def test_state_is_readable_json(dir):
    train(dir, PLUGINS, LOSSES, die_in=4)
    state = json.loads((checkpoints(dir)[-1] / "callbacks.json").read_text())
    assert (state["stop"]["best"], state["stop"]["wait"]) == (3.0, 1)
    assert callbox.read(dir).state() == state


def flip(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    "file", ["manifest.json", "callbacks.json", "checksums.json", "trainer/weights.json"]
)
def test_a_damaged_checkpoint_falls_back(dir, expected, damage, file, caplog):
    train(dir, PLUGINS, LOSSES, die_in=5)
    damage(checkpoints(dir)[-1] / file)
    assert outcome(dir) == expected
    assert "going back to the checkpoint before" in caplog.text


def raise_format(checkpoint):
    path = checkpoint / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda each: flip(each / "trainer/weights.json"), {}, "no checkpoint is whole"),
        (raise_format, {}, "has format 99.*upgrade callbox"),
        (str, {"key": {"fold": 2}}, 'its `key` is null, not {"fold":2}; use a new folder'),
        (str, {"structure": "wide"}, "its model is deep, not wide; use a new folder"),
    ],
)
def test_a_refusal_touches_and_loads_nothing(dir, damage, options, message):
    train(dir, PLUGINS, LOSSES, die_in=5, structure="deep")
    for checkpoint in checkpoints(dir):
        damage(checkpoint)
    before, trainer = tree(dir, skip=None), Toy()
    with pytest.raises(callbox.ResumeError, match=message):
        callbox.Run(dir, PLUGINS, trainer, **options)
    assert (tree(dir, skip=None), trainer.calls) == (before, [])


def test_a_failing_save_leaves_the_last_checkpoint_good(dir, expected):
    class Failing(SnapshotToy):
        def save(self, folder):
            super().save(folder)
            if len(self.weights) == 4:
                raise OSError("disk full")

        def export(self, folder):
            super().save(folder)

    with pytest.raises(callbox.TrainerError, match="`save` failed: OSError: disk full"):
        train(dir, PLUGINS, LOSSES, trainer=Failing())
    assert callbox.read(dir).condition == "failed"
    assert outcome(dir) == expected


def test_a_finished_run_gives_the_same_model_and_says_so(dir, expected, caplog):
    assert outcome(dir) == expected
    assert "nothing is left to train" not in caplog.text
    assert outcome(dir) == expected
    assert "nothing is left to train" in caplog.text


def test_more_patience_goes_on_from_the_last_weights(tmp_path, dir):
    outcome(dir)
    patient = changed("stop", patience=5)
    assert outcome(dir, patient) == outcome(tmp_path / "straight", patient)
    assert weights_in(dir / "stop/best") == list(range(7))


def test_more_epochs_go_on_from_the_last_weights(dir, expected):
    train(dir, PLUGINS, LOSSES[:5])
    assert outcome(dir) == expected


def test_plugins_come_and_go(dir):
    train(dir, PLUGINS, LOSSES, die_in=3)
    plugins = {"backup": PLUGINS["backup"], "late": {"use": "export", "id": "epoch"}}
    run, _ = train(dir, plugins, LOSSES[:4])
    assert list(run.state()) == ["backup", "late"]
    assert sorted(os.listdir(dir / "export")) == ["model-0", "model-1"]
    assert sorted(os.listdir(dir / "late")) == ["model-2", "model-3"]


def test_changed_hyperparameters_are_named(dir, caplog):
    train(dir, PLUGINS, LOSSES, die_in=3, hyperparameters={"depth": 3, "rate": 0.1})
    changed = {"depth": 4, "rate": 0.1, "seed": 1}
    train(dir, PLUGINS, LOSSES, hyperparameters=changed, resume="anyway")
    assert "checkpoint: `depth` from 3 to 4, `seed` from unset to 1\n" in caplog.text


def test_resume_must(dir):
    with pytest.raises(callbox.ResumeError, match="has no checkpoint"):
        train(dir, PLUGINS, LOSSES, resume="must")
    train(dir, PLUGINS, LOSSES, die_in=3)
    assert train(dir, PLUGINS, LOSSES, resume="must")[0].resumed_from == (2, 2)


def test_resume_never_moves_the_earlier_run_aside(dir, expected):
    train(dir, PLUGINS, LOSSES, die_in=3)
    (dir / "train.py").write_text("mine")
    run, _ = train(dir, PLUGINS, [1], resume="never", key="another")
    assert (run.resumed_from, (dir / "train.py").read_text()) == (None, "mine")
    assert outcome(dir / "earlier.1") == expected


def test_a_run_without_backup_starts_again(dir, caplog):
    plugins = {"export": PLUGINS["export"]}
    train(dir, plugins, LOSSES, die_in=2)
    run, trainer = train(dir, plugins, [1])
    assert (run.resumed_from, trainer.weights) == (None, [0])
    assert os.listdir(dir / "export") == ["model-0"]
    assert sorted(os.listdir(dir / "earlier.1/export")) == ["model-0", "model-1"]
    assert "there is no `backup` plugin" in caplog.text


def test_a_run_can_be_moved(tmp_path, dir, expected):
    train(dir, PLUGINS, LOSSES, die_in=5)
    assert outcome(shutil.move(dir, tmp_path / "elsewhere")) == expected


def test_an_output_dir_on_another_file_system(dir, expected):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        assert os.stat(other).st_dev != dir.parent.stat().st_dev
        plugins = changed("export", output_dir=other)
        train(dir, plugins, LOSSES, die_in=3)
        train(dir, plugins, LOSSES)
        exports = {f"export/{path}": data for path, data in tree(Path(other), skip=None).items()}
    assert {**tree(dir), **exports} == expected[-1]


def test_disk_use_is_bounded(dir):
    def files_after(epochs):
        losses = random.Random(0).choices(range(1000), k=epochs)
        train(dir, changed("stop", patience=1000), losses)
        return len(tree(dir, skip=None))

    assert files_after(20) == files_after(200)
