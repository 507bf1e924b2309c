"""Delivers a tracker journal to MLflow."""

import contextlib
import hashlib
import math
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from callbox_journal import (
    Attempt,
    Call,
    Journal,
    RefusalError,
    address,
    keep_secret,
    key_in_file,
    main,
    offer_credentials,
    say,
)

ID_TAG = "callbox.id"
CREATED_TAG = "callbox.created"
MAX_KEY_LENGTH = 230
MAX_TEXT_LENGTH = 6000
# How long the server may be away before the user hears of it, and the longest wait between tries.
OUTAGE_SECONDS = 30
SDK_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # The SDK would repeat a request to create a run, which makes a second one.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
CREDENTIALS = [
    f"MLFLOW_TRACKING_{name}"
    for name in ("TOKEN", "USERNAME", "PASSWORD", "AUTH", "AWS_SIGV4", "CLIENT_CERT_PATH")
]


def deliver(journal: Journal) -> None:
    session = None
    for batch in journal.batches():
        attempt = batch[0].attempt
        if not session or session.attempt is not attempt:
            if session and session.attempt.id != attempt.id:
                persist(journal, session.close)
            opening = partial(Session, batch[0], journal.newest(attempt))
            session = persist(journal, opening)
        persist(journal, partial(session.send, batch))
        journal.record(batch[-1])
    if session and not journal.is_bystander:
        persist(journal, session.close)


def persist(journal: Journal, request: Callable[[], Any]) -> Any:
    """Tries again while training goes on. Once it has ended, a dead server is not waited for."""
    began, pause, has_warned, last_tries = time.monotonic(), 0.25, False, 2
    while True:
        try:
            return request()
        except Exception as error:
            # The SDK gives a failure to connect the status 500.
            status = getattr(error, "get_http_status_code", int)()
            if status < 500 and status != 429:
                raise
            if journal.closed.is_set():
                if last_tries == 0:
                    raise
                last_tries -= 1
                time.sleep(0.25)
            elif not has_warned and time.monotonic() - began > OUTAGE_SECONDS:
                has_warned = True
                say("warning", f"training goes on, and delivery to MLflow is delayed: {error}")
        journal.closed.wait(pause)
        pause = min(2 * pause, OUTAGE_SECONDS)


class Session:
    """One attempt's use of the run's MLflow run."""

    def __init__(self, first: Call, newest: Attempt) -> None:
        self.attempt = first.attempt
        self._client = connect(newest)
        self._keys = Keys()
        self._last = first
        self._has_lost_media = False
        run = open_run(self._client, newest, first.milliseconds)
        self._id = run.info.run_id
        self._earlier_keys = set(run.data.metrics)
        # The rows that the server has, of those that this attempt may come to again.
        self._earlier_rows: dict[str, set[tuple[int, str]]] = {}
        self._last_rows: dict[str, tuple[int, str]] = {}
        self._describe(run.data.params, newest)
        self._client.update_run(self._id, status="RUNNING")

    def send(self, batch: list[Call]) -> None:
        from mlflow.entities import Metric, RunTag

        metrics, tags, last_rows = [], {}, dict(self._last_rows)
        for call in (call for call in batch if call.name in ("log", "summarize")):
            values = {name: each for name, each in call.values.items() if name not in call.media}
            step = values.pop("step") if isinstance(values.get("step"), int) else call.step
            for name, value in flatten(values):
                key = self._keys.of(name)
                if not isinstance(value, int | float):
                    tags[key] = text(value)
                    continue
                row = step, stored_form(value)
                if last_rows.get(key) != row and row not in self._rows_from(key, step):
                    metrics.append(Metric(key, float(value), call.milliseconds, step))
                last_rows[key] = row
        tagged = [RunTag(*each) for each in tags.items()]
        self._client.log_batch(self._id, metrics, tags=tagged, synchronous=True)
        self._last_rows, self._last = last_rows, batch[-1]
        for call in batch:
            for name, shown in call.media.items():
                self._upload(call, name, shown)
        if self._last.name == "finish":
            self._client.set_terminated(self._id, "FINISHED", self._last.milliseconds)

    def close(self) -> None:
        if self._last.name != "finish":
            self._client.set_terminated(self._id, "KILLED", self._last.milliseconds)

    def _upload(self, call: Call, name: str, shown: bytes | str) -> None:
        """Sending one again replaces it. Artifacts go to a store of their own, which may be out
        of this machine's reach while the server takes metrics."""
        ending, contents = ("txt", shown.encode()) if isinstance(shown, str) else ("png", shown)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, f"epoch-{call.epoch}-step-{call.step}.{ending}")
            file.write_bytes(contents)
            try:
                self._client.log_artifact(self._id, str(file), f"media/{self._keys.of(name)}")
            except Exception as error:
                if not self._has_lost_media:
                    say("warning", f"MLflow gets the metrics, but cannot store `{name}`: {error}")
                self._has_lost_media = True

    def _rows_from(self, key: str, step: int) -> set[tuple[int, str]]:
        """A resume trains some steps again, and MLflow merges equal rows only of equal time."""
        if key in self._earlier_keys and key not in self._earlier_rows:
            history = self._client.get_metric_history(self._id, key)
            rows = {(row.step, stored_form(row.value)) for row in history if row.step >= step}
            self._earlier_rows[key] = rows
        return self._earlier_rows.get(key, set())

    def _describe(self, stored: dict[str, str], attempt: Attempt) -> None:
        from mlflow.entities import Param, RunTag

        params, keys = [], Keys()
        given = flatten(attempt.options.get("tags") or {})
        tags = {self._keys.of(name): text(value) for name, value in given}
        if parent := parent_of(self._client, attempt, self._last.milliseconds):
            tags["mlflow.parentRunId"] = parent
        for name, value in flatten(attempt.header["hyperparameters"]):
            key = keys.of(name)
            if key not in stored:
                params.append(Param(key, text(value)))
            elif stored[key] != text(value):
                # A param is written once, and MLflow refuses a whole batch that changes one.
                tags[f"callbox.changed.{key}"] = text(value)
        tagged = [RunTag(*each) for each in tags.items()]
        self._client.log_batch(self._id, params=params, tags=tagged, synchronous=True)


