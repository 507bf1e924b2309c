"""Background checkpoints, checkpoints that are kept for good, and what held weights leave out."""

import gc
import json
import signal
import threading
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

import callbox
from callbox.torch import State
from stores import wait_for
from toy import Killed, cli, finish, start, tree

BACKGROUND = {"backup": {"use": "backup", "background": True}}
BEST = {
    "backup": {"use": "backup"},
    "stop": {"use": "early-stop", "patience": 9, "restore_best": True},
}


class Slow:
    """Its weights are a number. A background write waits until it is let through."""

    def __init__(self):
        self.weights, self.may_write, self.error = 0, threading.Semaphore(0), None

    def save(self, folder):
        (folder / "weights").write_text(str(self.weights))

    def load(self, folder):
        self.weights = int((folder / "weights").read_text())

    def save_later(self, folder):
        copy = str(self.weights)

        def write():
            assert self.may_write.acquire(timeout=120)
            if self.error:
                raise self.error
            (folder / "weights").write_text(copy)

        return write


def saved(dir):
    return [(each / "trainer/weights").read_text() for each in callbox.read(dir).checkpoints]


def test_training_goes_on_while_a_copy_is_written_and_committed(dir):
    run = callbox.Run(dir, BACKGROUND, trainer := Slow())
    trainer.weights = 1
    run.epoch_end()
    trainer.weights = 2
    run.iteration_end()
    assert saved(dir) == []
    trainer.may_write.release()
    wait_for(lambda: saved(dir) == ["1"])

    # The next waits for the one in flight, though `resume_point` is called with the GIL held.
    run.epoch_end()
    threading.Timer(0.05, trainer.may_write.release, [2]).start()
    trainer.weights = 3
    run.iteration_end()
    run.checkpoint()
    run.train_end()
    assert saved(dir) == ["2", "3"]


def test_a_reader_is_never_behind_a_background_checkpoint(dir):
    with callbox.Run(dir, BACKGROUND, trainer := Slow()) as run:
        trainer.may_write.release(3)
        for epochs in (1, 2):
            run.iteration_end()
            run.epoch_end()
            wait_for(lambda: len(saved(dir)) == epochs)  # noqa: B023
            assert (callbox.read(dir).epoch, callbox.read(dir).step) == (epochs, epochs)


def test_a_failed_write_surfaces_at_the_next_event_and_the_last_checkpoint_stands(dir):
    run = callbox.Run(dir, BACKGROUND, trainer := Slow())
    trainer.may_write.release()
    run.epoch_end()
    wait_for(lambda: saved(dir))
    trainer.weights, trainer.error = 1, OSError("the disk is full")
    run.epoch_end()
    trainer.may_write.release()
    with pytest.raises(callbox.TrainerError, match=r"`save_later` failed.*the disk is full"):
        wait_for(run.iteration_end)
    assert run.closed and callbox.Run(dir, BACKGROUND, trainer).resumed_from == (1, 0)
    assert trainer.weights == 0


@pytest.mark.parametrize("how", ["signal", "exception", "exit"])
def test_a_process_that_ends_waits_for_the_write(dir, how):
    source = """
        import os, signal, time, callbox

        class Lingers:
            def save(self, folder): ...
            def load(self, folder): ...
            def save_later(self, folder):
                return lambda: (time.sleep(0.3), (folder / "late").touch())

        run = callbox.Run(sys.argv[1], {"backup": {"use": "backup", "background": True}}, Lingers())
        run.epoch_end()
        if sys.argv[2] == "signal":
            os.kill(os.getpid(), signal.SIGTERM)
            run.resume_point()
        if sys.argv[2] == "exception":
            with run:
                raise ValueError
        """
    finish(start(source, dir, how), {"signal": -signal.SIGTERM, "exception": 1, "exit": 0}[how])
    assert (callbox.read(dir).checkpoints[0] / "trainer/late").exists()


def test_a_kill_in_the_first_write_starts_again_in_the_same_folder(dir):
    source = """
        import os, time, callbox

        class Stuck:
            def save(self, folder): ...
            def load(self, folder): ...
            def save_later(self, folder):
                return lambda: time.sleep(600)

        run = callbox.Run(sys.argv[1], {"backup": {"use": "backup", "background": True}}, Stuck())
        run.epoch_end()
        os.kill(os.getpid(), 9)
        """
    finish(start(source, dir), -signal.SIGKILL)
    assert callbox.Run(dir, BACKGROUND, Slow()).resumed_from is None
    assert not (dir / "earlier.1").exists()


