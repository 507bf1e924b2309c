"""A job of many trials, which has a run of its own in the tracker."""

from __future__ import annotations

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _stored
from ._errors import ResumeError
from ._run import Run

if TYPE_CHECKING:
    from ._run import StrPath


class Job:
    """A job's own run in the tracker, and the group that its trials join."""

    def __init__(self, run: Run, group: str, trial: dict[str, Any]) -> None:
        self._run, self._trial = run, trial
        self.group = group
        """The name of the W&B group, or of the parent run in MLflow."""
        self.dir = run.dir
        """The job's run folder, for `callbox sync`."""

    def trial(self, **settings: Any) -> dict[str, Any]:
        """The tracker plugin's entry for one trial's config."""
        return {**self._trial, **settings}

    def log(self, metrics: Mapping[str, float]) -> None:
        """Logs to the job's own run."""
        self._run.epoch_end(metrics)


@contextlib.contextmanager
def open_job(
    name: str,
    dir: StrPath | None,
    hyperparameters: Mapping[str, object] | None,
    entries: Callable[[str], tuple[dict[str, Any], dict[str, Any]]],
) -> Iterator[Job]:
    """`entries` is given the group, and returns the plugin's entry for the job and for a trial."""
    group = f"{name}-{secrets.token_hex(4)}"
    folder = Path(dir or Path("callbox-jobs", re.sub(r"[^\w-]", "_", group))).expanduser()
    record = folder / "job.json"
    try:
        group = _stored.read_json(record)["group"] if record.exists() else group
    except (ValueError, LookupError, AttributeError):
        raise ResumeError(f"{record} is damaged; delete it to start a new group") from None

    own, trial = entries(group)
    plugins = {own["use"]: own, "backup": {"use": "backup"}}
    # A job has no resume points for a signal to wait for, and no model that a change could spoil.
    with Run(
        folder, plugins, resume="anyway", hyperparameters=hyperparameters, handle_signals=False
    ) as run:
        _stored.write_json(record.with_suffix(".new"), {"group": group})
        record.with_suffix(".new").replace(record)
        run.train_begin()
        yield Job(run, trial.get("group", group), trial)
        run.epoch_end()
