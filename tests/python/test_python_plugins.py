import json
import os
import socket
import sys

import pytest

import callbox
from toy import Toy, cli, finish, start, train, tree, weights_in

BACKUP = {"backup": {"use": "backup"}}


def hook(body):
    return f"class Mine(Plugin):\n    def on_epoch_end(self, epoch, logs):\n        {body}\n"


def failure(dir, plugin):
    with pytest.raises(callbox.PluginError) as caught:
        train(dir, {"mine": plugin}, [1.0])
    return str(caught.value)


def test_a_keras_callback_ports_by_its_base_class(tmp_path, dir, script):
    ported = script(
        """
        import math

        class Halver(Plugin):
            def __init__(self, patience=0):
                super().__init__()
                self.patience = patience

            def on_train_begin(self, logs=None):
                self.wait, self.best = 0, math.inf

            def on_epoch_end(self, epoch, logs=None):
                self.wait = 0 if logs.get("val_loss") < self.best else self.wait + 1
                self.best = min(self.best, logs["val_loss"])
                if self.wait:
                    self.model.optimizer.learning_rate = self.model.optimizer.learning_rate / 2
                if self.wait >= self.patience:
                    self.left = self.params["epochs"] - epoch
                    self.model.stop_training = True
        """,
        grant=["hyperparameters"],
        patience=3,
    )
    plugins, losses = {"mine": ported, **BACKUP}, [3, 1, 2, 2, 2, 2, 2]
    train(dir, plugins, losses, die_in=3)
    run, trainer = train(dir, plugins, losses)
    assert run.state()["mine"] == {"wait": 3, "best": 1, "left": 3}
    assert (run.epoch, trainer.learning_rate) == (5, 0.1 / 8)


def test_changed_attributes_come_back_and_the_rest_follow_the_settings(dir, script, caplog):
    source = """
        import collections

        class Mine(Plugin):
            def __init__(self, label):
                self.label, self.seen = label, {"losses": [], "pair": (1, None)}
                self.window = collections.deque(maxlen=2)

            def on_epoch_end(self, epoch, logs):
                self.seen["losses"].append(logs["val_loss"])
                self.window.append(epoch)
                self.odd = object()
                print(self.label, self.seen, list(self.window))
        """
    losses = [float("inf"), 0.1, 0.2]
    train(dir, {"mine": script(source, label="old"), **BACKUP}, losses, die_in=2)
    assert caplog.text.count("`self.odd` holds a object") == 1
    train(dir, {"mine": script(source, label="new"), **BACKUP}, losses)
    assert "[mine] new {'losses': [inf, 0.1, 0.2], 'pair': (1, None)} [1, 2]" in caplog.text


def test_every_capability(dir, script):
    everything = script(
        """
        class Everything(Plugin):
            def on_records(self, columns):
                self.files.append("rows", repr(columns))

            def on_tensors(self, tensors):
                self.files.publish("tensors", repr(tensors["w"]))

            def on_epoch_end(self, epoch, logs):
                self.models.save("one")
                self.models.mark_best("one")
                self.hyperparameters["learning_rate"] *= self.hyperparameters["depth"]
                self.records.write("r.tfrecord", [b"a", b"bc"])
                self.records.finish("r.tfrecord")
                self.tracker.log({"x": 1.5})
                self.checkpoint()
                self.stop(f"saw {self.files.entries()}")
        """,
        grant=["data", "models", "hyperparameters", "tracker", "checkpoints"],
    )
    trainer, plugins = Toy(), {"mine": everything, "backup": {"use": "backup", "every": 9}}
    with callbox.Run(dir, plugins, trainer, hyperparameters={"depth": 2}) as run:
        run.write_records({"a": [1, None], "b": [["x"], []]})
        run.write_tensors({"w": [[1.0, 2.0]]})
        run.epoch_end()
    files = tree(dir / "mine")
    assert files["rows"] == b"{'a': [1, None], 'b': [['x'], []]}"
    assert files["tensors"] == b"Tensor(shape=(1, 2), values=[1.0, 2.0])"
    assert "ok, 2 records" in cli("tfrecord", "verify", dir / "mine/r.tfrecord")
    assert weights_in(callbox.read(dir).best_model) == [] and trainer.learning_rate == 0.2
    assert run.stop_reason == "saw ['rows', 'tensors']"
    last = (dir / ".callbox/tracker/mine.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["values"] == {"x": 1.5}


def test_it_subscribes_to_the_hooks_that_it_defines(script):
    plugin = script(hook("pass"))
    assert json.loads(cli("inspect", plugin["use"], "--json"))["hooks"] == {"epoch-end": 1}


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("1 / 0", 'mine.py", line 4, in on_epoch_end'),
        ("import torch", "native code"),
        ("self.model.save('x')", "use self.models.save(name)"),
        ("self.models.hold()", 'add "models" to `sandbox.grant`'),
        ("self.files.append('../x', 'x')", "ValueError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("self.x = [bytes(1 << 20) + b'x' for _ in range(999)]", "`memory` limit"),
    ],
)
def test_failures_explain_themselves(dir, script, body, says):
    assert says in failure(dir, script(hook(body), sandbox={"memory": "256MiB"}))


