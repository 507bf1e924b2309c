"""`State`, and what every adapter on torch shares with it."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import callbox
from callbox.torch import State
from toy import Killed, finish, start

BACKUP = {"backup": {"use": "backup", "every_steps": 1}}


class Adapted(nn.Sequential):
    """It leaves its frozen base out of what it saves, and loads whatever it finds."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))

    def state_dict(self):
        return {name: each for name, each in super().state_dict().items() if name[0] == "1"}

    def load_state_dict(self, weights):
        return super().load_state_dict(weights, strict=False)


def take_steps(dir, model, optimizer=None, exclude=(), **others):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    with callbox.Run(dir, BACKUP, State(model, optimizer, **others), exclude=exclude) as run:
        for _ in run.steps(2):
            model(torch.ones(2, dtype=model[1].weight.dtype)).backward()
            optimizer.step()
    return run


def test_a_load_that_does_not_bring_a_tensor_back_names_it(dir):
    take_steps(dir, Adapted(0))
    with pytest.raises(callbox.Error, match=r"tensors: 0\.weight \(model\), 0\.bias \(model\);"):
        take_steps(dir, Adapted(1), exclude=["origin"])
    assert take_steps(dir, Adapted(0)).resumed_from == (0, 2)


def test_an_optimizer_that_forgets_its_state_is_found_out(dir):
    class Forgetful(torch.optim.Adam):
        def load_state_dict(self, state):
            pass

    take_steps(dir, Adapted(0))
    with pytest.raises(callbox.Error, match=r"2\.exp_avg \(optimizer 0\)"):
        take_steps(dir, model := Adapted(0), Forgetful(model.parameters()), ["optimizer"])


def test_another_precision_or_a_new_part_gets_a_warning(dir, caplog):
    take_steps(dir, Adapted(0))
    take_steps(dir, Adapted(0).double(), average=nn.Linear(1, 1))
    assert "another type than when they were saved" in caplog.text
    assert "the checkpoint has no `average`" in caplog.text


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64, torch.bool])
def test_a_fingerprint_sees_one_changed_value_and_a_transpose(dtype):
    def fingerprint(values):
        module = nn.Module()
        module.register_buffer("values", values)
        return State(module).fingerprints()

    values = torch.rand(300, 300, generator=torch.Generator().manual_seed(0)).round().to(dtype)
    changed = values.clone()
    changed[123, 77] = not changed[123, 77]
    assert fingerprint(values) == fingerprint(values.T.contiguous().T)
    assert fingerprint(changed) != fingerprint(values) != fingerprint(values.T)


def test_a_part_that_cannot_be_saved_is_refused_at_the_start():
    with pytest.raises(callbox.ConfigError, match="`loader`, a DataLoader, needs `state_dict`"):
        State(nn.Linear(1, 1), loader=DataLoader([1]))


def test_plateau_lowers_every_optimizer_and_its_schedule(dir):
    model = Adapted(0)
    first, second = (torch.optim.SGD([each], 0.1) for each in model[1].parameters())
    cycle = torch.optim.lr_scheduler.OneCycleLR(second, 0.5, total_steps=10, div_factor=10)
    plugins = {"plateau": {"use": "plateau", "patience": 1, "factor": 0.5}}
    with callbox.Run(dir, plugins, State(model, [first, second], cycle)) as run:
        for _ in run.epochs(2):
            run.epoch_end({"val_loss": 1})
    assert [each.param_groups[0]["lr"] for each in (first, second)] == pytest.approx([0.05, 0.025])
    second.step()
    cycle.step()
    cycle.step()
    assert cycle.get_last_lr() == pytest.approx([0.25])


def test_batches_that_are_done_are_skipped_without_being_loaded(dir):
    class Rows:
        def __len__(self):
            return 100

        def __getitem__(self, index):
            loaded.append(index)
            return index

    def attempt(die_at):
        with callbox.Run(dir, BACKUP, State(nn.Linear(1, 1))) as run:
            for _ in run.epochs(1):
                for row in run.batches(DataLoader(Rows(), 1)):
                    if row == die_at:
                        raise Killed
                    run.iteration_end()

    loaded = []
    with pytest.raises(Killed):
        attempt(90)
    loaded.clear()
    attempt(None)
    assert loaded == list(range(88, 100))


