"""The script's own variables, objects and functions, as a callback gets them."""

import argparse
import collections
import dataclasses
import linecache
import pathlib
import types

import pytest
import torch

import callbox
from callbox._answers import Answers
from callbox._classes import with_files
from callbox_plugin import native
from callbox_plugin._driver import SettingError
from callbox_plugin._handles import Refusal, root
from lending import Lending, disconnect
from test_native import train, use  # noqa: F401
from test_native_sharing import HEAD, in_main, script
from test_native_source import refusal


@pytest.fixture(autouse=True)
def disconnected():
    yield
    disconnect()


def lend(value, grants="", **sandbox):
    """The value as the callback has it, with no sandbox between the two."""
    answers = Answers(None, None)
    entry = {"use": "train.py", "sandbox": {"variables": {"it": value}, **sandbox}}
    granted = answers.hand_over({"mine": entry})["mine"]["sandbox"].get("grant", [])
    lending = Lending({}, " ".join([grants, *granted]))
    vars(lending.offer).update(vars(answers.offer))
    return root("$variables.it")


Login = collections.namedtuple("Login", "user password")


@dataclasses.dataclass(slots=True)
class Job:
    rate: float = 0.1
    out: pathlib.Path = pathlib.Path("out")
    hub_token: str = "hunter2"
    inner: object = dataclasses.field(default_factory=lambda: types.SimpleNamespace(depth=2))

    def doubled(self):
        return 2 * self.rate

    @property
    def halved(self):
        return self.rate / 2


@pytest.mark.parametrize(
    "value", [3, "a", (1, [2.5]), {1: "one"}, {"a"}, [pathlib.Path("a/b")], None]
)
def test_a_plain_value_arrives_whole(value):
    assert lend(value) == value


def test_an_object_shows_its_stored_values_as_they_are_now():
    job = Job()
    lent = lend(job)
    job.rate = 0.5
    assert (lent.rate, lent.out / "a", lent.inner.depth) == (0.5, pathlib.Path("out/a"), 2)
    assert getattr(lent, "absent", 7) == 7 and lent.inner is lent.inner


@pytest.mark.parametrize(
    "use_of_it",
    [
        "it.doubled()",
        "it.halved",
        "it.rate = 1",
        "it.hub_token + ''",
        "f'{it.hub_token}'",
        "print(it)",
        "it._private",
        "it.inner.client.address",
    ],
)
def test_the_rest_of_an_object_is_refused(use_of_it):
    client = type("Client", (), {"address": "somewhere"})()
    lent = lend(Job(inner=argparse.Namespace(client=client)))
    with pytest.raises((Refusal, TypeError)) as caught:
        exec(use_of_it, {"it": lent})
    assert "hunter2" not in str(caught.value)


def test_a_method_needs_exposing():
    job = Job()
    lent = lend(job, expose=[callbox.expose(job, "doubled")])
    assert (lent.doubled(), lent.rate) == (0.2, 0.1)
    lent = lend(callbox.expose(job, "doubled"))
    assert lent.doubled() == 0.2
    with pytest.raises(Refusal, match="not exposed `rate`"):
        lent.rate  # noqa: B018


def test_a_mapping_of_its_own_class_is_read_by_key_or_by_name():
    lent = lend(collections.UserDict(a={"b": 1, "api_key": "hunter2"}, c=2))
    assert (lent.c, lent["a"]["b"], lent.get("d", 4), list(lent)) == (2, 1, 4, ["a", "c"])
    assert lent["a"]["api_key"].__class__ is not str


def test_a_function_gets_the_real_model():
    model = torch.nn.Linear(1, 1)
    is_it, lent = lend((lambda given: given is model, model), "calls")
    assert is_it(lent)


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ({"a": [1]}, "it['a'].append(2)"),
        (collections.defaultdict(list), "it['a'].append(2)"),
        (collections.OrderedDict(a={}), "it.get('a')['b'] = 2"),
        (argparse.Namespace(seen=set()), "it.seen.add(2)"),
    ],
)
def test_a_container_is_a_copy_that_refuses_a_change(value, change):
    before = repr(value)
    with pytest.raises(Refusal, match="would be lost"):
        exec(change, {"it": lend(value)})
    assert repr(value) == before


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (Login("me", "hunter2"), "it"),
        ({"hub": {"api_key": "hunter2"}}, "it"),
        (argparse.Namespace(db=Login("me", "hunter2")), "it.db"),
        (argparse.Namespace(api_key=b"hunter2"), "[it.api_key]"),
        (argparse.Namespace(password=argparse.Namespace(text="hunter2")), "[it.password.text]"),
        (collections.UserDict(api_key={"hunter2"}), "[it['api_key']]"),
        (collections.UserDict(a=[collections.OrderedDict(api_key="hunter2")]), "it['a']"),
    ],
)
def test_a_secret_is_withheld_wherever_it_is_stored(value, read):
    shown = repr(eval(read, {"it": lend(value)}))
    assert "Secret" in shown and "hunter2" not in shown


