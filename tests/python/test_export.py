import math
import re

import pytest

import callbox
from toy import Toy, cases, cli, train, tree, weights_in


class Exporter(Toy):
    def export(self, folder):
        (folder / "saved_model.pb").touch()


@pytest.mark.parametrize("backup", [{}, {"backup": {"use": "backup"}}], ids=["alone", "journalled"])
@pytest.mark.parametrize("case", cases("rotation.jsonl"), ids=lambda case: case["id"])
def test_conformance(tmp_path, dir, case, backup):
    out = tmp_path / "out"
    for entry in case["existing"]:
        (out / entry.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not entry.endswith("/"):
            (out / entry).touch()
    export = {"use": "export", "output_dir": out, **case["settings"]}
    export["id"] = "step" if case["ids"] else "counter"

    names = []
    with callbox.Run(dir, {"export": export, **backup}, Exporter()) as run:
        for epoch in run.epochs(case["exports"]):
            run.epoch_end(step=case["ids"] and case["ids"][epoch])
            names.append(str(callbox.read(dir).exports[-1].relative_to(out)))

    leaves = [path for path in out.rglob("*") if path.is_file() or not any(path.iterdir())]
    remaining = [f"{path.relative_to(out)}{'/' * path.is_dir()}" for path in leaves]
    assert (names, sorted(remaining)) == (case["names"], sorted(case["remaining"]))


def test_keeps_the_best_by_a_metric(dir):
    export = {"use": "export", "monitor": "val_loss", "max_to_keep": 2, "id": "epoch"}
    train(dir, {"export": export}, [5, 1, 4, 2, 3])
    run = callbox.read(dir)
    assert [path.name for path in run.exports] == ["model-1", "model-3"]
    assert weights_in(run.best_model) == [0, 1]


@pytest.mark.parametrize("subdirectory", ["", "serving"])
def test_never_follows_a_link(tmp_path, dir, subdirectory):
    precious = tmp_path / "precious"
    (precious / "serving").mkdir(parents=True)
    (precious / "serving/weights").write_text("mine")
    (dir / "export").mkdir(parents=True)
    (dir / "export/model-0").symlink_to(precious)
    export = {"use": "export", "max_to_keep": 1, "subdirectory": subdirectory}
    train(dir, {"export": export}, [1, 1])
    assert tree(precious) == {"serving/weights": b"mine"}
    assert callbox.read(dir).exports == [dir / "export/model-2" / subdirectory]


def test_a_failed_save_deletes_nothing(dir):
    class Failing(Toy):
        def export(self, folder):
            self.save(folder)
            if len(self.weights) == 2:
                raise OSError("quota")

    with pytest.raises(
        callbox.PluginError, match=r"cannot save the model `model-1`.*quota"
    ) as info:
        train(dir, {"export": {"use": "export", "max_to_keep": 1}}, [1, 1], trainer=Failing())
    assert isinstance(info.value.__cause__, OSError)
    assert tree(dir) == {"export/model-0/weights.json": b"[0]"}


def test_identical_saves_share_one_trainer_call(dir):
    plugins = {
        "stop": {"use": "early-stop", "restore_best": True},
        "a": {"use": "export"},
        "b": {"use": "export"},
        "backup": {"use": "backup"},
    }
    _, trainer = train(dir, plugins, [3, 2, 1], die_in=2)
    assert trainer.calls == ["save", "save"]
    assert weights_in(dir / "a/model-1") == weights_in(dir / "b/model-1") == [0, 1]


def exported(dir):
    return {path.name: weights_in(path) for path in callbox.read(dir).exports}


def train_in_steps(dir, plugins, losses):
    """Ends inside the first epoch, with an evaluation at each step."""
    with callbox.Run(dir, {**plugins, "backup": {"use": "backup"}}, toy := Toy()) as run:
        for step in range(run.step, len(losses)):
            toy.weights.append(step)
            run.iteration_end({"loss": losses[step]})
            run.evaluation_end({"val_loss": losses[step]})
            run.resume_point()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"model-0": [0, 1, 2]}),
        ({"id": "step"}, {"model-3": [0, 1, 2]}),
        ({"monitor": "val_loss", "max_to_keep": 1}, {"model-1": [0, 1]}),
        ({"monitor": "val_loss", "id": "epoch"}, {"model-0": [0, 1]}),
        ({"every_steps": 2}, {"model-0": [0, 1]}),
    ],
)
def test_a_run_that_ends_no_epoch_ends_with_an_export(dir, settings, expected):
    for _ in range(2):
        train_in_steps(dir, {"export": {"use": "export", **settings}}, [3, 1, 2])
        assert exported(dir) == expected


def test_the_last_export_is_of_the_model_that_training_ends_with(tmp_path):
    export = {"export": {"use": "export", "max_to_keep": 2}}
    train(tmp_path / "last", export, [3, 1, 2])
    assert exported(tmp_path / "last") == {"model-1": [0, 1], "model-2": [0, 1, 2]}
    stop = {"stop": {"use": "early-stop", "restore_best": True}}
    train(tmp_path / "best", stop | export, [3, 1, 2])
    assert exported(tmp_path / "best") == {"model-2": [0, 1, 2], "model-3": [0, 1]}


def test_the_last_boosting_round_is_exported(tmp_path):
    (config := tmp_path / "c.toml").write_text('plugins.e = { use = "export", id = "epoch" }')
    for rounds, last in [(20, "model-19"), (25, "model-24")]:
        (log := tmp_path / "log.csv").write_text("val-rmse\n" + "0.5\n" * rounds)
        saves = re.findall(r"save the model `(.*)`", cli("replay", config, log, "--boosting"))
        assert saves == list(dict.fromkeys(["model-9", "model-19", last]))


def test_weights_that_have_gone_bad_replace_no_model(dir):
    plugins = {
        "guard": {"use": "guard", "non_finite": "val_loss"},
        "export": {"use": "export", "max_to_keep": 1},
        "latest": {"use": "latest-model"},
    }
    train(dir, plugins, [1, math.nan, 1])
    assert exported(dir) == {"model-0": [0]} and weights_in(dir / "latest/latest") == [0]
