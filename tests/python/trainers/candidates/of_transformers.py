import datasets
import peft
import torch
import transformers as hf

import callbox.transformers

from .. import digest
from ..setups.of_transformers import DECODER, texts
from . import callbacks


def weighted_loss(weight):
    return lambda outputs, labels, num_items_in_batch: weight * outputs.logits.mean()


EDITED = texts(40)
EDITED[21] = {**EDITED[21], "labels": [3] * 6}
OTHERS = {
    "scheduled rate": {"learning_rate": 0.1},
    "setting": {"label_smoothing_factor": 0.1},
    "precision": {"bf16": True},
    "clipping": {"max_grad_norm": 0.5},
    "seed": {"seed": 1},
    "length": {"max_steps": 9},
    "config": {"config": {"hidden_act": "relu"}},
    "data": {"rows": EDITED},
    "table": {"rows": datasets.Dataset.from_list(texts(40))},
    "table's data": {"rows": datasets.Dataset.from_list(EDITED)},
    "table's rows": {"rows": datasets.Dataset.from_list(EDITED).select(range(0, 40, 2))},
    "table's other rows": {"rows": datasets.Dataset.from_list(EDITED).select(range(1, 40, 2))},
    "loss": {"parts": {"compute_loss_func": weighted_loss(1)}},
    "loss's weight": {"parts": {"compute_loss_func": weighted_loss(2)}},
    "base": {"base": 1},
    "other base in the same folder": {"base": 2},
    "adapter": {"lora": {}},
    "adapter's scale": {"lora": {"lora_alpha": 1}},
}
SAME = {
    "scheduled": {},
    "logs": {"logging_steps": 1, "run_name": "b", "output_dir": "b", "hub_token": "made-up"},
}


def llama(**config):
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, **config))


def train(job, model, rows=None, parts=(), **settings):
    class Tick(hf.TrainerCallback):
        def on_step_end(self, *_, **__):
            job.tick()

    quiet = {"output_dir": "output", "save_strategy": "no", "report_to": "none"}
    settings = {"max_steps": 6, "learning_rate": 0.3, **quiet, **settings}
    arguments = hf.TrainingArguments(
        lr_scheduler_type="constant", use_cpu=True, disable_tqdm=True, **settings
    )
    listed = [*callbacks(job, callbox.transformers.Callback), Tick()]
    rows = texts(40) if rows is None else rows
    trainer = hf.Trainer(model, arguments, train_dataset=rows, callbacks=listed, **dict(parts))
    trainer.train()
    return trainer


def fit(job, config=(), base=None, lora=None, **changes):
    """Returns the rate of the last step."""
    torch.seed() if base is None else torch.manual_seed(base)
    model = llama(**dict(config))
    if base:
        model.save_pretrained("base")
        model = hf.LlamaForCausalLM.from_pretrained("base")
    if lora is not None:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, **lora))
    return train(job, model, **changes).optimizer.param_groups[0]["lr"]


def stages(job):
    torch.manual_seed(0)
    model = llama()
    train(job, model, max_steps=3, learning_rate=0.02)
    first = digest(model.parameters())
    train(job, model, EDITED, max_steps=4, learning_rate=0.01)
    return [first, digest(model.parameters())]
