"""Plugins hear of a failure of training."""

import pytest

import callbox

MOURNER = """
class Mourner(Plugin):
    def __init__(self, breaks_in=""):
        self.breaks_in = breaks_in

    def on_epoch_end(self, epoch, logs):
        assert self.breaks_in != "epoch"

    def on_failure(self, error, message):
        assert self.breaks_in != "failure"
        with open("failures.txt", "a") as file:
            print(error, message.partition("\\n")[0], file=file)
"""


def heard(dir, name):
    return (dir / name / "failures.txt").read_text()


def test_the_message_needs_a_grant_and_has_no_secret(dir, script, caplog):
    plugins = {
        "broken": script(MOURNER, breaks_in="failure"),
        "plain": script(MOURNER),
        "granted": script(MOURNER, ["hyperparameters"]),
    }
    with pytest.raises(MemoryError), callbox.Run(dir, plugins) as run:
        run.epoch_end()
        raise MemoryError("reading https://me:hunter2@example.org/data")
    assert heard(dir, "plain") == "MemoryError \n"
    assert heard(dir, "granted").startswith("MemoryError reading https://")
    assert "hunter2" not in heard(dir, "granted")
    assert "plugin `broken` failed in event" in caplog.text


def test_the_others_hear_once_of_a_plugin_that_fails(dir, script):
    plugins = {"broken": script(MOURNER, breaks_in="epoch"), "other": script(MOURNER)}
    with pytest.raises(callbox.PluginError, match="`broken`"), callbox.Run(dir, plugins) as run:
        run.epoch_end()
    assert heard(dir, "other") == "PluginError \n" and not (dir / "broken/failures.txt").exists()


def test_an_end_is_no_failure(dir, script):
    with pytest.raises(SystemExit), callbox.Run(dir, {"mine": script(MOURNER)}) as run:
        run.epoch_end()
        raise SystemExit
    assert not (dir / "mine/failures.txt").exists()
