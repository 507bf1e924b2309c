import os

import torch
from peft import PeftModel
from transformers import TrainerCallback


class Samples(TrainerCallback):
    def __init__(self, tokenizer, rows):
        self.tokenizer, self.rows = tokenizer, rows.shuffle(seed=1).select(range(2))

    def on_train_begin(self, args, state, control, model=None, **kwargs):
        if isinstance(model, PeftModel):
            model.print_trainable_parameters()

    def on_evaluate(self, args, state, control, model=None, **kwargs):
        inputs = self.tokenizer(list(self.rows["text"]), return_tensors="pt").to(model.device)
        made = model.generate(**inputs, max_new_tokens=3, pad_token_id=0)
        with torch.no_grad():
            tuned = model(**inputs).logits
            with model.disable_adapter():
                base = model(**inputs).logits
        drift = (tuned - base).abs().max().item()
        print(self.tokenizer.batch_decode(made), self.rows[0]["labels"], f"{drift:.4f}")


class OnTheTrainingSet(TrainerCallback):
    def __init__(self, trainer):
        self.trainer = trainer

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 10:
            some = self.trainer.train_dataset.select(range(8))
            guesses = self.trainer.predict(some, metric_key_prefix="train")
            print(guesses.predictions.shape, f"{guesses.metrics['train_loss']:.4f}")


class Export(TrainerCallback):
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def on_save(self, args, state, control, model=None, **kwargs):
        folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}", "adapter")
        model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def on_train_end(self, args, state, control, model=None, **kwargs):
        model.save_pretrained("after")
        for folder in ("after", "alone", "before"):
            self.tokenizer.save_pretrained(folder)
        model.save_pretrained("before")
