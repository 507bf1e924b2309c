import math

import pytest

import callbox
from toy import SnapshotToy, Toy, cases, cli, train, weights_in


def watch(dir, settings, evaluations):
    with callbox.Run(dir, {"stop": {"use": "early-stop", **settings}}) as run:
        for epoch in run.epochs(len(evaluations)):
            run.epoch_end(evaluations[epoch])
    return run.epoch - 1 if run.should_stop else None, run.state()["stop"]["best_epoch"]


@pytest.mark.parametrize("case", cases("early_stop.jsonl"), ids=lambda case: case["id"])
def test_conformance(dir, case):
    evaluations = [{case["settings"]["monitor"]: float(value)} for value in case["values"]]
    assert watch(dir, case["settings"], evaluations) == (case["stop_epoch"], case["best_epoch"])


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        pytest.param({"patience": 2}, [math.nan, 0.5, 0.6, 0.7], (3, 1), id="NaN is never best"),
        pytest.param({"patience": 2}, [math.nan] * 4, (1, None), id="NaN uses up patience"),
        pytest.param({"patience": 1}, [1.0, 1 - 1e-12, 1.0], (2, 1), id="float64"),
        pytest.param({"patience": 0}, [0.5, 0.4, 0.3, 0.3], (3, 2), id="patience 0"),
        pytest.param({"monitor": "val-accuracy"}, [0.1, 0.2, 0.1], (2, 1), id="accuracy rises"),
        pytest.param({"monitor": "pred_error"}, [0.2, 0.1, 0.2], (2, 1), id="error falls"),
    ],
)
def test_deliberate_differences(dir, settings, values, expected):
    name = settings.get("monitor", "val_loss")
    assert watch(dir, settings, [{name: value} for value in values]) == expected


def test_an_unknown_direction_asks_for_mode(dir):
    says = "`val_score` is better; check the name, or set `mode`"
    with pytest.raises(callbox.ConfigError, match=says):
        watch(dir, {"monitor": "val_score"}, [])


def test_a_wrong_metric_lists_those_present(dir):
    with pytest.raises(callbox.PluginError, match="set `monitor` to one of: loss, val_accuracy"):
        watch(dir, {"monitor": "val_acc"}, [{"loss": 1, "val_accuracy": 1}] * 9)
    assert callbox.read(dir).epoch == 0


def test_a_metric_that_never_comes_is_an_error_at_the_end(dir):
    with pytest.raises(callbox.PluginError, match=r"train-end: there is no metric `val_loss`"):
        watch(dir, {}, [{"loss": 1}] * 3)


def test_epochs_without_validation_are_skipped(dir):
    evaluations = [{"loss": 1, "val_loss": 1} if epoch % 2 else {"loss": 1} for epoch in range(9)]
    assert watch(dir, {"patience": 2}, evaluations) == (5, 1)


@pytest.mark.parametrize(("kind", "saves"), [(Toy, 4), (SnapshotToy, 1)])
def test_restores_the_best_weights(dir, kind, saves):
    plugins = {"stop": {"use": "early-stop", "patience": 2, "restore_best": True}}
    run, trainer = train(dir, plugins, [3, 2, 1, 2, 2, 2], trainer=kind())
    assert trainer.weights == weights_in(callbox.read(dir).best_model) == [0, 1, 2]
    assert trainer.calls.count("save") == saves
    state = run.state()["stop"]
    assert [state[key] for key in ("best", "best_epoch", "best_step", "wait")] == [1, 2, 3, 2]


def test_boosting_needs_a_patience(tmp_path):
    (log := tmp_path / "log.csv").write_text("epoch,val-rmse\n0,0.9\n")
    assert "`patience` must be given" in cli("test", "early-stop", log, "--boosting", code=1)
    assert "the same" in cli("test", "early-stop", log, "--boosting", "--set", "patience=0")
