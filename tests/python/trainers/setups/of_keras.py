import os

import keras
import numpy
import tensorflow as tf
from keras import callbacks as stock
from keras import layers, optimizers

import callbox.keras

from .. import VAL_X, VAL_Y, X, Y, digest

EPOCHS = 6


def net(optimizer=None, **options):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)
    model = keras.Sequential([keras.Input([10]), *hidden, layers.Dense(1)])
    model.compile(optimizer or optimizers.Adam(0.02), "mse", **options)
    return model


def fit(job, model, data=(X, Y), others=(), **options):
    tick = stock.LambdaCallback(on_epoch_end=lambda *_: job.tick())
    # Ours comes first, which is the worst place.
    callbacks = [*job.callbacks(callbox.keras.Callback), tick, *others]
    done = model.fit(*data, **{"epochs": EPOCHS, "verbose": 0, **options}, callbacks=callbacks)
    return digest(model.get_weights()), done.epoch, done.history


def pipeline():
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(64)


def own_callbacks(job):
    path = f"{job.dir or os.getpid()}-best.weights.h5"
    others = [
        stock.EarlyStopping(patience=5, min_delta=9, restore_best_weights=False),
        stock.ReduceLROnPlateau(factor=0.5, patience=2, min_delta=9),
        best := stock.ModelCheckpoint(path, save_best_only=True, save_weights_only=True),
    ]
    return fit(job, net(), others=others, epochs=20, validation_split=0.25), best.best


def schedules(job):
    model = net(optimizers.AdamW(optimizers.schedules.CosineDecay(0.05, 30)), steps_per_execution=3)
    return fit(job, model, sample_weight=numpy.abs(Y))


def swapped_average(job):
    model = net(optimizers.SGD(0.05, use_ema=True, ema_momentum=0.8))
    return fit(job, model, others=[stock.SwapEMAWeights()], validation_data=(VAL_X, VAL_Y))


def average_swapped_each_epoch(job):
    model = net(optimizers.SGD(0.05, use_ema=True, ema_momentum=0.8))
    return fit(job, model, others=[stock.SwapEMAWeights(swap_on_epoch=True)])


def loss_scale_and_accumulation(job):
    inner = optimizers.Adam(0.02, gradient_accumulation_steps=3)
    rate = stock.LearningRateScheduler(lambda epoch, rate: rate * 0.8)
    return fit(
        job, net(optimizers.LossScaleOptimizer(inner, dynamic_growth_steps=5)), others=[rate]
    )


def shuffled_pipeline(job):
    return fit(job, net(), [pipeline().batch(32).prefetch(2)], shuffle=False)


def pipeline_of_unknown_length(job):
    return fit(job, net(), [pipeline().filter(lambda x, y: y > -1).batch(32)], shuffle=False)


def repeated_pipeline(job):
    return fit(job, net(), [pipeline().repeat().batch(32)], steps_per_epoch=3, shuffle=False)


def augmenting_pipeline(job):
    noisy = pipeline().batch(32).map(lambda x, y: (x + tf.random.normal([10]), y))
    return fit(job, net(), [noisy], shuffle=False)


def generator(job):
    def batches():
        while True:
            chosen = numpy.random.choice(128, 32)
            yield X[chosen], Y[chosen]

    return fit(job, net(), [batches()], steps_per_epoch=3, shuffle=False)


def dataset_that_shuffles_itself(job):
    class Batches(keras.utils.PyDataset):
        def __init__(self):
            super().__init__()
            self.order = numpy.arange(128)

        def __len__(self):
            return 4

        def __getitem__(self, index):
            chosen = self.order[32 * index : 32 * (index + 1)]
            return X[chosen], Y[chosen]

        def on_epoch_end(self):
            numpy.random.shuffle(self.order)

    return fit(job, net(), [Batches()])


def torch_loader(job):
    import torch

    model, rows = net(), list(zip(X, Y, strict=True))
    loader = torch.utils.data.DataLoader(rows, 32, True, generator=torch.Generator().manual_seed(1))
    return fit(job, model, [loader], shuffle=False)


def pair():
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker, self.judge = net(), keras.Sequential([layers.Dense(1)])
            self.seeds = keras.random.SeedGenerator(1)

        def compile(self):
            super().compile()
            self.first, self.second = optimizers.Adam(0.01), optimizers.Adam(0.03)

        def train_step(self, batch):
            noise = keras.random.normal((32, 10), seed=self.seeds)
            for optimizer, part, sign in (
                (self.first, self.judge, 1),
                (self.second, self.maker, -1),
            ):
                with tf.GradientTape() as tape:
                    gap = tf.tanh(self.judge(self.maker(noise))) - self.judge(batch[1][:, None])
                    loss = sign * tf.reduce_mean(gap)
                optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
            return {"gap": loss}

    model = Pair()
    model.compile()
    return model


def gan(job):
    return fit(job, pair())


