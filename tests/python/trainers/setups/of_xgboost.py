import os

import numpy
import pandas
import xgboost
from sklearn.model_selection import GridSearchCV
from xgboost import callback as stock

import callbox.xgboost

from .. import VAL_X, VAL_Y, X, Y, digest

ROUNDS = 20
CLASSES, VAL_CLASSES = (numpy.digitize(y, [-0.5, 0.5]) for y in (Y, VAL_Y))
QUERIES = numpy.arange(128) // 16


def callbacks(job, *others):
    class Tick(stock.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            job.tick()

    # Ours comes first, which is the worst place.
    return [*job.callbacks(callbox.xgboost.Callback), Tick(), *others]


def train(job, params, data=None, others=(), **options):
    data, history = data or xgboost.DMatrix(X, Y), {}
    options = {"evals": [(data, "train")], "verbose_eval": False, **options}
    params = {"nthread": 1, "max_depth": 3, **params}
    model = xgboost.train(
        params, data, ROUNDS, evals_result=history, callbacks=callbacks(job, *others), **options
    )
    return digest([model.predict(data)]), model.num_boosted_rounds(), model.attributes(), history


def estimate(job, kind, y, val_y, fit=None, **params):
    model = kind(n_estimators=ROUNDS, n_jobs=1, max_depth=3, callbacks=callbacks(job), **params)
    model.fit(X, y, eval_set=[(VAL_X, val_y)], verbose=False, **(fit or {}))
    return digest([model.predict(VAL_X)]), model.evals_result(), model.get_booster().attributes()


def rate_schedule(job):
    return train(job, {}, others=[stock.LearningRateScheduler(lambda at: 0.5 * 0.8**at)])


def own_early_stopping(job):
    evals = [(xgboost.DMatrix(VAL_X, VAL_Y), "val")]
    return train(
        job, {"eta": 0.5}, evals=evals, others=[stock.EarlyStopping(rounds=9, save_best=True)]
    )


def classifier_with_early_stopping(job):
    return estimate(job, xgboost.XGBClassifier, CLASSES, VAL_CLASSES, early_stopping_rounds=8)


def offsets_and_weights(job):
    data = xgboost.DMatrix(X, CLASSES, base_margin=X[:, 0] / 4, weight=1 + CLASSES)
    return train(job, {"objective": "count:poisson"}, data)


def objective_and_metric_of_its_own(job):
    def objective(scores, data):
        return numpy.tanh(scores - data.get_label()), numpy.ones_like(scores)

    def metric(scores, data):
        return "gap", float(numpy.abs(scores - data.get_label()).mean())

    return train(job, {}, obj=objective, custom_metric=metric)


def categories(job):
    frame = pandas.DataFrame({"a": X[:, 0], "b": pandas.Categorical(CLASSES.astype(str))})
    return train(job, {}, xgboost.DMatrix(frame, Y, enable_categorical=True))


def quantiles(job):
    params = {"objective": "reg:quantileerror", "quantile_alpha": numpy.array([0.1, 0.9])}
    return train(job, params, xgboost.QuantileDMatrix(X, Y))


def external_memory(job):
    class Pages(xgboost.DataIter):
        def reset(self):
            self.starts = [0, 64]

        def next(self, input_data):
            if not self.starts:
                return False
            start = self.starts.pop(0)
            input_data(data=X[start : start + 64], label=Y[start : start + 64])
            return True

    pages = Pages(cache_prefix=f"pages-{os.getpid()}")
    pages.reset()
    return train(job, {}, xgboost.DMatrix(pages))


def several_outputs(job):
    data = xgboost.DMatrix(X, numpy.stack([Y, X[:, 0]], 1))
    return train(job, {"multi_strategy": "multi_output_tree"}, data)


def survival(job):
    data = xgboost.DMatrix(X, label_lower_bound=1 + CLASSES, label_upper_bound=3 + CLASSES)
    return train(job, {"objective": "survival:aft"}, data)


def constraints(job):
    params = {"monotone_constraints": "(1,0,-1)", "interaction_constraints": "[[0,1],[2,3]]"}
    return train(job, {**params, "tree_method": "approx", "grow_policy": "lossguide"})


def ranker(job):
    return estimate(
        job, xgboost.XGBRanker, CLASSES, VAL_CLASSES, {"qid": QUERIES, "eval_qid": [QUERIES]}
    )


def from_an_earlier_model(job):
    return train(job, {}, xgb_model=xgboost.train({"nthread": 1}, xgboost.DMatrix(VAL_X, VAL_Y), 3))


def linear(job):
    return train(job, {"booster": "gblinear", "updater": "coord_descent", "max_depth": None})


def dart(job):
    return train(job, {"booster": "dart", "rate_drop": 0.3})


def sampled_pairs(job):
    params = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    return train(job, params, xgboost.DMatrix(X, CLASSES, qid=QUERIES))


def schedule_of_its_own(job):
    class Decay(stock.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            model.set_param("eta", 0.5 * 0.8**epoch)

    return train(job, {}, others=[Decay()])


def search(job):
    class Shared(list):
        """Its callbacks are not copied for each fit, so the job can count their rounds."""

        def __sklearn_clone__(self):
            return self

    model = xgboost.XGBRegressor(n_jobs=1, callbacks=Shared(callbacks(job)))
    grid = GridSearchCV(model, {"max_depth": [1, 3], "n_estimators": [8, 5]}, cv=2, refit=False)
    return grid.fit(X, Y).cv_results_["mean_test_score"].tolist()


def declared_direction(job):
    train(job, {}, custom_metric=lambda *_: ("negated_rmse", 1), maximize=True)


def callback_that_counts(job):
    class Deepen(stock.TrainingCallback):
        def before_training(self, model):
            self.first_round, self.rounds = model.num_boosted_rounds(), []
            return model

        def before_iteration(self, model, epoch, evals_log):
            self.rounds.append(self.first_round + epoch)
            if len(self.rounds) == 3:
                model.set_param("max_depth", 5)

    return train(job, {}, others=[deepen := Deepen()]), deepen.rounds
