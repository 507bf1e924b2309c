"""A callback has the values that it has in its script, or is refused. No sandbox is needed."""

import sys

import numpy
import pytest

from test_native_source import load, refusal

HEAD = "import keras, os, random, time, numpy as np\n"


def script(before="", hook="print(X)", after="", init="pass", arguments=""):
    """The script's own lines begin at line 2."""
    return f"""{HEAD}{before}
class Mine(keras.callbacks.Callback):
    def __init__(self, {arguments}):
        {init}
    def on_epoch_end(self, epoch, logs=None):
        {hook}
{after}
"""


def in_main(source):
    body = source.removeprefix(HEAD).replace("\n", "\n    ")
    return f"{HEAD}def main(fit):\n    {body}"


def problems_with(source, **settings):
    return "\n".join(text for _, text in load(source)._source.check_settings(settings, print))


@pytest.mark.parametrize("place", [str, in_main])
@pytest.mark.parametrize(
    ("before", "after", "value"),
    [
        ("X = {'a': 20}\nX.update(a=5)", "", {"a": 5}),
        ("X = {'a': [2, 1]}\nX['a'].sort()", "fit(X)", {"a": [1, 2]}),
        ("X = [1]", "X.append(2)\nfit()", [1, 2]),
        ("X = 0.1", "rate = X\nrate *= 2", 0.1),
        ("X = {'a': 1}", "def show(it):\n    print(it['a'], it.get('b'))\nshow(X)", {"a": 1}),
        ("X = [3, 1]", "copy = X[:]\ncopy.sort()", [3, 1]),
        ("X = [1]", "def other(X):\n    X.append(2)", [1]),
    ],
)
def test_a_value_is_carried_over_whole(place, before, after, value):
    load(place(script(before, after=after)))
    assert value == sys.modules["plugin"].X


@pytest.mark.parametrize("place", [str, in_main])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("X = [1]", "fit()\nX.append(2)\nfit()"),
        ("X = [1]", "for n in range(3):\n    X.append(n)"),
        ("X = [1]", "other = X\nother += [2]"),
        ("X = {'a': [1]}", "for part in X.values():\n    part.clear()"),
        ("X = {'a': 1}", "def tune(it):\n    it['a'] = 2\ntune(X)"),
        ("X = {'a': 1}", "def get():\n    return X\nget().clear()"),
        ("X = {}", "fit(evals_result=X)"),
        ("X = np.arange(4)", "if fit:\n    np.random.shuffle(X)"),
        ("X = np.zeros((2, 2))", "row = X[0]\nrow[0] = 1"),
        ("X = np.random.default_rng(0)", "data = X.normal(size=3)"),
        ("class C:\n    def go(self):\n        self.n = 1\nX = C()", "X.go()"),
    ],
)
def test_a_change_by_the_script_that_cannot_be_repeated_is_refused(place, before, after):
    message = refusal(place(script(before, after=after)))
    assert "changed at line" in message and "which the sandbox would not see" in message


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (script("X = None", "global X; X = epoch"), "line 7: `X` is changed here"),
        (script("X = []", "X.append(epoch)"), "line 7: `X` is changed here"),
        (script("X = []", "self.x.append(1)", init="self.x = X"), "line 7: `X` is changed here"),
        (in_main(script("X = []", "X.append(1)", "return X")), "line 8: `X` is changed here"),
        (in_main(script("X = []", "X.append(1)", "print(X)")), "line 8: `X` is changed here"),
        (in_main(script("X = 0", "nonlocal X; X += 1")), "line 8: `X` is changed here"),
        (script("", "Mine.n = 1", "fit()\nprint(Mine.n)"), "line 7: `Mine.n` is changed here"),
        (script("", "print(self.n)", "fit()\nMine.n = 2"), "line 9: `Mine.n` is changed here"),
        (script("X = time.time()"), "line 2: the script's start time"),
        (script("def f(): return os.listdir()\nX = f()"), "line 2: the script's files"),
        (script("X = np.random.default_rng()"), "line 2: the script's random state"),
        (script("if os.sep:\n    def X(): pass\nelse:\n    def X(): pass"), "gets its value as"),
        (
            f"{HEAD}X = 1\ndef f(): return X\n" + in_main(script("X = 2", "print(X, f())")),
            "line 3: `X` is both a global and a local",
        ),
    ],
)
def test_what_would_differ_is_refused_with_its_line(source, problem):
    message = refusal(source)
    assert problem in message and message.endswith("where callbox resumes it exactly.")


def test_a_variable_that_only_the_callback_can_reach_is_its_own():
    assert load(in_main(script("X = []", "X.append(epoch)")))
    assert load(script("X = np.random.default_rng(0)", "print(X.normal())"))


def test_a_class_is_found_in_a_method_and_never_guessed_among_two():
    method = in_main(script("X = 3")).removeprefix(HEAD).replace("\n", "\n    ")
    load(f"{HEAD}class Job:\n    {method}", "Mine")
    assert sys.modules["plugin"].X == 3
    twice = script("X = 1") + in_main(script("X = 2"))
    assert "defines `Mine` at lines 3 and 12; rename" in refusal(twice, "Mine")


@pytest.mark.parametrize(
    ("init", "hook", "value", "is_refused"),
    [
        ("self.it = given", "self.it.append(1)", [], True),
        ("self.n, self.it = 0, given or []", "self.it += [1]", [1], True),
        ("self.it = given", "self.it['a'][0] = 1", {"a": [0]}, True),
        ("self.it = given", "self.it[epoch] = 1", numpy.zeros(3), True),
        ("self.it = list(given)", "self.it.append(1)", [], False),
        ("given = sorted(given)\n        self.it = given", "self.it.pop()", [1], False),
        ("self.it = given", "self.it += 1", 0, False),
    ],
)
def test_a_setting_that_the_callback_changes_is_refused(init, hook, value, is_refused):
    found = problems_with(script("", hook, "", init, "given"), given=value)
    assert found.startswith("the setting `given` is changed here") == is_refused


@pytest.mark.parametrize(
    ("hook", "given", "is_refused"),
    [
        ("open(os.path.join(self.it, 'a'), 'w')", "/results", True),
        ("self.model.save(f'{self.it}/{epoch}.keras')", "../models", True),
        ("open(self.it.format(epoch))", "s3://bucket/{}", True),
        ("open('/tmp/log.txt', 'a')", "", True),
        ("open(self.it + '/log.txt', 'a')", "out/../logs", False),
        ("open('/'.join([self.it, 'a']), 'a')", "out", False),
        ("print(self.it, '/', epoch)", "/results", False),
    ],
)
def test_a_path_that_will_fail_is_reported_before_training(hook, given, is_refused):
    source = script("", hook, "", "self.it = given", "given='/default'")
    assert ("the sandbox cannot reach" in problems_with(source, given=given)) == is_refused


@pytest.mark.parametrize(
    ("hook", "is_path"),
    [("self.it / 'a'", True), ("self.it.parent", True), ("self.it.replace('a', 'b')", False)],
)
def test_a_text_that_is_used_as_a_path_object_becomes_one(hook, is_path):
    assert (
        load(script("", hook, "", "self.it = given", "given"))._source.is_path("given") == is_path
    )


def test_a_receiver_need_not_be_called_self():
    source = script(hook="self.seen.append(epoch)", init="self.seen = seen", arguments="seen")
    assert "the setting `seen`" in problems_with(source.replace("self", "this"), seen=[])
