"""A run that heals itself ends as one that never had the bad batches."""

import signal

import pytest

import callbox
from toy import Toy, cli
from trainers.launcher import under

GUARD = {"use": "guard", "non_finite": "loss", "action": "rollback"}
PLUGINS = {"guard": GUARD, "backup": {"use": "backup", "every_steps": 4}}
JOB = {"setup": "healing"}


@under("torch", "lightning", "transformers", "keras", "keras-jax")
def test_a_nan_is_answered_with_the_weights_and_the_optimizer_of_the_checkpoint(train, tmp_path):
    expected = train(tmp_path / "without", None, **JOB)["weights"]
    assert train(tmp_path / "straight", PLUGINS, **JOB)["weights"] == expected
    assert "loss is NaN; going on with the weights and the optimizer of step 4" in train.said

    for tick, number in ((6, signal.SIGKILL), (2, signal.SIGTERM), (5, signal.SIGKILL)):
        train.ranks(tmp_path / "killed", PLUGINS, die_at_tick=tick, signal=number, **JOB)
    assert train(tmp_path / "killed", PLUGINS, **JOB)["weights"] == expected


@under("torch")
def test_all_ranks_go_back_together(train, tmp_path):
    job = {"ranks": 2, "options": {"sync_every": 2}, **JOB}
    expected = train.ranks(tmp_path / "without", None, **job)[0]["weights"]
    healed = train.ranks(tmp_path / "run", PLUGINS, **job)
    assert [rank["weights"] for rank in healed] == [expected, expected]


def train_toy(dir, plugins, losses):
    with callbox.Run(dir, plugins, toy := Toy()) as run:
        for step in run.steps(len(losses)):
            toy.weights.append(step + 1)
            run.iteration_end({"loss": losses[step]})
        run.evaluation_end({"val_loss": 1})
    return run, toy.weights


def test_a_spike_is_rolled_back_and_shows_in_the_report(tmp_path):
    guard = {"use": "guard", "spike": "loss", "action": "rollback", "save_steps": 5}
    run, weights = train_toy(tmp_path / "run", {"guard": guard}, [1] * 13 + [9, 1])
    assert (run.stop_reason, weights) == (None, [*range(1, 12), 15])
    assert not list((tmp_path / "run/guard").iterdir())
    cli("report", tmp_path / "run", "--output", tmp_path / "report.html")
    assert "rolled back" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("sound_steps", "reason"), [(1, "no good model to go back to"), (5, "(3) is spent")]
)
def test_it_gives_up_and_saves_nothing_bad(tmp_path, sound_steps, reason):
    losses = [1] * sound_steps + [float("nan")] * 9
    run, _ = train_toy(tmp_path / "run", PLUGINS, losses)
    assert reason in run.stop_reason
    assert run.step == (2 if sound_steps == 1 else 9)
