"""A `Plugin` with handles, through the real sandbox."""

import json
from unittest import mock

import pytest
import torch

import callbox
import callbox.torch

SOURCE = """
import torch
from callbox_plugin import Plugin

class Distance(Plugin):
    def __init__(self, other):
        self.other, self.total = other, torch.zeros(2)

    def on_epoch_end(self, epoch, logs):
        model = self.objects.model
        with torch.no_grad():
            self.total += (model.weight - self.other.weight).sum(1)
        model.epochs_seen = getattr(model, "epochs_seen", 0) + 1
        self.said = model.describe(epoch), self.total.tolist()
"""
GRANTS = ["attributes", "compute", "data"]


class Model(torch.nn.Linear):
    def describe(self, epoch):
        return f"{self.epochs_seen} seen in epoch {epoch}"


def train(tmp_path, source=SOURCE, leave_at=None, policy=None, **sandbox):
    (tmp_path / "mine.py").write_text(source)
    model, other = Model(3, 2), torch.nn.Linear(3, 2)
    model.weight.data.fill_(2), other.weight.data.fill_(1)
    sandbox = {"grant": GRANTS, "expose": [callbox.expose(model, "describe")], **sandbox}
    mine = {"use": tmp_path / "mine.py", "other": other, "sandbox": sandbox}
    plugins, state = {"mine": mine, "backup": {"use": "backup"}}, callbox.torch.State(model)
    run = callbox.Run(tmp_path / "run", plugins, state, policy=policy, structure="the same")
    for epoch in run.epochs(3):
        if epoch == leave_at:
            return run.abandon()
    run.train_end()
    return run


@pytest.mark.parametrize("isolate", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_tensors_and_attributes_survive_a_resume(tmp_path, isolate):
    train(tmp_path, leave_at=2, isolate=isolate)
    run = train(tmp_path, isolate=isolate)
    assert run.resumed_from == (2, 0)
    assert run.state()["mine"]["said"] == {"__tuple__": ["3 seen in epoch 2", [9.0, 9.0]]}
    audit = (run.dir / ".callbox/audit.jsonl").read_text().splitlines()
    assert "use Tensor.__iadd__" in [json.loads(line).get("request") for line in audit]


def test_a_limit_ends_the_plugin_and_a_policy_can_forbid_compute(tmp_path):
    greedy = SOURCE.replace("model = self", "torch.ones(10**11); model = self")
    with pytest.raises(callbox.PluginError) as caught:
        train(tmp_path, greedy)
    assert caught.value.limit == "compute_memory"
    (tmp_path / "policy.toml").write_text('grants = ["attributes", "calls", "checkpoints", "data"]')
    with pytest.raises(callbox.ConfigError, match="`compute` grant, which is not among"):
        train(tmp_path, SOURCE.replace("import torch", ""), policy=tmp_path / "policy.toml")


def test_a_forged_handle_ends_only_the_plugin(tmp_path):
    forger = "from callbox_plugin._handles import wire; wire.wit.get(12345, 'shape'); model = self"
    with pytest.raises(callbox.PluginError, match="a handle that it does not hold"):
        train(tmp_path, SOURCE.replace("model = self", forger))


def test_every_kind_of_value_crosses_both_ways(tmp_path):
    source = """
from callbox_plugin import Plugin

class Echo(Plugin):
    def __init__(self, other):
        pass

    def on_epoch_end(self, epoch, logs):
        plain = [None, True, False, -(2**63), 2**63 - 1, -0.0, 1e308, "", "é\\0😀", b"\\xff"]
        sent = [*plain, tuple(plain), b"", {1: {"a": [()]}}, {2, 3}, b"long" * 10**5, *range(999)]
        echo, weight = self.objects.model.describe, self.objects.model.weight
        assert repr(echo(sent)) == repr(sent) and echo(epoch=weight) is weight
        assert weight[..., 1:].shape == (2, 2)
        dropped = [weight.data for _ in range(99)]
        del dropped
        self.total = weight.sum().item()
"""
    with mock.patch.object(Model, "describe", lambda _, epoch: epoch):
        assert train(tmp_path, source).state()["mine"]["total"] == 12
