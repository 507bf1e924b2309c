"""Uses a Keras model through handles, on the backend of this process, and reports what happened."""

import random

import numpy as np

from callbox._handles.rules import PastLimit
from callbox_plugin._handles import Refusal
from lending import Lending

READING = "compute data predict hyperparameters samples"


class World:
    """A plain model, one that changes whenever it runs, and data that changes as it is read."""

    def __init__(self):
        import keras
        import tensorflow as tf

        self.keras, layers = keras, keras.layers
        keras.utils.set_random_seed(0)
        parts = [layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5)]
        self.model = keras.Sequential([keras.Input([4]), *parts])
        self.restless = _restless(keras, tf)
        for model in (self.model, self.restless):
            model(np.ones((4, 4)))
            model.compile("sgd", "mse", metrics=["mae"])
            model.evaluate(np.ones((4, 4)), np.ones((4, 3)), verbose=0)
        rows = tf.data.Dataset.from_tensor_slices(np.eye(4, dtype="f").repeat(2, 0))
        self.shuffled, self.twin = (rows.shuffle(8, seed=1).batch(4) for _ in "ab")
        noise = tf.random.Generator.from_seed(0)
        self.roots = {
            "model": self.model,
            "restless": self.restless,
            "shuffled": self.shuffled,
            "noisy": rows.map(lambda x: x + noise.normal([4])),
            "sequence": _sequence(keras),
            "wide": keras.Sequential([keras.Input([4]), layers.RepeatVector(10**5)]),
        }

    def state(self):
        from tensorflow.python.eager import context

        from callbox.keras._private import global_generator

        variables = [each.state for each in [global_generator()] if each]
        for model in (self.model, self.restless):
            variables += [*model.variables, *model.metrics_variables, *model.optimizer.variables]
        values = [self.keras.ops.convert_to_numpy(each).tolist() for each in variables]
        own = self.restless.calls, int(self.restless.loose), self.roots["sequence"].order.tolist()
        drawn = random.getstate(), str(np.random.get_state()), context.context()._rng.getstate()
        orders = [str(list(each.as_numpy_iterator())) for each in (self.shuffled, self.twin)]
        return values, own, drawn, orders[0] == orders[1]


def _restless(keras, tf):
    class Restless(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.SpectralNormalization(keras.layers.Dense(3))
            self.norm = keras.layers.BatchNormalization()
            self.memory = keras.layers.SimpleRNN(3, stateful=True)
            self.calls, self.loose = 0, tf.Variable(0)

        def call(self, x):
            self.calls += 1
            x = self.norm(self.dense(x, training=True), training=True)
            if keras.backend.backend() == "tensorflow":
                self.loose.assign_add(1)
                x += tf.random.normal([3])
            if keras.backend.backend() != "jax":
                x += keras.random.normal([3])
            return self.memory(x[:, None])

    return Restless()


def _sequence(keras):
    class Sequence(keras.utils.PyDataset):
        order = np.arange(4)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return np.eye(4)[self.order] + np.random.rand(), np.ones((4, 3))

        def on_epoch_end(self):
            self.order = np.roll(self.order, 1)

    return Sequence()


def lend_keras(job):
    """`job.options` has pieces of code, each with its grants."""
    world = World()
    return [outcome(world, code, grants or READING) for code, grants in job.options["codes"]]


def outcome(world, code, grants):
    before, lending = (
        world.state(),
        Lending(world.roots, grants, compute_memory=2**26, memory=2**26),
    )
    bias = world.model.layers[0].bias
    lending.offer.expose("mine", world.model, {"shift": lambda: bias.assign(bias + 1) is None})
    names = {"np": np, "x": np.eye(4, dtype="float32"), "result": None}
    try:
        with lending.hook() as real:
            names |= {"real": real, "model": real.model, "keras": lending.library("keras")}
            names |= {"ops": names["keras"].ops, "tf": lending.library("tensorflow")}
            names["end_hook"] = lending.session.end_call
            exec(code, names)
    except (Refusal, PastLimit, PermissionError) as error:
        names["result"] = type(error).__name__
    except Exception as error:
        names["result"] = "error" if "# fails" in code else repr(error)
    return [names["result"], "same" if world.state() == before else "changed"]
