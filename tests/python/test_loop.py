"""The helpers for a hand-written loop."""

import gc
import weakref

import numpy as np
import pytest

import callbox
from toy import Killed, SnapshotToy, Toy, finish, start, tree

PLUGINS = {
    "stop": {"use": "early-stop", "patience": 2, "restore_best": True},
    "backup": {"use": "backup", "every_steps": 3},
    "rows": {"use": "tfrecord", "metrics": "iteration"},
}


def by_batches(run, trainer, tick):
    for epoch in run.epochs(4):
        for batch in run.batches("abcde"):
            tick()
            trainer.weights.append(f"{epoch}{batch}")
            run.iteration_end({"loss": run.step})
            if run.step % 2 == 0:
                run.evaluation_end({"val_loss": abs(run.step - 8)})
        run.epoch_end({"loss": 0})


def by_steps(run, trainer, tick):
    for step in run.steps(20):
        tick()
        trainer.weights.append(step)
        run.iteration_end({"loss": step})
        if run.step % 3 == 0:
            run.evaluation_end({"val_loss": abs(run.step - 6)})


def attempt(dir, loop, steps_allowed=99):
    trainer, budget = SnapshotToy(), iter(range(steps_allowed))

    def tick():
        if next(budget, None) is None:
            raise Killed

    try:
        with callbox.Run(dir, PLUGINS, trainer) as run:
            loop(run, trainer, tick)
            run.write_records({"prediction": [1, 2]})
    except Killed:
        return None
    return run.epoch, run.step, run.state(), trainer.weights, tree(dir)


@pytest.mark.parametrize(("loop", "end"), [(by_batches, (2, 12)), (by_steps, (0, 12))])
def test_resumes_inside_an_epoch(tmp_path, loop, end):
    expected = attempt(tmp_path / "straight", loop)
    assert expected[:2] == end, "the epoch that the stop cut short does not count"
    outcomes = [attempt(tmp_path / "killed", loop, 4) for _ in range(5)]
    assert outcomes == [None, None, None, expected, expected]


def test_a_checkpoint_waits_for_a_resume_point(dir):
    with callbox.Run(dir, {"backup": {"use": "backup", "every_steps": 1}}) as run:
        run.iteration_end()
        assert callbox.read(dir).checkpoints == []
        run.epoch_end()
        assert len(callbox.read(dir).checkpoints) == 1


def test_every_seconds(dir):
    import time

    with callbox.Run(dir, {"backup": {"use": "backup", "every_seconds": 0.5}}) as run:
        for step in run.steps(3):
            assert len(callbox.read(dir).checkpoints) == (step == 2)
            time.sleep(0.6 * (step == 1))


def test_metrics_are_not_read_unless_a_plugin_is_due(dir):
    reads = []

    class Tensor:
        def item(self):
            reads.append(1)
            return 1.0

    with callbox.Run(dir, {"p": {"use": "tfrecord", "metrics": "iteration", "every": 5}}) as run:
        for _ in range(10):
            run.iteration_end({"loss": Tensor(), "rate": np.float32(1), "skipped": None})
    assert len(reads) == 2


def test_a_wrong_call_leaves_the_run_open(dir):
    with callbox.Run(dir, {}) as run:
        run.iteration_end(step=5)
        with pytest.raises(callbox.UsageError, match="cannot go back from 5 to 4"):
            run.iteration_end(step=4)
        with pytest.raises(callbox.UsageError, match="`loss` is not one number"):
            run.epoch_end({"loss": np.zeros(3)})
        run.epoch_end()
    with pytest.raises(callbox.UsageError, match="has ended"):
        run.epoch_end()
    assert (run.epoch, run.step) == (1, 5)


def test_warns_of_an_event_that_a_resume_would_skip(dir, caplog):
    with callbox.Run(dir, {"backup": {"use": "backup"}}) as run:
        for _ in run.epochs(3):
            run.epoch_end()
            run.evaluation_end({"val_loss": 1})
    assert caplog.text.count("send it before `epoch_end`") == 1


def test_the_trainer_cannot_reenter_the_run(dir):
    class Nosy(Toy):
        def save(self, folder):
            run.epoch_end()

    run = callbox.Run(dir, {"backup": {"use": "backup"}}, Nosy())
    with pytest.raises(callbox.TrainerError, match="from inside its own call"):
        run.epoch_end()


def test_a_trainer_that_holds_its_run_is_collected(dir):
    trainer = Toy()
    trainer.run = callbox.Run(dir, {}, trainer)
    run = weakref.ref(trainer.run)
    del trainer
    gc.collect()
    assert run() is None
    assert callbox.read(dir).condition == "interrupted"


def test_a_loop_that_ignores_a_stop_is_warned_once(dir, caplog):
    with callbox.Run(dir, PLUGINS, Toy()) as run:
        for loss in range(6):
            run.epoch_end({"val_loss": loss})
            assert caplog.text.count("training goes on") == (loss > 2)


def test_an_iteration_may_be_several_batches(tmp_path):
    def in_pairs(run, trainer, tick):
        for epoch in run.epochs(2):
            for index, batch in enumerate(run.batches("abcdefgh")):
                tick()
                trainer.weights.append(f"{epoch}{batch}")
                if index % 2:
                    run.iteration_end({"loss": 1})
            run.epoch_end({"val_loss": 1})

    expected = attempt(tmp_path / "straight", in_pairs)
    assert [attempt(tmp_path / "killed", in_pairs, 7) for _ in range(3)] == [None, None, expected]


def test_each_fit_has_a_folder_and_a_finished_one_is_only_its_own(dir):
    def fit(folder, **hyperparameters):
        with callbox.Run(folder, PLUGINS, Toy(), hyperparameters=hyperparameters) as run:
            for _ in run.epochs(1):
                run.epoch_end({"val_loss": 1})
        return run

    first, second = fit(dir / "{fit}", depth=1, log_dir="a"), fit(dir / "{fit}", depth=2)
    assert sorted(dir.iterdir()) == sorted([first.dir, second.dir])
    assert fit(first.dir, depth=1, log_dir="b").resumed_from == (1, 0)
    # This process has finished that fit, so the script must mean another.
    assert fit(dir / "{fit}", depth=1, log_dir="b").dir.name == f"{first.dir.name}-2"
    with pytest.raises(callbox.ResumeError, match=r"depth.*\{fit\}"):
        fit(first.dir, depth=2)


def test_a_message_gets_a_line_of_its_own_beside_a_progress_bar(dir):
    source = """
    import callbox, tqdm
    with tqdm.tqdm(total=2):
        callbox.Run(sys.argv[1], {"backup": {"use": "backup"}}).abandon()
    """
    _, errors = finish(start(source, dir))
    assert "\ncallbox: no checkpoint" in errors