def connect(attempt: Attempt) -> Any:
    os.environ.update(SDK_SETTINGS)
    server = address(attempt, "MLFLOW_TRACKING_URI")
    is_intended = offer_credentials(server, "MLFLOW_TRACKING_URI", CREDENTIALS)
    if token := key_in_file(attempt, "mlflow_token"):
        os.environ["MLFLOW_TRACKING_TOKEN"] = token
    for name in ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD", "DATABRICKS_TOKEN"):
        keep_secret(os.environ.get(name))
    if workspace := attempt.variable("MLFLOW_WORKSPACE"):
        os.environ["MLFLOW_WORKSPACE"] = workspace
    # A store of local files, as MLflow's default is, lies where the trainer ran.
    with contextlib.suppress(OSError):
        os.chdir(attempt.header.get("cwd") or ".")
    try:
        from mlflow.tracking import MlflowClient
        from mlflow.utils import credentials
    except ImportError:
        raise RefusalError("the MLflow SDK is missing, so run `pip install mlflow`") from None
    # The SDK would send the password in this file to any server, and has no setting against that.
    login = os.path.expanduser("~/.mlflow/credentials") if is_intended else os.devnull
    credentials._get_credentials_path = lambda: login
    return MlflowClient(server)


def experiment_of(client: Any, attempt: Attempt) -> str:
    from mlflow.exceptions import MlflowException

    name = attempt.options.get("experiment")
    if not name and (given := attempt.variable("MLFLOW_EXPERIMENT_ID")):
        return given
    name = name or attempt.variable("MLFLOW_EXPERIMENT_NAME") or "Default"
    if experiment := client.get_experiment_by_name(name):
        return str(experiment.experiment_id)
    try:
        return str(client.create_experiment(name))
    except MlflowException as error:
        # Another trial has just made it.
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return str(client.get_experiment_by_name(name).experiment_id)


def open_run(client: Any, attempt: Attempt, began: int) -> Any:
    if attempt.options.get("parent") == attempt.name:
        return open_parent(client, attempt, began)
    experiment = experiment_of(client, attempt)
    found = find_run(client, experiment, attempt.id)
    return found or create_run(client, experiment, attempt.id, attempt.name, began)


def parent_of(client: Any, attempt: Attempt, began: int) -> str | None:
    parent = attempt.options.get("parent")
    if not parent or parent == attempt.name:
        return None
    is_id = re.fullmatch("[0-9a-f]{32}", parent)
    return str(parent if is_id else open_parent(client, attempt, began).info.run_id)


def open_parent(client: Any, attempt: Attempt, began: int) -> Any:
    """The run that the `parent` option names. The first trial to need it makes it."""
    experiment, name = experiment_of(client, attempt), attempt.options["parent"]
    identity = hashlib.sha256(name.encode()).hexdigest()[:32]
    asked = time.monotonic()
    if found := find_run(client, experiment, identity):
        return found
    made = create_run(client, experiment, identity, name, began)
    client.set_terminated(made.info.run_id)
    # Trials that start together each make one, since MLflow has no way to create a run only if
    # it is absent. After time for the others' requests to land, all keep the oldest.
    time.sleep(0.5 + min(time.monotonic() - asked, 5))
    oldest = find_run(client, experiment, identity) or made
    if oldest.info.run_id != made.info.run_id:
        client.delete_run(made.info.run_id)
    return oldest


def find_run(client: Any, experiment: str, identity: str) -> Any:
    runs = client.search_runs([experiment], f"tags.`{ID_TAG}` = '{identity}'")
    return min(runs, key=lambda run: (run.data.tags[CREATED_TAG], run.info.run_id), default=None)


def create_run(client: Any, experiment: str, identity: str, name: str, began: int) -> Any:
    tags = {ID_TAG: identity, CREATED_TAG: str(time.time_ns())}
    if user := os.environ.get("USER"):
        tags["mlflow.user"] = user
    return client.create_run(experiment, began, tags, name[:MAX_KEY_LENGTH])


class Keys:
    """Spells names as MLflow allows, since one bad key would lose its whole batch."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._taken: set[str] = set()

    def of(self, name: str) -> str:
        if name not in self._keys:
            # MLflow's own logging for XGBoost also writes `ndcg@5` as `ndcg_at_5`.
            plain = re.sub(r"[^\w.\- :/]", "_", name.replace("@", "_at_"))[:MAX_KEY_LENGTH]
            # A key is also a path, which must be in its normal form and lead nowhere else.
            parts = (re.sub(r"^\.\.|^\.?$", "_", part) for part in plain.split("/"))
            key = stem = "/".join(parts)[:MAX_KEY_LENGTH].rstrip("/")
            number = 1
            while key in self._taken:
                number += 1
                key = f"{stem}_{number}"
            self._keys[name] = key
            self._taken.add(key)
        return self._keys[name]


def flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def text(value: object) -> str:
    return str(value)[:MAX_TEXT_LENGTH]


def stored_form(value: float) -> str:
    """Tells values apart as the server does: NaN equals itself, and SQL has no infinities."""
    return repr(math.copysign(sys.float_info.max, value) if math.isinf(value) else value + 0.0)


if __name__ == "__main__":
    main("MLflow", deliver)
