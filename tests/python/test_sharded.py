"""Real ranks under FSDP2, tensor parallelism and ZeRO."""

import json
import shutil
import signal
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint

import abilities
import callbox
from stores import MockGcs
from toy import ROOT
from trainers import flat
from trainers.launcher import Launcher, on_gpus

EPOCHS = 4
BACKUP = {"use": "backup", "background": True, "every_steps": 2}
STOP = {"use": "early-stop", "patience": 9, "restore_best": True}
PLUGINS = {
    "backup": BACKUP,
    "stop": STOP,
    "best": {"use": "best-model"},
    "export": {"use": "export"},
}
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def gcs():
    store = MockGcs()
    yield store
    store.shutdown()


@pytest.fixture(scope="module")
def launcher(tmp_path_factory, gcs):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in gcs.environment.items():
            patch.setenv(name, value)
        launcher = Launcher("shards", tmp_path_factory.mktemp("launcher"))
    yield launcher
    launcher.close()


@pytest.fixture
def train(launcher):
    def train(dir, setup, variant, plugins=PLUGINS, ranks=2, epochs=EPOCHS, **job):
        job.update(setup=setup, variant=variant, ranks=ranks, epochs=epochs)
        outcomes = launcher.ranks(dir, plugins, **job)
        if job.get("die_in") is not None:
            assert outcomes[-1]["exit"] == -signal.SIGKILL, outcomes
            return None
        assert [each.get("error", each["exit"]) for each in outcomes] == [0] * ranks
        return outcomes[0]

    return train


def weights_in(folder, setup):
    """As one process without callbox reads them."""
    if setup == "transformers":
        from transformers import LlamaForCausalLM

        return flat(LlamaForCausalLM.from_pretrained(folder).state_dict().values())
    if (folder / "model.ckpt").exists():
        checkpoint = torch.load(folder / "model.ckpt", "cpu", weights_only=True)
        return flat(checkpoint["state_dict"].values())
    return flat(torch.load(folder / "model.pt", "cpu", weights_only=True).values())


@pytest.mark.parametrize(
    ("setup", "variant"),
    [
        ("loop", "fsdp noisy"),
        ("loop", "zero noisy"),
        ("lightning", "fsdp noisy"),
        pytest.param("loop", "tp", marks=slow),
        pytest.param("lightning", "tp", marks=slow),
        pytest.param("lightning", "zero noisy", marks=slow),
        pytest.param("transformers", "fsdp", marks=slow),
    ],
)
@on_gpus(2)
def test_ranks_killed_in_a_background_write_end_as_a_straight_run(train, tmp_path, setup, variant):
    in_foreground = {**PLUGINS, "backup": {**BACKUP, "background": False}}
    straight = train(tmp_path / "straight", setup, variant, in_foreground)
    dir = tmp_path / "killed"
    train(dir, setup, variant, die_in=6)
    assert callbox.read(dir).checkpoints[-1].name == "00000005"
    resumed = train(dir, setup, variant)
    assert (resumed["result"], resumed["ticks"]) == (straight["result"], 6)

    # The best weights came back from the checkpoint, and the last from the resumed optimizer.
    best = weights_in(tmp_path / "straight/best/best", setup)
    assert best == weights_in(dir / "stop/best", setup) == resumed["result"]
    assert best == weights_in(dir / "export/model-1", setup)
    last = [weights_in(each / "export/model-3", setup) for each in (dir, tmp_path / "straight")]
    assert best != last[0] == last[1]


@pytest.mark.parametrize(
    ("setup", "variant"),
    [
        ("loop", "fsdp"),
        pytest.param("loop", "tp", marks=slow),
        pytest.param("loop", "zero", marks=slow),
        pytest.param("lightning", "fsdp", marks=slow),
        pytest.param("lightning", "zero", marks=slow),
    ],
)
def test_two_ranks_resume_on_one_and_on_three(train, launcher, tmp_path, setup, variant):
    straight = train(tmp_path / "straight", setup, variant, width=30)
    last = weights_in(tmp_path / "straight/export/model-3", setup)
    train(tmp_path / "killed", setup, variant, die_in=6, width=30)
    for ranks, how in ((1, variant), (1, "plain"), (3, variant)):
        dir = shutil.copytree(tmp_path / "killed", tmp_path / f"{how} on {ranks}")
        # ZeRO shows only the settings that it was given, so a plain optimizer seems to have others.
        options = {"resume": "anyway"} if (setup, variant, how) == ("loop", "zero", "plain") else {}
        resumed = train(dir, setup, how, ranks=ranks, width=30, options=options)
        assert f"the run had 2 ranks, so resuming on {ranks} is not exact" in launcher.said
        assert resumed["ticks"] == 6 and resumed["result"] == straight["result"]
        assert weights_in(dir / "export/model-3", setup) == pytest.approx(last, abs=1e-5)


