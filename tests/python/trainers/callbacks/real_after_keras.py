import keras


class ForKeras(keras.callbacks.Callback):
    count = 0

    def note(self, *values):
        self.count += 1
        with open("hooks.txt", "a") as file:
            print(self.count, *values, file=file)

    def on_test_batch_end(self, batch, logs=None):
        self.note("test batch", batch, f"{logs['loss']:.5f}")

    def on_test_end(self, logs=None):
        self.note("test", f"{logs['loss']:.5f}", self.model.name)
        self.model.save_weights("tested.weights.h5")

    def on_predict_batch_end(self, batch, logs=None):
        self.note("predict batch", batch, tuple(logs["outputs"].shape))

    def on_predict_end(self, logs=None):
        self.note("predict", self.params["steps"])
