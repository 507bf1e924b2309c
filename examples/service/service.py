"""A training service that takes a callback from each tenant, on the terms in policy.toml.

service.py submit JOB CALLBACK.py SETTINGS.json   accepts an upload, or says why not
service.py train JOB                              trains, or goes on after a kill
service.py show JOB                               what the tenant gets to see
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import callbox

HERE = Path(__file__).resolve().parent
EPOCHS = 40


class Model:
    """Fits one weight. A real service has its framework's model and adapter here."""

    weight = 0.0

    def train_an_epoch(self) -> float:
        time.sleep(0.05)
        self.weight += 0.1 * (3.0 - self.weight)
        return (3.0 - self.weight) ** 2

    def save(self, folder: Path) -> None:
        (folder / "weight").write_text(repr(self.weight))

    def load(self, folder: Path) -> None:
        self.weight = float((folder / "weight").read_text())


def command(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    program = [sys.executable, "-m", "callbox"]
    return subprocess.run([*program, *arguments], capture_output=True, text=True)


def submit(job: str, callback: str, settings: str) -> None:
    # The tenant's settings go under `with`, where none of them can reach the host.
    theirs = json.loads(Path(settings).read_bytes())
    entry = {"use": "callback.py", "with": theirs, "sandbox": {"grant": ["metrics"]}}
    source, upload = Path(callback).read_bytes(), HERE / "uploads" / job
    upload.mkdir(parents=True)
    (upload / "callback.py").write_bytes(source)
    config = {"dir": f"../../runs/{job}", "plugins": {"tenant": entry}}
    (upload / "callbox.json").write_text(json.dumps(config))
    checked = command("check", upload / "callbox.json", "--json")
    if checked.returncode:
        shutil.rmtree(upload)
        print(checked.stdout or checked.stderr)
        sys.exit(1)


def train(job: str) -> None:
    model = Model()
    with callbox.Run(None, HERE / "uploads" / job / "callbox.json", model) as run:
        for _ in run.epochs(EPOCHS):
            run.epoch_end({"val_loss": model.train_an_epoch()})


def show(job: str) -> None:
    run = HERE / "runs" / job
    for shown in (command("status", run), command("logs", run, "tenant")):
        print(shown.stdout or shown.stderr)


if __name__ == "__main__":
    os.environ["CALLBOX_POLICY"] = str(HERE / "policy.toml")
    match sys.argv[1:]:
        case [_, job, *_] if not re.fullmatch(r"[\w-]+", job):
            sys.exit("a job's name has only letters, digits, `_` and `-`")
        case ["submit", job, callback, settings]:
            try:
                submit(job, callback, settings)
            except (OSError, ValueError) as error:
                sys.exit(f"cannot take {callback} with {settings} as job {job}: {error}")
        case ["train", job]:
            train(job)
        case ["show", job]:
            show(job)
        case _:
            sys.exit(__doc__)
