"""The rules of `callbox.adapter`, without a framework."""

import contextlib
import pickle
import sys
import types

import pytest

import callbox
from callbox.adapter import Adapter, Fit, Framework
from toy import Killed, Toy, train

BACKUP = {"backup": {"use": "backup"}}


class Loop:
    def step(self):
        return "own"

    def fail(self):
        raise Killed


class ToyAdapter(Adapter):
    framework = Framework("toy_framework", "1.0", "1.9")

    def fit(self, losses):
        with self.open_attempt(Toy()) as attempt:
            attempt.plan(len(losses))
            attempt.begin()
            while not attempt.is_over:
                attempt.epoch_end({"val_loss": losses[attempt.epoch]})
        return attempt


def toy_with(*names, **members):
    return type("Mine", (Toy,), dict.fromkeys(names, lambda *_: None) | members)()


@pytest.mark.parametrize(
    ("has", "lacks"),
    [
        ("snapshot", "restore"),
        ("snapshot_mark", "restore"),
        ("restore", "snapshot"),
        ("save_local", "load_local"),
        ("load_local", "save_local"),
        ("write_held", "read_held"),
        ("read_held", "write_held"),
        ("save_part", "saves_in_parts"),
    ],
)
def test_half_a_group_is_refused_before_the_folder_is_made(dir, has, lacks):
    with pytest.raises(callbox.ConfigError, match=f"a Mine, has `{has}`, so it needs `{lacks}`"):
        callbox.Run(dir, BACKUP, toy_with(has))
    assert not dir.exists()


def test_methods_are_looked_up_when_the_run_opens(dir):
    trainer = Toy()
    with callbox.Run(dir, BACKUP, trainer) as run:
        trainer.save = None
        run.epoch_end()
    assert "save" in trainer.calls


def test_a_fault_inside_a_property_is_not_taken_for_a_missing_method(dir):
    with pytest.raises(AttributeError, match="misspelt"):
        callbox.Run(dir, BACKUP, toy_with(export=property(lambda self: self.misspelt)))


def test_a_fault_in_why_unsavable_is_not_taken_for_a_yes(dir):
    with pytest.raises(ZeroDivisionError):
        callbox.Run(dir, BACKUP, toy_with(why_unsavable=lambda _: 1 / 0))


@pytest.mark.parametrize(
    ("key", "error"), [("learning_rate", callbox.PluginError), ("lr", callbox.TrainerError)]
)
def test_a_key_error_means_no_such_value_only_for_the_name_that_was_asked(dir, key, error):
    plugins = {"plateau": {"use": "plateau", "patience": 1}}
    with pytest.raises(error) as raised:
        train(dir, plugins, [1, 2, 3], trainer=toy_with(get=lambda *_: {}[key]))
    assert isinstance(raised.value.__cause__, KeyError) == (key == "lr")


def test_a_description_cannot_be_changed():
    fit = Fit(hyperparameters={"depth": 3})
    with pytest.raises(AttributeError):
        fit.extent = 5
    with pytest.raises(TypeError):
        fit.hyperparameters["depth"] = 4


def test_a_description_tells_one_fit_from_another(dir):
    def described(data):
        return toy_with(describe_fit=lambda _: Fit(details={"training data": data}))

    train(dir, BACKUP, [1], trainer=described("first"))
    with pytest.raises(callbox.ResumeError, match="training data"):
        train(dir, BACKUP, [1], trainer=described("second"))


def test_a_trainer_s_context_is_around_its_load_and_lasts_until_the_run_closes(dir):
    @contextlib.contextmanager
    def during_run(self, start):
        self.calls.append(start.checkpoint.name)
        yield
        self.calls.append("closed")

    train(dir, BACKUP, [1, 1], die_in=1)
    _, trainer = train(dir, BACKUP, [1, 1], trainer=toy_with(during_run=during_run))
    assert trainer.calls == ["trainer", "load", "save", "closed"]


@pytest.mark.parametrize("end", ["train_end", "abandon"])
def test_two_attempts_take_out_their_patches_in_any_order(tmp_path, end):
    loop = Loop()
    first, second = (ToyAdapter(tmp_path / name, {}).open_attempt(Toy()) for name in "ab")
    first.patch(loop, "step", lambda step: f"first {step()}")
    second.patch(loop, "step", lambda step: f"second {step()}")
    assert loop.step() == "second first own"
    getattr(first, end)()
    assert loop.step() == "second own"
    getattr(second, end)()
    assert vars(loop) == {}


def test_only_the_outermost_guard_closes_the_attempt(dir):
    def catch():
        with contextlib.suppress(Killed):
            loop.fail()

    loop, attempt = Loop(), ToyAdapter(dir, BACKUP).open_attempt(Toy())
    attempt.patch(loop, "fail", attempt.guard)
    attempt.guard(catch)
    assert callbox.read(dir).condition == "running"
    with pytest.raises(Killed):
        loop.fail()
    assert attempt.closed and vars(loop) == {}
    assert callbox.read(dir).condition == "interrupted"


def test_an_attempt_knows_its_end_and_its_best_round(dir):
    attempt = ToyAdapter(dir, {"stop": {"use": "early-stop", "patience": 2}}).fit([3, 1, 2, 2, 0])
    assert attempt.is_over and attempt.should_stop and attempt.epoch == 4
    assert (attempt.best.epoch, attempt.best.value) == (1, 1)


@pytest.mark.parametrize("names", ["az", "za"])
def test_the_first_plugin_in_the_config_has_the_best_round(dir, names):
    modes = zip(names, ["max", "min"], strict=True)
    plugins = {name: {"use": "best-model", "mode": mode} for name, mode in modes}
    assert ToyAdapter(dir, plugins).fit([2, 3, 1]).best.epoch == 1


def test_a_copy_of_a_finished_callback_does_not_hand_back_the_old_model(dir):
    adapter = ToyAdapter(dir, BACKUP)
    adapter.fit([1])
    with pytest.raises(callbox.ResumeError, match="already trained"):
        pickle.loads(pickle.dumps(adapter)).fit([1])


@pytest.mark.parametrize(
    ("version", "warnings"), [("1.9.7", 0), ("1.2", 0), ("1.10.0", 1), ("2.0.0rc1+cpu", 1)]
)
def test_a_newer_framework_gets_one_warning(tmp_path, monkeypatch, caplog, version, warnings):
    monkeypatch.setitem(sys.modules, "toy_framework", types.SimpleNamespace(__version__=version))
    for name in "ab":
        ToyAdapter(tmp_path / name, {}).fit([1])
    assert caplog.text.count(f"toy_framework {version} is newer") == warnings


def test_a_missing_hook_names_the_supported_releases(dir):
    supported = r"lacks `gone`.* supports toy_framework 1\.0 to 1\.9"
    attempt = ToyAdapter(dir, {}).open_attempt(Toy())
    with pytest.raises(callbox.ConfigError, match=supported), attempt:
        attempt.patch(Loop(), "gone", print)
