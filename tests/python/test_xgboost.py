import pickle
import subprocess
import sys

import pytest
import sklearn
import xgboost
from sklearn.datasets import load_diabetes

import callbox
from callbox.xgboost._booster import TreeTrainer
from callbox.xgboost._exact import inexact_settings
from toy import ROOT, Killed, finish, start, tree

X, Y = load_diabetes(return_X_y=True)
PARAMS = {"learning_rate": 0.15, "max_depth": 3, "monotone_constraints": (0, 0, 1), "nthread": 1}
PLUGINS = {
    "stop": {"use": "early-stop", "patience": 8, "restore_best": True},
    "backup": {"use": "backup", "every": 5},
    "export": {"use": "export"},
    "rows": {"use": "tfrecord"},
}


class Interrupter(xgboost.callback.TrainingCallback):
    def __init__(self, after):
        self.after = after

    def after_iteration(self, model, epoch, evals_log):
        if epoch == self.after:
            raise Killed


def fit(callback, rounds=200, after=None, columns=10, **params):
    train = xgboost.DMatrix(X[:300, :columns], Y[:300])
    evals = [(train, "train"), (xgboost.DMatrix(X[300:, :columns], Y[300:]), "val")]
    callbacks = [callback, Interrupter(after)]
    try:
        return xgboost.train(
            {**PARAMS, **params},
            train,
            rounds,
            evals=evals,
            verbose_eval=False,
            callbacks=callbacks,
        )
    except Killed:
        return None


def ours(dir, plugins=PLUGINS, **options):
    return callbox.xgboost.Callback(dir, plugins, **options)


def test_stops_where_xgboost_does(dir):
    native = fit(xgboost.callback.EarlyStopping(rounds=8, save_best=True))
    model = fit(callback := ours(dir))
    assert (model.best_iteration, model.best_score) == (native.best_iteration, native.best_score)
    assert model.get_dump() == native.get_dump()
    assert callback.run.epoch == native.best_iteration + 9
    saved = xgboost.Booster(model_file=callbox.read(dir).best_model / "model.ubj")
    assert saved.get_dump() == native.get_dump()


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({}, {}),
        ({"subsample": 0.7, "colsample_bytree": 0.7}, {"reseed_every": 3}),
        ({"booster": "gblinear"}, {}),
    ],
    ids=["trees", "sampled", "linear"],
)
@pytest.mark.filterwarnings("ignore:.*Parameters", "ignore:(?s).*are not used")
def test_interruptions_change_nothing(tmp_path, dir, params, options):
    expected = fit(ours(tmp_path / "straight", **options), 60, **params)
    attempts = [fit(ours(dir, **options), 60, after=n, **params) for n in range(11, 80, 9)]
    assert attempts[0] is None
    assert attempts[-1].save_raw() == expected.save_raw()
    assert tree(dir) == tree(tmp_path / "straight")


def test_the_number_of_rounds_is_the_total(dir):
    plugins = {"backup": {"use": "backup"}}
    fit(callback := ours(dir, plugins), 25, after=14)
    assert fit(callback, 25).num_boosted_rounds() == 25
    assert callback.run.resumed_from == (10, 10)


def test_holding_the_best_saves_nothing(dir, monkeypatch):
    saves = []
    save = TreeTrainer.save
    monkeypatch.setattr(TreeTrainer, "save", lambda *a: saves.append(save(*a)))
    fit(callback := ours(dir, {"stop": PLUGINS["stop"], "backup": {"use": "backup"}}))
    assert len(saves) == -(-callback.run.epoch // 10) + 1, (
        "each checkpoint, and the best at the end"
    )


def test_a_rate_that_a_plugin_set_survives_a_resume(tmp_path, dir, script):
    halver = script(
        """
        class Halver(Plugin):
            def on_epoch_end(self, epoch, logs):
                if epoch == 2:
                    self.model.optimizer.learning_rate /= 2
        """,
        grant=["hyperparameters"],
    )
    plugins = {"halver": halver, "backup": PLUGINS["backup"]}
    rates = xgboost.callback.LearningRateScheduler([0.15] * 2 + [0.075] * 18)
    fit(ours(dir, plugins), 20, after=7)
    assert fit(ours(dir, plugins), 20).get_dump() == fit(rates, 20).get_dump()


def test_sampling_gets_a_warning_on_resume(dir, caplog):
    fit(ours(dir), after=7, subsample=0.5)
    fit(ours(dir, resume="anyway"), subsample=0.5, max_depth=4)
    assert caplog.text.count("valid but not identical") == 1
    assert "`max_depth` from 3 to 4" in caplog.text


