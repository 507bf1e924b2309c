"""What is picked out of a script, and what its source is refused for. No sandbox is needed."""

import linecache
import sys
import textwrap

import pytest

from callbox_plugin import native
from callbox_plugin._driver import SettingError
from callbox_plugin.native._scalars import Scalar

HEADS = {
    "keras": "import keras\nclass Mine(keras.callbacks.Callback):\n"
    "    def on_epoch_end(self, epoch, logs=None):\n",
    "lightning": "import pytorch_lightning as pl, torch\nclass Mine(pl.Callback):\n"
    "    def on_train_batch_end(self, trainer, module, outputs, batch, index):\n",
    "transformers": "import transformers\nclass Mine(transformers.TrainerCallback):\n"
    "    def on_save(self, args, state, control, **kwargs):\n",
    "xgboost": "import xgboost\nclass Mine(xgboost.callback.TrainingCallback):\n"
    "    def after_iteration(self, model, epoch, evals_log):\n",
    "lightgbm": "import lightgbm\nclass Mine:\n    def __call__(self, env: 'CallbackEnv'):\n",
}


def load(source, name=None):
    source = textwrap.dedent(source)
    linecache.cache["train.py"] = len(source), None, source.splitlines(True), "train.py"
    return native.load("train.py", source, name, given={})


def with_hook(framework, body, rest=""):
    """A script whose hook begins at line 4."""
    return HEADS[framework] + textwrap.indent(body, " " * 8) + "\n" + rest


def refusal(source, name=None):
    with pytest.raises(SettingError) as caught:
        load(source, name)
    return str(caught.value)


def executed():
    return {name for name in vars(sys.modules["plugin"]) if not name.startswith("__")}


def test_only_what_the_callback_needs_is_executed():
    load(
        """
        import os, torch, a_package_that_is_missing
        from math import *
        try:
            from tensorflow.keras.callbacks import Callback, EarlyStopping
        except ImportError:
            from keras.callbacks import Callback
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from my_project import Config

        SCALE: float = 2.0
        NAMES = ["loss"]
        NAMES.append("val_loss")
        UNUSED = 1 / 0

        def scaled(value):
            return sqrt(value) * SCALE

        class Base(Callback):
            size = len(NAMES)

        from keras.callbacks import Callback

        def main():
            limit = 3
            class Mine(Base):
                def __init__(self, config: Config = None):
                    self.values = [scaled(torch) for torch in range(limit)]
            raise SystemExit("it trains")

        main()
        """
    )
    assert executed() == {"Base", "Callback", "Mine", "NAMES", "SCALE", "limit", "scaled", "sqrt"}
    mine = sys.modules["plugin"].Mine()
    assert (mine.size, mine.values[:2]) == (2, [0, 2])


def test_the_folders_that_it_names_are_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rest = """import os
OUT = "out"
if not os.path.exists(OUT):
    os.mkdir(OUT)
os.makedirs("logs")
os.makedirs("data")
"""
    load(with_hook("keras", "open(os.path.join(OUT, 'a'), 'w'), open('logs/b', 'w')", rest))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["logs", "out"]


def test_the_choice_of_a_callback():
    two = with_hook(
        "keras", "print(1)", "class Other(keras.callbacks.Callback): pass\nclass C: pass"
    )
    assert 'has the callbacks Mine, Other; name one, as in "train.py:Mine"' in refusal(two)
    assert "does not define `mine`; its callbacks are Mine, Other" in refusal(two, "mine")
    assert "`C` is neither" in refusal(two, "C")
    load(two, "Other")
    assert executed() == {"keras", "Other"}
    assert load("print('no callback here')") is None


@pytest.mark.parametrize(
    ("framework", "body", "grants"),
    [
        ("keras", "print(logs.get('loss'), self.params)", ""),
        ("keras", "logs = logs or {}\nlogs['a'] = 1", "metrics"),
        ("keras", "m = self.model\nm.stop_training = True\nm.save('a.keras')", "models stop"),
        ("keras", "self.model.set_weights(self.model.get_weights())", "data weights"),
        ("keras", "keras.backend.set_value(self.model.optimizer.lr, 0.1)", "hyperparameters"),
        ("lightning", "print(sum(p.numel() for p in module.parameters()))", "data"),
        ("lightning", "for _, p in module.named_parameters(): p.requires_grad = False", "weights"),
        ("lightning", "print(module.hparams.rate)", "hyperparameters"),
        ("lightning", "module.log('a', 1), open('a', mode='a')", "files metrics"),
        ("transformers", "kwargs.get('model').save_pretrained('checkpoint-1')", "models"),
        ("xgboost", "return epoch > 3", "stop"),
        ("xgboost", "return False", ""),
        ("lightgbm", "raise lightgbm.callback.EarlyStopException(0, [])", "stop"),
    ],
)
def test_the_grants_that_the_source_shows(framework, body, grants):
    assert load(with_hook(framework, body))._source.found.needed_grants() == grants.split()


