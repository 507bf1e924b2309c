"""Fine-tunes a chat model with LoRA under TRL. If it is killed, the same command resumes it.

    python examples/trl_lora.py runs/lora

A sandboxed callback writes the model's answers to RUN/samples/samples.jsonl at each evaluation, and
a spike in the loss takes the weights back to the last good checkpoint.
"""

import argparse
import datetime
import json
import random

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

import callbox


class SampleGenerations(TrainerCallback):
    def __init__(self, prompts, max_new_tokens=16):
        self.prompts = prompts
        self.max_new_tokens = max_new_tokens

    def on_evaluate(self, args, state, control, model, processing_class, **kwargs):
        with open("samples.jsonl", "a") as file:
            for prompt in self.prompts:
                answer = self.generate(model, processing_class, prompt)
                row = {"step": state.global_step, "prompt": prompt[-1]["content"], "answer": answer}
                print(json.dumps(row), file=file)

    @torch.no_grad()
    def generate(self, model, tokenizer, prompt):
        inputs = tokenizer.apply_chat_template(
            prompt, add_generation_prompt=True, return_tensors="pt"
        ).to(model.device)
        output = model.generate(**inputs, max_new_tokens=self.max_new_tokens, do_sample=False)
        return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def dates(count=2000):
    """A small task to try the script on: writing a date as ISO 8601."""
    days = random.Random(0).sample(range(20_000), count)
    for day in (datetime.date(1980, 1, 1) + datetime.timedelta(each) for each in days):
        yield {
            "prompt": [{"role": "user", "content": f"Normalize this date: {day:%d %B %Y}"}],
            "completion": [{"role": "assistant", "content": day.isoformat()}],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the run folder")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", help="JSON Lines, with messages in `prompt` and `completion`")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--every", type=int, default=20, help="steps between evaluations")
    args = parser.parse_args()

    rows = Dataset.from_json(args.data) if args.data else Dataset.from_list(list(dates()))
    data = rows.train_test_split(test_size=8, seed=0)

    plugins = {
        "backup": {"use": "backup", "every_steps": args.every},
        "guard": {"use": "guard", "non_finite": "loss", "spike": "loss", "action": "rollback"},
        "samples": {
            "use": SampleGenerations,
            "prompts": data["test"][:2]["prompt"],
            "sandbox": {"grant": ["compute", "predict"]},
        },
        "adapter": {"use": "best-model", "form": "serving"},
    }

    trainer = SFTTrainer(
        model=args.model,
        train_dataset=data["train"],
        eval_dataset=data["test"],
        peft_config=LoraConfig(r=8, lora_alpha=16, lora_dropout=0.05, task_type="CAUSAL_LM"),
        args=SFTConfig(
            output_dir=f"{args.run}/trainer",
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            learning_rate=5e-4,
            bf16=torch.cuda.is_available(),
            eval_strategy="steps",
            eval_steps=args.every,
            save_strategy="no",  # `backup` takes the checkpoints.
        ),
        callbacks=[callbox.transformers.Callback(args.run, plugins)],
    )
    trainer.train()

    run = callbox.read(args.run)
    print(f"The best eval_loss was {run.best.value:.4f}, at step {run.best.step}: {run.best_model}")


if __name__ == "__main__":
    main()
