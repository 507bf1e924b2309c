"""Each fit of a search has a folder of its own, and a launch that has changed is noticed."""

import re
import signal

import pytest

import callbox
from callbox._boosting import not_known_exact
from toy import finish, start
from trainers.launcher import under

BACKUP = {"backup": {"use": "backup", "every": 1, "every_steps": 1}}
FRAMEWORKS = "keras", "lightning", "transformers", "xgboost", "lightgbm", "torch"


@under(*FRAMEWORKS)
def test_each_candidate_has_its_own_name_and_the_same_in_the_next_launch(train, dir):
    names = train(dir / "{fit}", BACKUP, setup="candidates")["result"]
    by_name = {name: label for label, name in names["others"].items()}
    assert list(by_name.values()) == list(names["others"])
    assert names["same"] == dict.fromkeys(names["same"], names["others"][""])
    assert train(dir / "{fit}", BACKUP, setup="candidates")["result"] == names


def relaunch(train, dir, first, second, exit=0, **options):
    train(dir, BACKUP, -signal.SIGKILL, setup="candidate", variant=first, die_at_tick=4)
    return train(dir, BACKUP, exit, setup="candidate", variant=second, options=options)


@under(*FRAMEWORKS)
def test_a_killed_run_is_refused_for_other_data_and_settings(train, dir):
    assert re.search(r"other `(training )?data", relaunch(train, dir, "", "data", 1)["error"])
    refused = train(dir, BACKUP, 1, setup="candidate", variant="setting")
    assert "an unfinished run of another fit" in refused["error"]
    job = {"setup": "candidate", "variant": "setting", "options": {"resume": "anyway"}}
    assert train(dir, BACKUP, **job)["ticks"] == 3


@under("keras", "lightning", "xgboost", "lightgbm", "torch")
def test_a_changed_rate_takes_effect(train, dir):
    resumed = relaunch(train, dir, "", "rate")
    assert (resumed["ticks"], resumed["result"]) == (3, pytest.approx(0.1))
    recorded = callbox.read(dir).hyperparameters
    assert {round(recorded[n], 6) for n in recorded.keys() & {"lr", "learning_rate", "eta"}} <= {
        0.1
    }


@under("keras", "lightning", "transformers", "torch")
def test_a_changed_rate_is_refused_where_a_schedule_owns_it(train, dir):
    assert "from 0.3" in relaunch(train, dir, "scheduled", "scheduled rate", 1)["error"]
    if train.name != "keras":
        job = {"setup": "candidate", "variant": "scheduled rate"}
        straight = train(dir / "straight", BACKUP, **job)["result"]
        assert train(dir, BACKUP, options={"resume": "anyway"}, **job)["result"] == pytest.approx(
            straight
        )


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param("", marks=under("keras", "lightning", "transformers", "xgboost", "lightgbm")),
        pytest.param("counts anew", marks=under("keras")),
    ],
)
def test_a_second_fit_goes_on_from_the_first(train, dir, variant):
    job = {"setup": "stages", "variant": variant}
    bare = train(None, None, **job)
    train(dir, BACKUP, -signal.SIGKILL, die_at_tick=6, **job)
    assert train(dir, BACKUP, **job) == {**bare, "ticks": 2}


@under("lightning", "torch")
def test_a_split_without_a_seed_comes_back(train, dir):
    job = {"setup": "candidate", "changes": {"reports_split": True}}
    train(dir / "{fit}", BACKUP, -signal.SIGKILL, die_at_tick=4, **job)
    resumed, again = (train(dir / "{fit}", BACKUP, **job) for _ in range(2))
    kept, held_out = resumed["result"]
    assert (resumed["ticks"], sorted(kept + held_out)) == (3, list(range(128)))
    assert again["result"] == resumed["result"] != train(dir / "b", BACKUP, **job)["result"]


@pytest.mark.needs("xgboost")
def test_the_manual_s_optuna_study_resumes_its_killed_trial(tmp_path):
    from test_docs import blocks

    [recipe] = [text for _, text in blocks("guides/run-a-search.md") if "create_study" in text]
    source = f"""import os, callbox.xgboost, numpy, xgboost
os.chdir(sys.argv[1])
x, trials, rounds = numpy.arange(40.0).reshape(20, 2), 3, []
class Count(xgboost.callback.TrainingCallback):
    def after_iteration(self, *_):
        rounds.append(1)
        if len(rounds) == int(sys.argv[2]):
            os._exit(0)
def objective(trial):
    ours = callbox.xgboost.Callback("runs/{{fit}}", {BACKUP})
    params = dict(nthread=1, eta=trial.suggest_float("eta", 0.1, 0.9))
    model = xgboost.train(params, xgboost.DMatrix(x, x[:, 0]), 10, callbacks=[Count(), ours])
    return float(model.inplace_predict(x)[0])
{recipe}
print(len(rounds), *(trial.state.name for trial in study.trials))
"""
    finish(start(source, tmp_path, 17))
    assert finish(start(source, tmp_path, 0))[0] == "14 COMPLETE FAIL COMPLETE COMPLETE\n"
    assert len(list((tmp_path / "runs").iterdir())) == 3


def test_a_setting_that_is_not_listed_is_not_known_to_be_exact():
    params = {"depth": 3, "share": 1.0, "noise": "False", "mode": "dart", "new": 0, "unset": None}
    exact = {"share": "1", "noise": "0", "mode": "plain"}
    assert not_known_exact(params, "depth", exact) == ["mode=dart", "new=0"]
