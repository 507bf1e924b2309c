import keras


class Average(keras.callbacks.Callback):
    """Pulls a weight towards its own running average."""

    def on_epoch_end(self, epoch, logs=None):
        if epoch == 0:
            self.kernel = self.model.layers[-1].kernel
            self.average = keras.ops.copy(self.kernel)
        self.average = 0.5 * self.average + 0.5 * self.kernel
        self.kernel.assign(0.9 * self.kernel + 0.1 * self.average)
