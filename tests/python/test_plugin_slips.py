"""A plugin's mistakes that would otherwise do nothing, or show only late in training."""

import json
import sys

import pytest

import callbox
from callbox_plugin._review import Review
from test_native_sharing import problems_with
from test_native_sharing import script as keras_script
from test_python_plugins import BACKUP, failure, hook
from toy import cli, train


def findings(source):
    review = Review("mine.py", f"import os\n{source}", ["Mine"], is_whole=True)
    found = [*review.slips(review.reads, review.writes), *review.lacks()]
    return "\n".join(f"{line}: {text}" for line, text in found)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (hook("pass").replace("on_epoch", "epoch"), "3: `epoch_end` is never called; did you mean"),
        (hook("pass").replace("on_epoch_end", "onEpochEnd"), "3: `onEpochEnd` is never called"),
        (hook("return True"), "4: what a hook returns is ignored"),
        (hook("return logs['loss'] < 1"), "4: what a hook returns is ignored"),
        (hook("self.stop_training = True"), "4: callbox does not read `self.stop_training`"),
        ("N = os.environ.get('N')\n" + hook("pass"), "2: `os.environ` finds nothing"),
        ("from os import getenv as get\n" + hook("get('N')"), "5: `os.getenv` finds nothing"),
        (hook("import polars"), "4: `import polars` will fail: it needs native code"),
    ],
)
def test_a_slip_is_told_of_with_its_line(source, says, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.delitem(sys.modules, "polars", raising=False)
    assert findings(source).startswith(says)


@pytest.mark.parametrize(
    "body",
    [
        "self.epoch_end()\n    def epoch_end(self): return True",
        "self.stop(); return True",
        "self.should_stop = True; self.model.stop_training = self.should_stop",
        "def is_low(loss): return loss < 1",
        "os.environ['OMP_NUM_THREADS'] = '1'",
        "try: import an_optional_package\n        except ImportError: pass",
    ],
)
def test_what_only_looks_like_a_slip_is_left_alone(body):
    assert findings(hook(body)) == ""


@pytest.mark.parametrize(
    ("body", "given", "says"),
    [
        ("pathlib.Path(self.it).exists()", "/jobs/STOP", "cannot reach"),
        ("os.path.isfile(os.path.join(self.it, 'STOP'))", "..", "cannot reach"),
        ("os.path.exists(self.it) and os.remove(self.it)", "STOP", "not in the job's"),
        ("os.path.exists('STOP')", "", "not in the job's"),
        ("os.path.exists(self.it) or os.makedirs(self.it)", "plots", None),
        ("logs.exists(self.it)", "/key", None),
    ],
)
def test_a_callbacks_look_for_a_file_of_the_job_is_refused(body, given, says):
    source = keras_script("import pathlib", body, "", "self.it = given", "given")
    found = problems_with(source, given=given)
    assert says in found and "`callbox stop`" in found if says else not found


def test_a_plugins_look_outside_is_refused_before_training(dir, script):
    source = "import os\n" + hook("os.path.exists(self.path)")
    source += "    def __init__(self, path): self.path = path"
    with pytest.raises(callbox.ConfigError, match=r"line 5: the setting `path`.*cannot reach"):
        train(dir, {"mine": script(source, path="/jobs/STOP")}, [1])
    train(dir, {"mine": script(source, path="STOP")}, [1])


def test_a_look_that_the_source_does_not_show_is_refused_as_it_runs(dir, script):
    body = """import glob, mimetypes, os, pathlib
        far = "x/jobs"[1:]
        mimetypes.init()  # The standard library looks for files of its own.
        assert not os.path.exists("absent") and str(pathlib.Path(far).resolve()) == far
        looks = [os.path.exists, os.path.isdir, glob.glob, lambda it: pathlib.Path(it).is_file()]
        looks += [lambda it: list(os.walk(it)), lambda it: list(pathlib.Path(it).glob("*"))]
        looks += [lambda it: os.access(it, os.R_OK), os.listdir, os.stat, open]
        refusals = []
        for look in looks:
            try:
                look(far)
            except BaseException as error:
                refusals.append(type(error).__name__)
        assert refusals == ["Refusal"] * 7 + ["PermissionError"] * 3, refusals
        os.path.exists(far)"""
    assert "'/jobs' is a path that the sandbox cannot reach" in failure(dir, script(hook(body)))


def test_the_source_is_reviewed_once_before_training(dir, script, caplog):
    source = "import os\n" + hook("os.getenv('LIMIT')")
    source += "    def on_terminate(self, logs): import pandas; self.models.save('m')"
    train(dir, {"mine": script(source)}, [1, 2])
    assert caplog.text.count("mine.py, line 5: `os.getenv` finds nothing") == 1
    assert "line 6: `self.models` will fail: it needs the `models` grant" in caplog.text
    assert "needs: models, compute (as far as" in cli("inspect", script(source)["use"])
    caplog.clear()
    train(dir.with_name("granted"), {"mine": script(source, grant=["models", "compute"])}, [1])
    assert "will fail" not in caplog.text


def test_all_missing_grants_are_named_at_once(dir, script):
    source = hook("pass") + "    grants = 'models', 'metrics', 'stop'"
    with pytest.raises(callbox.ConfigError, match='add "models", "metrics" to `sandbox'):
        train(dir, {"mine": script(source)}, [1])
    with pytest.raises(callbox.ConfigError, match=r"did you mean `sandbox\.grant`"):
        train(dir, {"mine": {**script(source), "grant": ["models"]}}, [1])


def test_inspect_follows_a_callbacks_batch_and_prediction(tmp_path):
    (tmp_path / "acc.py").write_text(
        "import lightning\nclass Acc(lightning.Callback):\n"
        "    def on_validation_batch_end(self, trainer, module, outputs, batch, index):\n"
        "        x, y = batch\n"
        "        module.log('right', (module(x).argmax(1) == y).sum())"
    )
    needs = json.loads(cli("inspect", tmp_path / "acc.py", "--json"))["grants"]
    assert sorted(needs) == ["compute", "metrics", "predict", "samples"]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("logs['loss']", "'loss'\n  The metrics that this hook has are val_loss."),
        ("import os; os.environ['A']", "The sandbox has no environment variables"),
        ("import pandas", 'cannot bring it; with "compute" in `sandbox.grant`'),
        ("open('thr.txt')", "own folder, and not the job's"),
    ],
)
def test_an_error_says_what_there_is(dir, script, body, says):
    assert says in failure(dir, script(hook(body)))


