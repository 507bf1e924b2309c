import torch
import transformers


class Runner(transformers.TrainerCallback):
    """Runs the model at every stage, in both modes, and does not put the mode back."""

    def __init__(self):
        self.runs = 0

    def run(self, args, state, control, model, **_):
        model(torch.ones(2, 10), torch.ones(2))
        model.train(not model.training)
        model(torch.ones(2, 10), torch.ones(2))
        self.runs += 1

    on_train_begin = on_epoch_begin = on_step_begin = on_pre_optimizer_step = on_step_end = run
    on_log = on_prediction_step = on_evaluate = on_epoch_end = run
