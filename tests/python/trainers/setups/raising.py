"""Fits that raise. The job's variant says where, and "callback" is where `Job.note` is called."""

import os
import signal
import sys
import time

import callbox

from .. import BATCH, VAL_X, VAL_Y, X, Y


def train(framework, module, job):
    """Ends by SIGTERM, which a run that was still open would catch."""
    job.note = fail
    try:
        module.train(job) if job.variant == "callback" else globals()[f"with_{framework}"](job)
    except Exception:
        # Inside this block the traceback keeps the fit's frames alive, as a notebook does.
        print("the run is", callbox.read(job.dir).condition, file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(5)


def fail(*_, **__):
    raise ValueError("a fault of the script's")


def with_keras(job):
    import keras

    class Rows(keras.utils.PyDataset):
        def __init__(self, fails):
            super().__init__()
            self.fails = fails

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return fail() if self.fails and index == 3 else (X[:BATCH], Y[:BATCH])

    model = keras.Sequential([keras.Input([10]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    if job.variant == "step":
        model.train_step = fail
    validation, callbacks = Rows(job.variant == "validation"), job.callbacks(callbox.keras.Callback)
    model.fit(Rows(job.variant == "data"), validation_data=validation, callbacks=callbacks)


def with_xgboost(job):
    import xgboost

    other = xgboost.callback.TrainingCallback
    hooks = {"before_training": fail} if job.variant == "start" else {}
    xgboost.train(
        {"nthread": 1},
        xgboost.DMatrix(X, Y),
        evals=[(xgboost.DMatrix(VAL_X, VAL_Y), "val")],
        obj=fail if job.variant == "objective" else None,
        custom_metric=fail if job.variant == "metric" else None,
        callbacks=[*job.callbacks(callbox.xgboost.Callback), type("Other", (other,), hooks)()],
    )


def with_lightgbm(job):
    import lightgbm

    def before(env):
        return job.variant == "start" and fail()

    before.before_iteration = True
    lightgbm.train(
        {"objective": fail if job.variant == "objective" else "l2", "n_jobs": 1, "verbose": -1},
        lightgbm.Dataset(X, Y),
        valid_sets=[lightgbm.Dataset(VAL_X, VAL_Y)],
        feval=fail if job.variant == "metric" else None,
        callbacks=[*job.callbacks(callbox.lightgbm.Callback), before],
    )
