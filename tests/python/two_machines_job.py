"""What torchrun starts on each of two machines: `DIR WORK_DIR first|again`.

Each rank prints its findings as a line of JSON. The first launch then waits to be killed.
"""

import contextlib
import json
import os
import sys
import time
from unittest import mock

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

import callbox
import callbox.torch

STEPS, KILLED_AT = 12, 7
PLUGINS = {
    "backup": {"use": "backup", "every_steps": 3, "background": True},
    "best": {"use": "best-model"},
}


def make_parts():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    torch.manual_seed(distributed.get_rank())
    return model, torch.optim.AdamW(model.parameters(), 0.05)


def learn(model, optimizer):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def values(model):
    weights = [each.full_tensor() for each in model.parameters()]
    return [each.tolist() for each in (*weights, *model.buffers())]


def open_run(dir, work_dir, *parts):
    options = {"work_dir": work_dir} if "://" in dir else {}
    return callbox.Run(dir, PLUGINS, callbox.torch.State(*parts), sync_every=1, **options)


def refusal(dir, work_dir):
    try:
        open_run(dir, work_dir, nn.Linear(1, 1)).abandon()
    except callbox.Error as error:
        return str(error)


def wrong_set_ups(dir, work_dir):
    # Without the variable, gloo takes the address of the host's name, which is often on loopback.
    patience = mock.patch("callbox.torch._group._CONNECTING", 0)
    with patience, mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        unconnected = refusal(dir, work_dir)
    own_disk = f"{work_dir}-of-machine-{distributed.get_rank()}"
    unshared = refusal(f"{dir}-unshared" if "://" in dir else own_disk, own_disk)
    return {"unconnected": unconnected, "unshared": unshared}


def train_until_killed(dir, work_dir):
    findings, parts = wrong_set_ups(dir, work_dir), make_parts()
    run = open_run(dir, work_dir, *parts)
    for step in run.steps(STEPS):
        learn(*parts)
        run.iteration_end()
        if step + 1 == KILLED_AT:
            break
    # The ranks go on meeting, which commits the checkpoint of step 6 once it has been written.
    while True:
        run.evaluation_end({"val_loss": 0})
        if findings and count_checkpoints(dir) == 2:
            print(json.dumps(findings), flush=True)
            findings = None
        time.sleep(0.2)


def count_checkpoints(dir):
    with contextlib.suppress(callbox.UsageError):  # A bucket is empty until the first upload.
        return len(callbox.read(dir).checkpoints)


def train_to_the_end(dir, work_dir):
    straight = make_parts()
    for _ in range(STEPS):
        learn(*straight)
    resumed = make_parts()
    with open_run(dir, work_dir, *resumed) as run:
        first_step = run.step
        for _ in run.steps(STEPS):
            learn(*resumed)
        run.evaluation_end({"val_loss": 1})
    findings = {"straight": values(straight[0]), "resumed": values(resumed[0]), "from": first_step}
    distributed.barrier()
    print(json.dumps(findings | {"best": str(callbox.read(dir).best_model)}), flush=True)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    {"first": train_until_killed, "again": train_to_the_end}[sys.argv[3]](*sys.argv[1:3])
    distributed.destroy_process_group()
