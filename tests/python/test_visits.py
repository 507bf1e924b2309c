"""Hooks outside training, as around a test, without a framework."""

import shutil
import textwrap
from pathlib import Path

import pytest

import callbox
from stores import MockGcs
from test_adapter import ToyAdapter
from toy import Toy

TESTER = """
    from callbox_plugin import Plugin

    class Tester(Plugin):
        grants = ("files", "models")

        def __init__(self):
            self.watch_event("toy.test")
            self.count = 0

        def on_event(self, name, values):
            self.count += 1
            with open("tests.txt", "a") as file:
                print(self.count, self.rank, self.ranks, file=file)
            self.models.save_as("tested.txt")
    """


class Tested:
    __test__ = False

    def __init__(self, text):
        self.text = text

    def save_as(self, path, weights_only):
        Path(path).write_text(self.text)


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "tester.py").write_text(textwrap.dedent(TESTER))
    mine = {"use": str(tmp_path / "tester.py"), "sandbox": {"grant": ["models"]}}
    return {"mine": mine, "backup": {"use": "backup"}}


@pytest.fixture
def bucket(monkeypatch):
    store = MockGcs()
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    yield store
    store.shutdown()
    store.server_close()


def visit(adapter, text, **place):
    adapter.open_visit(["toy.test"], Tested(text), **place).announce("toy.test", {})
    adapter.close_visit()


def test_a_visit_saves_a_model_and_replaces_it(dir, plugins, capfd):
    adapter = ToyAdapter(dir, plugins)
    adapter.fit([1.0])
    visit(adapter, "first")
    visit(adapter, "second")
    assert (dir / "mine/models/tested.txt").read_text() == "second"
    assert adapter.run.state()["mine"]["count"] == 2 and "warning" not in capfd.readouterr().err
    ToyAdapter(dir, plugins).fit([1.0, 0.5])
    assert (dir / "mine/models/tested.txt").read_text() == "second"


def test_with_several_ranks_a_plugin_is_where_it_was_in_training(dir, plugins):
    for rank in (1, 0):
        visit(ToyAdapter(dir, plugins), "model", rank=rank, ranks=2)
    assert (dir / "mine/tests.txt").read_text() == "1 0 2\n"


def test_what_a_visit_writes_reaches_the_bucket(tmp_path, plugins, bucket):
    adapter = ToyAdapter("gs://bucket/run", plugins, work_dir=tmp_path / "work")
    adapter.fit([1.0])
    visit(adapter, "first")
    assert bucket.read("run/mine/tests.txt") == b"1 0 1\n"
    # Another machine has no copy of the run yet.
    shutil.rmtree(tmp_path / "work")
    visit(ToyAdapter("gs://bucket/run", plugins, work_dir=tmp_path / "work"), "second")
    assert bucket.read("run/mine/tests.txt") == b"1 0 1\n1 0 1\n"
    assert bucket.read("run/mine/models/tested.txt") == b"second"
    assert callbox.read("gs://bucket/run").condition == "finished"


def test_a_visit_never_takes_a_run_from_another_machine(tmp_path, plugins, bucket):
    trainer = ToyAdapter("gs://bucket/run", plugins, work_dir=tmp_path / "one")
    attempt = trainer.open_attempt(Toy())
    attempt.epoch_end({})
    attempt.abandon()
    tester = ToyAdapter("gs://bucket/run", plugins, work_dir=tmp_path / "other")
    with pytest.raises(callbox.UsageError, match=r"has not ended.*framework's own list"):
        visit(tester, "model")
