"""Training in a notebook, and plugins that its cells define."""

import json
from textwrap import dedent

import pytest

import callbox
from jupyter_kernel import CellError, Kernel
from toy import ROOT, tree

pytestmark = pytest.mark.needs("server")
NOTEBOOK = json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]
CELLS = {each["id"]: "".join(each["source"]) for each in NOTEBOOK if each["cell_type"] == "code"}
WEIGHTS = "import hashlib; hashlib.sha256(repr([w.tolist() for w in model.parameters()]).encode())"
PAUSE = """
import time
from torch.optim.optimizer import register_optimizer_step_pre_hook

def pause(*_):
    if run.step == {step}:
        print("pausing", flush=True)
        for _ in range(3000):
            time.sleep(0.1)

hook = register_optimizer_step_pre_hook(pause)
"""
"""Has training wait inside a step, so that it cannot end before the interrupt has come."""


@pytest.mark.needs("torch")
def test_the_example_is_interrupted_and_run_again(tmp_path):
    def set_up(kernel, name):
        cells = [CELLS[each] for each in ("parameters", "data", "model", "plugin")]
        kernel.run(cells[0], f"RUN, EPOCHS, WIDTH = {name!r}, 20, 32", *cells[1:])

    def interrupt(kernel, step):
        kernel.run(PAUSE.format(step=step))
        with pytest.raises(CellError, match="KeyboardInterrupt"):
            kernel.run(CELLS["training"], interrupt_at="pausing")
        kernel.run("hook.remove()")

    def finish(kernel):
        output = kernel.run(CELLS["training"])
        return output, (kernel.run(CELLS["result"]), kernel.run(f"{WEIGHTS}.hexdigest()"))

    with Kernel(tmp_path) as kernel:
        set_up(kernel, "straight")
        _, expected = finish(kernel)
        set_up(kernel, "interrupted")
        interrupt(kernel, 100)
        interrupt(kernel, 400)
        output, result = finish(kernel)
        assert "resumed" in output and "warning" not in output and result == expected
        output, result = finish(kernel)
        assert "nothing is left to train" in output and result == expected
        set_up(kernel, "restarted")
        interrupt(kernel, 400)
    with Kernel(tmp_path) as kernel:
        set_up(kernel, "restarted")
        output, result = finish(kernel)
        assert "resumed" in output and "warning" not in output and result == expected

    assert callbox.read(tmp_path / "straight").state()["milestones"]["reached"]["80%"] < 9
    for name in "interrupted", "restarted":
        assert tree(tmp_path / name) == tree(tmp_path / "straight")


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def cells(shared_kernel, dir):
    """Runs cells in an empty namespace, in which `train` gives a plugin's `seen`."""
    start = f"""
    import callbox
    from callbox_plugin import Plugin

    def train(use, each_epoch=int):
        plugins = {{"mine": {{"use": use}}, "backup": {{"use": "backup"}}}}
        with callbox.Run({str(dir)!r}, plugins) as run:
            for _ in run.epochs(3):
                each_epoch()
        print(run.epoch, run.state()["mine"]["seen"])
    """
    shared_kernel.run("%reset -f", dedent(start))
    return lambda *cells: shared_kernel.run(*map(dedent, cells)).strip().rpartition("\n")[2]


def sees(expression, name="Mine"):
    return f"""
    class {name}(Plugin):
        def on_epoch_end(self, epoch, logs):
            self.seen = {expression}
    """


def test_a_run_that_an_earlier_cell_left_open_is_closed_and_resumed(cells, dir):
    cell = f"""
    run = callbox.Run({str(dir)!r}, {{"backup": {{"use": "backup"}}}})
    for epoch in run.epochs(5):
        assert epoch < 2 or run.resumed_from
    print(run.resumed_from, run.epoch)
    """
    with pytest.raises(CellError, match="AssertionError"):
        cells(cell)
    assert cells(cell) == "(2, 0) 5"


def test_a_class_takes_along_what_its_names_mean_now(cells):
    helpers = """
    %xmode Plain
    import functools, os.path, socket as unused
    from dataclasses import dataclass
    from statistics import *
    from math import floor as rounded

    @dataclass
    class Pair:
        left: int = 1

    @functools.cache
    def twice(x):
        return 2 * x

    def add(x):
        return x + SCALE

    alias = twice
    """
    values = "SCALE, TABLE = len('seven'), {'a': [-1.5, float('inf'), {2}, (None,)]}"
    uses = "[Pair().left, alias(2), add(1), rounded(1.5), mean([2, 4]), os.path.basename('a/b')]"
    plugin = sees(f"str([*{uses}, TABLE])")
    cells(helpers, "SCALE = 1", plugin, values, "from math import ceil as rounded")
    with pytest.raises(CellError):
        cells("1 / 0; SCALE = 9")
    assert cells("train(Mine)") == "3 [1, 4, 6, 2, 3, 'b', {'a': [-1.5, inf, {2}, (None,)]}]"


def test_the_class_that_is_given_runs_and_not_a_later_one_of_its_name(cells):
    assert cells(sees(1), "First = Mine", sees(2), "train(First)") == "3 1"


def test_a_class_may_have_no_methods_or_be_inside_a_function(cells):
    cells(sees("self.size", "Base"), "class Small(Base): size = 1", "class Small(Base): size = 2")
    maker = "def make():\n    class Mine(Small):\n        def unused(self): pass\n    return Mine"
    assert cells(maker, "train(make())") == "3 2"


def test_a_stop_stands_until_the_class_or_a_value_of_its_changes(cells):
    plugin = sees("epoch; epoch >= LAST and self.stop('enough')")
    assert cells("LAST = 0", plugin, "train(Mine)") == "1 0"
    assert cells("other = 1", f"    # A comment\n{plugin}", "train(Mine)") == "1 0"
    assert cells("LAST = 1; train(Mine)") == "2 1"


@pytest.mark.parametrize(
    ("before", "expression", "training", "message"),
    [
        ("x = object()", "x", "", "the notebook's `x`, and a.* object is not copied.*`__init__`"),
        ("hf_token = 'abcdefgh12'", "hf_token", "", "`hf_token` holds a secret"),
        ("f = lambda: 1", "f()", "", "`f`, and a function is not copied"),
        ("", "nothing", "", "`nothing` is not defined"),
        ("x = 0", "x", "for x in 1, 2: train(Mine)", "`x` gets its value as the script runs"),
        ("x = []", "len(x)", "train(Mine, lambda: x.append(1))", "`x` is changed"),
        ("x = 0\ndef step():\n  global x\n  x += 1", "x", "train(Mine, step)", "`x` is changed"),
        ("x = []", "x.append(1)", "", "`x`.*in an attribute"),
        ("%%time\ndef f(): pass", "f()", "", "source of `f` is in none of the notebook's cells"),
    ],
)
def test_what_would_differ_in_the_sandbox_is_refused(cells, before, expression, training, message):
    with pytest.raises(CellError, match=f"(?s)ConfigError: plugin `mine`.*{message}"):
        cells(before or "pass", sees(expression), training or "train(Mine)")
