import functools
import json

import numpy
import xgboost
from xgboost import callback as stock

import callbox.xgboost

from .. import VAL_X, VAL_Y, X, Y, digest
from . import EDITED, callbacks


def expectile(scores, data, level):
    weight = numpy.where(data.get_label() > scores, level, 1 - level)
    return weight * (scores - data.get_label()), weight


def base(depth):
    return xgboost.train({"nthread": 1, "max_depth": depth}, xgboost.DMatrix(VAL_X, VAL_Y), 2)


OTHERS = {
    "rate": {"eta": 0.1},
    "setting": {"max_depth": 2},
    "seed": {"seed": 1},
    "length": {"rounds": 9},
    "data": {"x": EDITED},
    "binned": {"kind": xgboost.QuantileDMatrix},
    "binned data": {"kind": xgboost.QuantileDMatrix, "x": X[::-1]},
    "weights": {"weight": numpy.abs(Y)},
    "objective": {"obj": functools.partial(expectile, level=0.1)},
    "objective's level": {"obj": functools.partial(expectile, level=0.9)},
    "base": {"depth_of_base": 1},
    "other base": {"depth_of_base": 2},
    "constraints": {"monotone_constraints": (1, 0)},
    "schedule": {"others": [stock.LearningRateScheduler(lambda at: 0.5**at)]},
    "other schedule": {"others": [stock.LearningRateScheduler(lambda at: 0.9**at)]},
    "patience": {"others": [stock.EarlyStopping(rounds=3)]},
    "other patience": {"others": [stock.EarlyStopping(rounds=4)]},
}
SAME = {"threads": {"nthread": 2}, "printing": {"others": [stock.EvaluationMonitor()]}}


def train(job, x=X, weight=None, kind=xgboost.DMatrix, rounds=6, others=(), **params):
    class Tick(stock.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            job.tick()

    functions = {name: params.pop(name, None) for name in ("obj", "xgb_model")}
    listed = [*callbacks(job, callbox.xgboost.Callback), Tick(), *others]
    params = {"nthread": 1, "eta": 0.3, **params}
    return xgboost.train(params, kind(x, Y, weight=weight), rounds, callbacks=listed, **functions)


def fit(job, depth_of_base=None, **changes):
    """Returns the rate of the last round."""
    model = train(job, xgb_model=depth_of_base and base(depth_of_base), **changes)
    config = json.loads(model.save_config())
    return float(config["learner"]["gradient_booster"]["tree_train_param"]["eta"])


def stages(job):
    first = train(job, rounds=3)
    second = train(job, x=EDITED, eta=0.1, rounds=4, xgb_model=first)
    return [digest([each.inplace_predict(X)]) for each in (first, second)]
