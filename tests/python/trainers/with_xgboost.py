import contextlib
import multiprocessing

import xgboost
from xgboost.tracker import RabitTracker

import callbox.xgboost

from . import PATIENCE, VAL_X, VAL_Y, X, Y, flat

# Rank 0 tells the others where its tracker is, since XGBoost 2.1.0 picks a port of its own.
ADDRESSES = multiprocessing.get_context("fork").SimpleQueue()


@contextlib.contextmanager
def collective(job):
    if job.ranks == 1:
        yield
        return
    if job.rank == 0:
        tracker = RabitTracker(job.ranks, "127.0.0.1", sortby="task")
        tracker.start()
        for _ in range(job.ranks):
            ADDRESSES.put(tracker.worker_args())
    place = ADDRESSES.get()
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

    # XGBoost 2.1 calls its callbacks in any order, and none after one that stops training.
    class NoteAndStop(xgboost.callback.EarlyStopping):
        def after_iteration(self, *arguments):
            Note().after_iteration(*arguments)
            return super().after_iteration(*arguments)

    if job.plugins:
        callbacks = [Note(), job.callback(callbox.xgboost.Callback)]
    else:
        callbacks = [NoteAndStop(rounds=PATIENCE, save_best=True)]
    mine = slice(job.rank, None, job.ranks), slice(job.width)
    with collective(job):
        model = xgboost.train(
            {"learning_rate": 0.2, "max_depth": 3, "nthread": 1},
            xgboost.DMatrix(X[mine], Y[mine[0]]),
            job.epochs,
            evals=[(xgboost.DMatrix(VAL_X[mine], VAL_Y[mine[0]]), "val")],
            verbose_eval=False,
            callbacks=callbacks,
        )
    return flat([model.inplace_predict(VAL_X[:, : job.width])])
