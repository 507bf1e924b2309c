import numpy

from callbox_plugin import Plugin


class Confusion(Plugin):
    """Shows the confusion matrix: a row for each true class, darker where more of it went."""

    grants = ("metrics", "samples")

    def on_epoch_end(self, epoch, logs):
        scores, labels = self.model.validation()
        scores = scores.reshape(len(labels), -1)
        guesses = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0.5
        classes = max(scores.shape[1], 2)
        counts = numpy.zeros((classes, classes), int)
        numpy.add.at(counts, (labels.astype(int), guesses.astype(int)), 1)

        shares = counts / counts.sum(1, keepdims=True).clip(1)
        blues = 1 - shares[..., None] * [0.95, 0.7, 0.35]
        cell = max(128 // classes, 1)
        self.media.image("confusion", blues.repeat(cell, 0).repeat(cell, 1))
        self.media.text("confusion_counts", str(counts))
