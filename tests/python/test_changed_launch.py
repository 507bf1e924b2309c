"""A launch that differs from the run in its folder, and a fit that goes on from an earlier one."""

import contextlib
import json
import shutil

import pytest

import callbox
from callbox._identity import history
from callbox.adapter import Fit
from toy import Killed, Toy, train, tree, weights_in

BACKUP = {"backup": {"use": "backup", "every": 1}}
LOSSES = [5, 4, 4, 4, 4, 4]


class Tuned(Toy):
    """Its checkpoint holds the rate, as an optimizer's does. Its weights are the rates it had."""

    def __init__(self, rate):
        super().__init__()
        self.learning_rate = rate

    def save(self, folder):
        super().save(folder)
        (folder / "rate").write_text(json.dumps(self.learning_rate))

    def load(self, folder):
        super().load(folder)
        self.learning_rate = json.loads((folder / "rate").read_text())


def launch(dir, plugins=BACKUP, die_in=None, resume=None, trainer=None, **settings):
    settings = {"lr": 0.1, "depth": 3, "layers": [8, 8], **settings}
    trainer = trainer or Tuned(settings["lr"])
    options = {"hyperparameters": settings, "resume": resume}
    return train(dir, plugins, LOSSES, die_in=die_in, trainer=trainer, **options)


@pytest.mark.parametrize("change", [{"depth": 4}, {"layers": [8, 4]}, {"penalty": 0.1}])
def test_an_unfinished_run_is_refused_for_other_settings_unless_it_is_to_resume_anyway(dir, change):
    launch(dir, die_in=3)
    before, [name] = tree(dir, skip=None), change
    with pytest.raises(
        callbox.ResumeError, match=f'unfinished run of another fit.*{name}.*"anyway"'
    ):
        launch(dir, **change)
    assert tree(dir, skip=None) == before
    assert launch(dir, die_in=4, resume="anyway", **change)[0].resumed_from == (3, 3)
    assert launch(dir, **change)[0].resumed_from == (4, 4)


def test_a_rotated_token_a_new_log_folder_and_more_epochs_are_the_same_fit(dir):
    def names(count):
        settings = {"hf_token": f"made-up-{count}", "log_dir": f"logs/{count}", "epochs": count}
        return {**settings, "config": settings}

    launch(dir, die_in=3, **names(1))
    assert launch(dir, **names(2))[0].resumed_from == (3, 3)
    assert launch(dir, **names(3))[0].resumed_from == (6, 6)


@pytest.mark.parametrize("plugins", [{}, {"plateau": {"use": "plateau", "patience": 2}}])
def test_a_changed_rate_takes_effect_and_is_recorded(dir, plugins):
    launch(dir, BACKUP | plugins, die_in=4)
    launch(dir, BACKUP | plugins, die_in=4, lr=0.5)
    _, trainer = launch(dir, BACKUP | plugins, die_in=5, lr=0.5)
    assert trainer.learning_rate == callbox.read(dir).hyperparameters["lr"] == 0.5


def test_an_unchanged_rate_stays_where_a_plugin_has_put_it(dir):
    plugins = {**BACKUP, "plateau": {"use": "plateau", "patience": 2, "factor": 0.5}}
    launch(dir, plugins, die_in=4)
    assert launch(dir, plugins, die_in=4, log_dir="b")[1].learning_rate == 0.05


def test_a_changed_rate_is_refused_where_it_could_not_take_effect(dir):
    fixed = type("Fixed", (Tuned,), {"set": None})
    launch(dir, die_in=3)
    with pytest.raises(callbox.ResumeError, match=r"`lr` from 0\.1 to 0\.5"):
        launch(dir, trainer=fixed(0.5), lr=0.5)


def test_a_config_file_s_fit_needs_a_key_for_what_cannot_be_read(tmp_path):
    def trainer():
        return type("Streamed", (Toy,), {"describe_fit": lambda _: Fit(details={"x": iter([])})})()

    config = tmp_path / "c.toml"
    config.write_text('dir = "plain"\n# Or "runs/{fit}".\nplugins = {}\n')
    callbox.Run(None, config, trainer()).abandon()
    config.write_text('dir = "runs/{fit}"\nplugins = {}\n')
    with pytest.raises(callbox.ConfigError, match=r"`x` is a list_iterator.*`key`"):
        callbox.Run(None, config, trainer())
    folds = [train(None, config, [1], trainer=trainer(), key=fold)[0].dir for fold in (0, 1)]
    assert sorted((tmp_path / "runs").iterdir()) == sorted(folds)


class Model:
    def __init__(self):
        self.updates = []


