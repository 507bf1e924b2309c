"""Copies from the device that trains, for a checkpoint in the background."""

import types

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from callbox.torch import _copies
from trainers.devices import DEVICE, IS_CPU
from trainers.launcher import on_gpus


@on_gpus(1)
def test_a_copy_is_whole_when_it_is_made_and_pinned_if_it_is_from_a_gpu():
    weights, spare = torch.zeros(1 << 22, device=DEVICE), []
    for value in (1, 2):
        copy = _copies.Copy({"weights": weights.fill_(value)}, spare)
        assert copy.of(weights).is_cpu and (copy.of(weights) == value).all()
        assert copy.of(weights).is_pinned() != IS_CPU
        assert not spare or copy.of(weights) is spare[0]
        spare = copy.release()


@pytest.mark.parametrize("can_pin", [True, False])
def test_queued_copies_are_waited_for_once_and_need_no_pinned_memory(monkeypatch, can_pin):
    """The CPU stands in for a GPU, so this sees only which calls are made."""
    calls = []

    class Copies(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
            if operator is torch.ops.aten._to_copy.default:
                if keywords.get("non_blocking") and not can_pin:
                    raise RuntimeError("CUDA error: out of memory")
                calls.append("queued" if keywords.get("non_blocking") else "copied")
            return operator(*arguments, **(keywords or {}))

    stream = types.SimpleNamespace(synchronize=lambda: calls.append("waited"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(_copies, "_is_queued", lambda tensor: True)
    state = [torch.ones(2), torch.zeros(3)]
    with Copies():
        copy = _copies.Copy(state)
    assert calls == ["queued" if can_pin else "copied"] * 2 + ["waited"]
    assert [each.tolist() for each in copy.open()] == [[1, 1], [0, 0, 0]]