def test_another_model_is_refused(dir):
    fit(ours(dir), after=7)
    with pytest.raises(callbox.ResumeError, match=r"on 10 features.*not .* on 9 features"):
        fit(ours(dir), columns=9)


def test_a_second_fit_does_not_give_the_old_model(dir):
    estimator = xgboost.XGBRegressor(n_estimators=50, n_jobs=1, callbacks=[ours(dir)])
    estimator.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:])], verbose=False)
    assert pickle.loads(pickle.dumps(estimator)).best_iteration == estimator.best_iteration
    before = tree(dir)
    with pytest.raises(callbox.ResumeError, match=r"\{fit\}"):
        estimator.fit(X[100:], Y[100:], eval_set=[(X[:100], Y[:100])], verbose=False)
    assert tree(dir) == before


def test_a_pickled_estimator_predicts_without_callbox_and_keeps_its_plugins_with_it(dir, tmp_path):
    estimator = xgboost.XGBRegressor(n_estimators=50, n_jobs=1, callbacks=[ours(dir / "{fit}")])
    estimator.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:])], verbose=False)
    (file := tmp_path / "model.pickle").write_bytes(pickle.dumps((estimator, X[:3])))
    server = """
        import pickle
        sys.modules["callbox"] = None
        estimator, rows = pickle.load(open(sys.argv[1], "rb"))
        print(estimator.predict(rows).tolist())
        """
    assert finish(start(server, file))[0] == f"{estimator.predict(X[:3]).tolist()}\n"

    loaded, _ = pickle.loads(file.read_bytes())
    for count, again in enumerate([loaded, sklearn.clone(estimator)], 2):
        again.set_params(max_depth=count)
        again.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:])], verbose=False)
        assert len(list(dir.iterdir())) == count


def test_a_wrong_metric_lists_those_present(dir):
    with pytest.raises(callbox.PluginError, match="one of: train-rmse, val-rmse"):
        fit(ours(dir, {"stop": {"use": "early-stop", "monitor": "val_loss", "patience": 5}}))


def test_the_demo_and_tensorflow_reads_its_records(tmp_path):
    from test_tfrecord import column

    demo = [sys.executable, ROOT / "examples/demo.py", "--root", tmp_path]
    assert "Identical." in subprocess.run(demo, capture_output=True, text=True, check=True).stdout
    assert "val-logloss" in (tmp_path / "report.html").read_text()
    run, records = callbox.read(tmp_path / "resumed"), tmp_path / "resumed/metrics/metrics.tfrecord"
    assert column(records, "epoch") == list(range(run.epoch))
    assert min(column(records, "val-logloss")) == pytest.approx(run.state()["stop"]["best"])


@pytest.mark.parametrize("change", [{"max_depth": 4}, {"rounds": 10}, {"gamma": 1}])
def test_a_finished_run_is_not_handed_back_for_another_fit(dir, change):
    plugins = {"backup": {"use": "backup"}}
    fit(ours(dir, plugins), 20)
    with pytest.raises(callbox.ResumeError, match=r"\{fit\}"):
        fit(ours(dir, plugins), **{"rounds": 20, **change})
    assert fit(ours(dir, plugins), 25, nthread=2).num_boosted_rounds() == 25


def test_a_finished_run_is_not_handed_back_for_other_features(dir):
    def train(features):
        xgboost.train({}, xgboost.DMatrix(features, Y), 3, callbacks=[ours(dir, plugins)])

    plugins = {"backup": {"use": "backup"}}
    train(X)
    with pytest.raises(callbox.ResumeError, match=r"training data\.features"):
        train(X**2)


@pytest.mark.parametrize("first", ["best", "stop"])
def test_the_best_round_is_that_of_the_plugin_that_put_it_back(dir, first):
    plugins = {"stop": PLUGINS["stop"], "best": {"use": "best-model", "monitor": "train-rmse"}}
    model = fit(ours(dir, {first: plugins[first], **plugins}))
    assert model.best_iteration == model.num_boosted_rounds() - 1
    assert model.best_score == callbox.read(dir).state()["stop"]["best"]


def test_a_resume_on_a_gpu_is_not_known_to_be_exact():
    assert inexact_settings({"device": "cuda:0"}, is_reseeded=True) == ["device=cuda:0"]
    assert inexact_settings({"device": "cpu"}, is_reseeded=False) == []