def test_another_dicts_missing_key_is_not_taken_for_a_metric(dir, script):
    assert "metrics" not in failure(dir, script(hook("seen = {}; seen['loss']"))).split("Error")[-1]


def test_a_library_with_native_code_among_the_packages_is_told_of(tmp_path, dir, script):
    (tmp_path / "pandas").mkdir()
    (tmp_path / "pandas/__init__.py").write_text("import ctypes")
    with pytest.raises(callbox.ConfigError, match=r"take it out of `sandbox\.packages`"):
        train(dir, {"mine": script("import pandas", sandbox={"packages": ["pandas"]})}, [1])


def test_state_from_other_settings_is_told_of(dir, script, caplog):
    source = hook("self.best = epoch") + "    def __init__(self, monitor): pass"
    for monitor, dies_in in [("a", 1), ("a", 2), ("b", None)]:
        assert "other code or settings" not in caplog.text
        train(dir, {"mine": script(source, monitor=monitor), **BACKUP}, [1, 2, 3], die_in=dies_in)
    assert "goes on with the state that it saved there (`best`)" in caplog.text


def test_the_command_says_how_to_give_a_setting(tmp_path, script):
    (log := tmp_path / "metrics.csv").write_text("epoch,val_loss\n0,1\n")
    plugin = script(hook("pass") + "    def __init__(self, send): pass")
    assert "`--function send`" in cli("test", plugin["use"], log, code=1)


def test_another_model_is_refused_with_the_setting_that_changed(dir):
    train(dir, BACKUP, [1, 2], die_in=1, structure="8 wide", hyperparameters={"hidden": 8})
    with pytest.raises(callbox.ResumeError, match="has changed: `hidden` from 8 to 9"):
        train(dir, BACKUP, [1, 2], structure="9 wide", hyperparameters={"hidden": 9})


def test_a_stop_file_is_a_warning_if_the_callback_writes_files(capsys):
    source = keras_script(hook="os.path.exists('STOP'); open('log.txt', 'a')")
    assert problems_with(source) == ""
    assert "line 7: 'STOP' is looked for in the plugin's folder" in capsys.readouterr().out


def test_inspect_does_not_say_that_a_stop_file_works(tmp_path):
    (tmp_path / "stop.py").write_text(
        keras_script(hook="os.path.exists('STOP')").replace(", numpy as np", "")
    )
    assert "cannot use the path at line 7" in cli("inspect", tmp_path / "stop.py")