def test_a_function_that_changes_its_argument_is_refused():
    with pytest.raises(Refusal, match="`it` has changed a list, dict or set"):
        lend(lambda logs: logs["a"].append(1))({"a": []})


def test_a_function_among_the_settings_that_changes_its_argument_is_warned_of(caplog):
    answers = Answers(None, None)
    answers.hand_over({"mine": {"use": "train.py", "add": lambda logs: logs.update(a=1)}})
    for _ in range(2):
        answers("call", {"function": "mine.add", "arguments": [{}], "keywords": {}})
    assert caplog.text.count("`mine.add` has changed") == 1


def test_a_function_gets_the_real_objects_within_a_container():
    job = Job()
    has_it, lent = lend((lambda given: given["jobs"][0] is job, job), "calls")
    assert has_it({"jobs": [lent]})


def test_a_change_by_another_module_ends_the_callback(tmp_path, use):  # noqa: F811
    source = """
        import keras
        from my_project import advance, shared

        class Mine(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                advance()
                print(shared["phases"])
        """
    plugins, shared = use(source), {"phases": [0]}
    variables = {"shared": shared, "advance": lambda: shared["phases"].append(1)}
    plugins["mine"]["sandbox"]["variables"] = variables
    with pytest.raises(callbox.PluginError, match="the script has changed `shared`"):
        train(tmp_path / "run", plugins)


def test_all_the_globals_at_once_are_refused():
    with pytest.raises(callbox.ConfigError, match="one by one"):
        Answers(None, None).hand_over({"a": {"use": "a.py", "sandbox": {"variables": globals()}}})


def load(source, **given):
    return native.load("train.py", source, None, given=given)


@pytest.mark.parametrize("place", [str, in_main])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("X = keras.Sequential()", ""),
        ("from my_project import X", ""),
        ("for n in range(3):\n    X = [n]", "X.append(1)"),
        ("X = []\ndef fill():\n    X.append(1)\nfill()", ""),
    ],
)
def test_a_variable_that_is_handed_over_needs_no_statement(place, before, after):
    source = place(script(before, after=after))
    assert "sandbox.variables" in refusal(source)
    assert load(source, X=[1])


@pytest.mark.parametrize(
    ("hook", "after"),
    [
        ("X.append(epoch)", ""),
        ("global X; X = epoch", ""),
        ("print(X)", "class Net:\n    def step(self):\n        X.append(1)"),
        ("print(X)", "def stop(*_):\n    global X\n    X = [1]\nsignal.signal(1, stop)"),
        ("print(X)", "def note():\n    X.append(1)\nfit(lambda: note())"),
    ],
)
def test_a_variable_that_changes_during_training_is_refused(hook, after):
    with pytest.raises(SettingError, match=r"`X` is changed .* would not see"):
        load(script("X = []", hook, after), X=[])


def test_a_callback_resumes_with_the_scripts_variables(tmp_path, use):  # noqa: F811
    source = """
        import argparse, keras
        from my_project import report

        args = argparse.ArgumentParser().parse_args()

        def main(limit):
            class Mine(keras.callbacks.Callback):
                def __init__(self, job, names, out, patience=args.patience):
                    assert (out / names[1]).name == "one"
                    self.factor = None
                    self.job, self.patience, self.seen, self.kept = job, patience, [], None

                def on_epoch_end(self, epoch, logs=None):
                    self.kept = self.kept or args
                    self.seen.append(logs["val_loss"] * self.job.rate * self.factor)
                    assert self.kept.patience == 2
                    report(epoch)
                    self.model.stop_training = epoch == limit
        """
    reported = []
    plugins = use(source, job=Job(rate=10), factor=2, names={1: "one"}, out=pathlib.Path("out"))
    variables = {"args": argparse.Namespace(patience=2), "report": reported.append, "limit": 3}
    plugins["mine"]["sandbox"]["variables"] = variables
    train(tmp_path / "run", plugins, leave_at=2)
    assert train(tmp_path / "run", plugins).state()["mine"]["seen"] == [18, 10, 12, 14]
    assert reported == [0, 1, 2, 3]
    # A stop stands until the callback or its settings change, and a number is as good as one.
    variables["limit"] = 4
    train(tmp_path / "run", plugins)
    assert reported == [0, 1, 2, 3, 4]


def test_a_notebooks_variable_is_left_out_of_its_script():
    cell = script("X = object()")
    linecache.cache["<cell>"] = len(cell), None, cell.splitlines(True), "<cell>"
    namespace = {"__name__": "cells", "_ih": [cell], "X": object()}
    namespace["keras"] = types.SimpleNamespace(callbacks=types.SimpleNamespace(Callback=object))
    exec(compile(cell.replace(HEAD, "\n"), "<cell>", "exec"), namespace)
    entry = {"use": namespace["Mine"], "sandbox": {"variables": {"X": 1}}}
    file = with_files({"mine": entry})["mine"]["use"].removesuffix(":Mine")
    assert load(pathlib.Path(file).read_text(), X=1)
