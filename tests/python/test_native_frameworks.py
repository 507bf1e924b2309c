"""A framework's own callbacks do in the sandbox what they do under the framework itself."""

import json
import re
import signal
import zipfile
from pathlib import Path

import h5py
import pytest

import callbox
from toy import tree
from trainers.launcher import under

FILES = Path(__file__).parent / "trainers/callbacks"
BACKUP = {"backup": {"use": "backup", "every": 1, "every_steps": 1}}
VARIANTS = ["", pytest.param("steps", marks=pytest.mark.slow)]
REPORT = {"report": "a function"}
MODELS = r".*(\.keras|\.h5|\.ckpt|\.safetensors|\.bin|\.pt|\.pth|trainer_state\.json|callbox\.json)"


class Outcome:
    """What the callbacks did in one or more attempts, wherever they ran."""

    def __init__(self, train, folder, file, callbacks, plugins, **job):
        self.dir, self._cwd = folder / "run", folder / "cwd"
        folder.mkdir()
        options = {"file": file, "callbacks": callbacks, "cwd": self._cwd}
        self._job = {"setup": f"under_{train.name}", "options": options, **job}
        self._train, self._plugins, self._names = train, plugins, list(callbacks)
        self.said = []

    def attempt(self, **job):
        self.result = self._train(self.dir, self._plugins, **self._job, **job).get("result")
        lines = self._train.said.splitlines()
        self.said += [re.sub(r"^callbox: \[\w+\] ", "", line) for line in lines]
        found = (re.fullmatch(r"callbox: \[\w+\] (?!stopping in )(.*)", line) for line in lines)
        self.prints = [each[1] for each in found if each]
        return self

    def files(self):
        """Models hold times and addresses, so only their names count."""
        found = tree(self._cwd)
        for name in self._names if self._plugins else ():
            found |= {n.removeprefix("models/"): b for n, b in tree(self.dir / name).items()}
        for name, data in found.items():
            # What came between a checkpoint and the kill is called again.
            lines = list(dict.fromkeys(data.splitlines()))
            found[name] = lines if name.endswith(".calls") else data.splitlines()
        return {name: None if re.fullmatch(MODELS, name) else found[name] for name in found}


def compare(train, tmp_path, callbacks, kills, file=None, but=(), **job):
    """Returns the outcomes outside the sandbox, and inside it after the kills."""
    file = file or FILES / f"for_{train.name}.py"
    outside = Outcome(train, tmp_path / "outside", file, callbacks, None, **job).attempt()
    straight = Outcome(train, tmp_path / "straight", file, callbacks, BACKUP, **job).attempt()
    killed = Outcome(train, tmp_path / "killed", file, callbacks, BACKUP, **job)
    for tick in kills:
        killed.attempt(die_at_tick=tick, exit=-signal.SIGKILL)
    killed.attempt()

    def files(outcome):
        return {name: data for name, data in outcome.files().items() if not name.endswith(but)}

    for inside in (straight, killed):
        assert files(inside) == files(outside)
        assert inside.result == outside.result
        assert not [line for line in inside.said if "will not restore" in line]
    # Outside the sandbox, a print may follow a progress bar on its line.
    printed = (re.sub(r"^.*((it/s|s/it)[^]]*]|\x1b\[A)", "", line) for line in outside.said)
    assert straight.prints == [line for line in printed if line in straight.prints]
    assert [line for line in dict.fromkeys(killed.said) if line in straight.prints] == list(
        dict.fromkeys(straight.prints)
    )
    outside.prints = straight.prints
    return outside, killed


@under("keras")
def test_keras(train, tmp_path):
    callbacks = {"Table": REPORT, "Decay": {}, "KeepBest": {}, "Trace": {}, "Gap": {}}
    outside, killed = compare(train, tmp_path, callbacks, [4], epochs=6)
    assert len(outside.files()["tables/losses.csv"]) == 6 and len(outside.prints) == 7
    assert "gap" in outside.result["metrics"]
    state = callbox.read(killed.dir).state()["Table"]
    assert len(state["losses"]) == 5 and round(state["last_logs"]["loss"], 5) == state["losses"][-1]
    with zipfile.ZipFile(killed.dir / "KeepBest/models/best_0.keras") as saved:
        assert json.loads(saved.read("config.json"))["config"]["name"] == "small"
    first = "Decay/models/first.weights.h5"
    assert (killed.dir / first).read_bytes() == (tmp_path / "straight/run" / first).read_bytes()