@slow
def test_an_unsharded_run_goes_on_sharded(train, tmp_path, dir):
    train(tmp_path / "straight", "loop", "plain", ranks=1)
    train(dir, "loop", "plain", ranks=1, epochs=2)
    assert train(dir, "loop", "fsdp")["result"] == weights_in(tmp_path / "straight/stop/best", "")
    last = [weights_in(each / "export/model-3", "") for each in (dir, tmp_path / "straight")]
    assert last[0] == pytest.approx(last[1], abs=1e-5)


@on_gpus(2)
def test_every_rank_takes_part_in_what_a_plugin_asks_for(train, launcher, dir, script):
    source = """
        class Rewinds(Plugin):
            def on_batch_end(self, batch, logs):
                if self.step == 3:
                    self.models.save("third")
                if self.step == 8:
                    self.models.load("third")
                    self.collect("weights")

            def on_tensors(self, tensors):
                print("shapes", [list(each.shape) for each in tensors.values()])
        """
    plugins = {
        "backup": BACKUP,
        "stop": {**STOP, "restore_best": False},
        "export": {"use": "export", "every_steps": 3, "id": "step"},
        "mine": script(source, ["models", "data"]),
    }
    final = train(dir, "loop", "fsdp", plugins, epochs=2)["result"]
    assert final == weights_in(dir / "export/model-3", "loop")
    assert "shapes [[32, 10], [32], [32, 32], [32], [1, 32], [1]]" in launcher.said


@pytest.mark.parametrize(
    "body",
    ["self.model.predict([[0] * 10])", "self.models.save_as('a')", "pass"],
)
def test_what_rank_zero_cannot_do_alone_is_an_error_and_no_hang(launcher, dir, script, body):
    source = f"""
        class Alone(Plugin):
            def __init__(self):
                self.watch_event("lightning.on_train_epoch_start")

            def on_epoch_end(self, epoch, logs):
                {body}

            def on_event(self, name, values):
                if self.epoch == 1:
                    self.models.save("a")
        """
    plugins = {"mine": script(source, ["models", "predict"])}
    outcomes = launcher.ranks(dir, plugins, setup="lightning", variant="fsdp", ranks=2, epochs=2)
    assert all("plugin `mine` failed" in each["error"] for each in outcomes)
    assert "sharded" in outcomes[0]["error"]


@on_gpus(2)
@pytest.mark.parametrize(
    ("setup", "variant"),
    [
        ("loop", "fsdp noisy"),
        ("lightning", "fsdp noisy"),
        pytest.param("transformers", "fsdp", marks=slow),
        pytest.param("loop", "tp", marks=slow),
        pytest.param("lightning", "zero", marks=slow),
    ],
)
def test_no_grant_or_question_puts_the_ranks_out_of_step(
    train, launcher, tmp_path, dir, setup, variant
):
    plugins = {"backup": {"use": "backup", "every_steps": 2}}
    bare = train(tmp_path / "bare", setup, variant, plugins, epochs=2)
    job = {"setup": "with_every_ability", "variant": f"{setup} {variant}", "epochs": 2}
    assert launcher.ranks(dir, plugins, ranks=2, die_at_tick=7, **job)[1]["exit"] == -signal.SIGKILL
    resumed = train(dir, plugins=plugins, **job)
    assert (resumed["result"], resumed["ticks"]) == (bare["result"], 2)

    # A plugin that has been disabled stopped counting before the end.
    states = callbox.read(dir).state()
    refused = {name for name in abilities.plugins() if states.get(name, {}).get("last") != "end"}
    assert refused == abilities.REFUSED - ({"models-in-events"} if setup == "loop" else set())
    unanswered = ["gradient_norms", "predict", "validation", "weight_values"]
    assert states["all"]["unanswered"] == unanswered and states["all"]["collected"]


