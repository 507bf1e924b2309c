from callbox_plugin import Plugin


class Pruning(Plugin):
    """Reports a metric to an Optuna trial, and stops when its pruner says to.

    The script hands the trial over as `callbox.expose(trial, "report", "should_prune")`, and raises
    `optuna.TrialPruned` if the run's `stop_reason` is "pruned".
    """

    def __init__(self, trial, monitor: str = "val_loss"):
        self.trial, self.monitor = trial, monitor

    def on_epoch_end(self, epoch, logs):
        self.trial.report(logs[self.monitor], step=epoch)
        if self.trial.should_prune():
            self.stop("pruned")
