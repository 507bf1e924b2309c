"""The `wandb` plugin, with the real SDK: offline, and against a server on loopback."""

import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

import callbox
from stores import wait_for
from toy import cli, finish, start, train, tree

pytestmark = pytest.mark.needs("wandb", "server")
CANARY = "ca9a" * 10
PATIENT = {"tracker_timeout": "3m"}
OFFLINE = {"use": "wandb", "mode": "offline", "project": "tests"}


@pytest.fixture(autouse=True)
def service(monkeypatch, tmp_path):
    """A server that takes connections and never answers."""
    for name in ("WANDB_API_KEY", "WANDB_MODE", "NETRC", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_DISABLED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield listener


class Handler(BaseHTTPRequestHandler):
    """As much of W&B as it takes to resume one run and keep its rows."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        rows, query = self.server.rows, body.get("query", "")
        rows += body.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        project = {"id": "p", "name": "tests", "entity": {"id": "e", "name": "me"}}
        run = {"id": "r", "name": "r", "displayName": "r", "config": "{}", "project": project}
        data = {"viewer": {"id": "v", "entity": "me", "flags": "{}"}, "serverInfo": {}}
        if "RunResumeStatus" in query:
            counts = {"historyLineCount": len(rows), "eventsLineCount": 0, "logLineCount": 0}
            tails = {"historyTail": json.dumps(rows[-1:]), "eventsTail": "[]"}
            run |= {**counts, **tails, "summaryMetrics": "{}", "wandbConfig": '{"t": 1}'}
            data = {"model": {**project, "bucket": run if rows else None}}
        elif "upsertBucket" in query:
            data = {"upsertBucket": {"bucket": run, "inserted": not rows}}
        elif "createRunFiles" in query:
            data = {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": []}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def rows(monkeypatch):
    """The rows that a server on loopback has been sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.rows = []
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.rows
        server.shutdown()


def leet(*arguments):
    command = [sys.executable, "-m", "wandb", "leet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def offline_runs(dir):
    """The records of each offline run, by their kind."""
    runs = []
    for folder in sorted(dir.glob(".callbox/tracker/wandb/offline-run-*")):
        runs.append({})
        for line in leet("inspect", "--json", folder).splitlines():
            for kind, record in json.loads(line).items():
                runs[-1].setdefault(kind, []).append(record)
    return runs


def history(runs):
    return [record["item"] for run in runs for record in run.get("history", ())]


def test_a_killed_run_is_one_run_with_no_step_missing(dir):
    plugins = {
        "wandb": {**OFFLINE, "tags": ["a"], "group": "g"},
        "backup": {"use": "backup", "every": 2},
    }
    source = f"""
        import os, callbox
        options = {PATIENT} | {{"hyperparameters": {{"depth": 3}}}}
        with callbox.Run(sys.argv[1], {plugins}, **options) as run:
            for epoch in run.epochs(8):
                run.epoch_end({{"val_loss": 10 - epoch}})
                if epoch == 4 and not run.resumed_from:
                    os.kill(os.getpid(), 9)
        """
    finish(start(source, dir), -signal.SIGKILL)
    finish(start(source, dir))
    runs = offline_runs(dir)
    # Only the epoch that was trained twice is there twice.
    assert [(row["epoch"], row["val_loss"]) for row in history(runs)] == [
        (n, 10 - n) for n in (0, 1, 2, 3, 4, 4, 5, 6, 7)
    ]
    assert len({run["run"][0]["run_id"] for run in runs}) == 1
    opened = runs[-1]["run"][0]
    assert (opened["project"], opened["run_group"], opened["tags"]) == ("tests", "g", ["a"])
    assert opened["config"]["update"]["depth"] == 3
    assert "stats" not in runs[-1]
    assert "nothing is left to deliver" in cli("sync", dir)


def test_a_hanging_service_costs_no_time_and_sees_the_only_copy_of_the_key(
    dir, tmp_path, service, caplog, script
):
    (tmp_path / "key.json").write_text(json.dumps({"wandb_key": CANARY}))
    spy = script(
        """
        import os
        class Spy(Plugin):
            def __init__(self, key_path):
                self.key_path = key_path
            def on_epoch_end(self, epoch, logs):
                seen = [self.key_path, logs, os.environ, dict(self.hyperparameters)]
                self.files.append("seen", repr(seen))
        """,
        grant=["hyperparameters"],
        key_path=tmp_path,
    )
    plugins = {"wandb": {"use": "wandb", "key_path": tmp_path}, "spy": spy}
    with callbox.Run(dir, plugins, tracker_timeout="1s") as run:
        run.train_begin()
        with service.accept()[0] as connection:
            assert b"authorization: basic" in connection.recv(65536).lower()
            # More than any pipe holds, and the service has not answered once.
            for _ in run.epochs(300):
                run.epoch_end({f"metric {index}": 1.0 for index in range(100)})
            for process in Path("/proc").glob("[0-9]*"):
                assert CANARY not in subprocess.getoutput(f"cat {process}/cmdline")
            began = time.monotonic()
            run.train_end()
    assert time.monotonic() - began < 20
    assert caplog.text.count("waits in the run folder for `callbox sync`") == 1
    assert CANARY not in caplog.text
    assert [name for name, data in tree(tmp_path, None).items() if CANARY.encode() in data] == [
        "key.json"
    ]


@pytest.mark.parametrize(
    ("problem", "advice"),
    [("key", "wandb login"), ("file", '{"wandb_key": "<your key>"}'), ("sdk", "pip install wandb")],
)
def test_training_goes_on_and_the_data_waits(dir, tmp_path, monkeypatch, caplog, problem, advice):
    if problem == "file":
        (tmp_path / "key.json").write_text(f"wandb_key = {CANARY}")
    if problem == "sdk":
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True
        )
        monkeypatch.setenv("CALLBOX_PYTHON", str(tmp_path / "bare/bin/python"))
    run, _ = train(dir, {"wandb": {"use": "wandb", "key_path": tmp_path}}, [3, 2, 1])
    assert run.epoch == 3 and len(caplog.messages) == 1
    assert advice in caplog.text and CANARY not in caplog.text
    if problem == "file":
        assert advice in cli("sync", dir, code=1)
        monkeypatch.setenv("WANDB_MODE", "offline")
        assert "wandb: delivered 6 calls" in cli("sync", dir)
        assert [row["val_loss"] for row in history(offline_runs(dir))] == [3, 2, 1]


def test_sync_works_while_training(dir, monkeypatch, caplog):
    with callbox.Run(dir, {"wandb": {"use": "wandb"}}) as run:
        run.epoch_end({"loss": 1})
        wait_for(lambda: "no W&B key" in caplog.text)
        monkeypatch.setenv("WANDB_MODE", "offline")
        assert "delivered 2 calls" in cli("sync", dir)
        run.epoch_end({"loss": 2})
    assert "delivered 3 calls" in cli("sync", dir)
    assert [row["loss"] for row in history(offline_runs(dir))] == [1, 2]


def test_sync_withholds_the_secrets_that_an_earlier_release_put_in_the_journal(dir, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setenv("CALLBOX_PYTHON", "false")
        train(dir, {"wandb": OFFLINE}, [1], hyperparameters={"depth": 3})
    (journal,) = dir.glob(".callbox/tracker/*.jsonl")
    header, calls = journal.read_text().split("\n", 1)
    recorded = {"depth": 3, "hf_token": CANARY, "data": f"https://me:{CANARY}@host/rows"}
    header = json.loads(header) | {"format": 2, "hyperparameters": recorded}
    journal.write_text(f"{json.dumps(header)}\n{calls}")
    cli("sync", dir)
    sent = json.dumps(offline_runs(dir))
    assert "depth" in sent and "https://me:***@host/rows" in sent and CANARY not in sent


def test_sync_goes_to_the_trainers_server_and_no_row_arrives_twice(dir, rows, monkeypatch):
    plugins = {"wandb": {"use": "wandb", "project": "tests"}, "backup": {"use": "backup"}}
    train(dir, plugins, [3, 2], **PATIENT)
    monkeypatch.setenv("WANDB_API_KEY", CANARY)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("WANDB_BASE_URL", "http://127.0.0.1:1")
        # The key is now that of the other server.
        assert "there is no W&B key" in cli("sync", dir, code=1)
        elsewhere.delenv("WANDB_BASE_URL")
        assert "delivered 5 calls" in cli("sync", dir)
    # A machine that resumes from an object store knows nothing of what was delivered.
    (dir / ".callbox/tracker/wandb.delivered").unlink()
    train(dir, plugins, [3, 2, 1], **PATIENT)
    assert [json.loads(row)["val_loss"] for row in rows] == [3, 2, 1]


@pytest.mark.parametrize("command", ["offline", "disabled"])
def test_nothing_is_uploaded_that_was_logged_with_syncing_off(dir, service, monkeypatch, command):
    monkeypatch.setenv("WANDB_API_KEY", CANARY)
    subprocess.run([sys.executable, "-m", "wandb", command], check=True)
    with monkeypatch.context() as broken:
        broken.setenv("CALLBOX_PYTHON", "false")
        train(dir, {"wandb": {"use": "wandb", "mode": "online"}}, [3, 2, 1])
    Path("wandb/settings").unlink()
    cli("sync", dir)
    kept = [row["val_loss"] for row in history(offline_runs(dir))]
    assert kept == ([3, 2, 1] if command == "offline" else [])
    service.setblocking(False)
    with pytest.raises(BlockingIOError):
        service.accept()


def test_a_bad_tag_is_refused_or_cut_and_blocks_nothing(dir, script, monkeypatch):
    with pytest.raises(callbox.ConfigError, match="a tag has 1 to 64 characters"):
        train(dir, {"wandb": {**OFFLINE, "tags": ["x" * 65]}}, [1])
    source = """
        class Mine(Plugin):
            def on_train_begin(self, logs):
                self.tracker.open(tags=["", "x" * 65])
        """
    monkeypatch.setenv("WANDB_MODE", "offline")
    mine = script(source, grant=["tracker"], sandbox={"tracker": "wandb"})
    train(dir, {"mine": mine}, [1], **PATIENT)
    assert offline_runs(dir)[0]["run"][0]["tags"] == ["x" * 64]


def test_a_job_and_its_trials_share_a_group(tmp_path):
    with callbox.wandb.job("tests", "sweep", dir=tmp_path / "job", mode="offline") as job:
        for trial in "ab":
            train(tmp_path / trial / "run", {"wandb": job.trial()}, [1])
        job.log({"best": 1})
    opened = [offline_runs(tmp_path / name)[0]["run"][0] for name in ("job", "a/run", "b/run")]
    assert {each["run_group"] for each in opened} == {job.group}
    assert len({each["display_name"] for each in opened}) == 3
    with callbox.wandb.job("tests", "sweep", dir=tmp_path / "job", mode="disabled") as again:
        assert again.group == job.group


def test_pictures_and_texts_become_media(dir, shower):
    train(dir, {"shower": shower, "wandb": OFFLINE}, [3], **PATIENT)
    [media] = dir.glob(".callbox/tracker/wandb/offline-run-*/files/media")
    [picture], [page] = media.rglob("*.png"), media.rglob("*.html")
    assert Image.open(picture).getpixel((0, 0)) == (255, 0, 0)
    assert "<pre>&lt;b&gt;0&lt;/b&gt; ![](x)</pre>" in page.read_text()
