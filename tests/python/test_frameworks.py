"""The same plugins under every framework, on one process and on two."""

import csv
import pickle
import signal

import numpy

import callbox
from toy import tree
from trainers import PATIENCE, VAL_X
from trainers.devices import DEVICE
from trainers.launcher import ALL, on_gpus, under

BUT_JAX = [name for name in ALL if name != "keras-jax"]
STOP = {"use": "early-stop", "patience": PATIENCE, "restore_best": True}
PLUGINS = {
    "stop": STOP,
    "plateau": {"use": "plateau", "patience": 2, "factor": 0.7},
    "backup": {"use": "backup", "every": 2, "every_steps": 5},
    "best": {"use": "best-model"},
    "log": {"use": "log", "file": "metrics.csv", "print": False},
    "rows": {"use": "tfrecord", "metrics": "iteration"},
}
RANKED = {**PLUGINS, "rows": {"use": "tfrecord", "sandbox": {"every_rank": True}}}
BY_EPOCH = {"backup": {"use": "backup", "every": 1}}


def outputs(dir):
    """All but the models, whose files hold times and addresses."""
    files = {name: data for name, data in tree(dir).items() if name.endswith((".csv", ".tfrecord"))}
    return {name: data for name, data in files.items() if ".callbox" not in name}, callbox.read(
        dir
    ).state()


def assert_resumes_exactly(train, tmp_path, plugins=PLUGINS, **job):
    straight = train(tmp_path / "straight", plugins, **job)
    last = straight["trained"][-1]
    assert PATIENCE < last < 59
    for epoch in (1, last - 2, last - 1):
        train(tmp_path / "killed", plugins, exit=-signal.SIGKILL, die_in=epoch, **job)
    resumed = train(tmp_path / "killed", plugins, **job)
    assert resumed["trained"][0] >= last - 3
    assert (resumed["trained"][-1], resumed["weights"]) == (last, straight["weights"])
    assert outputs(tmp_path / "killed") == outputs(tmp_path / "straight")

    again = train(tmp_path / "killed", plugins, **job)
    assert (again["trained"], again["weights"]) == ([], straight["weights"])
    assert "nothing is left to train" in train.said


@under(*BUT_JAX)
@on_gpus(1)
def test_stops_where_the_framework_does(train, dir):
    native = train(None, None)
    assert PATIENCE < len(native["trained"]) < 60
    assert train(dir, {"stop": STOP}) == native


@on_gpus(1)
def test_a_killed_run_ends_as_a_straight_one(train, tmp_path):
    assert_resumes_exactly(train, tmp_path)
    assert "set learning_rate" in (tmp_path / "straight/.callbox/audit.jsonl").read_text()
    rows = list(csv.DictReader((tmp_path / "killed/log/metrics.csv").open()))
    assert [int(row["epoch"]) for row in rows] == list(
        range(callbox.read(tmp_path / "killed").epoch)
    )


@under("lightning", "transformers")
@on_gpus(1)
def test_evaluations_inside_an_epoch(train, tmp_path):
    plugins = {**PLUGINS, "stop": {**STOP, "patience": 9}}
    assert_resumes_exactly(train, tmp_path, plugins, variant="steps")


@under("keras")
def test_a_model_that_is_not_built_yet(train, tmp_path):
    assert_resumes_exactly(
        train, tmp_path, {"stop": STOP, "backup": {"use": "backup"}}, variant="unbuilt"
    )


@under("keras")
def test_keras_callbacks_resume_too(train, tmp_path):
    assert_resumes_exactly(train, tmp_path, None, variant="natives")


@under(*BUT_JAX)
@on_gpus(1)
def test_sigterm_saves_and_another_model_is_refused(train, dir):
    plugins = {
        "backup": {"use": "backup", "every": 100},
        "latest": {"use": "latest-model", "every": 100},
    }
    train(dir, plugins, exit=-signal.SIGTERM, die_in=2, signal=signal.SIGTERM, epochs=5)
    assert any((dir / "latest/latest").iterdir())
    assert "holds another run" in train(dir, plugins, exit=1, width=5)["error"]
    assert train(dir, plugins, epochs=5)["trained"] == [3, 4]


@under("keras", "lightning", "transformers", "xgboost", "lightgbm", "sklearn")
def test_a_finished_run_is_refused_for_other_validation_data(train, dir):
    train(dir, BY_EPOCH, epochs=2)
    error = train(dir, BY_EPOCH, exit=1, epochs=2, negates_validation=True)["error"]
    assert "another fit" in error and "validation data" in error


