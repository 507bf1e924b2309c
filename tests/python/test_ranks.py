"""Real ranks that are not all alike, and models inside wrappers."""

import json
import signal

import pytest
import torch

import callbox
from toy import cli
from trainers import X, flat
from trainers.launcher import on_gpus, under
from trainers.setups.ranks import layers

BACKUP = {"backup": {"use": "backup", "every": 1, "every_steps": 1}}
MODELS = {"best": {"use": "best-model"}, "export": {"use": "export"}}
ON_TORCH = "torch", "lightning", "transformers"
PREDICTS = """
    from callbox_plugin import AnswerError

    class Predicts(Plugin):
        def on_epoch_end(self, epoch, logs):
            try:
                self.answer = self.model.predict([[1.0] * 10]).tolist()
            except AnswerError as error:
                self.answer = str(error)
    """


def results(train, dir, plugins, setup, ranks=2, **job):
    outcomes = train.ranks(dir, plugins, setup=f"ranks.{setup}", ranks=ranks, **job)
    assert [each.get("error", each["exit"]) for each in outcomes] == [0] * ranks
    return [each["result"] for each in outcomes]


def errors(train, dir, plugins, setup, ranks=2, **job):
    outcomes = train.ranks(dir, plugins, setup=f"ranks.{setup}", ranks=ranks, **job)
    return [each["error"] for each in outcomes]


def kill(train, dir, plugins, setup, tick, ranks=2, **job):
    outcomes = train.ranks(
        dir, plugins, setup=f"ranks.{setup}", ranks=ranks, die_at_tick=tick, **job
    )
    assert outcomes[-1]["exit"] == -signal.SIGKILL, outcomes


@pytest.mark.parametrize(
    ("setup", "variant"),
    [
        pytest.param("pipeline", "", marks=under("torch")),
        pytest.param("pipeline", "alike", marks=under("torch")),
        pytest.param("pipeline_under_lightning", "", marks=under("lightning")),
        pytest.param("pipeline_under_transformers", "", marks=under("transformers")),
        pytest.param("own_buffers", "", marks=under("torch")),
        pytest.param("experts_under_lightning", "", marks=under("lightning")),
        pytest.param("experts_under_transformers", "", marks=under("transformers")),
    ],
)
@on_gpus(2)
def test_each_rank_gets_back_what_is_its_own(train, tmp_path, dir, setup, variant):
    straight = results(train, tmp_path / "straight", BACKUP, setup, variant=variant)
    assert straight[0] != straight[1]
    kill(train, dir, BACKUP, setup, 7, variant=variant)
    assert results(train, dir, BACKUP, setup, variant=variant) == straight
    assert "starting from the beginning" not in train.said and "diverged" not in train.said


def wired(train, setup):
    """The name of a set-up's like under the framework in turn."""
    return setup if train.name == "torch" else f"{setup}_under_{train.name}"


@under(*ON_TORCH)
@on_gpus(2)
def test_a_pipeline_is_refused_on_another_number_of_ranks(train, dir):
    kill(train, dir, BACKUP, wired(train, "pipeline"), 4)
    (error,) = errors(train, dir, BACKUP, wired(train, "pipeline"), ranks=1)
    assert error.startswith("ResumeError") and "2 ranks has weights of its own" in error


@under("torch")
@pytest.mark.parametrize(
    "plugin",
    [
        {"use": "best-model"},
        {"use": "early-stop", "restore_best": True},
        {"use": "export", "every_steps": 1, "id": "step"},
    ],
    ids=lambda plugin: plugin["use"],
)
def test_one_stage_is_never_passed_off_as_the_model(train, dir, plugin):
    for error in errors(train, dir, {"mine": plugin}, "pipeline", variant="alike"):
        assert "the ranks hold different weights (0.bias, " in error
    assert callbox.read(dir).best_model is None


@under("lightning", "transformers")
def test_a_framework_s_stage_is_neither_exported_nor_run_as_the_model(train, dir, script):
    export = {"use": "export", "sandbox": {"on_error": "disable"}}
    plugins = {"mine": script(PREDICTS, ["predict"]), "export": export, **BACKUP}
    results(train, dir, plugins, wired(train, "pipeline"))
    assert "the ranks hold different weights" in callbox.read(dir).state()["mine"]["answer"]
    assert "the ranks hold different weights" in train.said and not callbox.read(dir).exports


@under("torch")
@on_gpus(2)
def test_a_prediction_on_rank_zero_never_waits_for_the_others(train, tmp_path, script):
    plugins = {"mine": script(PREDICTS, ["predict"])}
    straight = results(train, tmp_path / "straight", {}, "wrapped_parts")
    assert results(train, tmp_path / "parts", plugins, "wrapped_parts") == straight
    assert len(callbox.read(tmp_path / "parts").state()["mine"]["answer"][0]) == 10
    results(train, tmp_path / "needy", plugins, "collective_in_forward")
    assert "needs the other ranks" in callbox.read(tmp_path / "needy").state()["mine"]["answer"]


@under("torch")
def test_stages_that_are_sharded_are_refused(train, dir):
    for error in errors(train, dir, BACKUP, "sharded_stages"):
        assert "a pipeline of sharded stages" in error
    assert not callbox.read(dir).checkpoints


