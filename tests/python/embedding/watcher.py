from callbox_plugin import Plugin


class Watcher(Plugin):
    """Answers an event, and stops the scenario in the middle of an epoch."""

    grants = ("metrics", "stop", "data")

    def __init__(self):
        self.watch_event("sampled")
        self.pair = None

    def on_event(self, name, values):
        self.add_metric("digit", values["noise"] % 10)

    def on_tensors(self, tensors):
        self.pair = list(tensors["pair"].values)

    def on_train_batch_end(self, batch, logs):
        if self.step == 26:
            self.stop(f"the pair was {self.pair}")
