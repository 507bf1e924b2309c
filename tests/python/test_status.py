"""`callbox status` and `callbox.read`, of one run and of several."""

import json
import math
import pickle
import re
import shutil
import subprocess
import time

import pandas
import pytest

import callbox
from toy import CALLBOX, Toy, cli, finish, train, weights_in

LOSSES = [0.9, 0.5, 0.6, 0.7, 0.8]
PLUGINS = {"stop": {"use": "early-stop", "patience": 2}, "backup": {"use": "backup"}}


def table(*arguments, **options):
    return [re.split("  +", line) for line in cli("status", *arguments, **options).splitlines()]


def test_one_run(dir, tmp_path):
    train(dir, PLUGINS, LOSSES, die_in=3)
    assert "interrupted at epoch 3" in cli("status", dir)
    train(dir, PLUGINS, LOSSES)
    text, status = cli("status", dir), json.loads(cli("status", dir, "--json"))
    assert "stopped by `stop` in epoch 3" in text and "peak memory" in text
    assert "val_loss  0.7  best 0.5 in epoch 1" in text
    assert "state: best = 0.5, best_epoch = 1, best_step = 2, wait = 2\n" in text
    assert [each["position"]["epoch"] for each in status["checkpoints"]] == [3, 4]
    assert status["latest"] == {"val_loss": 0.7}
    assert status["best"] == {"val_loss": {"value": 0.5, "epoch": 1, "step": 2}}
    assert status["plugins"][0]["state"]["seen_epoch"] == 3
    (tmp_path / "empty").mkdir()
    assert "is not a run folder" in cli("status", tmp_path / "empty", code=1)
    assert "is a file" in cli("status", __file__, code=1)


def test_the_self_check_of_a_resume(dir):
    plugins = {"backup": {"use": "backup", "every": 2}}
    train(dir, plugins, LOSSES, die_in=3)
    train(dir, plugins, [0.9, 0.5, 9.0, 0.7])
    assert "the resumed run has diverged from the earlier attempt" in cli("status", dir)


def test_a_run_that_counts_in_steps_with_its_rate_and_what_checkpoints_cost(dir):
    class Slow(Toy):
        def save(self, folder):
            time.sleep(0.1)

    plugins = {**PLUGINS, "backup": {"use": "backup", "every_steps": 100}}
    began = time.monotonic()
    with callbox.Run(dir, plugins, Slow()) as run:
        for step, loss in enumerate(LOSSES[:4], 1):
            run.iteration_end({}, 100 * step)
            run.evaluation_end({"val_loss": loss})
            run.resume_point()
    took = time.monotonic() - began
    text, status = cli("status", dir), json.loads(cli("status", dir, "--json"))
    assert "finished at step 400\nstopped by `stop` at step 400" in text
    assert "best 0.5 at step 200" in text and re.search(r"rate: [\d.]+ steps/s\n", text)
    cost = status["checkpoint_cost"]
    assert cost["count"] == 4 and 0.4 <= cost["seconds"] < took
    assert f"training waited {cost['seconds']:.1f} s for 4 checkpoints" in text
    # Three checkpoints lie between the first evaluation and the last, 300 steps later.
    assert 300 / took < status["rate"]["steps_per_second"] < 300 / 0.29


def test_python_state_is_shown_as_it_was_written(dir, script):
    source = """
        import collections
        class Mine(Plugin):
            def on_epoch_end(self, epoch, logs):
                self.recent = collections.deque([(1, float("inf"))], 5)
                self.counts = {3: {"a"}}
                self.same = self.also = [1]
        """
    train(dir, {"mine": script(source)}, [1])
    state = 'recent = [(1, inf)], counts = {3: {"a"}}, same = [1], also = [1]'
    assert f"state: {state}\n" in cli("status", dir)
    assert "__deque__" in cli("status", dir, "--json")


def test_several_runs_are_one_table(tmp_path):
    for depth, losses in {2: [3, 2, 4], 10: [1, 5], 4: [math.nan]}.items():
        given = {"depth": depth, "seed": 0, "adam": {"rate": 1e-5 if depth == 2 else 0.1}}
        train(tmp_path / f"runs/depth={depth}/0", {}, losses, hyperparameters=given)
    assert table("runs", cwd=tmp_path) == [
        ["run", "condition", "epochs", "best val_loss", "at epoch", "depth", "adam.rate"],
        ["depth=10/0", "finished", "2", "1", "0", "10", "0.1"],
        ["depth=2/0", "finished", "3", "2", "1", "2", "1e-5"],
        ["depth=4/0", "finished", "1", "NaN", "0", "4", "0.1"],
    ]
    cli("report", "runs", cwd=tmp_path)
    assert table(*tmp_path.glob("runs/*")) == table("runs", cwd=tmp_path)
    listed = json.loads(cli("status", "runs", "--json", cwd=tmp_path))
    assert [run["dir"] for run in listed] == [f"runs/depth={depth}/0" for depth in (10, 2, 4)]


