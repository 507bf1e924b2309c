import numpy as np
import tensorflow as tf
from keras import backend as K
from keras.callbacks import Callback, LambdaCallback, ReduceLROnPlateau


class Annealing(Callback):
    def __init__(self, weight, penalty):
        self.weight, self.penalty = weight, penalty

    def on_epoch_end(self, epoch, logs=None):
        self.weight.assign(self.weight * 0.9)
        self.penalty.assign_add(0.125)
        print("anneals to", K.floatx(), float(self.weight), self.penalty.numpy())


class Board(Callback):
    def __init__(self, data, writer):
        self.data, self.given = data, writer
        self.own = tf.summary.create_file_writer("logs/own")

    def on_epoch_end(self, epoch, logs=None):
        errors = [self.model(x, training=False)[:, 0] - y for x, y in self.data]
        first, _ = next(self.data.unbatch().skip(3).take(1).as_numpy_iterator())
        with self.own.as_default():
            tf.summary.histogram("errors", tf.concat(errors, 0), step=epoch)
            tf.summary.image("first", np.abs(first).reshape(1, 2, 5, 1), step=epoch)
        with self.given.as_default(step=epoch):
            tf.summary.text("loss", f"{self.model.evaluate(self.data, verbose=0):.4f}")
        self.given.flush()
        tf.summary.scalar("rate", data=self.model.optimizer.learning_rate, step=epoch)


class Plateau(ReduceLROnPlateau):
    def __init__(self):
        super().__init__(factor=0.5, patience=1, min_delta=100, cooldown=1, min_lr=0.004, verbose=1)


class Brief(LambdaCallback):
    def __init__(self):
        super().__init__(on_epoch_end=lambda epoch, logs: print(f"{epoch}: {logs['loss']:.4f}"))
