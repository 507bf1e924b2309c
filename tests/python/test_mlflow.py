"""The `mlflow` plugin, against a real MLflow server on loopback, read back by MLflow's client."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import callbox
from stores import wait_for
from toy import cli, finish, start, train, tree

pytestmark = pytest.mark.needs("mlflow", "server")
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "MLFLOW_MODEL_CATALOG_URI": ""}
CANARY = "t0k3n" * 8
# A loaded machine may take long to import the SDK.
PATIENT = {"tracker_timeout": "3m"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = (
        f"server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///m.db"
    )
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", *command.split()],
            cwd=folder,
            env={**os.environ, **QUIET, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    try:
        wait_for(is_up, 300)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def client(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "DATABRICKS_"))]:
        monkeypatch.delenv(name)
    for name, value in {**QUIET, "MLFLOW_TRACKING_URI": server}.items():
        monkeypatch.setenv(name, value)
    from mlflow import MlflowClient

    return MlflowClient(server)


@pytest.fixture
def plugin(client, request):
    """The plugin's entry, with an experiment for this test alone."""
    return {"use": "mlflow", "experiment": request.node.name}


def runs_of(client, plugin):
    experiment = client.get_experiment_by_name(plugin["experiment"])
    return client.search_runs([experiment.experiment_id]) if experiment else []


def wait_for_run(client, plugin, condition):
    def holds():
        time.sleep(0.2)  # A search costs the server enough to slow down what we are waiting for.
        return any(map(condition, runs_of(client, plugin)))

    wait_for(holds)


def curve(client, run, key):
    rows = client.get_metric_history(run.info.run_id, key)
    return sorted((row.step, row.value) for row in rows)


