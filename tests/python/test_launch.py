"""A launch destroys nothing that it cannot make again, and one that is refused changes nothing."""

import os
import shutil

import pytest

import callbox
from toy import Toy, cli, train, tree, weights_in

LOSSES = [5, 4, 3, 4, 4, 4]
BACKUP = {"backup": {"use": "backup"}}
LOG = {"use": "log", "print": False, "file": "m.csv"}
BEST = {"use": "early-stop", "patience": 99, "restore_best": True}
PROJECT = """
dir = "run"
plugins.backup = { use = "backup" }
plugins.log = { use = "log", print = false, file = "m.csv", output_dir = "%s" }
"""


def epochs_in(log):
    return [int(row.split(",")[0]) for row in log.read_text().splitlines()[1:]]


def project(folder, output_dir="logs"):
    folder.mkdir()
    (folder / "c.toml").write_text(PROJECT % output_dir)
    train(None, folder / "c.toml", LOSSES, die_in=3)
    return folder


def test_a_copied_project_goes_on_with_its_own_outputs(tmp_path):
    original = project(tmp_path / "a")
    copy = shutil.copytree(original, tmp_path / "b")
    train(None, original / "c.toml", LOSSES)
    before = tree(original, skip=None)
    train(None, copy / "c.toml", LOSSES[:5])
    assert tree(original, skip=None) == before
    assert epochs_in(copy / "logs/m.csv") == [0, 1, 2, 3, 4]


def test_a_copy_that_shares_outputs_with_its_original_is_refused(tmp_path):
    original = project(tmp_path / "a", tmp_path / "shared")
    shutil.copytree(original, tmp_path / "b")
    train(None, original / "c.toml", LOSSES)
    before = tree(tmp_path, skip=None)
    with pytest.raises(callbox.ResumeError, match="is a copy of the run in"):
        train(None, tmp_path / "b/c.toml", LOSSES)
    assert tree(tmp_path, skip=None) == before


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_moved_project_goes_on(tmp_path, is_shared):
    moved = project(tmp_path / "a", tmp_path / "logs" if is_shared else "logs")
    moved = moved.rename(tmp_path / "b")
    train(None, moved / "c.toml", LOSSES)
    assert epochs_in((tmp_path if is_shared else moved) / "logs/m.csv") == list(range(6))


def test_a_renamed_plugin_goes_on_where_it_left_off(dir, tmp_path):
    log = LOG | {"output_dir": tmp_path / "logs"}
    train(dir, BACKUP | {"log": log}, LOSSES, die_in=3)
    train(dir, BACKUP | {"table": log}, LOSSES)
    assert epochs_in(tmp_path / "logs/m.csv") == list(range(6))


def test_a_plugin_that_sits_out_an_attempt_keeps_its_rows(dir):
    train(dir, BACKUP | {"log": LOG}, LOSSES, die_in=3)
    train(dir, BACKUP, LOSSES, die_in=4)
    train(dir, BACKUP | {"log": LOG}, LOSSES)
    assert epochs_in(dir / "log/m.csv") == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("why", ['`resume` is "never"', "its checkpoints have been deleted"])
def test_a_run_that_is_not_resumed_is_moved_aside(dir, why, caplog):
    plugins = BACKUP | {"log": LOG, "stop": BEST}
    train(dir, plugins, LOSSES)
    before = tree(dir)
    if "deleted" in why:
        shutil.rmtree(dir / ".callbox/checkpoints")
    train(dir, plugins, LOSSES[:2], resume="never" if "never" in why else "auto")
    assert f"{why}, so the earlier run was moved to" in caplog.text
    assert tree(dir / "earlier.1") == before
    assert epochs_in(dir / "log/m.csv") == [0, 1]


def test_opening_a_finished_run_only_to_load_it_changes_nothing(dir):
    plugins = BACKUP | {"stop": BEST, "rows": {"use": "tfrecord"}}
    train(dir, plugins, LOSSES)
    before = tree(dir)
    callbox.Run(dir, plugins, Toy()).abandon()
    assert (tree(dir), callbox.read(dir).condition) == (before, "finished")
    assert weights_in(callbox.read(dir).best_model) == [0, 1, 2]