def test_freezing_a_sharded_model_is_an_error_and_no_hang(launcher, dir, script):
    source = """
        class Freezes(Plugin):
            def on_epoch_end(self, epoch, logs):
                self.model.freeze()
        """
    job = {"setup": "loop", "variant": "fsdp", "ranks": 2, "epochs": 2}
    outcomes = launcher.ranks(dir, {"mine": script(source, ["weights"])}, **job)
    assert all("fixes which weights train" in each["error"] for each in outcomes)


@on_gpus(2)
@pytest.mark.parametrize("setup", ["lightning", "transformers"])
def test_no_checkpoint_falls_where_a_framework_has_not_synced(train, launcher, tmp_path, setup):
    plugins = {"backup": {"use": "backup", "every": 1, "every_steps": 1}}
    job = {"setup": setup, "variant": "fsdp accumulating", "ranks": 2, "epochs": 3}
    straight = train(tmp_path / "straight", plugins=plugins, **job)
    # Under Lightning, the first epoch has then just ended inside an optimizer step.
    killed = launcher.ranks(tmp_path / "killed", plugins, die_at_tick=5, **job)
    assert killed[1]["exit"] == -signal.SIGKILL
    resumed = train(tmp_path / "killed", plugins=plugins, **job)
    assert resumed["result"] == straight["result"] and resumed["ticks"] < straight["ticks"]
    assert "not identical" not in launcher.said


def test_a_checkpoint_is_a_distributed_one_in_a_format_of_its_own(train, launcher, dir):
    from trainers.setups.of_shards import network

    plugins = {"backup": BACKUP, "stop": STOP}
    final = train(dir, "loop", "fsdp", plugins)["result"]
    before, newest = callbox.read(dir).checkpoints
    assert json.loads((newest / "manifest.json").read_text())["is_sharded"]
    weights = network(SimpleNamespace(variant="", width=32)).state_dict()
    torch.distributed.checkpoint.load({"model": weights}, checkpoint_id=newest / "held/stop")
    assert flat(weights.values()) == final

    # The other rank finds damage in its own part.
    shard = newest / "trainer/__1_0.distcp"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert train(dir, "loop", "fsdp", plugins)["result"] == final
    assert "__1_0.distcp does not match its checksum" in launcher.said and before.exists()


@on_gpus(2)
def test_each_rank_uploads_and_fetches_its_own_part(train, gcs, tmp_path):
    def attempt(machine, epochs):
        gcs.senders.clear()
        options = {"work_dir": tmp_path / machine}
        plugins = {"backup": {"use": "backup", "background": True}}
        return train(
            "gs://bucket/a", "loop", "fsdp", plugins, 2, epochs, width=400, options=options
        )

    def processes_that_moved_shards(method):
        return {pid for (how, pid), size in gcs.senders.items() if how == method and size > 900_000}

    attempt("first", 1)
    assert len(processes_that_moved_shards("PUT")) == 2
    resumed = attempt("second", 2)
    assert len(processes_that_moved_shards("GET")) == 2
    straight = train(tmp_path / "straight", "loop", "fsdp", {}, 2, 2, width=400)
    assert (resumed["result"], resumed["ticks"]) == (straight["result"], 4)


def test_what_cannot_be_saved_is_refused_only_if_a_plugin_would_save_it(launcher, dir):
    error = launcher(dir, {"keep": BACKUP}, 1, setup="under_fsdp1")["error"]
    assert "plugin `keep` would save the model" in error and "FSDP1" in error and not dir.exists()
    plugins = {"stop": {"use": "early-stop"}, "log": {"use": "log"}}
    assert launcher(dir, plugins, setup="under_fsdp1")["result"] == [0, 1]


@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/released/*/sharded")), ids=lambda path: path.parent.name
)
def test_a_released_run_resumes(train, tmp_path, stored):
    """Each was made by this call with `die_at_tick=11`, perhaps on a CPU that rounds otherwise."""
    straight = train(tmp_path / "straight", "loop", "fsdp", width=4)
    resumed = train(shutil.copytree(stored, tmp_path / "stored"), "loop", "fsdp", width=4)
    assert 0 < resumed["ticks"] < straight["ticks"]
    assert resumed["result"] == pytest.approx(straight["result"], abs=1e-5)