class Stage(Toy):
    """One of several fits of a model, as an adapter would describe it."""

    def __init__(self, model, name, first_epoch):
        self.model, self.name, self.first_epoch, self.calls = model, name, first_epoch, []

    weights = property(lambda self: self.model.updates)
    weights = weights.setter(lambda self, updates: setattr(self.model, "updates", updates))

    def describe_fit(self):
        trained, details = {"model": self.model}, {"data": self.name}
        return Fit(trained=trained, details=details, first_epoch=self.first_epoch)


def fine_tune(dir, first_epoch, monkeypatch, die_in=None, names="ab", **plugins):
    """One launch of a script. Returns the model after each fit, and the updates that it made."""
    monkeypatch.setattr(history, "OF_THIS_PROCESS", history.History())
    stop = {"use": "early-stop", "patience": 2, "restore_best": True}
    log = {"use": "log", "file": "m.csv", "print": False}
    model, models, made = Model(), [], []
    with contextlib.suppress(Killed):
        for name, first in zip(names, (0, first_epoch), strict=True):
            trainer = Stage(model, name, first)
            with callbox.Run(dir, {**BACKUP, "stop": stop, "log": log, **plugins}, trainer) as run:
                for epoch in run.epochs(first + 9):
                    if (update := f"{name}{epoch}") == die_in:
                        raise Killed
                    made.append(update)
                    model.updates.append(update)
                    run.epoch_end({"val_loss": LOSSES[epoch - first] + (name == "b")})
            models.append(" ".join(model.updates))
    return models, " ".join(made)


@pytest.mark.parametrize("die_in", [None, "a2", 0, 3])
@pytest.mark.parametrize("first", [4, 0], ids=["counts on", "counts anew"])
def test_a_second_fit_goes_on_from_the_first(dir, monkeypatch, first, die_in):
    updates = f"a0 a1 a2 a3 b{first} b{first + 1} b{first + 2} b{first + 3}"
    expected = ["a0 a1", f"a0 a1 b{first} b{first + 1}"]
    die_in = f"b{first + die_in}" if isinstance(die_in, int) else die_in
    _, before = fine_tune(dir, first, monkeypatch, die_in)
    models, after = fine_tune(dir, first, monkeypatch)
    assert (models, f"{before} {after}".strip()) == (expected, updates)
    assert " ".join(weights_in(callbox.read(dir).best_model)) == expected[1]
    assert len((dir / "log/m.csv").read_text().splitlines()) == 1 + first + 4
    assert fine_tune(dir, first, monkeypatch) == (expected, "")


def test_an_earlier_fit_leaves_the_later_one_s_outputs_alone(dir, tmp_path, monkeypatch, caplog):
    table = {"use": "log", "file": "m.csv", "print": False, "output_dir": tmp_path / "logs"}
    expected, _ = fine_tune(dir, 4, monkeypatch, table=table)
    before = tree(tmp_path / "logs")
    caplog.clear()
    assert fine_tune(dir, 4, monkeypatch, table=table) == (expected, "")
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert [each.startswith("nothing is left to train") for each in warnings] == [True, True]
    shutil.rmtree(dir / "stage.1")
    assert fine_tune(dir, 4, monkeypatch, table=table) == (expected, "a0 a1 a2 a3")
    assert tree(tmp_path / "logs") == before


@pytest.mark.parametrize("names", ["cb", "ac"])
def test_a_change_to_either_fit_is_refused(dir, monkeypatch, names):
    fine_tune(dir, 4, monkeypatch, "b6")
    with pytest.raises(callbox.ResumeError, match="other `data`"):
        fine_tune(dir, 4, monkeypatch, names=names)


@pytest.mark.parametrize("folder", ["run", "{fit}"])
def test_a_model_that_training_has_changed_resumes_in_the_same_process(tmp_path, folder):
    """As when a notebook's cell is interrupted and run again."""

    def run_cell(die_in):
        trainer = Stage(model, "a", 0)
        return train(tmp_path / folder, BACKUP, LOSSES, die_in=die_in, trainer=trainer)[0]

    model = Model()
    run_cell(die_in=2)
    assert run_cell(die_in=4).resumed_from == (2, 2)
    model = Model()
    assert run_cell(die_in=None).resumed_from == (4, 4)


def test_a_model_that_was_interrupted_before_any_checkpoint_is_said_to_be_trained(dir, caplog):
    def is_warned(die_in):
        caplog.clear()
        train(dir, BACKUP, LOSSES, die_in=die_in, trainer=Stage(model, "a", 0))
        return "step 0 starts from the weights as they are now" in caplog.text

    model = Model()
    assert [is_warned(0), is_warned(0)] == [False, True]
    model = Model()
    assert [is_warned(2), is_warned(None)] == [False, False]
