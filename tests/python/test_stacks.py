"""Libraries built on the trainers. Their packages are in the dependency group `stacks`."""

import signal

import pytest

import callbox
from trainers.launcher import Launcher

pytestmark = [pytest.mark.slow, pytest.mark.needs("torch")]
BY_STEP = {"backup": {"use": "backup", "every_steps": 3}}
SETUPS = """
    sft dpo grpo rloo qlora sentence_transformers adalora ema_in_a_callback
    lightly_moco lightly_swav schedule_free metric_learning timm_recipe differential_privacy
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    launcher = Launcher("stacks", tmp_path_factory.mktemp("launcher"))
    yield launcher
    launcher.close()


@pytest.mark.parametrize("setup", SETUPS.split())
def test_a_stack_that_is_killed_and_preempted_ends_as_without_callbox(stack, dir, setup):
    bare, said = stack(None, None, setup=setup), ""
    for kill, tick in (signal.SIGKILL, 5), (signal.SIGTERM, 4):
        stack(dir, BY_STEP, -kill, setup=setup, die_at_tick=tick, signal=kill)
        said += stack.said
    resumed = stack(dir, BY_STEP, setup=setup)
    assert resumed["result"] == bare["result"] and resumed["ticks"] <= bare["ticks"] - 7
    assert "callbox: warning" not in said + stack.said
    assert stack(dir, BY_STEP, setup=setup) == {**bare, "ticks": 0}


def test_the_best_weights_come_back_beside_layers_in_4_bits(stack, dir):
    plugins = {**BY_STEP, "stop": {"use": "early-stop", "patience": 9, "restore_best": True}}
    stack(dir, plugins, -signal.SIGKILL, setup="qlora_by_hand", die_at_tick=8)
    loss = stack(dir, plugins, setup="qlora_by_hand")["result"]
    losses = callbox.read(dir).metrics["val_loss"]
    assert loss == min(losses) < losses[-1]
