import numpy

from callbox_plugin import Plugin


class BestAverage(Plugin):
    """Ends training on the average of the weights from the k epochs with the lowest metric."""

    grants = ("data", "weights")

    def __init__(self, k: int = 3, monitor: str = "val_loss"):
        self.k, self.monitor = k, monitor
        self.best = []  # Each is a metric, its epoch and the weights.

    def on_epoch_end(self, epoch, logs):
        self.best.append((logs[self.monitor], epoch, self.model.get_weights()))
        self.best = sorted(self.best)[: self.k]

    def on_train_end(self, logs):
        versions = zip(*(weights for *_, weights in self.best), strict=True)
        self.model.set_weights([numpy.mean(each, axis=0) for each in versions])
