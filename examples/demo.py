"""Trains XGBoost under four plugins, once straight through and once with a SIGKILL on the way."""

import argparse
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import callbox

PATIENCE = 25
PLUGINS = {
    "stop": {"use": "early-stop", "patience": PATIENCE, "restore_best": True},
    "backup": {"use": "backup"},
    "export": {"use": "export", "id": "epoch", "max_to_keep": 3},
    "metrics": {"use": "tfrecord"},
}


class Killer(xgboost.callback.TrainingCallback):
    """Stands in for a preemption that gives no notice."""

    def __init__(self, at_round: int | None) -> None:
        self.at_round = at_round

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: object) -> bool:
        if epoch == self.at_round:
            os.kill(os.getpid(), signal.SIGKILL)
        return False


def train(folder: Path, kill_at: int | None) -> None:
    features, labels = load_breast_cancer(return_X_y=True)
    x, val_x, y, val_y = train_test_split(features, labels, test_size=0.3, random_state=1)
    xgboost.train(
        {"objective": "binary:logistic", "learning_rate": 0.2, "max_depth": 4, "nthread": 1},
        xgboost.DMatrix(x, y),
        num_boost_round=500,
        evals=[(xgboost.DMatrix(val_x, val_y), "val")],
        verbose_eval=False,
        callbacks=[callbox.xgboost.Callback(folder, PLUGINS), Killer(kill_at)],
    )


def launch(title: str, folder: Path, *arguments: str) -> int:
    print(f"\n== {title}", flush=True)
    return subprocess.run([sys.executable, __file__, "--train", folder, *arguments]).returncode


def outcome(folder: Path) -> dict[str, object]:
    def digest(path: Path) -> str:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:12]

    run = callbox.read(folder)
    return {
        "rounds": run.epoch,
        "best round": run.state()["stop"]["best_epoch"],
        "best model": digest(run.best_model / "model.ubj"),
        "exports": " ".join(export.name for export in run.exports),
        "metric records": digest(folder / "metrics/metrics.tfrecord"),
    }


def compare(root: Path) -> None:
    if launch("An uninterrupted run", root / "straight") != 0:
        sys.exit("training failed")
    straight = outcome(root / "straight")

    kill_at = straight["best round"] + PATIENCE * 2 // 3
    title = f"The same run, killed in round {kill_at}, inside the patience window"
    if launch(title, root / "resumed", "--kill-at", str(kill_at)) != -signal.SIGKILL:
        sys.exit("the run was not killed")
    if launch("The same command again", root / "resumed") != 0:
        sys.exit("resuming failed")
    resumed = outcome(root / "resumed")

    print(f"\n{'':16}{'uninterrupted':30}killed and resumed")
    for name, value in straight.items():
        print(f"{name:16}{value!s:30}{resumed[name]}")
    if resumed != straight:
        sys.exit("the outcomes differ")
    print("\nIdentical.", flush=True)
    report = ["report", root / "resumed", "--output", root / "report.html"]
    subprocess.run([sys.executable, "-m", "callbox", *report], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, help="a new folder for the two runs")
    parser.add_argument("--train", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--kill-at", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train, options.kill_at)
    else:
        compare(options.root or Path(tempfile.mkdtemp(prefix="callbox-demo-")))
