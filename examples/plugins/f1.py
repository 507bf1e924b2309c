import numpy

from callbox_plugin import Plugin


class F1(Plugin):
    """Adds the macro F1 score on the validation data, which `early-stop` can then monitor."""

    grants = ("metrics", "samples")

    def on_epoch_end(self, epoch, logs):
        scores, labels = self.model.validation()
        scores = scores.reshape(len(labels), -1)
        # One score a row is the probability of class 1.
        guesses = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0.5
        each = [
            2
            * ((guesses == c) & (labels == c)).sum()
            / ((guesses == c).sum() + (labels == c).sum())
            for c in numpy.union1d(guesses, labels)
        ]
        logs["val_f1"] = numpy.mean(each)
