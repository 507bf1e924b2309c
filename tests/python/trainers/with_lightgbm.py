import lightgbm

import callbox.lightgbm

from . import PATIENCE, VAL_X, VAL_Y, X, Y, flat


def train(job):
    x, val_x = X[:, : job.width], VAL_X[:, : job.width]
    native = lightgbm.early_stopping(PATIENCE)
    stopper = job.callback(callbox.lightgbm.Callback) if job.plugins else native
    callbacks = [lambda env: job.note(env.iteration), stopper]
    params = {"learning_rate": 0.2, "min_child_samples": 8, "n_jobs": 1, "verbose": -1}
    if job.variant == "estimator":
        model = lightgbm.LGBMRegressor(n_estimators=job.epochs, **params)
        model.fit(x, Y, eval_set=[(val_x, VAL_Y)], callbacks=callbacks)
    else:
        model = (callbox.lightgbm.train if job.plugins else lightgbm.train)(
            params,
            lightgbm.Dataset(x, Y),
            job.epochs,
            valid_sets=[lightgbm.Dataset(val_x, VAL_Y)],
            callbacks=callbacks,
        )
    return flat([model.predict(val_x)])
