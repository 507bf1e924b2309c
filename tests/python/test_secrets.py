"""A secret among the hyperparameters goes nowhere, and does not make a run another run."""

import json
import shutil

import pytest

import callbox
from toy import ROOT, Toy, cli, train, tree

CANARY = "made-up-secret"
BACKUP = {"backup": {"use": "backup"}}


def settings(version):
    secret = f"{CANARY}-{version}"
    return {
        "rate": 0.1,
        "max_token": 512,
        "eos_token": "</s>",
        "hf_token": secret,
        "logger": {"project": "p", "api_key": secret},
        "storage": f"postgresql://me:{secret}@db/trials",
    }


def holders(folder):
    return [name for name, data in tree(folder, skip=None).items() if CANARY.encode() in data]


def test_a_secret_reaches_no_file_report_error_or_plugin(tmp_path, script, monkeypatch):
    class Talkative(Toy):
        def get(self, name):
            return settings(0).get(name)

    source = """
        class Nosy(Plugin):
            def __init__(self):
                self.hyperparameters.watch("hf_token")

            def on_epoch_end(self, epoch, logs):
                self.tracker.log({"x": 1})
                self.seen = dict(self.hyperparameters)
        """
    # The tracker's journal is written, and no program delivers it.
    monkeypatch.setenv("WANDB_MODE", "disabled")
    plugins = {"nosy": script(source, ["hyperparameters", "tracker"]), **BACKUP}
    dir = tmp_path / "runs/a"
    run, _ = train(dir, plugins, [2, 1], trainer=Talkative(), hyperparameters=settings(0))
    shown = {
        "rate": 0.1,
        "max_token": 512,
        "eos_token": "</s>",
        "logger": {"project": "p"},
        "storage": "postgresql://me:***@db/trials",
    }
    assert run.state()["nosy"]["seen"] == shown
    assert json.loads(cli("status", dir, "--json"))["hyperparameters"] == shown
    cli("report", dir)
    assert (dir / ".callbox/tracker/nosy.jsonl").exists() and holders(dir) == []
    with pytest.raises(callbox.ResumeError, match=r"`rate` from 0\.1 to 0\.2") as refusal:
        train(dir, plugins, [2, 1], hyperparameters=settings(1) | {"rate": 0.2})
    assert CANARY not in str(refusal.value)


def test_a_rotated_or_missing_secret_is_the_same_fit(tmp_path, caplog):
    without = settings(2) | {"hf_token": None}
    for given, resumed_from in [(settings(0), None), (settings(1), (1, 1)), (without, (1, 1))]:
        options = {"hyperparameters": given, "key": given, "die_in": 1}
        run, _ = train(tmp_path / "{fit}", BACKUP, [2, 1], **options)
        assert run.resumed_from == resumed_from
    assert "changed" not in caplog.text and holders(tmp_path) == []

    for change in ({"max_token": 9}, {"eos_token": "<eos>"}):
        options["hyperparameters"] = given | change
        assert train(tmp_path / "{fit}", BACKUP, [2, 1], **options)[0].resumed_from is None


def test_a_secret_that_an_earlier_release_stored_is_not_shown_or_compared(tmp_path, caplog):
    """0.2.0 left this run by `train` with `settings(0)` and `die_in=1`."""
    dir = shutil.copytree(ROOT / "tests/released/0.2.0/secret", tmp_path / "runs/a")
    assert holders(dir)
    cli("report", dir, "--output", tmp_path / "report.html")
    said = cli("status", dir, "--json") + (tmp_path / "report.html").read_text()
    assert "postgresql" in said and CANARY not in said

    run, _ = train(dir, BACKUP, [4, 3, 2], hyperparameters=settings(1))
    assert run.resumed_from == (1, 1) and "changed" not in caplog.text
    assert holders(dir) == []