@under("lightning")
@pytest.mark.parametrize("variant", VARIANTS)
def test_lightning(train, tmp_path, variant):
    callbacks = {"Trace": {}, "Patience": {**REPORT, "last_epoch": 4 if variant else 2}, "Thaw": {}}
    outside, killed = compare(train, tmp_path, callbacks, [7, 3], variant=variant, epochs=4)
    assert b"doubled" in outside.files()["trace.txt"][-1]
    assert outside.prints[0] == "training 33" and outside.prints[-1] == "torn down"
    assert zipfile.is_zipfile(killed.dir / "Thaw/models/saved/1.ckpt")
    # Starting a finished run again undoes and repeats all that came after its last checkpoint.
    again, first = killed.attempt().files(), outside.files()
    assert again["trace.txt"].pop()[:14] == first["trace.txt"].pop()[:14] and again == first


@under("lightning")
def test_lightning_on_the_real_objects(train, tmp_path):
    callbacks = {name: {} for name in ("Gradients", "Average", "Keeper", "Stopper", "Schedule")}
    file = FILES / "real_lightning.py"
    outside, killed = compare(train, tmp_path, callbacks, [7], file, epochs=5)
    assert outside.prints[0] == "checking True False" and "stops in epoch 3" in outside.prints
    assert len([name for name in outside.files() if name.endswith(".ckpt")]) == 2
    assert isinstance(callbox.read(killed.dir).state()["Stopper"]["best_score"], float)


@under("lightning", "transformers")
def test_without_weights_running_the_model_in_any_hook_changes_no_training(train, tmp_path):
    file = FILES / f"real_reading_{train.name}.py"
    runner = {"Runner": {"sandbox": {"grant": ["compute", "predict"]}}}
    alone = Outcome(train, tmp_path / "alone", file, {}, None, epochs=2).attempt()
    watched = Outcome(train, tmp_path / "watched", file, runner, BACKUP, epochs=2).attempt()
    assert callbox.read(watched.dir).state()["Runner"]["runs"] > 30
    assert watched.result == alone.result


@under("transformers")
def test_transformers_on_the_real_objects(train, tmp_path):
    callbacks = {"Scores": {}, "Note": {}, "Patient": {}, "Bar": {}}
    but = ("rng_state.pth", "callbox.json")
    file = FILES / "real_transformers.py"
    outside, killed = compare(train, tmp_path, callbacks, [6], file, but=but, epochs=4)
    assert "checkpoint-7/note.json" in outside.files()
    assert "checkpoint-7/optimizer.pt" not in outside.files()
    assert any(re.search(r"\[Bar\] .*16/16", line) for line in killed.said)


@under("lightning")
@pytest.mark.slow
def test_a_callback_on_rank_0_stops_every_rank(train, tmp_path):
    callbacks = {"Patience": {"last_epoch": 1}}
    options = {"file": FILES / "for_lightning.py", "callbacks": callbacks, "cwd": tmp_path}
    job = {"setup": "under_lightning", "options": options, "ranks": 2}
    first, second = train.ranks(tmp_path / "run", BACKUP, **job)
    assert first == second and second["ticks"] == 4
    assert len(callbox.read(tmp_path / "run").state()["Patience"]["seen"]) == 2


@under("transformers")
@pytest.mark.parametrize("variant", VARIANTS)
def test_transformers(train, tmp_path, variant):
    callbacks = {"Trace": {}, "Saver": REPORT, "Stopper": {}}
    but = ("rng_state.pth", "callbox.json")
    outside, killed = compare(
        train, tmp_path, callbacks, [7, 3], but=but, variant=variant, epochs=6
    )
    assert outside.files()["Saver.calls"][:2] == [b"(5,)", b"(7,)"]
    assert (killed.dir / "Saver/models/final/model.safetensors").exists()
    assert (killed.dir / "Saver/models/checkpoint-5/optimizer.pt").exists()
    trace = killed.files()["trace.txt"]
    assert killed.attempt().files()["trace.txt"] == trace


@under("transformers")
def test_secrets_and_the_users_own_values_are_not_plain_facts(train, tmp_path):
    (tmp_path / "nosy.py").write_text(
        """
from callbox_plugin import AnswerError, Plugin

class Nosy(Plugin):
    def on_train_begin(self, logs):
        self.found = {}
        for name in ["args.seed", "args.hub_token", "args.webhook_url"]:
            for each in (name, f"hyperparameters.{name}"):
                try:
                    self.found[each] = self.facts.get(each)
                except (AnswerError, PermissionError):
                    self.found[each] = "refused"
"""
    )
    nosy = {"use": tmp_path / "nosy.py"}
    plugins = {"plain": nosy, "granted": {**nosy, "sandbox": {"grant": ["hyperparameters"]}}}
    outcome = Outcome(train, tmp_path / "a", FILES / "for_transformers.py", {}, plugins, epochs=1)
    state = callbox.read(outcome.attempt().dir).state()
    plain, granted = (list(state[name]["found"].values()) for name in plugins)
    assert plain == [[42], "refused", None, "refused", None, "refused"]
    assert granted == [[42], [42], None, None, None, ["a secret address"]]