def test_runs_are_ranked_the_way_that_the_metric_improves(tmp_path):
    stop = {"use": "early-stop", "monitor": "score", "mode": "max", "patience": 9}
    for name, values in {"a": [1, 3, 2], "b": [4, 1, 1]}.items():
        with callbox.Run(tmp_path / name, {"stop": stop} if name == "a" else {}) as run:
            for value in values:
                run.epoch_end({"score": value, "val-auc": -value, "other": value})

    def bests(*flags):
        return [(row[0], row[3]) for row in table(tmp_path, *flags)]

    assert bests() == [("run", "best score"), ("b", "4"), ("a", "3")]
    assert bests("--metric", "val-auc")[1:] == [("a", "-1"), ("b", "-1")]
    assert bests("--metric", "other") == [("run", "last other"), ("a", "2"), ("b", "1")]
    assert "they have: score, val-auc" in cli("status", tmp_path, "--metric", "auc", code=1)


def test_watch_follows_a_run_until_it_ends(dir):
    with callbox.Run(dir, {}) as run:
        run.epoch_end({"loss": 2})
        command = [CALLBOX, "status", dir, "--watch", "--json"]
        watcher = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert json.loads(watcher.stdout.readline())["latest"] == {"loss": 2}
        run.epoch_end({"loss": 1})
        assert "running at epoch 1" in cli("status", dir)
        assert json.loads(watcher.stdout.readline())["latest"] == {"loss": 1}
    assert json.loads(finish(watcher)[0].splitlines()[-1])["condition"] == "finished"


def test_metrics_feed_pandas_without_what_a_resume_undid(dir):
    plugins = {"backup": {"use": "backup", "every": 2}}
    train(dir, plugins, [0.9, 0.5, 0.1, 0.1], die_in=3)
    with callbox.Run(dir, plugins, Toy()) as run:
        assert callbox.read(dir).metrics == {
            "epoch": [0, 1],
            "step": [1, 2],
            "val_loss": [0.9, 0.5],
        }
        run.evaluation_end({"loss": math.inf, "epoch": 2.5}, 3)
        run.epoch_end({"loss": 2, "late": 1})
    expected = {
        "epoch": [0, 1, 2],
        "step": [1, 2, 3],
        "val_loss": [0.9, 0.5, math.nan],
        "loss": [math.nan, math.nan, 2],
        "late": [math.nan, math.nan, 1],
    }
    frame = pandas.DataFrame(callbox.read(dir).metrics)
    pandas.testing.assert_frame_equal(frame, pandas.DataFrame(expected))


@pytest.mark.parametrize("damage", [b"", b"\0" * 9, b'{"epoch": 9, "st'])
def test_a_run_without_metrics_or_with_a_cut_log_still_shows(dir, damage):
    train(dir, {}, [])
    with (dir / ".callbox/metrics.jsonl").open("ab") as log:
        log.write(damage)
    assert "finished at epoch 0" in cli("status", dir)
    assert callbox.read(dir).metrics == {"epoch": [], "step": []}


def test_a_long_log_shows_the_same_after_a_resume_has_undone_its_best(dir):
    plugins = {"backup": {"use": "backup", "every_steps": 12_000}}
    run = callbox.Run(dir, plugins, Toy())
    for step in range(1, 23_000):
        run.iteration_end()
        run.evaluation_end({"val_loss": {700: 0.5, 13_000: 0.1}.get(step, 1.0)})
        run.resume_point()
    run.abandon()
    assert "best 0.1 at step 13000" in cli("status", dir)
    callbox.Run(dir, plugins, Toy()).abandon()
    shown = cli("status", dir)
    assert "latest metrics, at step 12000\n  val_loss  1  best 0.5 at step 700" in shown
    assert callbox.read(dir).metrics["step"] == list(range(1, 12_001))
    (dir / ".callbox/metrics.index.jsonl").unlink()
    assert cli("status", dir) == shown


def test_a_sparse_log_stays_small_until_its_columns_are_asked_for(dir):
    with callbox.Run(dir, {}) as run:
        for step in range(1, 1001):
            run.evaluation_end({"val_loss": 1.0}, step)
        run.epoch_end({f"class_{index}": 0.5 for index in range(500)})
    found = callbox.read(dir)
    shutil.rmtree(dir)
    assert len(packed := pickle.dumps(found)) < 100_000
    assert pickle.loads(packed).metrics["class_7"] == [None] * 999 + [0.5]


def test_the_best_model_is_that_of_the_best_evaluation(dir, script):
    holder = "class Holder(Plugin):\n    def on_epoch_end(self, epoch, logs): self.models.hold()"
    plugins = {"holder": script(holder, ["models"]), "backup": {"use": "backup"}}
    stop = {"use": "early-stop", "patience": 9}
    worst = {"use": "best-model", "monitor": "val_loss", "mode": "max"}

    def best(name, **more):
        train(dir / name, plugins | more, [0.9, 0.5, 0.7, 0.8], die_in=3)
        found = callbox.read(dir / name)
        return found.best.epoch, found.best_model and weights_in(found.best_model)[-1]

    assert best("only held", stop=stop) == (1, None)
    assert best("two metrics", stop=stop | {"restore_best": True}, worst=worst) == (1, 1)
