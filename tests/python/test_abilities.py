"""Plugins that ask about the model and change it, under every framework."""

import re
import signal

import numpy
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, f1_score

import abilities
import callbox
from toy import ROOT, cli, tree
from trainers import VAL_X
from trainers.launcher import under
from trainers.setups.classifiers import RATE, SPIKE_AT, VAL_LABELS

NETWORKS = "keras", "keras-jax", "keras-torch", "lightning", "transformers", "torch"
BACKUP = {"backup": {"use": "backup", "every": 1, "every_steps": 3}}
PROBE = """
class Probe(Plugin):
    def __init__(self, inputs):
        self.inputs = inputs

    def on_train_batch_end(self, batch, logs):
        self.model.predict(self.inputs)

    def on_epoch_end(self, epoch, logs):
        predictions, labels = self.model.validation()
        self.predictions, self.labels = predictions.tolist(), labels.tolist()
        self.first = self.model.validation(rows=3)[0].tolist()
        self.own = self.model.predict(self.inputs).tolist()
        logs["sum"] = sum(predictions.values)
"""
STEP = """
import math

class FirstStep(Plugin):
    def on_train_begin(self, logs):
        self.before = [weight.values for weight in self.model.get_weights()]

    def on_train_batch_end(self, batch, logs):
        if self.step == 1:
            self.norms = self.model.gradient_norms()
            weights = zip(self.model.weights, self.before, self.model.get_weights())
            self.moves = {w.name: math.dist(a, b.values) for w, a, b in weights if w.trainable}
"""
THAW = """
class Thaw(Plugin):
    def on_epoch_begin(self, epoch, logs):
        if epoch == 1:
            self.model.unfreeze("encoder*")
        if epoch == 3:
            self.model.freeze("head*")

    def on_epoch_end(self, epoch, logs):
        for part in ("encoder", "head"):
            logs[f"sum_{part}"] = sum(self.model.get_weights(f"{part}*")[0].values)
"""
SUMS = """
class Sums(Plugin):
    def on_epoch_end(self, epoch, logs):
        logs["sum"] = sum(self.model.get_weights()[0].values)

    def on_train_end(self, logs):
        self.last = sum(self.model.get_weights()[0].values)
"""


def guesses(result):
    scores = numpy.array(result["predictions"])
    return scores.argmax(1) if scores.ndim == 2 else scores > 0.5


def example(name, *grants, **settings):
    return {"use": ROOT / f"examples/plugins/{name}.py", "sandbox": {"grant": grants}, **settings}


def classify(train, dir, plugins, epochs=5, **job):
    return train(dir, plugins, setup="classifier", epochs=epochs, **job)