def subclass_with_a_frozen_base(job):
    class Tuned(keras.Model):
        def __init__(self):
            super().__init__()
            self.scale, self.base, self.head = layers.Normalization(), net(), layers.Dense(1)
            self.scale.adapt(X)
            self.base.trainable = False

        def call(self, x):
            return self.head(self.base(self.scale(x), training=False))

    model = Tuned()
    model.compile("rmsprop", "mse", metrics=["mae"])
    return fit(job, model, initial_epoch=2, epochs=8)


def fine_tuning_in_two_fits(job):
    model, job.dir = net(), job.dir and f"{job.dir}/{{fit}}"
    model.layers[0].trainable = False
    model.compile(optimizers.Adam(0.02), "mse")
    fit(job, model, epochs=2)
    model.layers[0].trainable = True
    model.compile(optimizers.Adam(0.002), "mse")
    return fit(job, model, initial_epoch=2)


def validated_loss(job):
    """Of the final model and of the best one's file, when validation sees other weights."""
    model, best = net(optimizers.Adam(0.1, use_ema=True, ema_momentum=0.8)), net()
    fit(job, model, others=[stock.SwapEMAWeights()], validation_data=(VAL_X, VAL_Y), epochs=30)
    best.optimizer = None
    best.load_weights(callbox.read(job.dir).best_model / "model.weights.h5")
    return [float(numpy.mean((each(VAL_X)[:, 0] - VAL_Y) ** 2)) for each in (model, best)]


def several_rates(job):
    if job.variant == "wrapped":
        inner = [optimizers.Adam(0.01), optimizers.Adam(0.03)]
        model = net(
            optimizers.MultiOptimizer(optimizers.OptimizerMap(inner[0], {".*bias": inner[1]}))
        )
    else:
        model = pair()
        inner = [model.first, model.second]
    fit(job, model, epochs=3)
    return [float(each.learning_rate) for each in inner]


def declared_direction(job):
    model = net(metrics=[keras.metrics.R2Score(name="fit")])
    fit(job, model, epochs=1, validation_data=(VAL_X, VAL_Y))


def own_callback_over_a_stateful_lstm(job):
    """A callback in the manner of Keras's guide, which keeps the weights of the lowest loss."""

    class KeepLowest(stock.Callback):
        def on_train_begin(self, logs=None):
            self.best, self.best_weights = numpy.inf, None

        def on_epoch_end(self, epoch, logs=None):
            if logs["loss"] < self.best:
                self.best, self.best_weights = logs["loss"], self.model.get_weights()

        def on_train_end(self, logs=None):
            self.model.set_weights(self.best_weights)

    keras.utils.set_random_seed(0)
    recurrent = layers.LSTM(3, stateful=True, unroll=True)
    model = keras.Sequential([keras.Input([2, 5], batch_size=32), recurrent, layers.Dense(1)])
    model.compile(optimizers.SGD(0.05), "mse")
    others = [KeepLowest(), stock.LearningRateScheduler(lambda epoch: 0.05 if epoch < 3 else 0.9)]
    return fit(job, model, (X.reshape(-1, 2, 5), Y), others, batch_size=32, shuffle=False)


def best_beside_a_torch_module(job):
    """The loss of the weights that training leaves, and of the best model's file."""
    import torch

    def make():
        keras.utils.set_random_seed(0)
        inner = torch.nn.Sequential(torch.nn.Linear(10, 4), torch.nn.BatchNorm1d(4))
        wrapped = layers.TorchModuleWrapper(inner, output_shape=(None, 4))
        model = keras.Sequential([keras.Input([10]), wrapped, layers.Dense(1)])
        model.compile(optimizers.Adam(0.03), "mse")
        return model

    model, loaded = make(), make()
    worsen = stock.LearningRateScheduler(lambda epoch: 0.03 if epoch < 3 else 3.0)
    fit(job, model, others=[worsen], validation_data=(VAL_X, VAL_Y))
    loaded.load_weights(callbox.read(job.dir).best_model / "model.weights.h5")
    return [each.evaluate(VAL_X, VAL_Y, verbose=0) for each in (model, loaded)]


def layers_made_in_build_and_a_loss_that_changes(job):
    class Annealed(keras.losses.Loss):
        def __init__(self):
            super().__init__()
            self.weight = keras.Variable(1.0, trainable=False)

        def call(self, labels, outputs):
            return keras.ops.square(labels - outputs) + self.weight * keras.ops.abs(outputs)

    class Late(keras.Model):
        def build(self, shape):
            self.stack = [layers.Dense(3), layers.Dense(1)]

        def call(self, x):
            return self.stack[1](self.stack[0](x))[:, 0]

    keras.utils.set_random_seed(0)
    model, loss = Late(), Annealed()
    model.compile("adam", loss)
    anneal = stock.LambdaCallback(on_epoch_end=lambda *_: loss.weight.assign(loss.weight / 2))
    return fit(job, model, others=[anneal])
