import csv
import dataclasses

from callbox_plugin import Plugin


@dataclasses.dataclass
class Best:
    loss: float
    epochs: list


class Keeper(Plugin):
    """Keeps one of each kind of state, and an open file."""

    def on_train_begin(self, logs):
        self.rows = csv.writer(open("losses.csv", "w", newline=""))  # noqa: SIM115
        self.seen = []
        self.best = Best(9.0, self.seen)

    def on_epoch_end(self, epoch, logs):
        self.seen.append(epoch)
        self.best.loss = min(self.best.loss, logs["val_loss"])
        self.rows.writerow([len(self.best.epochs), self.best.loss, logs["output"]])
        self.media.text("best", repr(self.best.loss))
        if epoch == 2:
            self.model.freeze()