def test_mistakes_show_before_training(dir, script):
    typed = "class Mine(Plugin):\n    def __init__(self, limit: int = 1): pass"
    for source, settings, says in [
        ("class Mine(Plugin)", {}, "SyntaxError"),
        ("", {}, "Plugin"),
        ("import callbox", {}, "a plugin imports `callbox_plugin`"),
        ("class Mine(Plugin):\n    def on_epoch_end(self, logs): pass", {}, "self, epoch, logs"),
        (typed, {"limt": 2}, "did you mean `limit`"),
        (typed, {"limit": "two"}, "`limit` must be"),
    ]:
        with pytest.raises(callbox.ConfigError, match=says):
            callbox.Run(dir, {"mine": script(source, **settings)})
    assert not dir.exists()


def test_the_standard_library_is_there(dir, script, caplog):
    modules = "csv, dataclasses, datetime, decimal, fractions, heapq, json, re, statistics, struct"
    train(
        dir, {"mine": script(f"import {modules}\n" + hook("print(statistics.mean([1, 2]))"))}, [1]
    )
    assert "[mine] 1.5" in caplog.text


def test_wasi_has_no_environment_files_or_sockets(tmp_path, dir, script, caplog, monkeypatch):
    monkeypatch.setenv("CANARY", "secret")
    (secret := tmp_path / "secret").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = listener.getsockname()
        for attempt in [
            "import os; os.environ['CANARY']",
            f"open({str(secret)!r}).read()",
            f"open({str(tmp_path / 'new')!r}, 'w')",
            "import os; os.listdir(os.sep)",
            f"import socket; socket.socket().connect({address!r})",
            f"import _socket; _socket.socket().connect({address!r})",
        ]:
            assert "plugin `mine` failed in epoch-end" in failure(dir, script(hook(attempt)))
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not (tmp_path / "new").exists()


def test_wasi_has_clocks_randomness_and_a_tamed_stdout(dir, script, caplog):
    body = "import os, time; print('\\x1b[2J', time.time() > 1e9, os.urandom(9) != os.urandom(9))"
    train(dir, {"mine": script(hook(body))}, [1])
    assert "[mine] [2J True True" in caplog.messages


def test_sleeping_counts_against_the_timeout(dir, script):
    sleeper = script(hook("import time; time.sleep(600)"), sandbox={"timeout": "2s"})
    assert "epoch-end: it went past its `timeout`" in failure(dir, sleeper)


def test_a_digest_covers_the_source(dir, script):
    plugin = script(hook("pass"))
    pinned = {"sha256": json.loads(cli("inspect", plugin["use"], "--json"))["sha256"]}
    train(dir, {"mine": script(hook("pass"), sandbox=pinned)}, [1])
    with pytest.raises(callbox.ConfigError, match="sha256"):
        train(dir, {"mine": script(hook("print()"), sandbox=pinned)}, [1])


@pytest.mark.needs("compiler")
def test_a_built_script_needs_no_interpreter(tmp_path, dir, script):
    plugin = script(hook("self.stop('bundled')"))
    cli("build", plugin["use"])
    plugin["use"].unlink()
    program = """
        import sys, callbox
        sys.executable = None
        mine = {"use": sys.argv[2], "sandbox": {"isolate": False}}
        with callbox.Run(sys.argv[1], {"mine": mine}) as run:
            run.epoch_end()
        print(run.stop_reason)
        """
    bare = {**os.environ, "PATH": "", "CALLBOX_CACHE_DIR": str(tmp_path / "empty")}
    assert finish(start(program, dir, tmp_path / "mine.wasm", env=bare))[0] == "bundled\n"


def test_a_socket_raises_an_error_that_the_plugin_can_catch(dir, script):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"""
            import urllib.request

            class Mine(Plugin):
                def on_epoch_end(self, epoch, logs):
                    try:
                        urllib.request.urlopen("http://127.0.0.1:{listener.getsockname()[1]}")
                    except OSError as error:
                        self.error = str(error)
            """
        run, _ = train(dir, {"mine": script(source)}, [1.0])
    assert "a plugin has no network" in run.state()["mine"]["error"]


def test_a_plugin_reads_the_facts_of_its_run(dir, script):
    body = "self.facts = self.name, self.rank, self.ranks, self.boosting, self.elapsed >= 0"
    run, _ = train(dir, {"mine": script(hook(body))}, [1.0])
    assert run.state()["mine"]["facts"] == {"__tuple__": ["mine", 0, 1, False, True]}


def test_the_interpreter_is_cached_by_its_builders_version(tmp_path):
    """The builder here is a stand-in that makes an empty component."""
    (tmp_path / "mine.py").touch()
    builder = tmp_path / "componentize-py"
    environment = {
        **os.environ,
        "CALLBOX_PYTHON": str(tmp_path / "python"),
        "CALLBOX_CACHE_DIR": str(tmp_path / "cache"),
        "PATH": "",
    }
    announced = []
    for version in ["1.0", "1.0", "1.1", None]:
        builder.write_text(
            f"#!{sys.executable}\nimport sys\nprint('componentize-py {version}')\n"
            "if '-o' in sys.argv: open('out.wasm', 'wb').write(b'\\0asm\\r\\0\\1\\0')"
        )
        builder.chmod(0o755) if version else builder.unlink()
        said = cli("inspect", tmp_path / "mine.py", env=environment, code=1)
        assert "does not export `describe`" in said
        announced.append("building the sandboxed Python interpreter" in said)
    assert announced == [True, False, True, False]