@under("torch")
@on_gpus(2)
def test_no_checkpoint_falls_where_fsdp_has_not_synced(train, tmp_path, dir):
    straight = results(train, tmp_path / "straight", {}, "fsdp")
    # The step before this one is inside an optimizer step, and so is the end of the epoch before.
    kill(train, dir, BACKUP, "fsdp", 6)
    checkpoints = json.loads(cli("status", dir, "--json"))["checkpoints"]
    assert [each["position"]["step"] for each in checkpoints] == [3]
    assert results(train, dir, BACKUP, "fsdp") == straight


@under("torch")
@pytest.mark.parametrize("setup", ["wrapped_parts", "compiled_shards"])
@on_gpus(2)
def test_wrapped_and_compiled_parts_are_saved_under_plain_names(train, tmp_path, dir, setup):
    straight, _ = results(train, tmp_path / "straight", {}, setup)
    kill(train, dir, BACKUP | MODELS, setup, 7)
    assert results(train, dir, BACKUP | MODELS, setup)[0] == straight
    for folder in (callbox.read(dir).best_model, callbox.read(dir).exports[-1]):
        plain = layers(seed=1, device="cpu")
        plain.load_state_dict(torch.load(folder / "model.pt", "cpu"))
        assert flat([plain.eval()(torch.tensor(X)).detach()]) == pytest.approx(straight, abs=1e-5)


@under("lightning")
@on_gpus(2)
def test_a_compiled_module_with_adapters_loads_with_load_from_checkpoint(train, dir):
    kill(train, dir, BACKUP | MODELS, "compiled_under_lightning", 7)
    trained, best, exported = results(train, dir, BACKUP | MODELS, "compiled_under_lightning")[0]
    assert trained == best == exported


@under("transformers")
@pytest.mark.parametrize(
    ("variant", "ranks"),
    [
        pytest.param("", 1, marks=on_gpus(1)),
        pytest.param("lora", 1, marks=on_gpus(1)),
        pytest.param("fsdp", 2, marks=on_gpus(2)),
        pytest.param("fsdp lora", 2, marks=[on_gpus(2), pytest.mark.slow]),
    ],
)
def test_a_compiled_model_resumes_and_loads_with_from_pretrained(train, dir, variant, ranks):
    job = {"variant": variant, "ranks": ranks}
    kill(train, dir, BACKUP | MODELS, "compiled_llama", 7, **job)
    trained, best, exported = results(train, dir, BACKUP | MODELS, "compiled_llama", **job)[0]
    assert "not identical" not in train.said and "missing keys" not in train.said
    assert best == exported == pytest.approx(trained, abs=1e-5)


@under("torch")
@on_gpus(2)
def test_the_ranks_wait_for_one_another_as_long_as_the_script_does(train, dir):
    assert results(train, dir, BACKUP, "slow_leader") == [None, None]


@under("torch")
def test_a_side_group_that_cannot_connect_names_the_variable_to_set(train, dir):
    for error in errors(train, dir, BACKUP, "slow_leader", variant="unreachable"):
        assert error.startswith("ConfigError") and "set GLOO_SOCKET_IFNAME" in error
    assert not dir.exists()


@under(*ON_TORCH)
@on_gpus(1)
def test_predictions_have_the_trainer_s_precision(train, dir, script):
    source = """
    class Predicts(Plugin):
        def on_epoch_end(self, epoch, logs):
            self.seen = self.model.validation()[0].tolist()
    """
    plugins = {"mine": script(source, ["predict", "samples"])}
    (seen,) = results(train, dir, plugins, wired(train, "mixed_precision"), ranks=1)
    assert torch.tensor(seen).bfloat16().tolist() == seen
    assert callbox.read(dir).state()["mine"]["seen"] == seen


def test_example_inputs_go_to_the_model_s_device(tmp_path):
    model = torch.nn.Linear(10, 1, device="meta")
    callbox.torch.State(model, example_inputs=(torch.ones(2, 10),)).export(tmp_path)
    assert (tmp_path / "model.pt2").exists()


@under("torch")
def test_slow_steps_are_saved_within_the_grace_of_a_signal(train, dir):
    job = {"setup": "ranks.slow_steps", "ranks": 2, "options": {"grace": 3}}
    outcomes = train.ranks(
        dir, {"backup": {"use": "backup"}}, die_at_tick=3, signal=signal.SIGTERM, **job
    )
    assert [each["exit"] for each in outcomes] == [-signal.SIGTERM] * 2
    assert 3 <= callbox.read(dir).step <= 4 and callbox.read(dir).checkpoints


@under("lightning", "transformers")
def test_five_second_steps_are_saved_within_the_default_grace(train, dir):
    job = {"setup": f"ranks.{wired(train, 'experts')}", "ranks": 2, "options": {"sync_every": 10}}
    job.update(seconds_per_tick=5, die_at_tick=2, signal=signal.SIGTERM)
    outcomes = train.ranks(dir, {"backup": {"use": "backup"}}, **job)
    assert [each["exit"] for each in outcomes] == [-signal.SIGTERM] * 2
    assert callbox.read(dir).step == 2 and callbox.read(dir).checkpoints
