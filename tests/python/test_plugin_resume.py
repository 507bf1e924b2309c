"""A Python plugin that is killed and resumed does what it would have done in a straight run."""

import datetime
import gzip
import time

import pytest

import callbox
from callbox_plugin import Plugin
from callbox_plugin.testing import Harness
from toy import Line, train, tree

BACKUP = {"backup": {"use": "backup"}}
GRANTS = ["weights", "hyperparameters", "models", "data", "metrics"]


def straight_and_resumed(tmp_path, plugin, trainer=lambda: None):
    """The run, the trainer and the plugin's files: of a straight run, and of one killed twice."""
    plugins, ends = {"mine": plugin, **BACKUP}, []
    for name, kills in [("straight", []), ("killed", [2, 4])]:
        for epoch in [*kills, None]:
            run, toy = train(tmp_path / name, plugins, [1] * 6, die_in=epoch, trainer=trainer())
        ends.append((run, toy, tree(tmp_path / name / "mine")))
    return ends


VARIABLES = {
    "a list in the class": ("", "seen = []", "self.seen.append(epoch)", "self.seen, Mine.seen"),
    "a count in the class": ("", "count = 0", "type(self).count += 1", "self.count"),
    "another class": ("class A:\n class B: n = 0", "", "A.B.n += 1", "A.B.n"),
    "a global": ("n = 0", "", "global n; n += 1", "n"),
    "a new global": ("", "", "globals().setdefault('first', epoch)", "first"),
    "a deleted global": ("n = 0", "", "epoch or globals().pop('n')", "'n' in globals()"),
    "a shared global": (
        "rows = []",
        "",
        "self.rows = rows; rows.append(1)",
        "self.rows is rows, rows",
    ),
    "a helper's global": ("import helper", "", "helper.rows.append(epoch)", "helper.rows"),
    "random": ("import random; random.seed(0)", "", "pass", "random.gauss(0, 1)"),
    "NumPy's random": pytest.param(
        *("import numpy as np; np.random.seed(0)", "", "pass", "np.random.randn()"),
        marks=pytest.mark.needs("compiler"),
    ),
    "where it began": ("", "def __init__(self): self.at = 0", "pass", "self.at"),
}


@pytest.mark.parametrize(("top", "body", "change", "shown"), VARIABLES.values(), ids=VARIABLES)
def test_variables_come_back(tmp_path, script, caplog, top, body, change, shown):
    (tmp_path / "helper.py").write_text("rows = []")
    source = f"""{top}
class Mine(Plugin):
    {body}
    def on_train_begin(self, logs):
        self.at = self.step
    def on_epoch_end(self, epoch, logs):
        {change}
        self.files.append("out", repr(({shown})))
"""
    plugin = script(source, sandbox={"packages": ["helper"]})
    (_, _, straight), (_, _, resumed) = straight_and_resumed(tmp_path, plugin)
    assert resumed == straight and "restore" not in caplog.text


def test_globals_that_do_not_change_follow_the_source(dir, script, caplog):
    source = """
        import struct, threading
        LIMITS, LOCK, FORM = [{}], threading.Lock(), struct.Struct("d")
        class Mine(Plugin):
            def on_epoch_end(self, epoch, logs):
                self.limit = LIMITS[0]
        """
    train(dir, {"mine": script(source.format(1)), **BACKUP}, [1, 1], die_in=1)
    run, _ = train(dir, {"mine": script(source.format(2)), **BACKUP}, [1, 1])
    assert run.state()["mine"] == {"limit": 2} and "restore" not in caplog.text


@pytest.mark.parametrize("greeting", ["pass", "print(self.resumed)"])
def test_what_train_begin_changes_is_changed_once(tmp_path, script, greeting):
    source = f"""
        class Mine(Plugin):
            def on_train_begin(self, logs):
                {greeting}
                self.hyperparameters["learning_rate"] = 8
                self.models.save("first")
                self.model.freeze()
                self.model.set_weights([Tensor((2, 1), [0, 0])])
                self.files.publish("rows", "header")
            def on_epoch_end(self, epoch, logs):
                self.hyperparameters["learning_rate"] /= 2
                self.files.append("rows", str(epoch))
                if epoch == 0:
                    self.model.unfreeze()
                    self.model.set_weights([Tensor((2, 1), [3, 4])])
        from callbox_plugin import Tensor
        """
    (_, _, straight), (_, toy, files) = straight_and_resumed(tmp_path, script(source, GRANTS), Line)
    assert (toy.learning_rate, toy.trainable) == (0.125, {"matrix": True})
    assert toy.matrix.tolist() == [[3], [4]]
    assert files == straight and files["rows"] == b"header012345"


def test_a_change_that_is_meant_for_a_resume_is_made():
    class Mine(Plugin):
        def on_train_begin(self, logs):
            self.hyperparameters["momentum"] = 0
            if self.resumed:
                self.hyperparameters["learning_rate"] /= 2

    harness = Harness(Mine)
    harness.hyperparameters["momentum"] = 0.9
    harness.resume()
    harness.resume()
    assert harness.hyperparameters == {"learning_rate": 0.025, "momentum": 0.9}


