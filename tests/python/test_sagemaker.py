"""`get_callbacks`, `add_debugging` and the `debug` plugin, under the real XGBoost."""

import contextlib
import json
import signal

import numpy
import pytest
import xgboost
from sklearn.datasets import load_breast_cancer

import callbox
from callbox.xgboost import add_debugging, get_callbacks
from test_xgboost import Interrupter
from toy import Killed, finish, start, tree

X, Y = load_breast_cancer(return_X_y=True)
TRAIN, VAL = xgboost.DMatrix(X[::2], Y[::2]), xgboost.DMatrix(X[1::2], Y[1::2])
PARAMS = {
    "objective": "binary:logistic",
    "eval_metric": ["auc", "logloss"],
    "max_depth": 2,
    "nthread": 1,
}


def boost(rounds, callbacks=(), model=None, **options):
    evals = [(TRAIN, "train"), (VAL, "validation")]
    return xgboost.train(
        PARAMS,
        TRAIN,
        rounds,
        evals=evals,
        xgb_model=model,
        callbacks=callbacks,
        verbose_eval=False,
        **options,
    )


def fit(root, total=100, *, metric=None, after=None, is_master=True, fold=None, **options):
    stopping = "validation", metric, 12
    model, iteration, callbacks = get_callbacks(
        root / "model",
        root / "saved",
        *stopping,
        "true",
        is_master,
        fold,
        maximize=options.pop("up", None),
    )
    try:
        return iteration, boost(
            total - iteration, [*callbacks, Interrupter(after)], model, **options
        )
    except Killed:
        return iteration, None


def test_a_fresh_start_without_checkpoints(tmp_path, caplog):
    model, iteration, callbacks = get_callbacks(
        tmp_path, None, "validation", "auc", None, "false", True
    )
    assert (model, iteration, boost(60, callbacks).num_boosted_rounds()) == (None, 0, 60)
    assert "round 59  train-auc 1.00000" in caplog.text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_resumes_and_stops_in_the_right_direction(tmp_path, metric):
    native = boost(
        100, [xgboost.callback.EarlyStopping(rounds=12, metric_name=metric, save_best=True)]
    )
    assert fit(tmp_path, metric=metric, after=14) == (0, None)
    before = tree(tmp_path, None)
    iteration, worker = fit(tmp_path, metric=metric, is_master=False)
    assert (iteration, tree(tmp_path, None)) == (10, before)
    iteration, model = fit(tmp_path, metric=metric)
    assert iteration == 10 and model.best_iteration == native.best_iteration < 80
    assert model.get_dump() == worker.get_dump() == native.get_dump()
    assert [path.name for path in (tmp_path / "model").iterdir()] == ["xgboost-model"]
    assert fit(tmp_path, metric=metric)[1].get_dump() == native.get_dump()


def test_a_metric_of_the_script_s_own_needs_a_direction(tmp_path):
    scores = iter(numpy.repeat([1, 2, 3, *[0] * 50], 2))
    options = {"metric": "gain", "custom_metric": lambda *_: ("gain", next(scores))}
    with pytest.raises(callbox.ConfigError, match="maximize=True"):
        fit(tmp_path, **options)
    assert fit(tmp_path, up=True, **options)[1].num_boosted_rounds() == 3


@pytest.mark.parametrize("name", ["xgboost-checkpoint.{}", "xgboost-checkpoint_{}.ubj"])
def test_takes_over_old_checkpoints_and_keeps_folds_apart(tmp_path, caplog, name):
    (folder := tmp_path / "saved/model-1").mkdir(parents=True)
    whole = boost(30)
    for number, length in {3: None, 9: None, 10: 900, 11: 0}.items():
        (folder / name.format(number)).write_bytes(whole[: number + 1].save_raw()[:length])
    assert fit(tmp_path, 30, fold=1, after=12) == (10, None)
    assert caplog.text.count("is damaged, and is skipped") == 2
    iteration, model = fit(tmp_path, 30, fold=1)
    assert (iteration, model.get_dump()) == (20, whole.get_dump())
    assert fit(tmp_path, 5, fold=0)[0] == 0
    assert list(tree(tmp_path / "model", None)) == ["xgboost-model-0", "xgboost-model-1"]
    assert len(list(folder.glob("xgboost-checkpoint*"))) == 4


