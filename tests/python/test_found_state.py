"""The state that callbox finds by itself, in each framework's best models and records.

Its rules are in test_extra_state.py, and the set-ups that resume by it in test_set_ups.py.
"""

import signal

import pytest

import callbox
from trainers.launcher import under

BACKUP = {"backup": {"use": "backup", "every": 1, "every_steps": 4}}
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


@under("torch")
def test_each_rank_gets_its_own_state_back(train, dir):
    job = {"setup": "counter_on_each_rank", "ranks": 2}
    assert train.ranks(dir, BACKUP, die_at_tick=3, **job)[1]["exit"] == -signal.SIGKILL
    outcomes = train.ranks(dir, BACKUP, **job)
    assert [(each["result"], each["ticks"]) for each in outcomes] == [(4, 2), (8, 2)]


@pytest.mark.parametrize("background", [False, True])
def test_held_saved_and_exported_models_are_whole(dir, background):
    import safetensors.torch
    import torch

    import callbox.torch

    class Centred(torch.nn.Linear):
        def __init__(self):
            super().__init__(1, 1, bias=False, dtype=torch.bfloat16)
            self.register_buffer("centre", torch.zeros(1), persistent=False)

        def forward(self, x):
            return super().forward(x - self.centre)

    def launch(epochs):
        model, master = Centred(), torch.zeros(1, requires_grad=True)
        state = callbox.torch.State(model, torch.optim.SGD([master], 1))
        plugins = {"stop": STOP, "export": {"use": "export", "every": 1, "max_to_keep": 9}}
        run = callbox.Run(
            dir, {"backup": {"use": "backup", "background": background}, **plugins}, state
        )
        for epoch in run.epochs(epochs):
            model.centre += 1
            master.data += 10
            run.epoch_end({"val_loss": [2, 1, 3, 4][epoch]})
        return run, model, master

    launch(3)[0].abandon()
    run, model, master = launch(4)
    assert (model.centre.item(), master.item()) == (4, 40)
    run.train_end()
    assert (model.centre.item(), master.item()) == (2, 20)
    for folder in callbox.read(dir).best_model, callbox.read(dir).exports[1]:
        saved = safetensors.torch.load_file(folder / "extra_state.safetensors")
        assert saved == {"model.centre": 2, "optimizer.params.0": 20}


def test_state_refuses_what_it_could_not_restore(dir):
    import torch

    import callbox.torch

    class Rows:
        def __iter__(self):
            return iter(range(3))

    with pytest.raises(callbox.ConfigError, match="`count`, a int, needs"):
        callbox.torch.State(torch.nn.Identity(), count=3)
    state = callbox.torch.State(torch.nn.Identity(), rows=(rows := Rows()))
    with (
        pytest.raises(callbox.UsageError, match="its own place"),
        callbox.Run(dir, BACKUP, state) as run,
    ):
        next(run.batches(rows))
