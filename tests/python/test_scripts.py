"""The whole scripts in examples/. Each is killed from outside, and must end as a straight run does.

The slow tests download their models. The others make tiny ones, and may not reach the hub.
"""

import csv
import json
import re

import pytest

import callbox
from forked import Script
from toy import ROOT, tree

EXAMPLES = ROOT / "examples"
OFFLINE = {"HF_HUB_OFFLINE": "1"}
NOISY_ROWS = 41, 7
"""The Trainer's shuffle puts these into steps 12 and 24."""


def straight_and_killed(script, folder, arguments, kill_when):
    """Runs a script into `folder / "straight"`, and with a kill into `folder / "killed"`.

    Returns what the straight run printed, and what the resumed one did.
    """
    straight = script(folder / "straight", *arguments)
    script(folder / "killed", *arguments, kill_when=lambda: kill_when(folder / "killed"))
    resumed = script(folder / "killed", *arguments)
    assert "callbox: resumed" in resumed
    # On a busy machine, the kill may come after the last checkpoint.
    assert not re.search("callbox: warning(?!.*(rollback|nothing is left))", straight + resumed)
    return straight, resumed


def has(pattern):
    return lambda run: any(run.glob(pattern))


def rows_in(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def save_chat_model(folder):
    """A Llama of one layer, to which the word "noise" is all but impossible."""
    import tokenizers
    import torch
    import transformers

    words = ["noise", "<end>", "user", "assistant", *"0123456789"]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "noise")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = (
        "{% for each in messages %}{{ each.role }} {{ each.content }} <end> {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<end>", pad_token="<end>", chat_template=template
    ).save_pretrained(folder)

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(words), num_hidden_layers=1, bos_token_id=None, eos_token_id=1, **sizes
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    model.model.embed_tokens.weight[:, 0] = 0.1
    model.lm_head.weight[0, 0] = -20
    model.save_pretrained(folder)


def save_chats(file, count, noisy):
    with file.open("w") as lines:
        for row in range(count):
            digits = " ".join(f"{row:03}")
            answer = "noise noise noise" if row in noisy else digits[::-1]
            prompt, completion = ("user", digits), ("assistant", answer)
            chat = {"prompt": prompt, "completion": completion}
            chat = {key: [{"role": role, "content": text}] for key, (role, text) in chat.items()}
            print(json.dumps(chat), file=lines)


def assert_same_lora(folder, steps):
    def outcome(name):
        run = callbox.read(folder / name)
        models = run.best_model, run.checkpoints[-1] / "trainer"
        weights = [(model / "adapter_model.safetensors").read_bytes() for model in models]
        return run.metrics, rows_in(folder / name / "samples/samples.jsonl"), weights

    metrics, samples, _ = killed = outcome("killed")
    assert killed == outcome("straight")
    assert [row["step"] for row in samples] == sorted(steps * 2) and samples[0]["answer"]
    return dict(zip(steps, metrics["eval_loss"], strict=True))


@pytest.mark.needs("torch", "transformers")
def test_lora_under_trl_rolls_a_spike_back(tmp_path):
    save_chat_model(tmp_path / "model")
    save_chats(tmp_path / "chats.jsonl", count=68, noisy=NOISY_ROWS)
    arguments = "--model", tmp_path / "model", "--data", tmp_path / "chats.jsonl"
    arguments += "--steps", "30", "--every", "6", "--batch-size", "2"
    with Script(EXAMPLES / "trl_lora.py", HF_HOME=str(tmp_path / "hf"), **OFFLINE) as script:
        straight, _ = straight_and_killed(
            script, tmp_path, arguments, has(".callbox/checkpoints/*3")
        )
    loss = assert_same_lora(tmp_path, [6, 12, 18, 24, 30])
    assert loss[6] == loss[12] > loss[18] == loss[24] > loss[30]
    assert re.findall(r"step (\d+): loss has jumped", straight) == ["12", "24"]


@pytest.mark.slow
@pytest.mark.needs("torch", "transformers")
def test_lora_on_a_pretrained_model(tmp_path):
    arguments = "--steps", "6", "--every", "2", "--batch-size", "2"
    with Script(EXAMPLES / "trl_lora.py") as script:
        straight_and_killed(script, tmp_path, arguments, has(".callbox/checkpoints/*2"))
    loss = assert_same_lora(tmp_path, [2, 4, 6])
    assert 3 > loss[2] > loss[4] > loss[6]


