import os

import lightgbm
import numpy
import pandas
import scipy.sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import callbox.lightgbm

from .. import VAL_X, VAL_Y, X, Y

ROUNDS = 20
PARAMS = {"verbosity": -1, "num_threads": 1, "min_child_samples": 8, "learning_rate": 0.3}
CLASSES, VAL_CLASSES = (numpy.digitize(y, [-0.5, 0.5]) for y in (Y, VAL_Y))


def callbacks(job, *others):
    return [*job.callbacks(callbox.lightgbm.Callback), lambda env: job.tick(), *others]


def rounded(value):
    """Scores that come back through a link, or onto initial ones, are exact to rounding."""
    if isinstance(value, dict):
        return {name: rounded(each) for name, each in value.items()}
    return numpy.round(value, 9).tolist()


def train(job, params, data=None, others=(), rows=VAL_X, **options):
    data, history = data or lightgbm.Dataset(X, Y), {}
    options.setdefault("valid_sets", [data])
    model = (callbox.lightgbm.train if job.plugins else lightgbm.train)(
        {**PARAMS, **params},
        data,
        ROUNDS,
        callbacks=callbacks(job, lightgbm.record_evaluation(history), *others),
        **options,
    )
    figures = {"predictions": model.predict(rows), "best": model.best_score, "history": history}
    return model.num_trees(), model.best_iteration, rounded(figures)


def estimate(job, kind, y, val_y, others=(), fit=None, **params):
    model = kind(n_estimators=ROUNDS, **PARAMS, **params)
    model.fit(X, y, eval_set=[(VAL_X, val_y)], callbacks=callbacks(job, *others), **(fit or {}))
    scores = model.predict(VAL_X, raw_score=True)
    figures = {"scores": scores, "best": model.best_score_, "history": model.evals_result_}
    return model.best_iteration_, rounded(figures)


def initial_scores(job):
    data = lightgbm.Dataset(X, CLASSES, init_score=X[:, 0] / 4)
    held_out = data.create_valid(VAL_X, VAL_CLASSES, init_score=VAL_X[:, 0] / 4)
    return train(job, {"objective": "poisson"}, data, valid_sets=[held_out])


def constructed(job):
    return train(job, {"objective": "l1"}, lightgbm.Dataset(X, Y, params=PARAMS).construct())


def binary_file(job):
    path = f"{os.getpid()}.bin"
    lightgbm.Dataset(X, Y > 0, params=PARAMS).save_binary(path)
    return train(job, {"objective": "binary"}, lightgbm.Dataset(path))


def text_file(job):
    path = f"{os.getpid()}.csv"
    numpy.savetxt(path, numpy.column_stack([Y, X]), delimiter=",")
    return train(job, {}, lightgbm.Dataset(path))


def subsets(job):
    whole = lightgbm.Dataset(X, CLASSES, params=PARAMS)
    data, held_out = whole.subset(range(100)), whole.subset(range(100, 128))
    return train(job, {"objective": "multiclass", "num_class": 3}, data, valid_sets=[held_out])


def sequence(job):
    class Rows(lightgbm.Sequence):
        def __getitem__(self, index):
            return X[index].astype(float)

        def __len__(self):
            return len(X)

    return train(job, {"objective": "huber"}, lightgbm.Dataset(Rows(), Y))


def sparse_with_weights(job):
    data = lightgbm.Dataset(scipy.sparse.csr_matrix(X.clip(0)), CLASSES, weight=1 + CLASSES)
    return train(job, {"objective": "multiclassova", "num_class": 3}, data)


def categories(job):
    frame = pandas.DataFrame({"a": X[:, 0], "b": pandas.Categorical(CLASSES.astype(str))})
    return train(job, {"min_data_per_group": 5}, lightgbm.Dataset(frame, Y), rows=frame)


def rate_schedule(job):
    rates = [0.5 * 0.8**at for at in range(ROUNDS)]
    return train(job, {}, others=[lightgbm.reset_parameter(learning_rate=rates)])


def own_early_stopping(job):
    held_out = lightgbm.Dataset(VAL_X, VAL_Y)
    return train(job, {"early_stopping_round": 9, "metric": ["l1", "l2"]}, valid_sets=[held_out])


def objective_and_metric_of_its_own(job):
    def objective(scores, data):
        return numpy.tanh(scores - data.get_label()), numpy.ones_like(scores)

    def metric(scores, data):
        return "profit", -numpy.abs(scores - data.get_label()).mean(), True

    return train(job, {"objective": objective}, feval=metric)


def from_an_earlier_model(job):
    earlier = lightgbm.train(PARAMS, lightgbm.Dataset(VAL_X, VAL_Y), 3)
    return train(job, {}, init_model=earlier)


def classifier_with_early_stopping(job):
    stop = lightgbm.early_stopping(9, verbose=False)
    return estimate(job, lightgbm.LGBMClassifier, Y > 0, VAL_Y > 0, [stop], class_weight="balanced")


def ranker(job):
    groups = {"group": [16] * 8, "eval_group": [[16] * 8]}
    return estimate(job, lightgbm.LGBMRanker, CLASSES, VAL_CLASSES, fit=groups)


def forest(job):
    return train(job, {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1})


def dart(job):
    return train(job, {"boosting": "dart", "drop_rate": 0.5})


def goss(job):
    return train(job, {"data_sample_strategy": "goss"})


def extra_trees(job):
    return train(job, {"extra_tree": True})


def search(job):
    """The labels are the same in each fit, but one step of the pipeline changes the features."""
    steps = [("columns", FunctionTransformer()), ("model", lightgbm.LGBMRegressor(**PARAMS))]
    choices = {"columns__func": [numpy.abs, numpy.sin], "model__n_estimators": [8, 5]}
    grid = GridSearchCV(Pipeline(steps), choices, cv=2, refit=False, error_score="raise")
    return grid.fit(X, Y, model__callbacks=callbacks(job)).cv_results_["mean_test_score"].tolist()


def declared_direction(job):
    train(job, {}, feval=lambda *_: ("negated_rmse", 1, True))


def callback_that_counts(job):
    class Record:
        def __call__(self, env):
            if env.iteration == env.begin_iteration:
                self.rounds = []
            self.rounds.append(env.iteration)

    return train(job, {}, others=[record := Record()]), record.rounds
