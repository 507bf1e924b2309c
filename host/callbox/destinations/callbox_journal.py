"""What every destination's program shares: following a tracker journal, and talking to the host.

The host starts a program with the journal's path and its own process id. The journal may grow until
the host closes the program's standard input, or dies. The program then delivers the rest, and exits
with 0 if all has arrived.
"""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# How long a program may outlive the process that started it.
ORPHAN_SECONDS = 60
POLL_SECONDS = 0.5
BATCH_CALLS = 500

_secrets: set[str] = set()
# A destination changes the environment as it connects, so this keeps what the user has given.
_given = dict(os.environ)
_hyperparameters: dict[str, dict[str, Any]] = {}
# Only `say` writes to the host, so `main` points the SDK's own output elsewhere.
_host = os.fdopen(os.dup(1), "w", buffering=1)


class RefusalError(Exception):
    """Something for the user to put right."""


@dataclass
class Attempt:
    """One launch of the trainer: what the host recorded of it, and what the plugin opened with."""

    header: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        """The same for all attempts of one run."""
        return str(self.header["id"])

    @property
    def name(self) -> str:
        return str(self.options.get("name") or f"{self.header['folder']}-{self.id[:8]}")

    def variable(self, name: str) -> str | None:
        """The value that an environment variable had in the trainer."""
        return self.header["variables"].get(name) or None


@dataclass
class Call:
    attempt: Attempt
    name: str
    values: dict[str, Any]
    epoch: int
    step: int
    milliseconds: int
    # How many `log` calls of this run came before it.
    row: int
    # Where its line ends in the journal.
    end: int

    @property
    def media(self) -> dict[str, bytes | str]:
        """The values that are pictures, as PNG files, or texts."""
        tagged = {n: v.get("$media") for n, v in self.values.items() if isinstance(v, dict)}
        found = {n: v.get("png", v.get("text")) for n, v in tagged.items() if isinstance(v, dict)}
        return {name: value for name, value in found.items() if isinstance(value, bytes | str)}


