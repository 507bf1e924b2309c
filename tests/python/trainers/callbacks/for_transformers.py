import os

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments


def steady(logs):
    names = (name for name in logs if not name.endswith(("runtime", "second", "flos")))
    return {name: round(logs[name], 5) for name in sorted(names)}


class Trace(TrainerCallback):
    def note(self, hook, args, state, control, *values):
        place = state.global_step, state.max_steps, round(state.epoch, 3), len(state.log_history)
        flags = control.should_log, control.should_evaluate, control.should_training_stop
        with open(os.path.join(args.output_dir, "trace.txt"), "a") as trace:
            print(hook, *place, *flags, *values, file=trace)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control, **kwargs):
        plain = args.learning_rate, args.eval_strategy == "steps", args.webhook_url, args.run_name
        self.note("train begins", args, state, control, state.is_world_process_zero, *plain)

    def on_epoch_begin(self, args, state, control: TrainerControl, **kwargs):
        self.note("epoch begins", args, state, control)

    def on_step_begin(self, args, state, control, **kwargs):
        self.note("step begins", args, state, control)

    def on_substep_end(self, args, state, control, **kwargs):
        self.note("substep ends", args, state, control)

    def on_step_end(self, args, state, control, lr_scheduler=None, **kwargs):
        self.note("step ends", args, state, control, lr_scheduler.get_last_lr())

    def on_log(self, args, state, control, logs=None, **kwargs):
        self.note("log", args, state, control, steady(logs), steady(state.log_history[-1]))

    def on_evaluate(self, args, state, control, metrics, **kwargs):
        self.note("evaluate", args, state, control, steady(metrics))

    def on_epoch_end(self, args, state, control, **kwargs):
        self.note("epoch ends", args, state, control)

    def on_train_end(self, args, state, control, **kwargs):
        print("the losses were", [round(e["loss"], 5) for e in state.log_history if "loss" in e])


class Saver(TrainerCallback):
    def __init__(self, at=5, report=print):
        self.at, self.report = at, report

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.at:
            control.should_save = True
        return control

    def on_save(self, args, state, control, **kwargs):
        self.report(state.global_step)

    def on_train_end(self, args, state, control, **kwargs):
        kwargs["model"].save_pretrained(f"{args.output_dir}/final")


class Stopper(TrainerCallback):
    def __init__(self, evaluations=4):
        self.left = evaluations

    def on_evaluate(self, args, state, control, metrics=None, **kwargs):
        self.left -= 1
        print(f"{self.left} to go at {metrics['eval_loss']:.5f}")
        if not self.left:
            control.should_training_stop = True
