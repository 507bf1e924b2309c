"""Callbacks that use loggers, data sets, adapters and bars do the same in the sandbox."""

import re

import pytest

from test_native_frameworks import BACKUP, FILES, Outcome, compare
from trainers.launcher import under

LIGHTNING = FILES / "real_lightning_tools.py"


def both_ways(train, tmp_path, file, callbacks, **job):
    outside = Outcome(train, tmp_path / "outside", file, callbacks, None, **job).attempt()
    return outside, Outcome(train, tmp_path / "inside", file, callbacks, BACKUP, **job).attempt()


@under("keras")
def test_variables_data_sets_and_summaries_of_tensorflow(train, tmp_path):
    callbacks = {
        "Annealing": {"weight": "the weight", "penalty": "the penalty"},
        "Board": {"data": "the data", "writer": "the writer"},
        "Plateau": {},
        "Brief": {},
    }
    file, job = FILES / "real_keras_tools.py", {"setup": "keras_with_tools", "epochs": 4}
    outside, _ = compare(train, tmp_path, callbacks, [3], file, **job)
    assert outside.result["numbers"][-3:] == pytest.approx([0.005, 0.9**4, 0.5])
    assert len(outside.result["events"]) == 16 and len(outside.prints) >= 10


@under("keras")
def test_keras_bar_and_the_stop_at_a_nan(train, tmp_path):
    callbacks = {"Bar": {}, "Plateau": {}, "Finite": {}}
    outside, inside = both_ways(train, tmp_path, FILES / "real_keras_bars.py", callbacks, epochs=6)
    assert inside.result == outside.result
    for each in (outside, inside):
        assert any("Batch 1: Invalid loss, terminating" in line for line in each.said)
    assert "Epoch 4/6" in inside.prints and "Epoch 5/6" not in inside.prints
    ends = [line for line in inside.prints if re.fullmatch(r"4/4 ━{20} .* - val_loss: .*", line)]
    assert len(ends) == 4


@under("lightning")
def test_lightnings_monitor_bar_and_tensorboard(train, tmp_path):
    callbacks, job = {"Rates": {}, "Bar": {}, "Board": {}}, {"setup": "lightning_with_tools"}
    outside, killed = compare(train, tmp_path, callbacks, [7], LIGHTNING, epochs=3, **job)
    tags = {name.split()[1] for name in outside.result["events"]}
    assert tags >= {"lr-Adam", "lr-Adam-momentum", "weight", "range", "picture", "loss"}
    assert any(re.search(r"\[Bar\] Epoch 2: 100%.*4/4.*step=12", line) for line in killed.said)


@under("lightning")
def test_on_exception_has_the_real_objects(train, tmp_path):
    job = {"setup": "lightning_with_tools", "variant": "fails"}
    outside, inside = both_ways(train, tmp_path, LIGHTNING, {"Farewell": {}}, **job)
    assert inside.prints[0].startswith("FloatingPointError('the loss has diverged') at step 5")
    assert inside.prints[0] in outside.said
    assert inside.files()["failure.txt"] == outside.files()["failure.txt"] == [b"True 1"]


@under("lightning")
@pytest.mark.slow
def test_wandb_and_mlflow_through_lightnings_loggers(train, tmp_path):
    job = {"setup": "lightning_with_tools", "variant": "trackers", "epochs": 2}
    outside, inside = both_ways(train, tmp_path, LIGHTNING, {"Tracked": {}}, **job)
    assert inside.result == outside.result
    assert len(inside.result["mlflow"]) == len(inside.result["wandb"]) == 2
    assert {name.split()[0] for name in inside.result["files"]} >= {"curve", "row", "weight"}


@under("transformers")
def test_peft_data_sets_and_the_tokenizers_files(train, tmp_path):
    callbacks = {
        "Samples": {"tokenizer": "the tokenizer", "rows": "the rows"},
        "OnTheTrainingSet": {"trainer": "the trainer"},
        "Export": {"tokenizer": "the tokenizer"},
    }
    file, but = FILES / "real_transformers_tools.py", ("rng_state.pth", "callbox.json")
    job = {"setup": "transformers_with_tools", "epochs": 3}
    outside, killed = compare(train, tmp_path, callbacks, [6], file, but=but, **job)
    assert len(outside.prints) == 5 and outside.prints[0].startswith("trainable params: 64")
    for folder in ("models/after", "models/before", "alone"):
        assert (killed.dir / "Export" / folder / "tokenizer.json").exists()
    assert "checkpoint-7/adapter/tokenizer.json" in outside.files()
