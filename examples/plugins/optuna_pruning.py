from callbox_plugin import Plugin


class Pruning(Plugin):
    """Reports a metric to an Optuna trial, and stops when its pruner says to.

    The script hands the trial over as `callbox.expose(trial, "report", "should_prune")`, and raises
    `optuna.TrialPruned` if the run's `stop_reason` is "pruned".
    """

    def __init__(self, trial, monitor: str = "val_loss", every: int = 1):
        self.trial, self.monitor, self.every = trial, monitor, every
        self.reported = []

    def on_train_begin(self, logs):
        # A killed trial goes on as a new one, and the pruner must see all of its curve.
        for epoch, value in self.reported:
            self.trial.report(value, step=epoch)

    def on_epoch_end(self, epoch, logs):
        if (epoch + 1) % self.every:
            return
        self.reported.append((epoch, logs[self.monitor]))
        self.trial.report(logs[self.monitor], step=epoch)
        if self.trial.should_prune():
            self.stop("pruned")
