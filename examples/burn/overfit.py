from callbox_plugin import Plugin


class Overfit(Plugin):
    """Writes down how far each epoch's validation loss is above its mean training loss."""

    def __init__(self):
        self.losses = []

    def on_train_batch_end(self, batch, logs):
        self.losses.append(logs["loss"])

    def on_epoch_end(self, epoch, logs):
        gap = logs["val_loss"] - sum(self.losses) / len(self.losses)
        self.losses.clear()
        with open("gaps.csv", "a") as file:
            print(epoch, gap, sep=",", file=file)
