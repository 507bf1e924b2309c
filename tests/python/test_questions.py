"""What a plugin may ask and add, and what it is refused, with a trainer of the script's own."""

import json
import subprocess
import threading
import time

import numpy
import pytest

import callbox
from toy import ROOT, Line, cli, train

LOSSES = [0.5, 0.4, 0.3]
EVERYTHING = ["metrics", "predict", "samples", "data", "weights"]


@pytest.fixture(params=[False, True], ids=["in-process", "isolated"])
def hook(request, script):
    """Makes a plugin of the body of its `on_epoch_end`."""

    def make(body, grant=EVERYTHING, sandbox=None, **settings):
        lines = "".join(f"        {line}\n" for line in body.split("\n"))
        source = (
            "from callbox_plugin import AnswerError, Tensor, _host\n"
            "class Mine(Plugin):\n"
            "    def __init__(self, **settings): vars(self).update(settings)\n"
            f"    def on_epoch_end(self, epoch, logs):\n{lines}"
        )
        sandbox = {"isolate": request.param, **(sandbox or {})}
        return {"mine": script(source, grant, sandbox, **settings)}

    return make


def audited(dir, key):
    lines = map(json.loads, (dir / ".callbox/audit.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


def test_a_metric_reaches_later_plugins_the_record_and_the_trainer(dir, hook):
    plugins = hook("logs['gap'] = 1 - logs['val_loss']")
    plugins["stop"] = {"use": "early-stop", "monitor": "gap", "mode": "min", "patience": 1}
    run, line = train(dir, plugins, LOSSES, trainer=Line())
    assert run.epoch == 2 and line.told == [{"gap": 0.5}, {"gap": 0.6}]
    assert callbox.read(dir).metrics["gap"] == [0.5, 0.6]
    assert audited(dir, "request").count("add the metric gap") == 1


@pytest.mark.parametrize(
    ("body", "grant", "words"),
    [
        ("logs['gap'] = 1", [], 'add "metrics" to `sandbox.grant`'),
        ("logs['val_loss'] = 0", ["metrics"], "cannot be replaced"),
        ("logs['gap'] = [1]", ["metrics"], "must be a string or a real number"),
    ],
)
def test_a_write_to_logs_that_goes_nowhere_gets_one_warning(dir, hook, caplog, body, grant, words):
    train(dir, hook(body, grant), LOSSES)
    assert [words in each for each in caplog.messages if "`logs`" in each] == [True]
    assert callbox.read(dir).metrics.keys() == {"epoch", "step", "val_loss"}
    assert callbox.read(dir).metrics["val_loss"] == LOSSES


def test_a_log_that_comes_before_the_metric_gets_one_warning(dir, hook, caplog):
    train(dir, {"log": {"use": "log", "file": "log.csv"}} | hook("logs['gap'] = 1"), LOSSES)
    assert sum("list `mine` first" in each for each in caplog.messages) == 1


def test_a_missing_collection_gets_one_warning(dir, caplog):
    train(dir, {"board": {"use": "tensorboard", "histogram_every": 1}}, LOSSES)
    assert sum("the collection `weights`" in each for each in caplog.messages) == 1


def test_functions_get_plain_values_on_the_trainers_thread(dir, hook):
    class Client:
        key = "secret"

        def send(self, *arguments, **keywords):
            calls.append((threading.get_ident(), arguments, keywords))
            return {"rows": numpy.arange(2.0), "ok": numpy.bool_(True)}

    body = "self.got = self.client.send(epoch, Tensor((1, 2), [3, 4]), text=self.upper('a'))"
    body += (
        "\nself.got['rows'] = self.got['rows'].tolist()\nself.sees = hasattr(self.client, 'key')"
    )
    calls, client = [], callbox.expose(Client(), "send")
    run, _ = train(dir, hook(body, [], client=client, upper=str.upper), LOSSES[:1])
    [(thread, (epoch, array), keywords)] = calls
    assert (thread, epoch, keywords) == (threading.get_ident(), 0, {"text": "A"})
    assert (array.dtype, array.tolist()) == ("int64", [[3, 4]])
    assert run.state()["mine"] == {"got": {"rows": [0.0, 1.0], "ok": True}, "sees": False}
    assert "call mine.client.send" in audited(dir, "request")


def test_a_function_runs_on_a_short_stack_too(dir, hook):
    def nest(depth):
        return depth and 1 + nest(depth - 1)

    plugins, runs = hook("self.depth = self.nest(200)", nest=nest), []
    usual = threading.stack_size(512 << 10)
    thread = threading.Thread(target=lambda: runs.append(train(dir, plugins, LOSSES)[0]))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert runs[0].state()["mine"] == {"depth": 200}


def test_an_answers_time_is_not_the_plugins(dir, hook):
    plugins = hook("self.wait(3.5)", sandbox={"timeout": "3s"}, wait=time.sleep)
    assert train(dir, plugins, LOSSES[:1])[0].epoch == 1


def test_an_exception_reaches_the_plugin_without_its_text(dir, hook, tmp_path):
    def notify():
        raise ConnectionError("https://chat.example/hook?key=secret")

    body = "try: self.notify()\nexcept AnswerError as error: self.said = str(error)"
    run, _ = train(dir, hook(body, notify=notify), LOSSES)
    assert run.state()["mine"]["said"].endswith("`mine.notify` raised ConnectionError")

    with pytest.raises(callbox.PluginError, match="raised ConnectionError") as failure:
        train(tmp_path / "other", hook("self.notify()", notify=notify), LOSSES)
    assert "secret" not in str(failure.value)
    assert isinstance(failure.value.__cause__.__cause__, ConnectionError)


def test_ctrl_c_in_a_function_ends_training_whatever_the_plugin_catches(dir, hook):
    def interrupted():
        raise KeyboardInterrupt

    plugins = hook("try: self.f()\nexcept BaseException: pass", f=interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(dir, plugins, LOSSES)


def test_a_function_cannot_call_the_run(dir, hook):
    run = callbox.Run(dir, hook("self.f()", f=lambda: run.checkpoint()))
    with pytest.raises(callbox.PluginError, match="raised UsageError"):
        run.epoch_end()


def test_a_policy_can_forbid_functions(dir, hook, tmp_path):
    (tmp_path / "policy.toml").write_text('grants = ["stop", "files"]')
    with pytest.raises(callbox.ConfigError, match="needs the `calls` grant, which is not among"):
        train(dir, hook("pass", [], f=print), LOSSES, policy=tmp_path / "policy.toml")


def test_a_plugin_cannot_call_what_another_was_handed(dir, hook):
    calls = []
    plugins = hook("_host.call('calls.call', 'other.f', [], {})", own=print)
    plugins["other"] = {**plugins["mine"], "f": calls.append}
    with pytest.raises(callbox.PluginError, match=r"hands it no function `other\.f`"):
        train(dir, plugins, LOSSES)
    assert calls == []


def test_validation_data_of_the_scripts_own(dir, hook):
    body = "self.got = [each.tolist() for each in self.model.validation(rows=3)]"
    batches = [(numpy.eye(2), [0, 1]), {"x": numpy.full((2, 2), 2), "label": [1, 1]}]
    run, _ = train(dir, hook(body), LOSSES, trainer=Line(), validation_data=batches)
    assert run.state()["mine"]["got"] == [[[1], [1], [4]], [0, 1, 1]]


def test_frozen_weights_are_put_back_before_the_trainer_loads(dir, hook):
    body = "if epoch == 0: self.model.freeze(); self.model.set_weights([Tensor((2, 1), [2, 3])])"
    plugins = hook(body) | {"backup": {"use": "backup"}}
    _, line = train(dir, plugins, LOSSES, trainer=Line(), die_in=2)
    assert line.matrix.tolist() == [[2], [3]]
    _, line = train(dir, plugins, LOSSES, trainer=Line())
    assert line.calls[:2] == [{"matrix": False}, "load"]


@pytest.mark.parametrize(
    ("body", "grant"),
    [
        ("self.add_metric('gap', 1)", "metrics"),
        ("self.media.text('note', 'a')", "metrics"),
        ("self.model.predict([[1, 2]])", "predict"),
        ("self.model.validation()", "samples"),
        ("self.model.get_weights()", "data"),
        ("self.model.gradient_norms()", "data"),
        ("self.model.set_weights({})", "weights"),
        ("self.model.freeze()", "weights"),
        ("_host.call('calls.call', 'f', [], {})", "calls"),
    ],
)
def test_each_ability_needs_its_grant(dir, hook, body, grant):
    others = [each for each in EVERYTHING if each != grant]
    with pytest.raises(callbox.PluginError, match=f"needs the `{grant}` grant"):
        train(dir, hook(body, others), LOSSES, trainer=Line())
    assert audited(dir, "denied") == [grant]


LIE = "{'$array': 'float32', 'shape': [1 << 40, 2], 'data': b''}"
OBJECTS = "{'$array': 'object', 'shape': [1], 'data': bytes(8)}"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("while True: self.model.predict([[1, 2]])", "`questions` limit"),
        (f"self.model.predict({LIE})", "does not fit its shape"),
        (f"self.f({OBJECTS})", "does not fit its shape"),
        ("self.f(lambda: 0)", "cannot be passed to the host"),
        ("self.large()", "`memory` limit"),
        ("self.thing()", "is a object"),
        ("self.model.predict([[1, 2, 3]])", "mismatch"),
        ("self.model.validation()", "there is no validation data"),
        ("self.model.gradient_norms()", "this trainer cannot give gradient norms"),
        (
            "self.model.set_weights([Tensor((1, 2), [0, 0])])",
            r"has the shape \[2, 1\], not \[1, 2\]",
        ),
        (f"self.model.set_weights({{'matrix': {LIE}}})", "must be given an array"),
        ("self.model.set_weights({'matrx': Tensor((), [0])})", "did you mean `matrix`"),
        ("self.model.freeze('head*')", "no weight matches"),
        ("self.model.set_weights({}); self.model.predict([[1, 2]])", "for the old ones"),
        ("self.hyperparameters['$trainable'] = {'matrix': False}", "belongs to the host"),
        ("self.add_metric('a', 1); self.add_metric('a', 2)", "cannot be replaced"),
        ("self.add_metric('a\\x1b[2J', 1)", "without control characters"),
        ("self.media.text('../../out', 'a')", "leaves the plugin's folder"),
        ("self.media.image('a', b'<svg onload=alert(1)>')", "must be a PNG"),
        ("self.media.image('a', [[1.5]])", "fractions up to 1"),
        ("self.media.text('a', 'x' * (2 << 20))", "`value_size` limit"),
    ],
)
def test_a_misbehaving_plugin_fails_and_changes_nothing(dir, hook, body, words):
    functions = {"f": print, "large": lambda: bytes(129 << 20), "thing": lambda: object()}
    grants, line = [*EVERYTHING, "hyperparameters"], Line()
    with pytest.raises(callbox.PluginError, match=words):
        train(
            dir,
            hook(body, grants, {"memory": "128MiB", "value_size": "1MiB"}, **functions),
            LOSSES,
            trainer=line,
        )
    assert (line.matrix.tolist(), line.told, line.calls) == ([[1], [1]], [], [])


def test_a_named_event_reaches_those_that_watch_it(dir, script):
    source = """
    class Mine(Plugin):
        def __init__(self):
            self.watch_event("sampled")

        def on_event(self, name, values):
            self.seen = name, values, self.facts.get("colour"), "size" in self.facts
            self.add_metric("length", len(values["text"]))
    """
    line = Line()
    line.fact = {"colour": "red"}.get
    with callbox.Run(dir, {"mine": script(source, ["metrics"])}, line) as run:
        assert run.announce("other", {"text": object()}) == {}
        assert run.announce("sampled", {"text": "abc"}) == {"length": 3}
    assert run.state()["mine"]["seen"] == {"__tuple__": ["sampled", {"text": "abc"}, "red", False]}


def test_a_callback_object_or_a_bare_class_is_told_to_go_under_use(dir):
    class Callback:
        pass

    for plugins, says in [
        ({"mine": Callback()}, "cannot enter the sandbox"),
        ([Callback()], "cannot enter the sandbox"),
        ({"mine": Callback}, "must have its class under `use`"),
        ([Callback], "must be a dict"),
    ]:
        with pytest.raises(callbox.ConfigError, match=f'{says}.*"use": Callback'):
            callbox.Run(dir, plugins)


@pytest.mark.needs("compiler")
def test_a_rust_plugin_asks_and_changes(dir, tmp_path):
    built = ROOT / "plugins/target/wasm32-unknown-unknown/release/shrink.wasm"
    subprocess.run([ROOT / "scripts/build-plugins", "--check"], check=True)
    cli("build", built, "--output", tmp_path / "shrink.wasm")
    shrink = {"use": tmp_path / "shrink.wasm", "probe": [1, 3], "sandbox": {"grant": EVERYTHING}}
    _, line = train(dir, {"shrink": shrink | {"factor": lambda y: 1 / y}}, LOSSES, trainer=Line())
    assert callbox.read(dir).metrics["output"] == [4, 1, 1]
    assert line.matrix.tolist() == [[0.25], [0.25]]


def test_callbox_test_compares_what_a_plugin_adds(tmp_path, script):
    source = """
    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs, epochs=[]):
            epochs.append(epoch)
            logs["count"] = len(epochs)
    """
    (tmp_path / "log.csv").write_text("epoch,val_loss\n0,0.9\n1,0.5\n")
    said = cli("test", script(source)["use"], tmp_path / "log.csv", code=1)
    assert 'straight: add the metrics {"count":2.0}' in said


def test_an_iterations_metrics_may_change_from_step_to_step(dir, script):
    source = """
    class Mine(Plugin):
        def __init__(self):
            self.seen = []

        def on_train_batch_end(self, batch, logs):
            self.seen.append([batch, dict(logs)])
            logs["count"] = len(logs)
    """
    steps = [{"a": 1}, {"b": 2}, {}, {"é": 3, "b": -4}, {"": 0, "a": 5}, {"a": 6, "": 7}]
    with callbox.Run(dir, {"mine": script(source, ["metrics"])}, line := Line()) as run:
        for metrics in steps:
            run.iteration_end(metrics)
    assert run.state()["mine"]["seen"] == [[batch, each] for batch, each in enumerate(steps)]
    assert line.told == [{"count": len(each)} for each in steps]


def test_replacing_an_iterations_metric_gets_one_warning(dir, script, caplog):
    source = """
    class Mine(Plugin):
        def on_train_batch_end(self, batch, logs):
            if batch:
                logs["loss"] = 0
    """
    with callbox.Run(dir, {"mine": script(source, ["metrics"])}, Line()) as run:
        run.iteration_end({"loss": float("nan")})
        assert not caplog.messages
        run.iteration_end({"loss": 1})
        run.iteration_end({"loss": 1})
    assert ["cannot be replaced" in each for each in caplog.messages] == [True]


def test_the_debugger_warns_only_of_collections_that_the_user_named(tmp_path, caplog):
    train(tmp_path / "all", {"debug": {"use": "debug"}}, LOSSES)
    train(tmp_path / "one", {"debug": {"use": "debug", "collections": ["trees"]}}, LOSSES)
    assert ["the collection `trees`" in each for each in caplog.messages] == [True]
