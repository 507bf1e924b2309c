import lightgbm
import numpy

import callbox.lightgbm

from .. import VAL_X, VAL_Y, X, Y, digest
from . import EDITED, callbacks

PARAMS = {"num_threads": 1, "verbosity": -1, "learning_rate": 0.3, "min_data_in_leaf": 5}


def huber(width):
    return lambda scores, data: (
        numpy.clip(scores - data.get_label(), -width, width),
        numpy.ones_like(scores),
    )


OTHERS = {
    "rate": {"learning_rate": 0.1},
    "setting": {"num_leaves": 2},
    "seed": {"seed": 1},
    "length": {"rounds": 9},
    "data": {"x": EDITED},
    "rows in another order": {"x": X[::-1].copy()},
    "validation data": {"val_x": X},
    "objective": {"objective": huber(0.5)},
    "objective's width": {"objective": huber(1)},
    "base": {"leaves_of_base": 2},
    "other base": {"leaves_of_base": 3},
    "schedule": {"others": [lightgbm.reset_parameter(learning_rate=lambda at: 0.5**at)]},
    "other schedule": {"others": [lightgbm.reset_parameter(learning_rate=lambda at: 0.9**at)]},
    "patience": {"others": [lightgbm.early_stopping(3)]},
    "other patience": {"others": [lightgbm.early_stopping(4)]},
}
SAME = {"threads": {"num_threads": 2}, "printing": {"others": [lightgbm.log_evaluation()]}}


def train(job, x=X, val_x=VAL_X, rounds=6, others=(), init_model=None, **params):
    return lightgbm.train(
        {**PARAMS, **params},
        lightgbm.Dataset(x, Y),
        rounds,
        valid_sets=[lightgbm.Dataset(val_x, VAL_Y)],
        init_model=init_model,
        callbacks=[*callbacks(job, callbox.lightgbm.Callback), lambda _: job.tick(), *others],
    )


def fit(job, leaves_of_base=None, **changes):
    """Returns the rate of the last round."""
    base = leaves_of_base and lightgbm.train(
        {**PARAMS, "num_leaves": leaves_of_base}, lightgbm.Dataset(VAL_X, VAL_Y), 2
    )
    return train(job, init_model=base, **changes).dump_model()["tree_info"][-1]["shrinkage"]


def stages(job):
    first = train(job, rounds=3)
    second = train(job, x=EDITED, learning_rate=0.1, rounds=4, init_model=first)
    return [digest([each.predict(X).astype("float32")]) for each in (first, second)]
