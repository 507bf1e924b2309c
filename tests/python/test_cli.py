import json
import os
from pathlib import Path

import pytest

from toy import cli, train

LOSSES = [0.9, 0.5, 0.6, 0.7, 0.8]
CLEAN = "epoch,loss,val_loss\n" + "".join(f"{e},1.5,{loss}\n" for e, loss in enumerate(LOSSES))
LINES = "".join(f'{{"epoch": {e}, "loss": 1.5, "val_loss": {x}}}\n' for e, x in enumerate(LOSSES))
CONFIG = '[plugins.stop]\nuse = "early-stop"\npatience = 2\n\n[plugins.export]\nuse = "export"\n'
SNAPSHOTS = Path(__file__).with_name("snapshots")


def assert_snapshot(name, text):
    """Set UPDATE_SNAPSHOTS=1 to accept a change."""
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / name).write_text(text)
    assert text == (SNAPSHOTS / name).read_text()


@pytest.fixture
def replay(tmp_path):
    def run(log, *flags, config=CONFIG, code=0):
        for name, text in (("callbox.toml", config), ("log", log)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("replay", "callbox.toml", "log", *flags, code=code, cwd=tmp_path)

    return run


def test_help():
    top = cli("--help")
    commands = [
        line.split()[0] for line in top.split("Commands:\n")[1].split("\n\n")[0].split("\n")
    ]
    pages = [cli(command, "--help") for command in commands if command != "help"]
    assert_snapshot("help.txt", "\n".join([top, *pages]))


def test_replay_shows_decisions(replay):
    assert_snapshot("replay.txt", replay(CLEAN))
    report = json.loads(replay(CLEAN, "--json"))
    assert (report["stop"]["epoch"], report["state"]["stop"]["best"]) == (3, 0.5)


@pytest.mark.parametrize(
    "log",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Training log\n\n" + CLEAN,
        CLEAN.replace("epoch", "Epoch"),
        CLEAN.replace("val_loss", "Val_Loss"),
        CLEAN.upper(),
        LINES.upper(),
        CLEAN.replace("\n3,", "\n0,").replace("\n4,", "\n1,"),
        CLEAN.replace("\n3,", "\n3,1.5,0.1\n2,1.5,0.6\n3,"),
        CLEAN.replace("1.5", "NA"),
        CLEAN.replace("1.5", ""),
        CLEAN.replace("1.5", "NaN", 1).replace("1.5", "-Infinity", 1).replace("1.5", "inf"),
        CLEAN.encode("utf-16"),
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n").replace("1.5", "NaN"),
    ],
    ids=range(19),
)
def test_logs_as_people_save_them(replay, log):
    assert replay(log) == replay(CLEAN)


def test_replay_reads_a_run_folder_without_what_a_resume_undid(replay, dir, tmp_path):
    plugins = {"backup": {"use": "backup", "every": 2}}
    train(dir, plugins, [0.9, 0.5, 0.1, 0.1], die_in=3)
    train(dir, plugins, LOSSES)
    expected = replay(CLEAN)
    for log in (dir, dir / ".callbox/metrics.jsonl"):
        assert cli("replay", "callbox.toml", log, cwd=tmp_path) == expected
    assert "not the folder of a run" in cli("replay", "callbox.toml", ".", cwd=tmp_path, code=1)


def test_a_header_follows_the_letter_case_of_the_config(replay):
    config = CONFIG.replace("patience", 'monitor = "val_MAE"\npatience')
    expected = replay(CLEAN.replace("val_loss", "val_MAE"), config=config)
    assert replay(CLEAN.replace("val_loss", "val_mae").upper(), config=config) == expected


def test_epochs_in_fractions(replay):
    rows = [
        {"current_steps": 10 * n, "eval_loss": x, "epoch": 0.4 * n} for n, x in enumerate(LOSSES, 1)
    ]
    stop = json.loads(replay("".join(f"{json.dumps(row)}\n" for row in rows), "--json"))["stop"]
    assert (stop["epoch"], stop["step"]) == (1, 40)


def test_lightning_sparse_log(replay):
    rows = (
        f"{e},{e * 2},1.5,\n{e},{e * 2 + 1},,{x}\n{e},{e * 2 + 1},1.4,\n"
        for e, x in enumerate(LOSSES)
    )
    state = json.loads(replay("epoch,step,loss,val_loss\n" + "".join(rows), "--json"))["state"]
    assert (state["stop"]["best_epoch"], state["stop"]["wait"]) == (1, 2)


