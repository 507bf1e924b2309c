import array
import collections
import csv
import dataclasses
import random

from callbox_plugin import Plugin


@dataclasses.dataclass
class Best:
    loss: float
    epochs: list


class Keeper(Plugin):
    """Keeps one of each kind of state, some of it large enough for `callbacks.bin`."""

    def on_train_begin(self, logs):
        self.rows = csv.writer(open("losses.csv", "w", newline=""))  # noqa: SIM115
        self.seen = []
        self.best = Best(9.0, self.seen)
        self.dice = random.Random(0)
        self.recent = collections.deque(maxlen=2)
        self.history, self.steps, self.packed = [], [], array.array("d")

    def on_epoch_end(self, epoch, logs):
        self.seen.append(epoch)
        self.recent.append(logs["val_loss"])
        self.best.loss = min(self.best.loss, logs["val_loss"])
        self.history += [epoch + index / 4 for index in range(3000)]
        self.steps += [{"epoch": epoch, "index": index} for index in range(1000)]
        self.packed.extend(range(epoch, epoch + 3000))
        sums = sum(self.history), sum(each["epoch"] for each in self.steps), sum(self.packed)
        kept = len(self.best.epochs), self.best.loss, sum(self.recent), self.dice.random()
        self.rows.writerow([*kept, *sums, logs["output"]])
        self.media.text("best", repr(self.best.loss))
        if epoch == 2:
            self.model.freeze()
