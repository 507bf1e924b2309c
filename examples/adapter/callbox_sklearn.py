"""An adapter for scikit-learn's `partial_fit`, made of callbox's public names alone.

    fitter = PartialFit("runs/a", {"stop": {"use": "early-stop"}, "backup": {"use": "backup"}})
    fitter.fit(SGDRegressor(), x, y, validation=(val_x, val_y), epochs=100)

The metric `val_loss` is 1 minus the estimator's own `score` on the validation data.
"""

import copy
import pickle

import numpy
from sklearn.base import is_classifier

from callbox.adapter import Adapter, Fit, Framework


class PartialFit(Adapter):
    """Trains an estimator under plugins. A resume goes on from any batch."""

    framework = Framework("sklearn", "1.5", "1.9")

    def fit(self, estimator, x, y, *, validation, epochs, batch_size=32):
        x, y = numpy.asarray(x), numpy.asarray(y)
        classes = {"classes": numpy.unique(y)} if is_classifier(estimator) else {}
        batches = [slice(first, first + batch_size) for first in range(0, len(x), batch_size)]
        trainer = EstimatorTrainer(estimator, (x, y), validation, epochs, batch_size)
        # However this block is left, the run gives up its folder and its signal handler.
        with self.open_attempt(trainer) as attempt:
            attempt.plan(epochs)
            attempt.begin(steps_per_epoch=len(batches))
            while not attempt.is_over:
                attempt.epoch_begin()
                for rows in attempt.batches(batches):
                    estimator.partial_fit(x[rows], y[rows], **classes)
                    attempt.iteration_end()
                # A stop may have cut the epoch short, and an adapter reports only whole ones.
                if attempt.batch == len(batches):
                    attempt.epoch_end({"val_loss": 1 - estimator.score(*validation)})
            attempt.checkpoint()
        return estimator


class EstimatorTrainer:
    """What callbox calls to save the estimator, to change it, and to answer plugins' questions."""

    def __init__(self, estimator, training, validation, epochs, batch_size):
        self._estimator, self._training, self._validation = estimator, training, validation
        self._epochs, self._batch_size = epochs, batch_size

    def describe_fit(self):
        columns = self._training[0].shape[1]
        return Fit(
            framework="sklearn",
            structure=f"{type(self._estimator).__name__} on {columns} features",
            hyperparameters={**self._estimator.get_params(), "batch_size": self._batch_size},
            details={"training data": self._training, "validation data": self._validation},
            extent=self._epochs,
        )

    def save(self, folder):
        (folder / "model.pickle").write_bytes(pickle.dumps(self._estimator))

    def load(self, folder):
        self._take_over(pickle.loads((folder / "model.pickle").read_bytes()))

    def save_local(self, folder):
        # An estimator whose `random_state` is None draws on NumPy's global generator.
        (folder / "random.pickle").write_bytes(pickle.dumps(numpy.random.get_state()))

    def load_local(self, folder):
        numpy.random.set_state(pickle.loads((folder / "random.pickle").read_bytes()))

    def snapshot(self):
        return copy.deepcopy(self._estimator)

    def restore(self, snapshot):
        self._take_over(copy.deepcopy(snapshot))

    def get(self, name):
        return self._estimator.get_params().get(_parameter(name))

    def set(self, name, value):
        self._estimator.set_params(**{_parameter(name): value})

    def predict(self, inputs):
        return self._estimator.predict(inputs)

    def validation(self, rows):
        inputs, labels = self._validation
        return self.predict(inputs[:rows]), labels[:rows]

    def _take_over(self, other):
        """Takes what `other` has learned. The settings stay those of today's script and plugins."""
        settings = self._estimator.get_params(deep=False)
        # A `RandomState` is both a setting and state.
        if isinstance(settings.get("random_state"), numpy.random.RandomState):
            del settings["random_state"]
        vars(self._estimator).update(vars(other), **settings)


def _parameter(name):
    """scikit-learn's `learning_rate` names a schedule. The number that plugins mean is `eta0`."""
    return "eta0" if name == "learning_rate" else name
