"""The state that callbox finds by itself, in each framework's best models and records.

Its rules are in test_extra_state.py, and the set-ups that resume by it in test_frameworks.py.
"""

import signal

import pytest

import callbox
from trainers.launcher import under

BACKUP = {"backup": {"use": "backup", "every_steps": 4}}
STOP = {"use": "early-stop", "patience": 9, "restore_best": True}


def lowest_loss(dir):
    return pytest.approx(min(callbox.read(dir).metrics["val_loss"]), 1e-5)


@under("lightning")
@pytest.mark.parametrize("variant", ["numbered", "fixed"])
def test_lightning_s_own_records_go_on(train, dir, variant):
    job = {"setup": "records_of_its_own", "variant": variant}
    bare = train(None, None, **job)["result"]
    train(dir, BACKUP, -signal.SIGKILL, die_at_tick=23, **job)
    assert train(dir, BACKUP, **job)["result"] == bare
    assert train(dir, BACKUP, **job)["result"] == bare


@under("lightning")
@pytest.mark.parametrize(
    "plugins",
    [{**BACKUP, "stop": STOP}, {**BACKUP, "best": {"use": "best-model"}}, {"stop": STOP}],
    ids=["held", "saved", "in memory"],
)
def test_lightning_tests_the_model_that_a_plugin_kept(train, dir, plugins):
    if "backup" in plugins:
        train(dir, plugins, -signal.SIGKILL, setup="tested_with_the_best", die_at_tick=23)
    unnamed, last, best = train(dir, plugins, setup="tested_with_the_best")["result"]
    assert unnamed == best == lowest_loss(dir) != last


@under("keras-torch")
def test_keras_s_best_weights_have_a_torch_module_s_buffers(train, dir):
    result = train(dir, {**BACKUP, "stop": STOP}, setup="best_beside_a_torch_module")["result"]
    assert result == [lowest_loss(dir)] * 2