@under(*BUT_JAX)
@on_gpus(1)
def test_exports_load_without_callbox(train, dir):
    export = {"use": "export", "every": 1, "max_to_keep": 2, "id": "epoch"}
    weights = train(dir, {"export": export}, epochs=3, variant="program")["weights"]
    exports = callbox.read(dir).exports
    assert [each.name for each in exports] == ["model-1", "model-2"]
    if train.name == "keras":
        import tensorflow

        models = [tensorflow.saved_model.load(str(each)) for each in exports]
        assert [model.serve(VAL_X).shape for model in models] == [(128, 1)] * 2
        found = models[1].variables[0].numpy()
    elif train.name == "keras-torch":
        import keras

        found = keras.saving.load_model(exports[1] / "model.keras", compile=False).get_weights()[0]
    elif train.name == "xgboost":
        import xgboost

        found = xgboost.Booster(model_file=exports[1] / "model.ubj").inplace_predict(VAL_X)
    elif train.name == "lightgbm":
        import lightgbm

        found = lightgbm.Booster(model_file=exports[1] / "model.txt").predict(VAL_X)
    elif train.name == "sklearn":
        found = pickle.loads((exports[1] / "model.pickle").read_bytes()).coef_
    elif train.name == "transformers":
        from safetensors.numpy import load_file

        found = load_file(exports[1] / "model.safetensors")["layers.0.weight"]
    elif train.name == "lightning":
        import torch

        found = torch.load(exports[1] / "model.pt", "cpu")["layers.0.weight"].numpy()
    else:
        import torch

        program = torch.export.load(exports[1] / "model.pt2")
        assert program.module()(torch.tensor(VAL_X, device=DEVICE)).shape == (128,)
        found = program.state_dict["0.weight"].detach().cpu().numpy()
    assert numpy.ravel(found).tolist() == weights[: found.size]


@under("keras", "lightning", "transformers", "torch")
@on_gpus(1)
def test_a_stop_inside_an_epoch_leaves_it_partial(train, dir):
    debug = {"use": "debug", "collections": ["weight_statistics"], "every": 1}
    train(
        dir,
        {"guard": {"use": "guard", "max_steps": 6}, "backup": {"use": "backup"}, "debug": debug},
    )
    run = callbox.read(dir)
    assert (run.epoch, run.step) == (1, 6)
    assert len(callbox.debug.read(dir).names("/std$")) == 4


@under("lightgbm")
def test_lightgbm_estimators_stop_and_resume(train, tmp_path, dir):
    plugins = {"stop": STOP, "backup": {"use": "backup"}}
    assert train(dir, plugins, variant="estimator") == train(None, None, variant="estimator")
    assert_resumes_exactly(train, tmp_path, variant="estimator")


@under("lightgbm")
def test_estimators_predict_with_the_best_round_without_putting_it_back(train, dir):
    stop = {"use": "early-stop", "patience": PATIENCE}
    native = train(None, None, variant="estimator")
    assert train(dir, {"stop": stop}, variant="estimator") == native


@under("xgboost", "lightning", "transformers", "torch")
@on_gpus(2)
def test_two_ranks_stop_save_and_resume_together(train, tmp_path, dir):
    straight = train.ranks(tmp_path / "straight", RANKED, ranks=2)
    assert straight[0]["exit"] == 0 and straight[0] == straight[1]
    last = straight[0]["trained"][-1]
    assert PATIENCE < last < 59

    signalled = train.ranks(dir, RANKED, ranks=2, die_in=1, signal=signal.SIGTERM)
    assert [rank["exit"] for rank in signalled] == [-signal.SIGTERM] * 2
    assert train.ranks(dir, RANKED, ranks=2, die_in=last - 1)[1]["exit"] == -signal.SIGKILL
    resumed = train.ranks(dir, RANKED, ranks=2)
    assert resumed[0] == resumed[1] and resumed[0]["trained"][0] >= last - 3
    assert resumed[0]["weights"] == straight[0]["weights"]
    assert outputs(dir) == outputs(tmp_path / "straight")
    assert sorted(path.name for path in (dir / "rank.1").iterdir()) == [".callbox", "rows"]


@under("xgboost", "lightning", "transformers", "torch")
@on_gpus(2)
def test_a_plugin_that_fails_on_one_rank_fails_all(train, dir, script):
    source = """
        class Fails(Plugin):
            def on_batch_end(self, batch, logs):
                assert self.epoch < 2
        """
    first, second = train.ranks(
        dir, {"mine": script(source), "backup": {"use": "backup", "every": 1}}, ranks=2
    )
    assert first["error"].startswith("PluginError: plugin `mine` failed in iteration-end")
    assert second["error"].startswith("RankError: rank 0 failed: plugin `mine`")
    assert first["trained"] == second["trained"]
    assert train.ranks(dir, {"backup": {"use": "backup"}}, ranks=2, epochs=3)[1]["trained"] == [2]


@under("keras", "xgboost", "lightning", "transformers", "sklearn")
@on_gpus(1)
def test_checkpoints_in_the_background_change_nothing(train, tmp_path, dir):
    plugins = {**PLUGINS, "backup": {**PLUGINS["backup"], "background": True}}
    straight = train(tmp_path / "straight", PLUGINS)
    train(dir, plugins, exit=-signal.SIGKILL, die_in=straight["trained"][-1])
    resumed = train(dir, plugins)
    assert resumed["trained"][0] > 0 and resumed["weights"] == straight["weights"]
    assert outputs(dir) == outputs(tmp_path / "straight")