@pytest.mark.parametrize("log", [CLEAN + "5,1.", LINES + '{"epoch": 5, "lo'])
def test_a_cut_last_line_is_skipped_with_a_warning(replay, log):
    assert replay(log) == replay(CLEAN)
    failing = CONFIG.replace("patience", "patiense")
    assert "warning: log: " in replay(log, config=failing, code=1)


@pytest.mark.parametrize(
    ("log", "says"),
    [
        ("", "log: "),
        (CLEAN.replace("0.6", "high"), "line 4"),
        (CLEAN + "3,1.5,0.2\n1,1.5,0.2\n", "line 8 goes back, as does the row before it"),
        (b"\xff\x00\x80", "not UTF-8"),
    ],
)
def test_a_bad_log_names_the_cause(replay, log, says):
    assert says in replay(log, code=1)


def test_configs_as_people_save_them(replay):
    assert replay(CLEAN, config="\ufeff" + CONFIG.replace("\n", "\r\n")) == replay(CLEAN)


def test_paths_in_a_config_are_relative_to_it_and_may_start_at_home(tmp_path, script):
    script("class Mine(Plugin): pass")
    config = tmp_path / "deep/callbox.toml"
    config.parent.mkdir()
    config.write_text('plugins.a.use = "../mine.py"\nplugins.b.use = "~/mine.py"')
    cache = os.environ.get("CALLBOX_CACHE_DIR") or Path.home() / ".cache/callbox"
    home = {**os.environ, "HOME": str(tmp_path), "CALLBOX_CACHE_DIR": str(cache)}
    assert "the config is valid" in cli("check", config, env=home, cwd="/")
    assert [path.name for path in config.parent.iterdir()] == ["callbox.toml"]


def test_trial_runs_stay_inside_the_policys_output_roots(replay, tmp_path, monkeypatch):
    expected = replay(CLEAN)
    (policy := tmp_path / "policy.toml").write_text('output_roots = ["scratch"]')
    monkeypatch.setenv("CALLBOX_POLICY", str(policy))
    assert replay(CLEAN) == expected
    assert "the same decisions" in cli("test", "early-stop", tmp_path / "log")
    assert list((tmp_path / "scratch").iterdir()) == []


def test_check_refuses_a_log_file_outside_the_plugins_folder(tmp_path):
    (config := tmp_path / "c.toml").write_text('plugins.log = { use = "log", file = "/m.csv" }')
    assert "`file`" in cli("check", config, code=1)


def test_plugins_and_inspect():
    assert_snapshot("plugins.txt", cli("plugins"))
    backup = json.loads(cli("inspect", "backup", "--json"))
    assert backup["grants"] == ["checkpoints"] and "terminate" in backup["hooks"]
    assert f"sha256: {backup['sha256']}" in cli("inspect", "backup")


def test_test_catches_state_that_is_not_saved(tmp_path, script):
    (log := tmp_path / "log.csv").write_text(CLEAN)
    assert "the same decisions" in cli("test", "early-stop", log, "--set", "patience=2")
    forgetful = script(
        """
        class Forgetful(Plugin):
            def on_epoch_end(self, epoch, logs, seen=[]):
                seen.append(epoch)
                self.files.append("count", str(len(seen)))
        """
    )
    error = cli("test", forgetful["use"], log, code=1)
    assert "first in epoch 1" in error and 'ending in "12"' in error and 'ending in "11"' in error


@pytest.mark.parametrize(
    ("begin", "says"),
    [
        ("self.model.freeze(); self.models.save('first')", None),
        ("self.resumed and self.model.freeze()", "freezes or unfreezes weights as training begins"),
        ("self.resumed and self.models.save('first')", "saves a model as training begins"),
        ("self.out = __import__('gzip').open('log', 'w')", "a resume would lose its work"),
        ("self.files.append('log', 'header')", "differs after a resume"),
    ],
)
def test_test_catches_what_train_begin_does_to_a_resume(tmp_path, script, begin, says):
    (log := tmp_path / "log.csv").write_text(CLEAN)
    plugin = script(f"class Mine(Plugin):\n    def on_train_begin(self, logs): {begin}")
    assert (says or "the same") in cli("test", plugin["use"], log, code=int(bool(says)))