@pytest.mark.parametrize("now", [time.time, datetime.datetime.now], ids=["time", "datetime"])
def test_a_duration_leaves_out_the_time_that_the_run_was_down(monkeypatch, now):
    """The clock that callbox reads is moved on, and the plugin's readings are moved with it."""
    real, passed = time.time, 0

    def read():
        return now() + (passed if now is real else datetime.timedelta(seconds=passed))

    def seconds(duration):
        return round(duration if now is real else duration.total_seconds())

    class Mine(Plugin):
        def __init__(self):
            self.began, self.ends = read(), []

        def on_epoch_end(self, epoch, logs):
            self.ends.append(read())

    def start_after_an_hour(start=Harness._start):
        nonlocal passed
        passed += 3600
        start(harness)

    monkeypatch.setattr(time, "time", lambda: real() + passed)
    harness = Harness(Mine)
    began, harness._start = harness.plugin.began, start_after_an_hour
    for _ in range(2):
        passed += 10
        harness.epoch_end()
        harness.resume()
    plugin = harness.plugin
    durations = read() - plugin.began, plugin.ends[1] - plugin.ends[0], plugin.began - read()
    assert list(map(seconds, durations)) == [20, 10, -20]
    assert (plugin.began, repr(plugin.began)) == (began, repr(began))


def test_the_monotonic_clocks_go_on_from_the_checkpoint(dir, script):
    source = """
        import time
        from timeit import default_timer
        class Mine(Plugin):
            clock = time.monotonic
            def on_train_begin(self, logs):
                self.began = time.perf_counter()
            def on_epoch_end(self, epoch, logs):
                time.sleep(0.3 * (epoch == 0))
                nows = time.perf_counter(), self.clock(), default_timer(), time.monotonic_ns() / 1e9
                self.took = min(nows) - self.began
        """
    plugins = {"mine": script(source), **BACKUP}
    train(dir, plugins, [1, 1], die_in=1)
    assert train(dir, plugins, [1, 1])[0].state()["mine"]["took"] >= 0.299


IN_PROGRESS = """
import gzip, hashlib, itertools, zipfile
class Mine(Plugin):
    def {hook}(self, *_):
        {place} = {value}
"""


@pytest.mark.parametrize(
    ("hook", "place", "value", "says"),
    [
        ("on_train_begin", "self.out", "gzip.open('a', 'wt')", "`self.out` holds a GzipFile"),
        ("__init__", "self.out", "[zipfile.ZipFile('a', 'w')]", "`self.out` holds a ZipFile"),
        ("__init__", "Mine.ids", "itertools.count()", "`Mine.ids` holds a count"),
        ("on_train_begin", "global h; h", "hashlib.blake2b()", "the global `h` holds a blake2b"),
    ],
)
def test_work_that_a_resume_would_lose_is_refused_before_training(
    dir, script, hook, place, value, says
):
    plugin, toy = script(IN_PROGRESS.format(**locals())), Line()
    with pytest.raises(callbox.PluginError, match=says):
        train(dir, {"mine": plugin, **BACKUP}, [1], trainer=toy)
    assert toy.weights == []


def test_a_compressor_may_stay_open_where_no_checkpoint_needs_it(tmp_path, script):
    source = """
        import gzip
        class Mine(Plugin):
            def on_epoch_begin(self, epoch, logs):
                self.out = gzip.open("log.gz", "at")
            def {}(self, *_):
                self.out.write("row ")
                self.out.close()
        """
    train(tmp_path / "a", {"mine": script(source.format("on_epoch_end")), **BACKUP}, [1, 1])
    assert gzip.decompress((tmp_path / "a/mine/log.gz").read_bytes()) == b"row row "
    held = script(source.format("on_train_end"))
    train(tmp_path / "b", {"mine": held}, [1])
    assert gzip.decompress((tmp_path / "b/mine/log.gz").read_bytes()) == b"row "
    with pytest.raises(callbox.PluginError, match="a resume would lose its work"):
        train(tmp_path / "c", {"mine": held, **BACKUP}, [1])


TRAINING_SCRIPT = """
import keras
LIMIT = 2
EPOCHS = 5
class Stop(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        if epoch >= LIMIT:
            self.model.stop_training = True
"""


@pytest.mark.parametrize(
    ("old", "new", "epochs"),
    [
        ("EPOCHS = 5", "EPOCHS = 6\nprint('more')", 3),
        ("class Stop", "# A remark.\n\nclass Stop", 3),
        ("LIMIT = 2", "LIMIT = 3", 4),
        (">=", ">", 4),
    ],
)
def test_only_an_edit_to_a_callback_or_to_what_it_uses_lifts_its_stop(
    tmp_path, dir, old, new, epochs
):
    plugins = {"stop": {"use": f"{tmp_path}/train.py:Stop"}, **BACKUP}
    for source in (TRAINING_SCRIPT, TRAINING_SCRIPT.replace(old, new)):
        (tmp_path / "train.py").write_text(source)
        run, _ = train(dir, plugins, [1] * 9)
    assert run.epoch == epochs


@pytest.mark.slow
def test_a_checkpoint_is_taken_once_enough_time_has_passed(dir, script):
    source = """
        class Mine(Plugin):
            def __init__(self):
                self.enable_checkpoints(at_least_every=1)
        """
    deadline = time.monotonic() + 60
    with callbox.Run(dir, {"mine": script(source, ["checkpoints"])}, Line()) as run:
        while not list(dir.glob(".callbox/checkpoints/*")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
            run.iteration_end({})
            run.resume_point()
        assert run.step > 5
