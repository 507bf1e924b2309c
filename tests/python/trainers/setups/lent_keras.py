"""Uses a Keras model through handles, on the backend of this process, and reports what happened."""

import numpy as np

from callbox._handles.rules import PastLimit
from callbox_plugin._handles import Refusal
from lending import Lending

READING = "compute data predict hyperparameters"


def lend_keras(job):
    """`job.options` has pieces of code, each with its grants."""
    import keras

    parts = [keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input([4]), *parts])
    model.compile("sgd", "mse", metrics=["mae"])
    model.evaluate(np.ones((2, 4)), np.ones((2, 3)), verbose=0)
    return [outcome(keras, model, code, grants or READING) for code, grants in job.options["codes"]]


def outcome(keras, model, code, grants):
    def state():
        variables = [*model.variables, *model.metrics_variables, *model.optimizer.variables]
        return [keras.ops.convert_to_numpy(each).tolist() for each in variables]

    before, lending = state(), Lending({"model": model}, grants, compute_memory=2**26)
    names = {"np": np, "x": np.eye(4, dtype="float32"), "result": None}
    try:
        with lending.hook() as real:
            names |= {"model": real.model, "keras": lending.library("keras")}
            names |= {"ops": names["keras"].ops, "tf": lending.library("tensorflow")}
            exec(code, names)
    except (Refusal, PastLimit, PermissionError) as error:
        names["result"] = type(error).__name__
    except Exception as error:
        names["result"] = repr(error)
    return [names["result"], "same" if state() == before else "changed"]
