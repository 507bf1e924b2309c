"""The adapter in examples/adapter, which must pass what the built-in ones do."""

import copy
import sys
from pathlib import Path

from sklearn.linear_model import SGDRegressor

from . import BATCH, PATIENCE, VAL_X, VAL_Y, X, Y, flat

sys.path.append(str(Path(__file__).parents[3] / "examples/adapter"))
from callbox_sklearn import PartialFit


def train(job):
    x, validation = X[:, : job.width], (VAL_X[:, : job.width], VAL_Y)
    model = SGDRegressor(learning_rate="constant", eta0=0.003, random_state=0)
    learn = SGDRegressor.partial_fit

    def partial_fit(self, *batch):
        epoch, rows = divmod(int(getattr(self, "t_", 1)) - 1, len(x))
        learn(self, *batch)
        if rows == 2 * BATCH:
            job.note(epoch)

    # On the class, so that a saved model is a plain estimator. Each attempt is a process.
    SGDRegressor.partial_fit = partial_fit
    if job.plugins:
        job.callback(PartialFit).fit(model, x, Y, validation=validation, epochs=job.epochs)
        return flat([model.coef_, model.intercept_])
    scores, models = [], []
    while len(scores) <= PATIENCE or max(scores[-PATIENCE:]) == max(scores):
        for first in range(0, len(x), BATCH):
            model.partial_fit(x[first : first + BATCH], Y[first : first + BATCH])
        scores.append(model.score(*validation))
        models.append(copy.deepcopy(model))
    best = models[scores.index(max(scores))]
    return flat([best.coef_, best.intercept_])