class Journal:
    def __init__(self, path: Path, host: int, is_bystander: bool) -> None:
        self.folder = path.parent
        # True for `callbox sync` of a run that is still training.
        self.is_bystander = is_bystander
        self.closed = threading.Event()
        self._file = path.open("rb")
        # A later launch may move the folder aside, and our progress must go with it.
        self._folder = os.open(self.folder, os.O_RDONLY)
        self._progress = f"{path.stem}.delivered"
        self._end: int | None = None
        threading.Thread(target=self._watch_host, args=(host,), daemon=True).start()
        if not is_bystander:
            self._wait_for_predecessor(f"{path.stem}.lock")
        self._newest: dict[str, Attempt] = {}
        for _ in self._calls(after=sys.maxsize, follow=False):
            pass

    def newest(self, attempt: Attempt) -> Attempt:
        """The last attempt of the same run.

        Its settings also serve for what earlier attempts left, or a setting that the service
        refuses would block the journal even after the user had corrected it.
        """
        return self._newest[attempt.id]

    def batches(self) -> Iterator[list[Call]]:
        """The calls that are not yet delivered, as they come. A batch is of one attempt."""
        batch: list[Call] = []
        for call in self._calls(after=self._delivered(), follow=True):
            is_full = len(batch) >= BATCH_CALLS
            if batch and (is_full or call is None or call.attempt is not batch[0].attempt):
                yield batch
                batch = []
            if call:
                batch.append(call)
        if batch:
            yield batch

    def record(self, call: Call) -> None:
        """Notes that the service has everything up to and including a call."""
        staged = f"{self._progress}.{os.urandom(8).hex()}"
        with open(staged, "w", opener=self._open) as file:
            json.dump({"format": 1, "bytes": max(call.end, self._delivered())}, file)
        os.replace(staged, self._progress, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def _delivered(self) -> int:
        try:
            with open(self._progress, opener=self._open) as file:
                return int(json.load(file)["bytes"])
        except (FileNotFoundError, ValueError):
            # A power cut can leave it empty, which only repeats some calls.
            return 0

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags, 0o666, dir_fd=self._folder)

    def _calls(self, after: int, follow: bool) -> Iterator[Call | None]:
        """The calls past an offset, with None whenever there is nothing to do but wait."""
        attempt, rows, end = None, 0, 0
        for line in self._lines(follow):
            if line is None:
                yield None
                continue
            end += len(line)
            is_row = b'"call":"log"' in line[:80]
            rows += is_row
            if is_row and end <= after:
                continue
            try:
                fields = json.loads(line, object_hook=_decode)
            except ValueError:
                # A kill cut this line short.
                continue
            if fields["call"] == "attempt":
                rows = rows if attempt and attempt.id == fields["id"] else 0
                if fields["time"] in _hyperparameters:
                    fields["hyperparameters"] = _hyperparameters[fields["time"]]
                attempt = Attempt(fields)
                if not follow or attempt.id not in self._newest:
                    self._newest[attempt.id] = attempt
            elif attempt:
                if fields["call"] == "open":
                    attempt.options = fields["values"]
                if end > after:
                    when = datetime.fromisoformat(fields["time"].replace("Z", "+00:00"))
                    what = fields["call"], fields["values"], fields["epoch"], fields["step"]
                    yield Call(attempt, *what, round(when.timestamp() * 1000), rows - is_row, end)

    def _lines(self, follow: bool) -> Iterator[bytes | None]:
        self._file.seek(0)
        offset = 0
        while self._end is None or offset < self._end:
            is_last_try = self.closed.is_set() or not follow
            line = self._file.readline()
            if line.endswith(b"\n"):
                offset += len(line)
                yield line
            elif is_last_try:
                return
            else:
                self._file.seek(offset)
                yield None
                self.closed.wait(POLL_SECONDS)

    def _wait_for_predecessor(self, lock: str) -> None:
        """The program of a preempted attempt may still be delivering, and is not to be repeated."""
        held = self._open(lock, os.O_WRONLY | os.O_CREAT)
        deadline = time.monotonic() + ORPHAN_SECONDS
        # Without locks, as on some shared file systems, both programs go on.
        with contextlib.suppress(OSError):
            while time.monotonic() < deadline:
                try:
                    fcntl.lockf(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return
                except (BlockingIOError, PermissionError):
                    time.sleep(0.05)

    def _watch_host(self, host: int) -> None:
        # A worker that the trainer forked can keep our input open after the trainer has died.
        while os.getppid() == host and not select.select([0], [], [], 1)[0]:
            pass
        self._end = os.fstat(self._file.fileno()).st_size
        self.closed.set()
        while os.getppid() == host:
            time.sleep(1)
        time.sleep(ORPHAN_SECONDS)
        os._exit(1)


def take_hyperparameters(by_time: str) -> None:
    """The host gives those of the attempts so far, without the secrets that a journal may have."""
    _hyperparameters.update(json.loads(by_time, object_hook=_decode))


def key_in_file(attempt: Attempt, name: str) -> str | None:
    """The secret of this name in the key.json that `key_path` names, if there is that file."""
    file = Path(attempt.header["key_path"] or "")
    file = file if file.suffix == ".json" else file / "key.json"
    if not attempt.header["key_path"] or not file.exists():
        return None
    try:
        key = json.loads(file.read_bytes())[name].strip()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        key = ""
    if not key:
        raise RefusalError(f'{file} must hold {{"{name}": "<your key>"}}')
    return keep_secret(key)


def address(attempt: Attempt, variable: str) -> str | None:
    """The URL that a variable had in the trainer.

    The journal has it without its password and query. If the variable names the same place here,
    it supplies them.
    """
    recorded, here = attempt.variable(variable), _given.get(variable)
    return here if not recorded or (here and _bare(here) == recorded) else recorded


def offer_credentials(server: str | None, variable: str, names: Iterable[str]) -> bool:
    """Leaves the variables in `names` set only if they were given for this server, and says so.

    They were unless `variable` names another server in the same environment.
    """
    intended = _given.get(variable)
    are_its = not server or not intended or _origin(server) == _origin(intended)
    for name in names:
        os.environ.pop(name, None)
        if are_its and name in _given:
            os.environ[name] = _given[name]
    return are_its


def keep_secret(secret: str | None) -> str | None:
    """Keeps a value out of all messages, and returns it."""
    if secret:
        _secrets.add(secret)
    return secret


def say(level: str, message: object) -> None:
    """Passes a line of `info` or a `warning` to the user, or the `error` that ends delivery."""
    text = re.sub(r"://[^/\s]*@", "://", " ".join(str(message).split()))
    for secret in _secrets:
        text = text.replace(secret, "<key>")
    print(f"{level}: {text[:2000]}", file=_host)


def main(service: str, deliver: Callable[[Journal], None]) -> None:
    os.dup2(2, 1)
    # Slurm sends its warning to every process of a job, and this one has work left to do.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    try:
        path, host, *flags = sys.argv[1:]
        deliver(Journal(Path(path).absolute(), int(host), "--bystander" in flags))
    except Exception as error:
        problem = str(error) or type(error).__name__
        say("error", problem if isinstance(error, RefusalError) else f"{service} failed: {problem}")
        # An SDK's exit handlers would wait for the service.
        os._exit(1)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower()
    return parts.scheme, host.removesuffix(":443" if parts.scheme == "https" else ":80")


def _bare(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url).split("?")[0]


def _decode(entries: dict[str, Any]) -> object:
    """Undoes the journal's spelling of what JSON lacks."""
    if list(entries) == ["$float"]:
        return float(entries["$float"].split(":")[0])
    if list(entries) == ["$bytes"]:
        return bytes.fromhex(entries["$bytes"])
    return {key[key.startswith("$$") :]: value for key, value in entries.items()}
