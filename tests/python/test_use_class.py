"""A plugin's `use` as a class from a file. test_notebook.py has those from a cell."""

import pickle
import runpy
import subprocess
import sys

import pytest

import callbox
from callbox.adapter import Adapter
from callbox_plugin import Plugin
from toy import finish, start, train

SCRIPT = """
import callbox
from callbox_plugin import Plugin

class Count(Plugin):
    def __init__(self, by):
        self.by, self.count = by, 0

    def on_epoch_end(self, epoch, logs):
        self.count += self.by

if __name__ == "__main__":
    with callbox.Run("run", {"mine": {"use": Count, "by": 2}}) as run:
        list(run.epochs(3))
    print(run.state()["mine"]["count"])
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(SCRIPT)
    return tmp_path / "code/train.py"


def test_a_script_gives_its_own_class_from_any_folder(file, tmp_path):
    assert subprocess.check_output([sys.executable, "code/train.py"], cwd=tmp_path) == b"6\n"


def test_a_class_is_its_file_and_name_also_in_a_pickle(file, dir):
    plugins = {"mine": {"use": runpy.run_path(file)["Count"], "by": 3}}
    assert train(dir, plugins, [0.5, 0.4])[0].state()["mine"]["count"] == 6
    copy = pickle.loads(pickle.dumps(Adapter(dir, plugins)))
    assert copy._plugins == {"mine": {"use": f"{file}:Count", "by": 3}}


def test_a_class_without_a_file_is_refused(tmp_path):
    _, errors = finish(start(SCRIPT, cwd=tmp_path), code=1)
    assert "ConfigError: plugin `mine`: cannot use Count: the sandbox needs its source" in errors


class Mine(Plugin):
    pass


@pytest.mark.parametrize("plugins", [{"mine": {"use": Mine()}}, {"mine": Mine}, [Mine()], Mine])
def test_an_object_or_a_bare_class_is_shown_the_right_entry(dir, plugins):
    with pytest.raises(callbox.ConfigError, match=r'{"mine": {"use": Mine}}'):
        callbox.Run(dir, plugins)