@under("xgboost")
def test_xgboost(train, tmp_path):
    callbacks = {"Trace": {}, "Decay": REPORT, "Budget": {}}
    outside, _ = compare(train, tmp_path, callbacks, [3, 3], epochs=20)
    assert outside.prints == ["ends with 7"]
    assert [name for name in outside.files() if name.startswith("saved")] == [
        "saved/round_3.json",
        "saved/round_6.json",
    ]


@under("xgboost")
def test_a_callback_draws_from_the_seed_of_the_script(train, tmp_path):
    (file := tmp_path / "sampler.py").write_text(
        """
import random
import numpy as np
import xgboost

class Sampler(xgboost.callback.TrainingCallback):
    def __init__(self):
        self.rows = np.random.choice(100, 3)

    def after_iteration(self, model, epoch, evals_log):
        print(epoch, self.rows, random.random(), np.random.randn())
"""
    )
    outside, _ = compare(train, tmp_path, {"Sampler": {}}, [3], file, epochs=5)
    assert len(outside.prints) == 5


@under("xgboost")
def test_a_keras_stopper_stops_xgboost(train, tmp_path):
    (tmp_path / "stopper.py").write_text(
        """
import keras

class Stopper(keras.callbacks.Callback):
    def __init__(self, monitor="val_loss", patience=3):
        self.monitor, self.patience = monitor, patience

    def on_train_begin(self, logs=None):
        self.lowest, self.waited = float("inf"), 0

    def on_epoch_end(self, epoch, logs=None):
        self.waited = 0 if logs[self.monitor] < self.lowest else self.waited + 1
        self.lowest = min(self.lowest, logs[self.monitor])
        self.model.stop_training = self.waited >= self.patience
"""
    )
    file, callbacks = tmp_path / "stopper.py", {"Stopper": {"monitor": "val-rmse"}}
    outcome = Outcome(train, tmp_path / "a", file, callbacks, BACKUP, epochs=60)
    outcome.attempt(die_at_tick=5, exit=-signal.SIGKILL).attempt()
    curve = list(callbox.read(outcome.dir).metrics["val-rmse"])
    assert outcome.result["rounds"] == curve.index(min(curve)) + 1 + 3 < 60


@under("lightgbm")
def test_lightgbm(train, tmp_path):
    callbacks = {"trace": {}, "Saver": REPORT, "patience": {}}
    outside, killed = compare(train, tmp_path, callbacks, [3, 6], epochs=60)
    assert 0 < outside.result["best"][0] < 57 and len(outside.prints) == 1
    assert killed.attempt().result == outside.result


@under("keras")
def test_keras_base_classes_and_libraries(train, tmp_path):
    callbacks = {name: {} for name in ("Halving", "Table", "Keeper", "Patient", "Chart", "Swap")}
    file = FILES / "real_keras.py"
    outside, killed = compare(train, tmp_path, callbacks, [4], file, epochs=6)
    assert {"curve.png", "table.csv", "kept/1.weights.h5"} <= outside.files().keys()
    assert "Epoch 5: early stopping" in outside.prints
    swapped = "Swap/models/zero.weights.h5"
    with h5py.File(killed.dir / swapped) as saved:
        assert not saved["layers/dense/vars/0"][()].any()


@under("keras", "lightning", "transformers")
def test_hooks_outside_training(train, tmp_path):
    name, file = f"For{train.name.title()}", FILES / f"real_after_{train.name}.py"
    job = {"variant": "tests", "epochs": 1}
    outside = Outcome(train, tmp_path / "outside", file, {name: {}}, None, **job).attempt()
    inside = Outcome(train, tmp_path / "inside", file, {name: {}}, BACKUP, **job).attempt()
    lines = outside.files()["hooks.txt"]
    assert inside.files()["hooks.txt"] == lines and b"predict" in b" ".join(lines[-2:])
    assert callbox.read(inside.dir).condition == "finished"
    saved = [{name for name in each.files() if "tested" in name} for each in (inside, outside)]
    assert saved[0] == saved[1] != set()


@under("lightning", "transformers")
@pytest.mark.slow
def test_hooks_outside_training_with_two_ranks(train, tmp_path):
    name, file = f"For{train.name.title()}", FILES / f"real_after_{train.name}.py"
    options = {"file": file, "callbacks": {name: {}}, "cwd": tmp_path}
    job = {"setup": f"under_{train.name}", "options": options, "variant": "tests", "epochs": 1}
    train.ranks(tmp_path / "run", BACKUP, **job, ranks=2)
    assert "predict" in "".join(
        (tmp_path / "run" / name / "hooks.txt").read_text().splitlines()[-2:]
    )
    assert list((tmp_path / "run" / name / "models").glob("tested*"))
