import lightning.pytorch as pl
import torch


class Runner(pl.Callback):
    """Runs the model at every stage, in both modes, and does not put the mode back."""

    def __init__(self):
        self.runs = 0

    def run(self, trainer, module, *_):
        module(torch.ones(2, 10))
        module.train(not module.training)
        module(torch.ones(2, 10))
        self.runs += 1

    on_fit_start = on_sanity_check_start = on_sanity_check_end = on_train_start = run
    on_train_epoch_start = on_train_batch_start = on_after_backward = on_train_batch_end = run
    on_validation_start = on_validation_batch_end = on_validation_end = on_train_epoch_end = run
