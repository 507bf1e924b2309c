import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from sklearn.metrics import r2_score
from tensorflow.keras.callbacks import EarlyStopping, LearningRateScheduler


class Halving(LearningRateScheduler):
    def __init__(self):
        super().__init__(self.halve)

    def halve(self, epoch, rate):
        return rate / 2 if epoch % 2 else rate


class Table(keras.callbacks.CSVLogger):
    def __init__(self):
        super().__init__("table.csv")

    def on_epoch_end(self, epoch, logs=None):
        super().on_epoch_end(epoch, {"loss": logs["loss"]})


class Keeper(keras.callbacks.ModelCheckpoint):
    def __init__(self):
        super().__init__("kept/{epoch}.weights.h5", "val_mae", 1, True, True)


class Patient(EarlyStopping):
    def __init__(self):
        super().__init__(min_delta=100, patience=4, verbose=1, restore_best_weights=True)


class Chart(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.probes, self.first, self.scores = tf.eye(10), self.model.layers[0], []

    def on_epoch_end(self, epoch, logs=None):
        answers = self.model(self.probes, training=False)
        self.scores.append(r2_score(np.arange(10), answers[:, 0].numpy()))
        print(
            epoch,
            f"{float(tf.keras.ops.sum(tf.norm(self.first.kernel))):.5f} {self.scores[-1]:.5f}",
        )

    def on_train_end(self, logs=None):
        plt.figure(figsize=(2, 1))
        plt.plot(self.scores)
        plt.savefig("curve")


class Swap(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        weights = self.model.get_weights()
        self.model.set_weights([0 * each for each in weights])
        self.model.save_weights("zero.weights.h5")
        self.model.set_weights(weights)