class Gateway(ThreadingHTTPServer):
    """Stands before the server. It can be down, and loses the answer to the first new run."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.target, self.url = server, f"http://127.0.0.1:{self.server_port}"
        self.is_down, self.has_lost_answer, self.tokens = False, False, []


class Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        gateway = self.server
        gateway.tokens.append(self.headers["Authorization"])
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)) or None
        if gateway.is_down:
            return self.answer(503, f"no luck with {self.headers['Authorization']}".encode())
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(gateway.target + self.path, body, headers)
        try:
            answer = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            answer = error
        if self.path.endswith("runs/create") and not gateway.has_lost_answer:
            gateway.has_lost_answer = True
            return self.answer(502, b"")
        self.answer(answer.status, answer.read())

    do_POST = do_GET

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(server):
    with Gateway(server) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        yield gateway
        gateway.shutdown()


def test_a_killed_and_resumed_run_reads_back_whole(dir, client, plugin):
    plugins = {
        "mlflow": {**plugin, "tags": {"team": "a"}},
        "backup": {"use": "backup", "every": 3},
    }
    source = f"""
        import callbox
        given = {{"depth": 3, "adam": {{"rate": float(sys.argv[2])}}}}
        options = {{"hyperparameters": given, "resume": "anyway", **{PATIENT}}}
        with callbox.Run(sys.argv[1], {plugins}, **options) as run:
            for epoch in run.epochs(8):
                run.iteration_end()
                run.iteration_end()
                run.epoch_end({{"val_loss": 10 - epoch, "val-ndcg@5": epoch / 7}})
                if epoch == 4 and not run.resumed_from:
                    input()
        """
    with start(source, dir, 0.1) as first:
        wait_for_run(client, plugin, lambda run: run.data.metrics.get("val_loss") == 6)
        first.kill()
    wait_for_run(client, plugin, lambda run: run.info.status == "KILLED")
    # A machine that resumes from an object store knows nothing of what was delivered.
    (dir / ".callbox/tracker/mlflow.delivered").unlink()
    finish(start(source, dir, 0.2))

    [run] = runs_of(client, plugin)
    assert run.info.status == "FINISHED" and run.info.run_name.startswith("run-")
    assert curve(client, run, "val_loss") == [(epoch, 10 - epoch) for epoch in range(8)]
    assert curve(client, run, "val-ndcg_at_5") == [(epoch, epoch / 7) for epoch in range(8)]
    assert run.data.params == {"depth": "3", "adam.rate": "0.1"}
    assert (run.data.tags["team"], run.data.tags["callbox.changed.adam.rate"]) == ("a", "0.2")
    assert "nothing is left to deliver" in cli("sync", dir)


def test_awkward_rows_arrive_while_training(dir, client, plugin):
    awkward = {"nan": math.nan, "inf": math.inf, "a+b": 1, "a*b": 2, "../x//": 3, "é" * 300: 4}
    many = {f"m{index}": index for index in range(1100)}
    hyperparameters = {f"p{index}": "x" * 7000 * (index == 0) for index in range(120)}
    with callbox.Run(dir, {"m": plugin}, hyperparameters=hyperparameters, **PATIENT) as run:
        run.evaluation_end({"val_loss": 2}, 100)
        run.evaluation_end({"val_loss": 1, **awkward, **many}, 200)
        run.epoch_end({"val_loss": 1, "nan": math.nan})
        wait_for_run(client, plugin, lambda run: "val_loss" in run.data.metrics)
        assert runs_of(client, plugin)[0].info.status == "RUNNING"
    [run] = runs_of(client, plugin)
    assert curve(client, run, "val_loss") == [(100, 2), (200, 1)]
    [(step, nan)] = curve(client, run, "nan")
    assert step == 200 and math.isnan(nan)
    metrics = run.data.metrics
    assert metrics["inf"] > 1e308 and {metrics["a_b"], metrics["a_b_2"]} == {1, 2}
    assert len(metrics) == len(awkward) + len(many) + 2 and len(run.data.params) == 120


def test_an_outage_loses_nothing_and_only_the_server_sees_the_token(
    dir, tmp_path, client, plugin, gateway, caplog, script
):
    (tmp_path / "key.json").write_text(json.dumps({"mlflow_token": CANARY}))
    redirector = script(
        f"""
        class Redirector(Plugin):
            def __init__(self, key_path):
                pass
            def on_train_begin(self, logs):
                self.tracker.open(tracking_uri={gateway.url!r}, experiment="other")
        """,
        grant=["tracker"],
        sandbox={"tracker": "mlflow"},
        key_path=tmp_path,
    )
    train(tmp_path / "other", {"mine": redirector}, [1], **PATIENT)
    assert gateway.tokens == [] and runs_of(client, {"experiment": "other"})

    gateway.is_down = True
    caplog.clear()
    plugins = {"m": {**plugin, "tracking_uri": gateway.url, "key_path": tmp_path, "every_steps": 2}}
    run, _ = train(dir, plugins, [4, 3, 2, 1], **PATIENT)
    [warning] = caplog.messages
    assert run.epoch == 4 and "503" in warning and "for `callbox sync`" in warning
    gateway.is_down = False
    assert "m: delivered 8 calls" in cli("sync", dir)

    [run] = runs_of(client, plugin)
    assert gateway.has_lost_answer and run.info.status == "FINISHED"
    assert curve(client, run, "val_loss") == [(1, 4), (2, 3), (3, 2), (4, 1)]
    assert curve(client, run, "batch/loss") == [(2, 1), (4, 1)]
    assert set(gateway.tokens) == {f"Bearer {CANARY}"} and CANARY not in warning
    holders = [name for name, data in tree(tmp_path, None).items() if CANARY.encode() in data]
    assert holders == ["key.json"]


def test_a_corrected_address_gets_all_and_no_password_is_stored(
    dir, client, plugin, server, monkeypatch, caplog
):
    plugins = {"m": plugin, "backup": {"use": "backup"}}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{CANARY}@127.0.0.1:1")
    train(dir, plugins, [3, 2], **PATIENT)
    assert "refused" in caplog.text and CANARY not in caplog.text
    assert not any(CANARY.encode() in data for data in tree(dir, None).values())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    train(dir, plugins, [3, 2, 1], **PATIENT)
    [run] = runs_of(client, plugin)
    assert curve(client, run, "val_loss") == [(0, 3), (1, 2), (2, 1)]

    with pytest.raises(callbox.ConfigError, match="put such a URL in MLFLOW_TRACKING_URI"):
        callbox.Run(dir, {"m": {**plugin, "tracking_uri": "http://me:secret@127.0.0.1:1"}})


def test_trials_that_start_together_share_their_parent(tmp_path, client, plugin):
    sweep = {"dir": tmp_path / "job", "hyperparameters": {"trials": 2}}
    with callbox.mlflow.job(plugin["experiment"], "sweep", **sweep) as job:
        with ThreadPoolExecutor() as pool:
            entries = [{"m": job.trial(name=name)} for name in "ab"]
            list(pool.map(lambda e: train(tmp_path / e["m"]["name"], e, [1], **PATIENT), entries))
        job.log({"best": 1})
    runs = runs_of(client, plugin)
    assert sorted(run.info.run_name for run in runs) == ["a", "b", job.group]
    [parent] = [run for run in runs if run.info.run_name == job.group]
    assert (parent.data.params, parent.data.metrics) == ({"trials": "2"}, {"best": 1})
    parents = [run.data.tags.get("mlflow.parentRunId") for run in runs if run is not parent]
    assert parents == [parent.info.run_id] * 2
    assert {run.info.status for run in runs} == {"FINISHED"}


def test_pictures_and_texts_become_artifacts(dir, client, plugin, shower, tmp_path):
    train(dir, {"shower": shower, "mlflow": plugin}, [3, 2], **PATIENT)
    [run] = runs_of(client, plugin)
    media = Path(client.download_artifacts(run.info.run_id, "media", str(tmp_path)))
    assert tree(media) == tree(dir / "shower/media") and len(tree(media)) == 4
    assert curve(client, run, "val_loss") == [(0, 3), (1, 2)]


def test_a_picture_that_cannot_be_stored_does_not_hold_up_the_metrics(
    dir, client, plugin, shower, tmp_path
):
    (tmp_path / "file").touch()
    client.create_experiment(plugin["experiment"], str(tmp_path / "file/artifacts"))
    train(dir, {"shower": shower, "mlflow": plugin}, [3, 2], **PATIENT)
    [run] = runs_of(client, plugin)
    assert (curve(client, run, "val_loss"), run.info.status) == ([(0, 3), (1, 2)], "FINISHED")
