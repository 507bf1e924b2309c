"""A framework's callback as a plugin, under a loop that is not that framework."""

import json
import subprocess
import textwrap

import pytest

import callbox
from test_docs import follow
from toy import CALLBOX, cli

BACKUP = {"backup": {"use": "backup"}}
LOSSES = [0.9, 0.5, 0.6, 0.7, 0.8, 0.9]


@pytest.fixture
def use(tmp_path):
    def write(source, name="", grant=(), **settings):
        path = tmp_path / "train.py"
        path.write_text(textwrap.dedent(source))
        entry = {"use": f"{path}{name and ':'}{name}", "sandbox": {"grant": list(grant)}}
        return {"mine": {**entry, **settings}, **BACKUP}

    return write


def train(dir, plugins, leave_at=None):
    """Returns the run, which is left unfinished before the epoch `leave_at`."""
    run = callbox.Run(dir, plugins)
    for epoch in run.epochs(len(LOSSES)):
        if epoch == leave_at:
            run.abandon()
            return run
        for _ in run.batches(range(2)):
            run.iteration_end({"loss": 1.0})
        run.epoch_end({"val_loss": LOSSES[epoch]})
    run.train_end()
    return run


STOPPERS = """
    import lightgbm, lightning, torch, transformers, xgboost

    class ForLightning(lightning.Callback):
        seen = []

        def on_validation_end(self, trainer, pl_module):
            self.seen.append(trainer.callback_metrics["val_loss"].item())
            trainer.should_stop = min(self.seen) not in self.seen[-2:]

    class ForTransformers(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, **kwargs):
            self.seen = [each["val_loss"] for each in state.log_history]
            control.should_training_stop = min(self.seen) not in self.seen[-2:]

    class ForXGBoost(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            self.seen = evals_log["val"]["loss"]
            return min(self.seen) not in self.seen[-2:]

    def for_lightgbm():
        seen = []

        def callback(env):
            seen.append(env.evaluation_result_list[0][2])
            if min(seen) not in seen[-2:]:
                raise lightgbm.callback.EarlyStopException(1, [])

        return callback

    torch.nn.Linear(1, 1)
    raise SystemExit("the script trains here")
"""


@pytest.mark.parametrize("name", ["ForLightning", "ForTransformers", "ForXGBoost", "for_lightgbm"])
def test_a_stopper_stops_another_trainer_and_resumes(dir, use, name):
    plugins = use(STOPPERS, name)
    train(dir, plugins, leave_at=2)
    run = train(dir, plugins)
    assert (run.resumed_from, run.epoch) == ((2, 4), 4)
    assert run.state()["mine"]["seen"] == LOSSES[:4]


def test_what_a_hook_is_given_can_be_kept_across_a_resume(dir, use, caplog):
    source = """
        import transformers

        class Mine(transformers.TrainerCallback):
            rows = []

            def on_log(self, args, state, control, logs, **kwargs):
                self.rows.append((logs, state))

            def on_train_end(self, args, state, control, **kwargs):
                self.seen = [logs["val_loss"] for logs, kept in self.rows if kept.global_step]
    """
    train(dir, use(source), leave_at=2)
    assert train(dir, use(source)).state()["mine"]["seen"] == LOSSES
    assert "will not restore" not in caplog.text


def test_settings_are_the_constructors_arguments(dir, use):
    source = """
        from dataclasses import dataclass
        from pathlib import Path
        from tensorflow import keras

        @dataclass
        class Mine(keras.callbacks.Callback):
            report: object
            names: tuple = ()
            file: Path = Path("a.txt")
            limit: int = 1

            def on_train_end(self, logs=None):
                self.report(repr(self.names), self.file.suffix, self.limit)
    """
    calls = []
    settings = {"names": ["a"], "file": "b.csv", "limit": 0.5}
    train(dir, use(source, report=lambda *values: calls.append(values), **settings))
    assert calls == [("('a',)", ".csv", 0.5)]
    with pytest.raises(callbox.ConfigError, match=r"`limits`.*`limit`"):
        train(dir, use(source, report=print, limits=1))


def test_what_only_shows_at_run_time_is_refused_there_and_cannot_be_hidden(dir, use):
    source = """
        import keras

        class Mine(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                try:
                    getattr(self.model, "layers", None)
                except Exception:
                    pass
    """
    with pytest.raises(callbox.PluginError, match=r"line 7: .*`model.layers` is not offered"):
        train(dir, use(source))


def test_what_only_its_own_framework_has_is_refused_before_training(dir, use):
    source = """
        import transformers

        class Mine(transformers.TrainerCallback):
            def on_substep_end(self, args, state, control, **kwargs):
                print(state.total_flos)
    """
    run = callbox.Run(dir, use(source))
    with pytest.raises(callbox.PluginError) as caught:
        run.train_begin()
    assert "line 5: `on_substep_end` comes only under Transformers" in str(caught.value)
    assert "line 6: under another framework, `state.total_flos`" in str(caught.value)


def test_a_hook_with_the_wrong_parameters_and_a_missing_grant_are_refused_at_once(dir, use):
    source = """
        import keras

        class Short(keras.callbacks.Callback):
            def on_epoch_end(self, epoch):
                print(epoch)

        class Saver(keras.callbacks.Callback):
            def on_train_end(self, logs=None):
                self.model.save("a.keras")
    """
    with pytest.raises(callbox.Error, match=r"line 5: `on_epoch_end` is called with \(epoch, logs"):
        callbox.Run(dir, use(source, "Short"))
    with pytest.raises(callbox.Error, match=r"add .models. to `sandbox\.grant`"):
        callbox.Run(dir, use(source, "Saver"))


def test_a_metric_of_another_framework_gets_a_warning(dir, use, caplog):
    source = """
        import keras

        class Mine(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                self.model.stop_training = logs.get("val_accuracy", 0) > 0.9
    """
    train(dir, use(source))
    warning = "it reads 'val_accuracy', but this trainer's metrics are val_loss"
    assert caplog.text.count(warning) == 1


def test_inspect_says_whether_a_callback_can_run(tmp_path, use):
    use(STOPPERS + "    class Bad(ForLightning):\n        weights = torch.load('a.pt')\n")
    described = json.loads(cli("inspect", "train.py:ForXGBoost", "--json", cwd=tmp_path))
    assert "for XGBoost that can run as it is, with after_iteration" in described["about"]
    assert described["grants"] == ["stop"]
    command = [CALLBOX, "inspect", "train.py:Bad"]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode and "line 34: `torch.load` is not offered" in refused.stderr


@pytest.mark.slow
def test_the_page_word_for_word(tmp_path):
    follow("guides/sandbox-a-callback.md", tmp_path)