@pytest.mark.parametrize("is_master", [True, False])
def test_sigterm_leaves_the_model(tmp_path, is_master):
    source = f"""
        import os, numpy, xgboost, callbox.xgboost
        class Term(xgboost.callback.TrainingCallback):
            def before_iteration(self, model, epoch, evals_log):
                if epoch == 3:
                    os.kill(os.getpid(), 15)
        arguments = sys.argv[1], None, None, None, None, True, {is_master}
        _, _, callbacks = callbox.xgboost.get_callbacks(*arguments)
        data = xgboost.DMatrix(numpy.eye(9), numpy.arange(9))
        xgboost.train({{}}, data, 50, callbacks=[*callbacks, Term()])
        """
    finish(start(source, tmp_path), -signal.SIGTERM)
    models = [bytearray(path.read_bytes()) for path in tmp_path.iterdir()]
    assert [xgboost.Booster(model_file=each).num_boosted_rounds() for each in models] == [
        4
    ] * is_master
    assert (tmp_path / "xgboost-model").exists() == is_master


def hook_config(tmp_path, *collections, **parameters):
    named = [{"CollectionName": name} for name in collections]
    config = {
        "LocalPath": str(tmp_path / "tensors"),
        "HookParameters": parameters,
        "CollectionConfigurations": named,
    }
    (path := tmp_path / "debughookconfig.json").write_text(json.dumps(config))
    return path


def test_the_recording_equals_what_xgboost_says(tmp_path):
    add_debugging(
        callbacks := [],
        {"num_round": 12},
        TRAIN,
        VAL,
        hook_config(tmp_path, "all", save_interval="5"),
    )
    model, recording = boost(12, callbacks), callbox.debug.read(tmp_path / "tensors")
    assert recording.steps() == [0, 5, 10, 11]
    assert [recording.value(f"hyperparameters/{name}") for name in ("num_round", "objective")] == [
        12,
        "binary:logistic",
    ]
    assert recording.steps("validation-auc") == [0, 5, 10, 11]
    for kind in ("weight", "gain", "cover", "total_gain", "total_cover"):
        scores = model[:6].get_score(importance_type=kind)
        recorded = {
            name: recording.value(f"feature_importance/{kind}/{name}", 5) for name in scores
        }
        assert recorded == pytest.approx(
            {name: score / sum(scores.values()) for name, score in scores.items()}
        )
    shap = model.predict(TRAIN, pred_contribs=True)[:, 22]
    assert recording.value("average_shap/f22") == pytest.approx(shap.mean(), rel=1e-4)
    assert recording.value("average_abs_shap/f22") == pytest.approx(abs(shap).mean(), rel=1e-4)
    assert (recording.value("predictions/validation") == model.predict(VAL)).all()
    assert (recording.value("predictions") == model.predict(VAL)).all()
    assert (recording.value("labels") == Y[1::2]).all()
    assert (recording.value("labels/train") == Y[::2]).all()
    assert (recording.value("full_shap/f22") == shap).all()
    trees = model.trees_to_dataframe()
    assert list(recording.value("trees/Feature")) == list(trees["Feature"])
    assert recording.value("trees/Gain") == pytest.approx(trees["Gain"].to_numpy())


def record(tmp_path, config):
    path = tmp_path / "debughookconfig.json"
    path.write_text(json.dumps({"LocalPath": "tensors", **config}))
    add_debugging(callbacks := [], {}, TRAIN, VAL, path)
    boost(6, callbacks)
    return callbox.debug.read(tmp_path / "tensors")


def test_a_file_without_collections_records_the_metrics_only(tmp_path):
    assert record(tmp_path, {}).names() == [
        f"{data}-{metric}" for data in ("train", "validation") for metric in ("auc", "logloss")
    ]


