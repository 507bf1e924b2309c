"""A plugin that uses every grant, and asks every question, in every hook.

Each grant has a method `use_<grant>`, and each topic a method `ask_<topic>`: test_abilities.py
checks that. They leave training as it was, and test_sharded.py runs them on two sharded ranks.
"""

import contextlib

from callbox_plugin import AnswerError, Plugin, Tensor
from callbox_plugin._handles import Refusal

REFUSED = {"weights", "save-as", "models-in-events"}
"""The plugins that a sharded model must disable, since the other ranks could not join in."""


class Abilities(Plugin):
    def __init__(self, methods, events, names_of_facts, function=None, file=None):
        self.methods, self.names_of_facts, self.function = methods, names_of_facts, function
        self.unanswered, self.text = [], file and self.read_input("file")
        for name in events:
            self.watch_event(name)

    def use_stop(self):
        self.report_best("val_loss", 1)
        if self.last == "epoch" and self.epoch == 1:
            self.stop()

    def use_files(self):
        self.files.append("hooks.txt", self.last)

    def use_checkpoints(self):
        self.checkpoint()

    def use_models(self):
        models = self.models
        for request in (models.save, models.load, models.mark_best):
            request("model")
        for request in (models.export, models.remove):
            request("export")
        models.hold()
        models.restore()
        if self.last == "epoch":
            models.roll_back("model")

    def use_hyperparameters(self):
        assert self.hyperparameters["learning_rate"] >= 0
        self.hyperparameters["eps"] = 1e-8

    def use_data(self):
        self.collect("weights")
        self.collect("weight_statistics")

    def use_tracker(self):
        self.tracker.log({"step": self.step})

    def use_inputs(self):
        assert self.text

    def use_samples(self):
        self.try_to_ask("validation")

    def use_metrics(self):
        self.media.text("hook", self.last)
        if self.last == "epoch":
            self.add_metric("added", 1)

    def use_predict(self):
        self.try_to_ask("predict")

    def use_weights(self):
        first = self.model.weights[0]
        self.model.set_weights({first.name: Tensor(first.shape, [0.0] * first.size)})

    def use_calls(self):
        self.try_to_ask("call")

    def use_compute(self):
        import torch

        assert torch.ones(3).sum().item() == 3
        with contextlib.suppress(Refusal):
            self.objects.model.state_dict()
        with contextlib.suppress(Refusal):
            next(iter(self.objects.model.parameters())).norm().item()
        # The module under Lightning has no `forward`.
        with contextlib.suppress(Refusal, NotImplementedError):
            self.objects.model(torch.ones(2, 10))

    def use_attributes(self):
        with contextlib.suppress(Refusal):
            self.objects.model.phase = 1

    def save_as(self):
        self.models.save_as("model")

    def ask_call(self):
        assert self.function([1, 2]) == 3

    def ask_predict(self):
        self.model.predict([[0] * 10])

    def ask_validation(self):
        self.model.validation()

    def ask_weights(self):
        assert all(each.size for each in self.model.weights)

    def ask_weight_values(self):
        self.model.get_weights()

    def ask_gradient_norms(self):
        self.model.gradient_norms()

    def ask_fact(self):
        for name in self.names_of_facts:
            self.facts.get(name)

    def ask_handles(self):
        assert self.objects.model.training in (True, False)
        if self.framework == "lightning" and self.names_of_facts:
            trainer = self.objects.trainer
            self.shown = [*trainer.callback_metrics, *trainer.progress_bar_metrics]

    def questions(self):
        for topic in named("ask_"):
            self.try_to_ask(topic)

    def try_to_ask(self, topic):
        try:
            getattr(self, f"ask_{topic}")()
        except (AnswerError, PermissionError):
            self.unanswered = sorted({*self.unanswered, topic})

    def act(self, hook):
        self.last = hook
        for method in self.methods["in events" if hook == "event" else "elsewhere"]:
            getattr(self, method)()

    def on_train_begin(self, logs):
        self.act("begin")

    def on_epoch_begin(self, epoch, logs):
        self.act("begin")

    def on_batch_begin(self, batch, logs):
        self.act("batch")

    def on_batch_end(self, batch, logs):
        self.act("batch")

    def on_event(self, name, values):
        self.act("event")

    def on_tensors(self, tensors):
        self.collected = True

    def on_evaluation_end(self, logs):
        self.act("evaluation")

    def on_epoch_end(self, epoch, logs):
        self.act("epoch")

    def on_train_end(self, logs):
        self.act("end")


def named(prefix):
    return [name.removeprefix(prefix) for name in vars(Abilities) if name.startswith(prefix)]


def plugins(events=(), facts=()):
    """A config's plugins. `events` are the framework's, and `facts` the names to ask for."""

    def entry(elsewhere, in_events, grants=None, **sandbox):
        grants = grants or named("use_")
        return {
            "use": f"{__file__}:Abilities",
            "sandbox": {"grant": grants, "on_error": "disable", **sandbox},
            "methods": {"elsewhere": elsewhere, "in events": in_events},
            "events": list(events),
            "names_of_facts": list(facts),
            "function": sum,
            "file": __file__ if "inputs" in grants else None,
        }

    uses = [f"use_{grant}" for grant in named("use_") if grant != "weights"]
    in_events = [each for each in uses if each not in ("use_models", "use_data")]
    return {
        "all": entry([*uses, "questions"], [*in_events, "questions"]),
        # If it asked for facts, rank 1 would join a collective that one of those began on rank 0.
        "every-rank": entry(["questions"], [], ["data", "calls"], every_rank=True)
        | {"names_of_facts": []},
        "weights": entry(["use_weights"], []),
        "save-as": entry(["save_as"], []),
        "models-in-events": entry([], ["use_models"]),
    }
