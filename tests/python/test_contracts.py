"""The best round, the default monitor and the stop follow from statements, and not from names."""

import textwrap

import numpy
import pytest

import callbox

_source = numpy.random.default_rng(0)
X = _source.normal(size=(600, 6))
Y = X[:, 0] + _source.normal(size=600)
STOP = {"use": "early-stop", "patience": 8}
FIXED = """
    class Fixed(Plugin):
        def on_epoch_end(self, epoch, logs):
            if epoch == 4:
                self.report_best("mine", 0.25, higher_is_better=True, epoch=2, step=3)
"""


def boost(dir, plugins, rounds=60):
    """An XGBoost estimator's best round."""
    import xgboost

    model = xgboost.XGBRegressor(
        n_estimators=rounds, n_jobs=1, callbacks=[callbox.xgboost.Callback(dir, plugins)]
    )
    return model.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:])], verbose=False)


def test_a_report_reaches_the_run_and_its_readers_and_needs_a_grant(dir, script, tmp_path):
    def train(dir, plugin):
        with callbox.Run(dir, {"mine": plugin, "backup": {"use": "backup"}}) as run:
            for _ in run.epochs(6):
                run.iteration_end()
        return run

    for _launch in range(2):
        best = train(dir, script(FIXED)).best
        assert best == callbox.read(dir).best == ("mine", 0.25, True, 2, 3)
    with pytest.raises(callbox.PluginError, match="`stop`"):
        train(tmp_path / "denied", script(FIXED, sandbox={"deny": ["stop"]}))


@pytest.mark.needs("xgboost")
@pytest.mark.parametrize("names", [("a", "z"), ("z", "a")])
def test_the_first_plugin_in_the_config_chooses_the_round_that_predicts(dir, script, names):
    model = boost(dir, dict(zip(names, [script(FIXED), STOP], strict=True)))
    assert (model.best_iteration, model.best_score) == (2, 0.25)
    assert (model.predict(X) == model.predict(X, iteration_range=(0, 3))).all()


@pytest.mark.needs("xgboost")
def test_an_xgboost_callback_sets_the_best_round_as_it_does_natively(dir, tmp_path):
    source = """
        import xgboost

        class Mine(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                if epoch == 3:
                    model.best_iteration = epoch
                    model.best_score = evals_log["validation_0"]["rmse"][-1]
                return epoch == 6
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(source))
    model = boost(dir, {"mine": {"use": tmp_path / "mine.py"}})
    score = model.evals_result()["validation_0"]["rmse"][3]
    assert (model.best_iteration, model.best_score) == (3, score)
    assert callbox.read(dir).best.metric == "validation_0-rmse"


@pytest.mark.needs("lightgbm")
def test_lightgbm_s_estimator_predicts_as_with_its_own_early_stopping(dir):
    import lightgbm

    def fit(callback):
        model = lightgbm.LGBMRegressor(n_estimators=60, learning_rate=0.3, n_jobs=1, verbose=-1)
        model.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:])], callbacks=[callback])
        return model.best_iteration_, model.predict(X).tolist()

    ours = fit(callbox.lightgbm.Callback(dir, {"stop": STOP}))
    assert ours == fit(lightgbm.early_stopping(8, verbose=False)) and 1 < ours[0] < 50


@pytest.mark.parametrize(("boosting", "own"), [(True, "val-rmse"), (False, "eval_loss")])
def test_an_added_metric_never_becomes_the_default_monitor(dir, script, boosting, own):
    source = """
        class Adder(Plugin):
            def on_evaluation_end(self, logs):
                if self.epoch % 2 == 0:
                    logs["val_loss"] = -self.epoch
    """
    plugins = {"adder": script(source, ["metrics"]), "stop": {**STOP, "patience": 3}}
    with callbox.Run(dir, plugins, boosting=boosting) as run:
        for epoch in run.epochs(20):
            run.epoch_end({own: 1 + abs(epoch - 2)})
    assert (run.epoch, run.best.metric, run.best.epoch) == (6, own, 2)


def test_a_booster_s_default_monitor_is_chosen_once(dir):
    with callbox.Run(dir, {"stop": STOP}, boosting=True) as run:
        run.epoch_end({"val-rmse": 1})
        run.epoch_end({"val-rmse": 2, "val-mae": 1})
        assert (run.best.metric, run.best.epoch) == ("val-rmse", 0)
        with pytest.raises(callbox.PluginError, match="there is no metric `val-rmse`"):
            run.epoch_end({"val-mae": 1})


@pytest.mark.parametrize("reads", [0, 1, 2])
def test_reading_should_stop_changes_nothing(dir, reads):
    with callbox.Run(dir, {"guard": {"use": "guard", "max_steps": 2}}) as run:
        for _ in run.epochs(3):
            for step in range(1, 5):
                run.iteration_end()
                assert [run.should_stop for _ in range(reads)] == [step >= 2] * reads
            run.epoch_end({"val_loss": 1})
    assert (run.epoch, run.step, callbox.read(dir).metrics["val_loss"]) == (1, 4, [1])
