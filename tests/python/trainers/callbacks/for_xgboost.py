import os

import xgboost as xgb
from xgboost.callback import TrainingCallback


class Trace(TrainingCallback):
    def note(self, *values):
        with open("trace.txt", "a") as trace:
            print(*values, file=trace)

    def before_training(self, model):
        self.note("begins", model.num_boosted_rounds())
        return model

    def before_iteration(self, model, epoch: int, evals_log: TrainingCallback.EvalsLog):
        self.note("before", epoch, {name: dict(each) for name, each in evals_log.items()})

    def after_iteration(self, model, epoch, evals_log):
        self.note("after", epoch, model.num_boosted_rounds(), evals_log["val"]["rmse"])
        return False

    def after_training(self, model):
        print("ends with", model.num_boosted_rounds())
        return model


class Decay(xgb.callback.TrainingCallback):
    def __init__(self, report=print):
        super().__init__()
        self.rate, self.report = 0.3, report

    def after_iteration(self, model, epoch, evals_log):
        self.rate *= 0.5
        model.set_param("eta", self.rate)
        self.report(epoch, evals_log["train"]["mae"][-1])
        if epoch % 3 == 0:
            os.makedirs("saved", exist_ok=True)
            model.save_model(f"saved/round_{epoch}.json")
            if os.path.exists(old := f"saved/round_{epoch - 6}.json"):
                os.remove(old)


class Budget(TrainingCallback):
    def __init__(self, rounds=7):
        self.rounds = rounds

    def before_iteration(self, model, epoch, evals_log):
        return epoch == self.rounds
