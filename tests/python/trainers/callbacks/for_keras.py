import csv
import json
import os

import keras
import tensorflow as tf
from tensorflow.keras.callbacks import Callback

DIGITS = 5


def rounded(logs):
    return {name: round(float(value), DIGITS) for name, value in (logs or {}).items()}


class Trace(Callback):
    def note(self, *values):
        with open("trace.txt", "a") as trace:
            print(*values, self.params, file=trace)

    def on_train_begin(self, logs=None):
        self.note("train begins", logs, self.model.name, self.model.input_shape)

    def on_epoch_begin(self, epoch, logs=None):
        self.note("epoch begins", epoch, logs, self.model.optimizer.iterations.numpy())

    def on_train_batch_begin(self, batch, logs=None):
        self.note("batch begins", batch, logs)

    def on_batch_end(self, batch, logs=None):
        self.note("batch ends", batch, rounded(logs))

    def on_test_begin(self, logs=None):
        self.note("test begins", logs)

    def on_test_end(self, logs=None):
        self.note("test ends", rounded(logs))

    def on_epoch_end(self, epoch, logs=None):
        self.note("epoch ends", epoch, rounded(logs))

    def on_train_end(self, logs=None):
        self.note("train ends", sorted(logs), self.model.stop_training)

    def on_predict_end(self, logs=None):
        pass


class Table(keras.callbacks.Callback):
    losses = []  # noqa: RUF012

    def __init__(self, folder="tables", report=print):
        super().__init__()
        os.makedirs(folder, exist_ok=True)
        self.path, self.report = os.path.join(folder, "losses.csv"), report

    def on_train_begin(self, logs=None):
        print("writing the table")
        self.file = open(self.path, "w", newline="")  # noqa: SIM115
        self.writer = csv.writer(self.file)
        self.writer.writerow(["epoch", "loss"])

    def on_epoch_end(self, epoch, logs=None):
        self.losses.append(round(logs["loss"], DIGITS))
        self.writer.writerow([epoch, self.losses[-1]])
        self.last_logs, self.trained = logs, self.model
        self.report(epoch, self.params["epochs"])

    def on_train_end(self, logs=None):
        self.file.close()
        print(json.dumps(self.losses))


class Decay(tf.keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.model.optimizer.learning_rate = 0.05
        self.model.save_weights("first.weights.h5")

    def on_epoch_end(self, epoch, logs=None):
        rate = float(self.model.optimizer.learning_rate.numpy())
        self.model.optimizer.learning_rate.assign(rate / 2)
        print(f"the rate is now {float(self.model.optimizer.learning_rate):.6f}")


class KeepBest(Callback):
    def __init__(self, last_step=18):
        super().__init__()
        self.last_step, self.steps, self.best = last_step, 0, float("inf")

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        if self.steps == self.last_step:
            self.model.stop_training = True

    def on_epoch_end(self, epoch, logs=None):
        if epoch < 2 and logs["val_loss"] < self.best:
            self.best, self.weights = logs["val_loss"], self.model.get_weights()
            self.model.save(f"best_{epoch}.keras")

    def on_train_end(self, logs=None):
        self.model.set_weights(self.weights)


class Gap(Callback):
    def on_epoch_end(self, epoch, logs=None):
        logs["gap"] = logs["val_loss"] - logs["loss"]
