import json
import os

import torch
from transformers import EarlyStoppingCallback, ProgressCallback, TrainerCallback


class Scores(TrainerCallback):
    def on_step_end(self, args, state, control, model=None, eval_dataloader=None, **kwargs):
        control.should_log |= state.global_step == 9
        if eval_dataloader is not None and state.global_step % 3 == 0:
            with torch.no_grad():
                losses = [model(**batch)["loss"].item() for batch in eval_dataloader]
            print(state.global_step, round(sum(losses), 4), len(state.log_history))


class Note(TrainerCallback):
    def on_save(self, args, state, control, **kwargs):
        folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        with open(os.path.join(folder, "note.json"), "w") as note:
            json.dump({"step": state.global_step, "seed": args.seed}, note)
        os.remove(os.path.join(folder, "optimizer.pt"))


class Patient(EarlyStoppingCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        print("waits for", self.early_stopping_patience)

    def on_evaluate(self, args, state, control, metrics, **kwargs):
        self.check_metric_value(args, state, control, metrics["eval_loss"])
        print("has waited", self.early_stopping_patience_counter)


class Bar(ProgressCallback):
    def on_log(self, args, state, control, logs=None, **kwargs):
        self.training_bar.set_postfix(logged=len(logs))
