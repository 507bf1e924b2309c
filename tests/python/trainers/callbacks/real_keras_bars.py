from keras.callbacks import ProgbarLogger, ReduceLROnPlateau, TerminateOnNaN


class Bar(ProgbarLogger):
    def set_params(self, params):
        super().set_params({**params, "verbose": 1})


class Plateau(ReduceLROnPlateau):
    def __init__(self):
        super().__init__(patience=0, min_delta=100)


class Finite(TerminateOnNaN):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 3:
            self.model.optimizer.learning_rate = 1e30
