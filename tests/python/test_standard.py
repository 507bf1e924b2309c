"""`plateau`, `best-model`, `latest-model`, `log` and `guard`."""

import json
import math
import time

import numpy
import pytest

import callbox
from toy import Toy, cases, train, weights_in

BACKUP = {"use": "backup"}


def test_plateau_follows_keras(tmp_path):
    for case in cases("plateau.jsonl"):
        trainer, rates = Toy(), []
        trainer.learning_rate = case["initial_lr"]
        plugins = {"plateau": {"use": "plateau", **case["settings"]}}
        with callbox.Run(tmp_path / case["id"], plugins, trainer) as run:
            for value in case["values"]:
                run.epoch_end({case["settings"]["monitor"]: float(value)})
                rates.append(trainer.learning_rate)
        assert rates == pytest.approx(case["lrs"], rel=1e-5), case["id"]


def test_a_resume_cannot_spoil_the_best_model(dir):
    plugins = {"best": {"use": "best-model"}, "backup": {"use": "backup", "every": 3}}
    train(dir, plugins, [5, 2, 4, 1, 9], die_in=4)
    assert weights_in(dir / "best/best") == [0, 1, 2, 3]
    # The trainer is not deterministic, and never does as well again.
    run, _ = train(dir, plugins, [5, 2, 4, 3, 9])
    assert (run.state()["best"]["best"], weights_in(callbox.read(dir).best_model)) == (2, [0, 1])


def test_latest_model_is_replaced_and_saved_on_termination(dir):
    trainer = Toy()
    with callbox.Run(dir, {"latest": {"use": "latest-model", "every": 2}}, trainer) as run:
        for epoch in run.epochs(5):
            trainer.weights.append(epoch)
            run.epoch_end()
        assert weights_in(dir / "latest/latest") == [0, 1, 2, 3]
        run.terminate()
        assert weights_in(dir / "latest/latest") == [0, 1, 2, 3, 4]
    assert [path.name for path in (dir / "latest").iterdir()] == ["latest"]


def test_log_prints_and_keeps_every_row(dir, caplog):
    plugins = {
        "csv": {"use": "log", "every": 2, "file": "m.csv"},
        "lines": {"use": "log", "print": False, "file": "m.jsonl"},
    }
    with callbox.Run(dir, plugins) as run:
        for metrics in [{"loss": 0.5}, {"loss": math.nan, "=cmd(), x": 1}, {"loss": 1e-9}]:
            run.epoch_end(metrics)
    assert caplog.messages == [
        "[csv] epoch 0, step 0  loss 0.50000",
        "[csv] epoch 2, step 0  loss 1.000e-9",
    ]
    header = """epoch,step,loss,"'=cmd(), x\""""
    assert (dir / "csv/m.csv").read_text() == f"{header}\n0,0,0.5,\n1,0,NaN,1.0\n2,0,1e-9,\n"
    rows = [json.loads(line) for line in (dir / "lines/m.jsonl").open()]
    assert len(rows) == 3 and rows[2] == {"epoch": 2, "step": 0, "loss": 1e-9}


def guard(**settings):
    return {"guard": {"use": "guard", **settings}, "backup": BACKUP}


def test_guard_stops_at_the_iteration_that_is_not_finite(dir):
    with callbox.Run(dir, guard(non_finite="loss")) as run:
        for step in run.steps(10):
            run.iteration_end({"loss": math.inf if step == 3 else 1.0})
    assert (run.step, run.stop_reason) == (4, "loss is inf")


@pytest.mark.parametrize(
    ("settings", "epochs", "finding"),
    [
        (
            {"not_decreasing": "val_loss", "window": 3},
            6,
            "val_loss has not fallen in 3 evaluations",
        ),
        ({"overfit": ["loss", "val_loss"]}, 4, "val_loss is 17% above loss"),
    ],
)
@pytest.mark.parametrize("action", ["warn", "stop"])
def test_guard_warns_once_or_stops(dir, caplog, settings, epochs, finding, action):
    with callbox.Run(dir, guard(**settings, action=action)) as run:
        for epoch in run.epochs(8):
            run.epoch_end({"loss": 9 - epoch, "val_loss": max(9 - epoch, 7)})
    assert caplog.text.count(finding) == 1
    assert run.epoch == (epochs if action == "stop" else 8)


def test_budgets_count_across_resumes(tmp_path, dir):
    train(dir, guard(max_steps=5), [1] * 9, die_in=3)
    assert train(dir, guard(max_steps=5), [1] * 9)[0].step == 5

    reasons = []
    for _ in range(2):
        run = callbox.Run(tmp_path / "timed", guard(max_seconds=3))
        time.sleep(1.6)
        run.epoch_end()
        reasons.append(run.stop_reason)
        run.abandon()
    assert reasons == [None, "the budget of 3 seconds is spent"]


def test_a_recording_parses_only_the_tensors_that_are_asked_for(dir):
    odd = 'a,"values":['
    with callbox.Run(dir, {"debug": {"use": "debug"}}, Toy()) as run:
        run.write_tensors({odd: numpy.array([[1.5, numpy.inf]]), "other": numpy.array([77, 88])})
    file = dir / "debug/tensors.jsonl"
    file.write_text(file.read_text().replace("77", "7?"))
    recording = callbox.debug.read(dir)
    assert recording.names() == [odd, "other"]
    assert recording.value(odd).tolist() == [[1.5, numpy.inf]]
    with pytest.raises(callbox.DataError, match=r"line 2 of .*tensors\.jsonl"):
        recording.value("other")
