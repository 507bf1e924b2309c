import pytest

import callbox
from toy import Toy, cases, train, tree, weights_in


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
