"""Trees know a data frame's categories by number, so a resume must find them numbered the same."""

import sys

import lightgbm
import numpy
import pandas
import pytest
import xgboost

import callbox

NAMES = {"text": ["oslo", "rome", "zürich"], "numbers": [10, 20, 30]}
ROWS = numpy.arange(120) % 3
PLUGINS = {"backup": {"use": "backup"}}


def frame(names, order):
    values = pandas.Categorical([names[each] for each in ROWS], categories=order)
    return pandas.DataFrame({"size": numpy.arange(120.0), "city": values})


def with_xgboost(dir, data, rounds, **options):
    callbacks = [callbox.xgboost.Callback(dir, PLUGINS, **options)] if dir else []
    model = xgboost.XGBRegressor(n_estimators=rounds, enable_categorical=True, callbacks=callbacks)
    return model.fit(data, ROWS).get_booster().get_dump()


def with_lightgbm(dir, data, rounds):
    params, data = {"min_data_per_group": 1, "verbosity": -1}, lightgbm.Dataset(data, ROWS)
    train = callbox.lightgbm.train if dir else lightgbm.train
    callbacks = [callbox.lightgbm.Callback(dir, PLUGINS)] if dir else []
    return train(params, data, rounds, callbacks=callbacks).dump_model()["tree_info"]


@pytest.mark.parametrize("fit", [with_xgboost, with_lightgbm])
@pytest.mark.parametrize("kind", NAMES)
def test_other_categories_are_refused_and_the_same_ones_resume(dir, fit, kind):
    names = NAMES[kind]
    renamed = [*names[:2], names[2] * 2]
    fit(dir, frame(names, names), 3)
    for other in frame(names, names[::-1]), frame(renamed, renamed):
        with pytest.raises(callbox.ResumeError):
            fit(dir, other, 6)
    assert fit(dir, frame(names, names), 6) == fit(None, frame(names, names), 6)


@pytest.mark.parametrize(("fit", "column"), [(with_xgboost, "`city`"), (with_lightgbm, "column 1")])
def test_the_refusal_names_the_column(dir, fit, column):
    names = NAMES["text"]
    fit(dir, frame(names, names), 3)
    with pytest.raises(callbox.ResumeError, match=f"categories of .*{column} are not"):
        fit(dir, frame(["bern", *names[1:]], ["bern", *names[1:]]), 6)


@pytest.mark.parametrize("kind", NAMES)
def test_xgboost_s_categories_are_checked_without_pyarrow(dir, kind, monkeypatch):
    monkeypatch.setattr(sys.modules["xgboost.core"], "is_pyarrow_available", lambda: False)
    names = NAMES[kind]
    with_xgboost(dir, frame(names, names), 3)
    with pytest.raises(callbox.ResumeError, match=r"categories of .*`city` are not"):
        with_xgboost(dir, frame(names, names[::-1]), 6, resume="anyway")
    assert with_xgboost(dir, frame(names, names), 6) == with_xgboost(None, frame(names, names), 6)