def test_a_finished_run_keeps_the_outputs_of_plugins_that_are_gone(dir):
    train(dir, BACKUP | {"stop": BEST, "rows": {"use": "tfrecord"}}, LOSSES)
    before = tree(dir)
    assert train(dir, BACKUP, LOSSES * 2)[0].epoch == 12
    assert tree(dir) == before


def test_files_added_to_a_model_stay_with_it(dir):
    train(dir, BACKUP | {"stop": BEST}, LOSSES)
    (dir / "stop/best/tokenizer.json").write_text("mine")
    train(dir, BACKUP | {"stop": BEST}, LOSSES)
    assert (dir / "stop/best/tokenizer.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["notes.txt", "weights.json"])
def test_what_a_user_wrote_in_an_export_outlives_its_rotation(dir, name, caplog):
    plugins = BACKUP | {"export": {"use": "export", "max_to_keep": 2}}
    train(dir, plugins, LOSSES, die_in=2)
    (dir / "export/model-0" / name).write_text("mine")
    train(dir, plugins, LOSSES)
    assert not (dir / "export/model-0").exists()
    assert [path.read_text() for path in dir.glob(f"kept.*/**/{name}")] == ["mine"]
    assert "it is kept as" in caplog.text


def test_an_export_that_the_user_moved_away_is_not_missed(dir, tmp_path):
    plugins = BACKUP | {"export": {"use": "export", "max_to_keep": 2}}
    train(dir, plugins, LOSSES, die_in=2)
    (dir / "export/model-1").rename(tmp_path / "served")
    train(dir, plugins, LOSSES)
    assert [len(weights_in(path)) for path in sorted((dir / "export").iterdir())] == [5, 6]
    assert weights_in(tmp_path / "served") == [0, 1]


def test_a_log_that_an_editor_saved_again_is_not_cut_inside_a_row(dir, caplog):
    plugins = BACKUP | {"log": LOG}
    train(dir, plugins, LOSSES * 4, die_in=20)
    log = dir / "log/m.csv"
    log.write_bytes(log.read_bytes().replace(b"\n", b"\r\n"))
    train(dir, plugins, LOSSES * 4)
    assert epochs_in(log) == list(range(24))
    assert "m.csv" in caplog.text


def test_a_link_in_a_saved_model_leads_to_the_same_file_after_the_commit(dir):
    class Linked(Toy):
        def save(self, folder):
            super().save(folder)
            (folder / "latest").symlink_to(folder / "weights.json")

        def load(self, folder):
            assert (folder / "latest").read_text() == (folder / "weights.json").read_text()
            super().load(folder)

    train(dir, BACKUP, LOSSES, die_in=3, trainer=Linked())
    assert train(dir, BACKUP, LOSSES, trainer=Linked())[1].weights == list(range(6))


@pytest.mark.parametrize("keys", [{"key": "other"}, {"resume": "must", "key": "other"}])
def test_a_refused_launch_changes_nothing(dir, keys):
    train(dir, BACKUP | {"log": LOG}, LOSSES, die_in=3)
    before = tree(dir, skip=None)
    with pytest.raises(callbox.ResumeError, match="another run"):
        callbox.Run(dir, BACKUP, Toy(), **keys)
    assert tree(dir, skip=None) == before


@pytest.mark.parametrize(
    ("use", "setting"),
    [
        ("best-model", 'name = "/models/best"'),
        ("latest-model", 'name = "../latest"'),
        ("log", 'file = "/logs/m.csv"'),
        ("tfrecord", 'metrics_file = "/logs/m.tfrecord"'),
    ],
)
def test_check_refuses_a_path_that_would_fail_after_an_epoch(tmp_path, use, setting):
    (tmp_path / "c.toml").write_text(f'dir = "r"\n[plugins.p]\nuse = "{use}"\n{setting}\n')
    assert setting.split('"')[1] in cli("check", tmp_path / "c.toml", code=1)


def test_a_repeated_key_in_a_json_config_is_an_error(dir, tmp_path):
    (tmp_path / "c.json").write_text('{"plugins": {"a": {"use": "backup"}, "a": {"use": "log"}}}')
    with pytest.raises(callbox.ConfigError, match=r"c\.json.*`a`"):
        callbox.Run(dir, tmp_path / "c.json")


def test_a_closed_run_holds_no_descriptor(tmp_path):
    plugins = BACKUP | {"log": LOG, "rows": {"use": "tfrecord"}}
    run, _ = train(tmp_path / "run", plugins, LOSSES)
    held = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
    assert (run.epoch, [path for path in held if path.startswith(str(tmp_path))]) == (6, [])


def test_the_hosts_records_grow_no_faster_than_the_exports(tmp_path):
    def newest_manifest(exports):
        dir = tmp_path / str(exports)
        train(dir, BACKUP | {"export": {"use": "export", "max_to_keep": -1}}, [1] * exports)
        assert len(callbox.read(dir).exports) == exports
        return (callbox.read(dir).checkpoints[-1] / "manifest.json").stat().st_size

    assert newest_manifest(200) < 1.2 * newest_manifest(100)


@pytest.mark.parametrize("is_outside", [False, True])
def test_a_relaunch_without_backup_loses_no_model(dir, tmp_path, is_outside):
    best = {"use": "best-model", **({"output_dir": tmp_path / "models"} if is_outside else {})}
    train(dir, {"best": best, "log": LOG}, LOSSES)
    train(dir, {"best": best, "log": LOG}, [9])
    assert weights_in(callbox.read(dir).best_model) == [0]
    earlier = dir / "kept.1/models/best" if is_outside else dir / "earlier.1/best/best"
    assert weights_in(earlier) == [0, 1, 2]
    assert (epochs_in(dir / "log/m.csv"), len(epochs_in(dir / "earlier.1/log/m.csv"))) == ([0], 6)


def test_a_relaunch_without_backup_or_outputs_moves_nothing(dir):
    for _ in range(2):
        train(dir, {"stop": {"use": "early-stop"}}, LOSSES)
    assert [path.name for path in dir.iterdir()] == [".callbox"]


@pytest.mark.parametrize("name", ["notes.txt", "deep/notes.txt", "mine/notes.txt"])
def test_a_users_file_in_a_folder_that_was_made_again_outlives_a_resume(dir, script, name):
    source = """
        import os, shutil

        class Plots(Plugin):
            def on_epoch_begin(self, epoch, logs):
                shutil.rmtree("latest", ignore_errors=True)

            def on_epoch_end(self, epoch, logs):
                os.makedirs("latest/deep")
                for name in ("latest/curve.txt", f"latest/deep/{epoch}.txt"):
                    with open(name, "w") as file:
                        file.write(str(epoch))
        """
    plugins = {"plots": script(source), "backup": {"use": "backup", "every": 4}}
    run = callbox.Run(dir, plugins, Toy())
    for _ in range(7):
        run.epoch_begin()
        run.epoch_end()
    run.abandon()
    (mine := dir / "plots/latest" / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    callbox.Run(dir, plugins, Toy()).abandon()
    assert tree(dir) == {
        f"kept.1/plots/latest/{name}": b"mine",
        "plots/latest/curve.txt": b"3",
        "plots/latest/deep/3.txt": b"3",
    }


@pytest.mark.parametrize("file", ["m.tfrecord", "m.tfrecord.gz"])
def test_a_record_file_that_was_moved_away_does_not_come_back_empty(dir, tmp_path, file):
    plugins = BACKUP | {"rows": {"use": "tfrecord", "metrics_file": file}}
    train(dir, plugins, LOSSES)
    (dir / "rows" / file).rename(tmp_path / file)
    for _ in range(2):
        train(dir, plugins, LOSSES)
        assert tree(dir) == {}
    train(dir, plugins, LOSSES + LOSSES[:2])
    assert "ok, 2 records" in cli("tfrecord", "verify", dir / "rows" / file)


@pytest.mark.parametrize("plugins", [{}, BACKUP])
def test_what_a_kill_left_half_copied_among_the_outputs_is_cleared_away(dir, tmp_path, plugins):
    plugins = plugins | {"log": LOG, "best": {"use": "best-model", "output_dir": tmp_path / "out"}}
    train(dir, plugins, LOSSES, die_in=4)
    for folder in (dir / "log", tmp_path / "out/deep"):
        (folder / ".callbox-temporary").mkdir(parents=True)
        (folder / ".callbox-temporary/weights.json").write_text("[0,")
    train(dir, plugins, LOSSES)
    assert list(tmp_path.rglob(".callbox-*")) == []
