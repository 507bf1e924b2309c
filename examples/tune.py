"""A sweep on Ray Tune with a run folder for each trial. One trial is killed, and resumes.

python examples/tune.py FOLDER
"""

import os
import signal
import sys
from pathlib import Path

import ray
import xgboost
from ray import tune
from sklearn.datasets import load_diabetes

import callbox

PLUGINS = {
    "stop": {"use": "early-stop", "patience": 20, "restore_best": True},
    "backup": {"use": "backup"},
}


class Preemption(xgboost.callback.TrainingCallback):
    def __init__(self, ours: callbox.xgboost.Callback) -> None:
        self.ours = ours

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: object) -> bool:
        if epoch == 25 and not self.ours.run.resumed_from:
            os.kill(os.getpid(), signal.SIGKILL)
        return False


def trial(params: dict[str, float], root: Path) -> dict[str, object]:
    # Tune gives a retried trial the same id, and so the same folder.
    folder = root / "trials" / tune.get_context().get_trial_id()
    callback = callbox.xgboost.Callback(folder, PLUGINS, key=params)
    x, y = load_diabetes(return_X_y=True)
    model = xgboost.train(
        {"learning_rate": 0.1, "nthread": 1, **params},
        xgboost.DMatrix(x[:300], y[:300]),
        num_boost_round=500,
        evals=[(xgboost.DMatrix(x[300:], y[300:]), "val")],
        verbose_eval=False,
        callbacks=[callback, Preemption(callback)] if params["max_depth"] == 2 else [callback],
    )
    return {"rmse": model.best_score, "resumed": callback.run.resumed_from is not None}


if __name__ == "__main__":
    root = Path(sys.argv[1]).absolute()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    retry = tune.FailureConfig(max_failures=1)
    results = tune.Tuner(
        tune.with_parameters(trial, root=root),
        param_space={"max_depth": tune.grid_search([2, 4])},
        run_config=tune.RunConfig(storage_path=str(root), failure_config=retry, verbose=0),
    ).fit()
    for result in results:
        rmse, resumed = result.metrics["rmse"], result.metrics["resumed"]
        print(f"depth {result.config['max_depth']}: rmse {rmse:.2f}{', resumed' * resumed}")
