import contextlib

import xgboost
from xgboost.tracker import RabitTracker

import callbox.xgboost

from . import PATIENCE, VAL_X, VAL_Y, X, Y, flat


@contextlib.contextmanager
def collective(job):
    if job.ranks == 1:
        yield
        return
    if job.rank == 0:
        tracker = RabitTracker(job.ranks, "127.0.0.1", job.port, sortby="task")
        tracker.start()
    place = {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": job.port}
    try:
        with xgboost.collective.CommunicatorContext(**place, dmlc_task_id=str(job.rank)):
            yield
    finally:
        # After an error too: the other ranks need the tracker in order to shut down.
        if job.rank == 0:
            tracker.wait_for()


def train(job):
    class Note(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            job.note(model.num_boosted_rounds() - 1)

    native = xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
    stopper = job.callback(callbox.xgboost.Callback) if job.plugins else native
    mine = slice(job.rank, None, job.ranks), slice(job.width)
    with collective(job):
        model = xgboost.train(
            {"learning_rate": 0.2, "max_depth": 3, "nthread": 1},
            xgboost.DMatrix(X[mine], Y[mine[0]]),
            job.epochs,
            evals=[(xgboost.DMatrix(VAL_X[mine], VAL_Y[mine[0]]), "val")],
            verbose_eval=False,
            callbacks=[Note(), stopper],
        )
    return flat([model.inplace_predict(VAL_X[:, : job.width])])