def test_custom_collections_hold_what_their_patterns_match(tmp_path, caplog):
    parameters = {
        "gradients": {},
        "metrics": {"save_interval": "4"},
        "mine": {"include_regex": "/gain/f22$,^validation-auc", "save_interval": "2"},
        "unknown": {},
    }
    named = [{"CollectionName": k, "CollectionParameters": v} for k, v in parameters.items()]
    recording = record(tmp_path, {"CollectionConfigurations": named})
    assert recording.names("/") == ["feature_importance/gain/f22"]
    assert recording.steps("validation-auc") == [0, 2, 4, 5]
    assert recording.steps("train-auc") == [0, 4, 5]
    empty, missing = caplog.messages
    assert "`unknown` stays empty" in empty and "the collection `gradients`" in missing


def test_trees_with_vector_leaves_record_what_they_have(dir):
    data = xgboost.DMatrix(X, numpy.stack([Y, 1 - Y], 1))
    callback = callbox.xgboost.Callback(dir, {"debug": {"use": "debug"}})
    xgboost.train({"multi_strategy": "multi_output_tree"}, data, 2, callbacks=[callback])
    assert callbox.debug.read(dir).names("feature_importance/weight")


def test_samples_need_a_grant_and_are_computed_only_when_due(dir, tmp_path, monkeypatch):
    calls, predict = [], xgboost.Booster.predict
    monkeypatch.setattr(
        xgboost.Booster, "predict", lambda *a, **k: calls.append(k) or predict(*a, **k)
    )
    boost(25, [callbox.xgboost.Callback(dir, {"debug": {"use": "debug"}})])
    assert calls == [{"pred_contribs": True}] * 4
    assert callbox.debug.read(dir).names("^(predictions|labels)") == []

    debug = {"use": "debug", "max_rows": 7, "sandbox": {"grant": ["samples"]}}
    callback = callbox.xgboost.Callback(tmp_path / "granted", {"debug": debug})
    model = xgboost.XGBClassifier(n_estimators=3, callbacks=[callback]).fit(X, Y)
    assert callbox.debug.read(tmp_path / "granted").value("predictions") == pytest.approx(
        model.predict_proba(X[:7])[:, 1]
    )


def test_the_recording_resumes_with_the_run(tmp_path):
    for after in (14, None):
        model, iteration, callbacks = get_callbacks(
            tmp_path / "model", tmp_path / "saved", None, None, None, False, True
        )
        add_debugging(
            callbacks, {}, TRAIN, json_config_path=hook_config(tmp_path, "losses", save_interval=4)
        )
        with pytest.raises(Killed) if after else contextlib.nullcontext():
            boost(18 - iteration, [*callbacks, Interrupter(after)], model)
    lines = (tmp_path / "tensors/debug/tensors.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines[::4]] == [0, 4, 8, 12, 16, 17]


def test_an_absent_default_is_off_and_a_bad_file_is_an_error(tmp_path, monkeypatch):
    add_debugging(callbacks := [], {}, TRAIN)
    assert callbacks == []
    monkeypatch.setenv(
        "SMDEBUG_CONFIG_FILE_PATH", str(path := hook_config(tmp_path, save_interval="often"))
    )
    for text, words in [
        (path.read_text(), "`save_interval` must be"),
        ("{", "cannot read"),
        ("[]", "must hold"),
    ]:
        path.write_text(text)
        with pytest.raises(callbox.ConfigError, match=words) as caught:
            add_debugging(callbacks, {}, TRAIN)
        assert path.name in str(caught.value)


def test_guard_finds_dominant_features(dir):
    guard = {
        "use": "guard",
        "dominant_features": 3,
        "window": 2,
        "max_share": 0.5,
        "action": "stop",
    }
    model = boost(50, [callback := callbox.xgboost.Callback(dir, {"guard": guard})])
    splits = sorted(model.get_score().values())
    assert callback.run.stop_reason.endswith(
        f"have {sum(splits[-3:]) / sum(splits):.0%} of the splits"
    )
