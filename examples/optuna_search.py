"""Tunes XGBoost with Optuna. If it is killed, the same command resumes the trial that it was in.

    python examples/optuna_search.py runs/search

Each trial has a run folder, which `{fit}` names after its parameters and data. This is for a study
with one worker.
"""

import argparse
from functools import partial
from pathlib import Path

import optuna
import xgboost
from optuna.trial import TrialState
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import callbox

PRUNING = Path(__file__).parent / "plugins/optuna_pruning.py"


def objective(trial, folder, data, rounds):
    x, val_x, y, val_y = data
    plugins = {
        "backup": {"use": "backup"},
        "stop": {"use": "early-stop", "patience": 20, "restore_best": True},
        "prune": {
            "use": PRUNING,
            "trial": callbox.expose(trial, "report", "should_prune"),
            "monitor": "validation_0-mlogloss",
            "every": 10,
        },
    }
    callback = callbox.xgboost.Callback(folder / "{fit}", plugins)
    model = xgboost.XGBClassifier(
        n_estimators=rounds,
        learning_rate=trial.suggest_float("learning_rate", 0.02, 0.5, log=True),
        max_depth=trial.suggest_int("max_depth", 2, 8),
        min_child_weight=trial.suggest_float("min_child_weight", 0.1, 10, log=True),
        reg_lambda=trial.suggest_float("reg_lambda", 0.01, 10, log=True),
        callbacks=[callback],
    )
    model.fit(x, y, eval_set=[(val_x, val_y)], verbose=False)
    trial.set_user_attr("run", str(callback.run.dir))
    if callback.run.stop_reason == "pruned":
        raise optuna.TrialPruned
    return callback.run.best.value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the study and its trials")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--rows", type=int, default=1400, help="to train on")
    args = parser.parse_args()

    x, y = load_digits(return_X_y=True)
    data = train_test_split(x, y, train_size=args.rows, test_size=300, stratify=y, random_state=0)

    args.folder.mkdir(parents=True, exist_ok=True)
    study = optuna.create_study(
        study_name="digits",
        storage=f"sqlite:///{args.folder}/study.db",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
        load_if_exists=True,
    )
    for killed in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(killed.number, state=TrialState.FAIL)

    done = len(study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))
    for seed in range(done, args.trials):
        # A study does not store its sampler. With a seed for each trial, the sampler proposes a
        # killed trial's parameters again, and `{fit}` then leads to that trial's checkpoint.
        study.sampler = optuna.samplers.TPESampler(seed=seed)
        study.optimize(partial(objective, folder=args.folder, data=data, rounds=args.rounds), 1)

    model = callbox.read(study.best_trial.user_attrs["run"]).best_model
    print(f"The best log loss was {study.best_value:.4f}, with {study.best_params}: {model}")


if __name__ == "__main__":
    main()