def straight_and_killed(train, tmp_path, plugins, **job):
    """Checks that a run which is killed twice ends as a straight one does, and returns that."""
    plugins = plugins | BACKUP
    straight = classify(train, tmp_path / "straight", plugins, **job)
    for tick in (straight["ticks"] // 2 + 1, max(straight["ticks"] // 3, 2)):
        classify(train, tmp_path / "killed", plugins, exit=-signal.SIGKILL, die_at_tick=tick, **job)
    resumed = classify(train, tmp_path / "killed", plugins, **job)
    assert resumed["ticks"] < straight["ticks"] and "diverged" not in train.said
    for key in ("predictions", "weights"):
        assert resumed["result"][key] == straight["result"][key]
    one, other = callbox.read(tmp_path / "straight"), callbox.read(tmp_path / "killed")
    if train.name == "lightgbm":
        # It gives out its scores only as probabilities, from which the last bit does not come back.
        assert other.metrics == {name: pytest.approx(each) for name, each in one.metrics.items()}
    else:
        assert (other.metrics, other.state()) == (one.metrics, one.state())
    return one, straight["result"], resumed["result"]


@under(*NETWORKS, "xgboost", "lightgbm")
def test_predictions_are_the_models_own_and_leave_training_as_it_was(train, tmp_path, script):
    probe = script(PROBE, ["metrics", "predict", "samples"], inputs=VAL_X[:2].tolist())
    run, result, resumed = straight_and_killed(train, tmp_path, {"probe": probe})
    undisturbed = classify(train, tmp_path / "plain", BACKUP)["result"]
    assert (result["weights"], result["predictions"]) == (
        undisturbed["weights"],
        undisturbed["predictions"],
    )

    state, expected = run.state()["probe"], numpy.array(result["predictions"])
    assert state["labels"] == VAL_LABELS.tolist()
    for name, count in [("predictions", len(expected)), ("first", 3), ("own", 2)]:
        numpy.testing.assert_allclose(state[name], expected[:count], atol=1e-5)
    sums = run.metrics["sum"]
    assert len(sums) == 5 and sums[-1] == pytest.approx(expected.sum(), abs=1e-3)
    # Lightning keeps only the last value.
    for history in (each["history"]["sum"] for each in (result, resumed) if train.name != "torch"):
        is_whole = train.name != "lightning"
        assert history == pytest.approx(sums if is_whole else sums[-len(history) :])


@under("lightning", "transformers")
def test_rank_zero_predicts_on_all_the_data_while_the_others_wait(train, dir, script):
    plugins = {"probe": script(PROBE, ["metrics", "predict", "samples"], inputs=VAL_X[:2].tolist())}
    outcomes = train.ranks(dir, plugins, setup="classifier", epochs=2, ranks=2)
    first, second = (outcome["result"] for outcome in outcomes)
    predictions = callbox.read(dir).state()["probe"]["predictions"]
    numpy.testing.assert_allclose(predictions, first["predictions"], atol=1e-5)
    assert second["history"]["sum"] == first["history"]["sum"]


@under(*NETWORKS)
def test_gradient_norms_are_those_of_the_step_before_clipping(train, tmp_path, script):
    def first_step(variant):
        classify(train, tmp_path / variant, {"step": script(STEP, ["data"])}, 1, variant=variant)
        return callbox.read(tmp_path / variant).state()["step"]

    plain, clipped = first_step("sgd"), first_step("clipped")
    assert len(plain["norms"]) == 6
    expected = {name: move / RATE for name, move in plain["moves"].items()}
    assert plain["norms"] == pytest.approx(expected, abs=1e-4)
    assert clipped["norms"] == pytest.approx(plain["norms"], abs=1e-4)


@under(*NETWORKS)
def test_weights_train_only_while_unfrozen_also_across_kills(train, tmp_path, script):
    thaw = {"thaw": script(THAW, ["weights", "data", "metrics"])}
    run, *_ = straight_and_killed(train, tmp_path, thaw, variant="frozen")
    frozen = classify(train, tmp_path / "one", thaw, 1, variant="frozen")["result"]["weights"]
    unchanged = classify(train, tmp_path / "none", BACKUP, 2, variant="frozen")["result"]["weights"]
    first = next(iter(frozen))
    assert frozen[first] == unchanged[first]
    encoder, head = run.metrics["sum_encoder"], run.metrics["sum_head"]
    assert len(set(encoder)) == 5
    assert len(set(head[:3])) == 3 and head[2] == head[3] == head[4]


@under("xgboost", "lightgbm")
def test_trees_say_that_they_have_no_weights(train, dir, script):
    outcome = classify(train, dir, {"step": script(STEP, ["data"])}, exit=1)
    assert "this trainer cannot give a list of weights" in outcome["error"]


def loss_of(train):
    names = {"transformers": "eval_loss", "xgboost": "val-logloss"}
    return names.get(train.name, "val_loss")


@under("lightning", "xgboost")
def test_early_stopping_monitors_the_f1_example(train, tmp_path):
    stop = {"use": "early-stop", "monitor": "val_f1", "mode": "max", "patience": 4}
    plugins = {"f1": example("f1", "metrics", "samples"), "stop": stop}
    plugins["log"] = {"use": "log", "file": "metrics.csv", "print": False}
    run, result, _ = straight_and_killed(train, tmp_path, plugins, epochs=40)
    scores = run.metrics["val_f1"]
    assert scores[-1] == pytest.approx(f1_score(VAL_LABELS, guesses(result), average="macro"))
    assert run.epoch == len(scores) == numpy.argmax(scores) + 5 < 40
    assert "val_f1" in (tmp_path / "killed/log/metrics.csv").read_text()


@under("transformers", "lightgbm")
def test_the_confusion_example_draws_the_matrix(train, tmp_path):
    plugins = {"confusion": example("confusion", "metrics", "samples")}
    _, result, _ = straight_and_killed(train, tmp_path, plugins)
    assert tree(tmp_path / "killed/confusion") == tree(tmp_path / "straight/confusion")
    pictures = sorted((tmp_path / "killed/confusion/media/confusion").iterdir())
    reds = numpy.asarray(Image.open(pictures[-1]))[::64, ::64, 0] / 255
    expected = confusion_matrix(VAL_LABELS, guesses(result), normalize="true")
    assert len(pictures) == 5 and (1 - reds) / 0.95 == pytest.approx(expected, abs=0.005)


@under("transformers", "torch")
def test_the_spike_example_stops_at_a_bad_batch(train, tmp_path):
    plugins = {"guard": example("spike_guard", "data", warmup=4)}
    run, *_ = straight_and_killed(train, tmp_path, plugins)
    assert (run.stop_reason, run.step) == (None, 20)
    classify(train, tmp_path / "spike", plugins | BACKUP, variant="spike")
    run = callbox.read(tmp_path / "spike")
    assert run.step == SPIKE_AT and "the gradient's norm went from" in run.stop_reason


@under("lightning", "transformers")
def test_the_unfreezing_example(train, tmp_path):
    plugins = {"thaw": example("unfreeze", "weights", pattern="encoder.0.*")}
    _, thawed, _ = straight_and_killed(train, tmp_path, plugins, variant="frozen")
    frozen = classify(train, tmp_path / "frozen", plugins, 2, variant="frozen")["result"]
    is_same = {name: each == frozen["weights"][name] for name, each in thawed["weights"].items()}
    assert is_same["encoder.1.weight"] and not is_same["encoder.0.weight"]


@under("keras-torch", "lightning")
def test_the_averaging_example(train, tmp_path, script):
    plugins = {"average": example("best_average", "data", "weights", k=2)}
    plugins["sums"] = script(SUMS, ["data", "metrics"])
    run, *_ = straight_and_killed(train, tmp_path, plugins)
    best = numpy.argsort(run.metrics["val_loss"])[:2]
    expected = numpy.mean(numpy.array(run.metrics["sum"])[best])
    assert run.state()["sums"]["last"] == pytest.approx(expected, abs=1e-5)


@under("lightning", "xgboost")
def test_the_optuna_example(train, tmp_path):
    plugins = {"prune": example("optuna_pruning", monitor=loss_of(train))}
    run, result, _ = straight_and_killed(train, tmp_path, plugins, epochs=9)
    assert (run.stop_reason, run.epoch) == ("pruned", 5)
    assert list(result["reported"].values()) == run.metrics[loss_of(train)]


@pytest.mark.needs("compiler")
@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/plugins/*.py")), ids=lambda f: f.stem)
def test_an_example_passes_callbox_test(file, tmp_path):
    (tmp_path / "log.csv").write_text("epoch,val_loss\n0,0.9\n1,0.5\n2,0.7\n3,0.6\n")
    functions = "--function trial.report --function trial.should_prune" * ("optuna" in file.stem)
    assert "with 4 resumes as with none" in cli(
        "test", file, tmp_path / "log.csv", *functions.split()
    )


def test_every_grant_and_question_is_among_those_that_sharded_ranks_are_tested_with():
    source = ROOT / "host/core/src"
    grants = re.findall(r'^    \w+ = "(\w+)",$', (source / "config/grants.rs").read_text(), re.M)
    enum = re.search(r"pub enum Topic \{(.*?)^\}", (source / "topic.rs").read_text(), re.M | re.S)
    topics = re.findall(r"^    (\w+),$", enum[1], re.M)
    assert set(abilities.named("use_")) == set(grants)
    assert {name.title().replace("_", "") for name in abilities.named("ask_")} == set(topics)
