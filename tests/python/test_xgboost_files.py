"""callbox joins a booster's file from pieces, and it must be the very file that XGBoost writes."""

import numpy
import pandas
import pytest
import xgboost

import callbox
from callbox.xgboost import _model_file
from callbox.xgboost._model_file import ModelFile

X = numpy.random.default_rng(0).normal(size=(64, 3))
Y, CLASSES = X.sum(1), numpy.arange(64) % 3
PLAIN = {"data": X, "label": Y}
FRAME = pandas.DataFrame(
    {"cats": X[:, 0], "é": X[:, 1], "id": pandas.Categorical(CLASSES.astype(str))}
)
MODELS = {
    "plain": ({}, PLAIN),
    "classes": ({"objective": "multi:softprob", "num_class": 3}, {"data": X, "label": CLASSES}),
    "forest": ({"num_parallel_tree": 127, "subsample": 0.5}, PLAIN),
    "vector leaves": ({"multi_strategy": "multi_output_tree"}, {"data": X, "label": X[:, :2]}),
    "categories": ({}, {"data": FRAME, "label": CLASSES, "enable_categorical": True}),
    "pruned": ({"tree_method": "exact", "gamma": 5}, PLAIN),
    "ranking": ({"objective": "rank:ndcg"}, {"data": X, "label": CLASSES, "group": [32, 32]}),
}


def grown(rounds, params=None, data=PLAIN):
    """One booster, after each of its rounds."""
    data = xgboost.DMatrix(**data)
    booster = xgboost.Booster({"nthread": 1, "max_depth": 2, **(params or {})}, [data])
    for at in range(rounds):
        booster.update(data, at)
        yield booster


def joined(file, booster):
    parts = file.parts(booster)
    assert b"".join(parts) == booster.save_raw("ubj")
    return len(parts) > 1


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("every", [1, 3])
def test_every_kind_of_model_is_joined(name, every):
    file, were_joined = ModelFile(), []
    for at, booster in enumerate(grown(9, *MODELS[name]), 1):
        booster.set_attr(best_iteration=at, note=f"trees[#{at}")
        if at % every == 0:
            were_joined.append(joined(file, booster))
    assert were_joined[-1] and were_joined == sorted(were_joined)


def test_numbers_grow_wider_as_xgboosts_do():
    file = ModelFile()
    boosters = grown(5, {"num_parallel_tree": 7000, "max_depth": 1})
    assert [joined(file, each) for at, each in enumerate(boosters) if at in (1, 2, 4)][-1]


def test_a_model_that_was_cut_or_replaced_is_not_mixed_with_the_old_one():
    file = ModelFile()
    for booster in grown(6):
        joined(file, booster)
    *_, other = grown(7, {"eta": 0.1})
    models = [booster, booster[:3], booster, other, other]
    assert [joined(file, each) for each in models] == [True, True, True, False, True]


@pytest.mark.parametrize("changed", ["_TREE_START", "_TREES_END", "_ID"])
def test_another_layout_is_left_to_xgboost(monkeypatch, changed):
    monkeypatch.setattr(_model_file, changed, b"of another release")
    file = ModelFile()
    assert not any(joined(file, booster) for booster in grown(5))


@pytest.mark.filterwarnings("ignore:.*`updater`")
@pytest.mark.parametrize("background", [False, True])
def test_a_refresh_of_old_trees_can_be_saved(dir, background):
    *_, old = grown(4)
    params, data = {"process_type": "update", "updater": "refresh"}, xgboost.DMatrix(X, -Y)
    plugins = {"backup": {"use": "backup", "background": background}, "last": {"use": "export"}}
    ours = xgboost.train(
        params, data, 4, xgb_model=old, callbacks=[callbox.xgboost.Callback(dir, plugins)]
    )
    assert ours.get_dump() == xgboost.train(params, data, 4, xgb_model=old).get_dump()
    assert callbox.read(dir).checkpoints


@pytest.mark.parametrize("background", [False, True])
def test_every_model_keeps_the_names_of_its_categories(dir, background):
    data = xgboost.DMatrix(FRAME, CLASSES, enable_categorical=True)
    # It is best part of the way to the labels.
    evals = [(xgboost.DMatrix(FRAME, 1 + 0.75 * (CLASSES - 1), enable_categorical=True), "val")]
    plugins = {
        "stop": {"use": "early-stop", "patience": 3, "restore_best": True},
        "backup": {"use": "backup", "background": background},
    }
    callbacks = [callbox.xgboost.Callback(dir, plugins)]
    best = xgboost.train({}, data, 20, evals=evals, callbacks=callbacks, verbose_eval=False)
    assert best.num_boosted_rounds() == 4

    row = FRAME.iloc[[2]].assign(id=pandas.Categorical(["2"]))
    row, run = xgboost.DMatrix(row, enable_categorical=True), callbox.read(dir)
    folders = [run.best_model, *(each / "trainer" for each in run.checkpoints)]
    for model in [best, *(xgboost.Booster(model_file=each / "model.ubj") for each in folders)]:
        assert model.predict(row) == model.predict(data)[2] > 1.5
