import keras
import numpy
import tensorflow as tf
from keras import callbacks as stock
from keras import layers, optimizers
from keras.src.backend.common import global_state

import callbox.keras

from .. import VAL_X, VAL_Y, X, Y, digest
from . import EDITED, callbacks


def quantile(level):
    return lambda y, p: keras.ops.maximum(level * (y - p), (level - 1) * (y - p))


class Scaled(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * self.factor


class Warmup(optimizers.schedules.LearningRateSchedule):
    def __init__(self, length):
        self.length = length

    def __call__(self, step):
        return keras.ops.cast(step, "float32") / self.length


def pipeline(x=X, scale=1.0, batch=64):
    rows = tf.data.Dataset.from_tensor_slices((x, Y)).shuffle(64)
    return rows.map(lambda x, y: (x * scale, y)).batch(batch).prefetch(1)


OTHERS = {
    "rate": {"rate": 0.1},
    "setting": {"loss": "mae"},
    "loss's width": {"loss": keras.losses.Huber(0.5)},
    "loss's other width": {"loss": keras.losses.Huber(2.0)},
    "function": {"loss": quantile(0.1)},
    "function's level": {"loss": quantile(0.9)},
    "penalty": {"penalty": 1.0},
    "initializer": {"initializer": "he_normal"},
    "own layer": {"factor": 2},
    "graph": {"has_skip": True},
    "clipping": {"clipnorm": 1.0},
    "scheduled": {"rate": optimizers.schedules.CosineDecay(0.3, 9)},
    "scheduled rate": {"rate": optimizers.schedules.CosineDecay(0.1, 9)},
    "own schedule": {"rate": Warmup(10)},
    "own schedule's length": {"rate": Warmup(20)},
    "scheduler": {"others": [stock.LearningRateScheduler(lambda epoch: 0.1**epoch)]},
    "patience": {"others": [stock.EarlyStopping(patience=3)]},
    "other patience": {"others": [stock.EarlyStopping(patience=4)]},
    "base": {"bias": 1},
    "other base": {"bias": 2},
    "length": {"epochs": 9},
    "batch": {"batch_size": 16},
    "data": {"x": EDITED},
    "validation data": {"validation_data": (X, VAL_Y)},
    "pipeline": {"piped": {}},
    "pipeline's data": {"piped": {"x": EDITED}},
    "pipeline's function": {"piped": {"scale": 2.0}},
    "pipeline's batch": {"piped": {"batch": 16}},
    "seed": {"seed": 1},
    "other seed": {"seed": 2},
}
SAME = {"logs": {"others": [stock.CSVLogger("log.csv"), stock.TerminateOnNaN()]}}


def net(penalty=0.001, initializer="glorot_uniform", factor=1, has_skip=False, bias=0):
    inputs = keras.Input([10])
    first = layers.Dense(
        4, kernel_regularizer=keras.regularizers.L2(penalty), kernel_initializer=initializer
    )
    hidden = first(inputs)
    first.bias.assign(numpy.full(4, bias))
    scaled = Scaled(factor)(layers.Dropout(0.1)(hidden))
    return keras.Model(inputs, layers.Dense(1)(scaled + (hidden if has_skip else scaled)))


def train(job, model, x=X, piped=None, others=(), **options):
    tick = stock.LambdaCallback(on_epoch_end=lambda *_: job.tick())
    data = (x, Y) if piped is None else (pipeline(**piped),)
    options = {"epochs": 6, "validation_data": (VAL_X, VAL_Y), "verbose": 0, **options}
    model.fit(*data, **options, callbacks=[*callbacks(job, callbox.keras.Callback), tick, *others])


def fit(job, seed=None, rate=0.3, clipnorm=None, loss="mse", **changes):
    """Returns the rate of the last step."""
    global_state.set_global_attribute("global_random_seed", None)
    tf.random.set_seed(None)
    if seed:
        keras.utils.set_random_seed(seed)
    names = changes.keys() & {"penalty", "initializer", "factor", "has_skip", "bias"}
    model = net(**{name: changes.pop(name) for name in names})
    model.compile(optimizers.Adam(rate, clipnorm=clipnorm), loss)
    train(job, model, **changes)
    return float(model.optimizer.learning_rate)


def stages(job):
    """The second fit goes on with the count of epochs, unless the variant has it start again."""
    keras.utils.set_random_seed(0)
    model = net()
    model.layers[1].trainable = False
    model.compile(optimizers.Adam(0.05), "mse")
    train(job, model, epochs=3)
    first = digest(model.get_weights())
    model.layers[1].trainable = True
    model.compile(optimizers.Adam(0.001), "mse")
    train(job, model, **{"epochs": 4} if job.variant else {"initial_epoch": 3, "epochs": 7})
    return [first, digest(model.get_weights())]