def assert_same_classifier(folder, epochs):
    import torch

    straight, killed = (callbox.read(folder / name) for name in ("straight", "killed"))
    assert killed.metrics == straight.metrics and len(killed.metrics["val_loss"]) == epochs
    for plugin in "confusion", "logs":
        assert tree(folder / "killed" / plugin) == tree(folder / "straight" / plugin)
    assert list(tree(folder / "killed/confusion")) == [f"epoch-{n}.png" for n in range(epochs)]
    with open(folder / "killed/logs/version_0/metrics.csv") as file:
        norms = [float(row["grad_norm"]) for row in csv.DictReader(file) if row["grad_norm"]]
    assert len(norms) == killed.step // 10 and min(norms) > 0
    best = [torch.load(run.best_model / "model.ckpt")["state_dict"] for run in (straight, killed)]
    torch.testing.assert_close(*best, rtol=0, atol=0)
    return killed


def assert_best_model_is_the_average(run, output):
    """The script ends by validating the best model without any callback."""
    loss = re.findall(r"val_loss\W+(\d+\.\d+)", output)[-1]
    assert float(loss) == pytest.approx(run.best.value)


@pytest.mark.needs("lightning", "compiler")
def test_an_image_classifier_under_lightning(tmp_path):
    import timm
    import torch

    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path / "model")
    arguments = "--model", f"local-dir:{tmp_path}/model", "--epochs", "4"
    arguments += "--images", "100", "--batch-size", "8"
    with Script(EXAMPLES / "lightning_images.py", **OFFLINE) as script:
        _, resumed = straight_and_killed(script, tmp_path, arguments, has("confusion/epoch-2.png"))
    assert_best_model_is_the_average(assert_same_classifier(tmp_path, 4), resumed)


@pytest.mark.slow
@pytest.mark.needs("lightning", "compiler")
def test_a_pretrained_image_classifier(tmp_path):
    arguments = "--epochs", "2"
    with Script(EXAMPLES / "lightning_images.py") as script:
        _, resumed = straight_and_killed(script, tmp_path, arguments, has("confusion/epoch-0.png"))
    run = assert_same_classifier(tmp_path, 2)
    assert_best_model_is_the_average(run, resumed)
    assert run.metrics["val_accuracy"][-1] > 0.5


def is_inside_a_later_trial(search):
    """Whether a trial other than the first has a checkpoint, and has not ended."""
    started = list(search.glob("fit-*/.callbox/checkpoints/*"))
    ended = any(search.glob("fit-*/stop/best"))
    return ended and any(not (each.parents[2] / "stop/best").exists() for each in started)


def test_a_search_under_optuna(tmp_path):
    import optuna

    arguments = "--trials", "5", "--rounds", "40", "--rows", "100"
    with Script(EXAMPLES / "optuna_search.py") as script:
        straight_and_killed(script, tmp_path, arguments, is_inside_a_later_trial)

    def trials(name):
        study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/{name}/study.db")
        return [(it.state.name, it.params, it.value, it.intermediate_values) for it in study.trials]

    straight, killed = trials("straight"), trials("killed")
    assert {state for state, *_ in straight} == {"COMPLETE", "PRUNED"}
    assert [each for each in killed if each[0] != "FAIL"] == straight and len(killed) == 6
    models = [
        {path.parts[-4]: path.read_bytes() for path in tmp_path.glob(f"{name}/*/stop/best/*.ubj")}
        for name in ("straight", "killed")
    ]
    assert models[0] == models[1] and len(models[0]) == 5


@pytest.mark.needs("flax")
def test_a_flax_model(tmp_path):
    with Script(EXAMPLES / "flax_mlp.py") as script:
        straight, resumed = straight_and_killed(
            script, tmp_path, ["--epochs", "12"], has("export/model-[3-9]")
        )
    assert tree(tmp_path / "killed") == tree(tmp_path / "straight")
    assert resumed.splitlines()[-1] == straight.splitlines()[-1]