@pytest.mark.parametrize(
    ("framework", "body", "what", "instead"),
    [
        ("keras", "keras.ops.fft(1)", "`keras.ops.fft`", "NumPy"),
        ("keras", "import seaborn", "`seaborn`", "matplotlib.pyplot"),
        ("keras", "from my_project import score", "`my_project`", "sandbox.packages"),
        ("keras", "import os; os.environ.get('RATE')", "`os.environ.get`", "argument"),
        ("xgboost", "model.set_attr(best_score=1)", "`model.set_attr`", "model.best_score"),
        ("lightgbm", "env.model.predict(1)", "`env.model.predict`", "self.model.predict"),
    ],
)
def test_what_is_not_offered_gets_its_line_and_the_portable_way(framework, body, what, instead):
    message, shown, _ = refusal(with_hook(framework, body)).splitlines()
    assert message.startswith(f"train.py, line 4: {what}") and shown.strip() == body
    assert instead in message.partition("is not offered in the sandbox; ")[2]


@pytest.mark.parametrize(
    ("framework", "body", "what", "instead"),
    [
        ("lightning", "x, y = batch", "`batch`", "self.model.validation"),
        ("lightning", "trainer.logger.log_metrics({})", "`trainer.logger`", "pl_module.log"),
        ("lightning", "[p.grad for p in module.parameters()]", "`parameter.grad`", "gradient_"),
        ("lightning", "trainer.callback_metrics['a'] = 1", "changing `trainer.", "pl_module.log"),
        ("lightning", "trainer.optimizers[0].param_groups[0]['lr'] = 1", "changing `p", "hyperp"),
        ("transformers", "control.should_evaluate = True", "setting `control.", "eval_steps"),
        ("transformers", "args.learning_rate = 1", "setting `args.learning_rate`", "setting"),
        ("transformers", "[b for b in kwargs['eval_dataloader']]", "`eval_dataloader`", "predict"),
        ("transformers", "open('checkpoint-1/a', 'w')", "the folder of the Trainer's", "there"),
    ],
)
def test_what_needs_the_real_object_is_refused_only_elsewhere(framework, body, what, instead):
    ((line, text), *_) = load(with_hook(framework, body))._source.found.problems_elsewhere
    assert line == 4 and text.startswith(f"under another framework, {what}") and instead in text


def test_an_argument_is_followed_into_a_helper_and_an_attribute():
    rest = """    def keep(self, it):
        self.kept = it
    def on_train_start(self, *_):
        self.kept.datamodule
"""
    found = load(with_hook("lightning", "self.keep(trainer)", rest))._source.found
    assert found.real_uses == {(8, "trainer", "datamodule", False)}


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ("", "line 4: `X` is not defined in this file"),
        ("X = 1\nX = 2", "line 4: `X` is given values at lines 5 and 6"),
        ("for X in range(3): pass", "line 4: `X` gets its value as the script runs, at line 5"),
        ("X = []\ndef f(): X.append(1)", "line 4: `X` is changed at line 6"),
        ("X = 0\ndef f():\n    global X\n    X = 1", "line 4: `X` is changed at line 8"),
        ("import argparse\nX = argparse.ArgumentParser().parse_args()", "line 6: `argparse.Arg"),
        ("import random\nX = random.random()", "line 6: the script's random state"),
        ("X = open('data.txt').read()", "line 5: in the sandbox this raises FileNotFoundError"),
        ("X = keras.Sequential()", "line 5: `keras.Sequential` is not offered"),
    ],
)
def test_a_value_that_only_the_script_has_is_never_guessed(rest, problem):
    assert problem in refusal(with_hook("keras", "print(X)", rest))


@pytest.mark.parametrize(
    ("framework", "hook", "instead"),
    [
        ("keras", "on_epoch_ends", "Keras has `on_epoch_end`"),
        ("lightning", "on_save_checkpoint", "keep the state in attributes"),
        ("lightning", "on_epoch_end", "Lightning has `on_test_epoch_end` or `on_train_epoch_end`"),
    ],
)
def test_a_hook_that_never_comes_is_refused_unless_it_is_empty(framework, hook, instead):
    source = with_hook(framework, "print(1)", f"    def {hook}(self, *_):\n        ")
    assert f"line 5: `{hook}` never comes; {instead}" in refusal(source + "print(2)")
    assert load(source + "pass")


def test_a_base_class_that_cannot_run_in_the_sandbox_is_refused():
    message = refusal("from keras.callbacks import TensorBoard\nclass Mine(TensorBoard): pass")
    assert "line 2: `keras.callbacks.TensorBoard` is not offered" in message
    assert "callbox plugins" in message


def test_a_number_prints_and_computes_as_a_tensor_does():
    import torch

    for number in (0.0, 3.0, -0.25, 0.123456, 1e-5, 12345.678, 3e9, float("inf"), float("nan")):
        real = torch.tensor(number)
        ours = Scalar(real.item())
        for use in (repr, "{}".format, "{:.3f}".format, lambda x: repr((1 - x / 3 * 0.1).item())):
            assert use(ours) == use(real)