# It says "ready" in its second epoch, and goes on slowly from there.
LOOP = """
    import os, sys, time, torch, callbox.torch
    from torch.utils.data import DataLoader

    def main():
        if "RANK" in os.environ:
            torch.distributed.init_process_group("gloo")
        options = dict(num_workers=1, multiprocessing_context=sys.argv[2])
        data = DataLoader(range(4000), **options)
        held_out = DataLoader(range(2), persistent_workers=True, **options)
        state = callbox.torch.State(torch.nn.Linear(1, 1))
        with callbox.Run(sys.argv[1], {"backup": {"use": "backup", "every": 9}}, state) as run:
            for epoch in run.epochs(2):
                for _ in run.batches(data if epoch else [0]):
                    run.iteration_end()
                    if run.step == 3:
                        print("ready", flush=True)
                    time.sleep(0.05)
                run.epoch_end({"val_loss": sum(held_out)})

    if __name__ == "__main__":
        main()
"""


def assert_saved_in_the_second_epoch(dir, errors):
    assert "SIGTERM: saved a checkpoint at epoch 1" in errors and "DataLoader worker" not in errors
    assert len(callbox.read(dir).checkpoints) == 1


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_signal_to_the_whole_group_leaves_the_workers_to_the_trainer(dir, context):
    process = start(LOOP, dir, context, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGTERM)
    # The pipes close only when the workers have ended too.
    assert_saved_in_the_second_epoch(dir, finish(process, code=-signal.SIGTERM)[1])


def torchrun(script, source, *arguments):
    script.write_text(textwrap.dedent(source))
    place = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    place.append("--local-addr=127.0.0.1")
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *place, script, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
    )


def test_preemption_under_torchrun(dir, tmp_path):
    process = torchrun(tmp_path / "train.py", LOOP, dir, "fork")
    assert process.stdout.readline().startswith("ready")
    process.terminate()
    assert_saved_in_the_second_epoch(dir, finish(process, code=1)[1])


def test_a_trainer_of_your_own_finds_the_group_unless_it_is_alone(dir, tmp_path):
    source = """
        import os, sys, torch, callbox.torch._group

        class Mine:
            def save(self, folder): ...
            def load(self, folder): ...

        def train(name, **options):
            with callbox.Run(f"{sys.argv[1]}/{name}", plugins, Mine(), **options) as run:
                list(run.steps(3))

        plugins = {"backup": {"use": "backup"}}
        torch.distributed.init_process_group("gloo")
        train("together")
        callbox.torch._group._PATIENCE = 0.1
        if os.environ["RANK"] == "0":
            train("forgotten")
            train("alone", group=False)
        torch.distributed.barrier()
    """
    _, errors = finish(torchrun(tmp_path / "train.py", source, dir))
    assert [path.parent.name for path in dir.glob("*/rank.1")] == ["together"]
    assert [callbox.read(each).step for each in dir.iterdir()] == [3, 3, 3]
    assert errors.count("pass `group=False`") == 1


class NoisyRows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index + torch.randn(1)


def test_a_second_run_leaves_the_first_its_workers(tmp_path):
    def read(folder, die_in=None):
        def open_run(name):
            state = callbox.torch.State(torch.nn.Linear(1, 1))
            return callbox.Run(tmp_path / name, {"backup": {"use": "backup"}}, state)

        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(NoisyRows(), 2, num_workers=1, persistent_workers=True)
        with open_run(folder) as run:
            for epoch in run.epochs(3):
                if epoch == die_in:
                    return run.abandon()
                rows = torch.cat(list(run.batches(loader))).tolist()
                with open_run(f"{folder}-probe-{epoch}") as probe:
                    probe.epoch_end()
        return rows

    own = torch.utils.data.DataLoader._get_iterator
    read("killed", die_in=2)
    assert read("killed") == read("straight")
    assert torch.utils.data.DataLoader._get_iterator is own
