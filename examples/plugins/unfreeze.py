from callbox_plugin import Plugin


class Unfreeze(Plugin):
    """Lets the weights that match a pattern train from an epoch on."""

    grants = ("weights",)

    def __init__(self, at_epoch: int = 2, pattern: str = "*"):
        self.at_epoch, self.pattern = at_epoch, pattern

    def on_epoch_begin(self, epoch, logs):
        if epoch == self.at_epoch:
            self.model.unfreeze(self.pattern)
