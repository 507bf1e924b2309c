"""One Weights & Biases group for a job of many trials."""

from __future__ import annotations

import contextlib
import json
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import ResumeError
from ._run import Run

if TYPE_CHECKING:
    from ._run import StrPath

__all__ = ["Job", "job"]


class Job:
    """A job's own W&B run, and the group that its trials join."""

    def __init__(self, run: Run, settings: dict[str, Any]) -> None:
        self._run, self._settings = run, settings
        self.group: str = settings["group"]
        self.dir = run.dir
        """The job's run folder, for `callbox sync`."""

    def trial(self, **settings: Any) -> dict[str, Any]:
        """The `wandb` plugin's entry for one trial's config."""
        return {**self._settings, "job_type": "trial", **settings}

    def log(self, metrics: Mapping[str, float]) -> None:
        """Logs to the job's own run."""
        self._run.epoch_end(metrics)


@contextlib.contextmanager
def job(
    project: str,
    name: str,
    *,
    dir: StrPath | None = None,
    hyperparameters: Mapping[str, object] | None = None,
    **settings: Any,
) -> Iterator[Job]:
    """Opens the job's own run, in a group named `name` and a random suffix.

    Args:
        dir: The job's run folder. A job that is started again with the same one keeps its group
            and its run. By default it is a new one under `callbox-jobs`.
        hyperparameters: The config of the job's run.
        settings: Those of the `wandb` plugin, for the job and its trials.
    """
    group = f"{name}-{secrets.token_hex(4)}"
    folder = Path(dir or Path("callbox-jobs", re.sub(r"[^\w-]", "_", group))).expanduser()
    record = folder / "job.json"
    try:
        group = json.loads(record.read_bytes())["group"] if record.exists() else group
    except (ValueError, LookupError, TypeError):
        raise ResumeError(f"{record} is damaged; delete it to start a new group") from None

    shared = {"use": "wandb", "project": project, "group": group, **settings}
    plugins = {"wandb": {**shared, "name": group, "job_type": "job"}, "backup": {"use": "backup"}}
    # A job has no resume points for a signal to wait for.
    with Run(folder, plugins, hyperparameters=hyperparameters, handle_signals=False) as run:
        record.with_suffix(".new").write_text(json.dumps({"format": 1, "group": group}))
        record.with_suffix(".new").replace(record)
        run.train_begin()
        yield Job(run, shared)
        run.epoch_end()