def test_a_state_is_written_as_it_was_and_its_buffers_are_used_again(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    state = State(model, optimizer := torch.optim.AdamW(model.parameters()))
    addresses = []
    for name in ("first", "second"):
        model(torch.rand(3, 4)).square().sum().backward()
        optimizer.step()
        now, later = tmp_path / f"{name} now", tmp_path / f"{name} later"
        now.mkdir(), later.mkdir()
        state.save(now)
        write = state.save_later(later)
        optimizer.step()
        write()
        for file in ("model.pt", "training.pt"):
            assert repr(torch.load(later / file)) == repr(torch.load(now / file))
        assert (later / "model.pt").stat().st_size == (now / "model.pt").stat().st_size
        addresses.append([each.data_ptr() for each in state._copy._tensors])
    assert addresses[0] == addresses[1]


def test_a_subclass_s_own_save_is_never_passed_over(dir):
    class Mine(State):
        def save(self, folder):
            super().save(folder)
            (folder / "mine").touch()

    with callbox.Run(dir, BACKGROUND, Mine(nn.Linear(1, 1))) as run:
        run.epoch_end()
    assert (callbox.read(dir).checkpoints[0] / "trainer/mine").exists()


def test_every_nth_checkpoint_stays_with_only_the_models_that_it_needs(dir):
    def attempt(epochs, **backup):
        plugins = {"backup": {"use": "backup", **backup}, "latest": {"use": "latest-model"}}
        with callbox.Run(dir, plugins, trainer := Slow()) as run:
            for epoch in run.epochs(epochs):
                trainer.weights = epoch + 1

    attempt(15, keep_every=5)
    assert saved(dir) == ["5", "10", "14", "15"]
    attempt(19)
    assert saved(dir) == ["5", "10", "15", "18", "19"]
    journal = tree(dir / ".callbox/journal")
    replaced = [int(data) for name, data in journal.items() if "weights" in name]
    assert sorted(replaced) == [5, 10, 15, 18, 19]
    cli("rewind", dir, "--to", 10)
    assert (dir / "latest/latest/weights").read_text() == "10"
    with pytest.raises(callbox.Error, match="`keep_every` must be at least 1"):
        attempt(1, keep_every=0)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.base = nn.Linear(200, 200).requires_grad_(False)
        self.top = nn.Linear(200, 1).requires_grad_(False)
        self.lora_a, self.lora_b = nn.Linear(200, 2), nn.Linear(2, 200)

    def forward(self, x):
        return self.top(self.base(x) + self.lora_b(self.lora_a(x)))


def fine_tune(dir, model, die_in=None, in_epoch=lambda epoch: None, background=False):
    """Returns the weights of the best epoch, which is the second, if this attempt trained it."""
    optimizer, best = torch.optim.AdamW(model.parameters()), None
    plugins = {**BEST, "backup": {"use": "backup", "background": background}}
    with callbox.Run(dir, plugins, State(model, optimizer)) as run:
        for epoch in run.epochs(6):
            if epoch == die_in:
                raise Killed

            def closure(epoch=epoch):
                in_epoch(epoch)
                optimizer.zero_grad()
                model(torch.ones(200)).sum().backward()

            optimizer.step(closure=closure)
            if epoch == 1:
                best = {name: each.clone() for name, each in model.state_dict().items()}
            run.epoch_end({"val_loss": abs(epoch - 1)})
    return best


def held_bytes(dir):
    return sum(map(len, tree(callbox.read(dir).checkpoints[-1] / "held").values()))


def test_held_weights_have_no_optimizer_and_load_as_a_state_dict(dir):
    best = fine_tune(dir, nn.Linear(200, 200))
    assert held_bytes(dir) < 1.05 * 4 * 200 * 201
    held = torch.load(callbox.read(dir).checkpoints[-1] / "held/stop/model.pt")
    assert repr(dict(held)) == repr(best)
    manifest = callbox.read(dir).checkpoints[-1] / "manifest.json"
    assert json.loads(manifest.read_text())["plugins"]["stop"]["held"] == "weights"


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("die_in", [2, 4, 5])
def test_held_weights_leave_out_a_frozen_base_but_lose_none_that_thaws(
    tmp_path, die_in, background
):
    def attempt(dir, die_in=None):
        model = Adapted()

        def thaw(epoch):
            model.top.requires_grad_(epoch == 3)

        return fine_tune(dir, model, die_in, thaw, background), model.state_dict()

    best, final = attempt(tmp_path / "straight")
    assert held_bytes(tmp_path / "straight") < 10_000
    assert all(final[name].equal(best[name]) for name in best)
    last = torch.load(callbox.read(tmp_path / "straight").checkpoints[-1] / "trainer/model.pt")
    assert not last["top.weight"].equal(best["top.weight"])

    with pytest.raises(Killed):
        attempt(tmp_path / "killed", die_in)
    _, final = attempt(tmp_path / "killed")
    assert all(final[name].equal(best[name]) for name in best)


def test_a_base_that_was_changed_behind_the_optimizer_s_back_gets_a_warning(dir, caplog):
    model = Adapted()
    fine_tune(dir, model, in_epoch=lambda epoch: model.base.bias.data.add_(epoch == 3))
    assert "these are not restored: base.bias" in caplog.text


def test_a_model_with_adapters_may_be_collected_in_the_middle_of_another_s_step():
    def drop(*_):
        states.clear()
        gc.collect()

    states = [State(Adapted())]
    collect = register_optimizer_step_pre_hook(drop)
    later = register_optimizer_step_pre_hook(lambda *_: None)
    with collect, later:
        torch.optim.SGD(nn.Linear(1, 1).parameters()).step()
    assert not states


class Sized(Slow):
    """Writes at once, and notes how each save was asked for."""

    def __init__(self, size):
        super().__init__()
        self.size, self.ways = size, []

    def save(self, folder, way="now"):
        self.ways.append(way)
        super().save(folder)
        with (folder / "padding").open("wb") as padding:
            padding.truncate(self.size)

    def save_later(self, folder):
        self.save(folder, "later")


@pytest.mark.parametrize(
    ("size", "settings", "ways"),
    [
        (17_000_000, {}, ["now", "later", "later"]),
        (15_000_000, {}, ["now"] * 3),
        (17_000_000, {"background": False}, ["now"] * 3),
    ],
)
def test_a_large_state_goes_to_the_background_once_its_size_is_known(dir, size, settings, ways):
    plugins, trainer = {"backup": {"use": "backup", **settings}}, Sized(size)
    for epochs in (2, 3):
        with callbox.Run(dir, plugins, trainer) as run:
            for _ in run.epochs(epochs):
                run.iteration_end()
    assert trainer.ways == ways


def test_by_default_a_checkpoint_that_the_script_asks_for_is_there_on_return(dir):
    trainer = Slow()
    trainer.state_bytes = lambda: 17_000_000
    with callbox.Run(dir, {"backup": {"use": "backup"}}, trainer) as run:
        run.epoch_end()
        assert saved(dir) == []
        threading.Timer(0.05, trainer.may_write.release).start()
        run.checkpoint()
        assert saved(dir) == ["0"]


def test_a_copy_that_would_not_fit_well_is_not_made(dir):
    program = """
        import re, resource, callbox
        class Trainer:
            def save(self, folder): print("now")
            def save_later(self, folder): print("later")
            def load(self, folder): pass
            def state_bytes(self): return 400 << 20
        for room in (2000, 1000):
            plugins = {"backup": {"use": "backup"}}
            with callbox.Run(f"{sys.argv[1]}/{room}", plugins, Trainer()) as run:
                used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
                resource.setrlimit(resource.RLIMIT_AS, ((used << 10) + (room << 20), -1))
                run.epoch_end()
        """
    assert finish(start(program, dir))[0].split() == ["later", "now"]


class Keeps(nn.Linear):
    """It takes the loaded tensor for its own, where other modules copy it."""

    def _load_from_state_dict(self, weights, prefix, *_):
        self.weight.data = weights[f"{prefix}weight"]


@pytest.mark.parametrize("layer", [nn.Linear, Keeps])
def test_a_large_model_is_saved_in_the_background_and_resumes_free_of_its_files(dir, layer):
    def launch():
        model = nn.Sequential(layer(2100, 2100, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        run = callbox.Run(dir, {"backup": {"use": "backup"}}, State(model, optimizer))
        return run, model, optimizer

    run, model, optimizer = launch()
    model(torch.rand(1, 2100)).sum().backward()
    optimizer.step()
    run.epoch_end()
    run.abandon()
    assert '"background":true' in (dir / ".callbox/audit.jsonl").read_text()

    run, again, resumed = launch()
    run.abandon()
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    moments = (each.state_dict()["state"] for each in (resumed, optimizer))
    torch.testing.assert_close(*moments, rtol=0, atol=0)
    assert str(dir) not in Path("/proc/self/maps").read_text()
