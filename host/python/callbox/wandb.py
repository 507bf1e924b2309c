"""One Weights & Biases group for a job of many trials."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._job import Job, open_job

if TYPE_CHECKING:
    from ._run import StrPath

__all__ = ["Job", "job"]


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

    def entries(group: str) -> tuple[dict[str, Any], dict[str, Any]]:
        shared = {"use": "wandb", "project": project, "group": group, **settings}
        return {**shared, "name": group, "job_type": "job"}, {**shared, "job_type": "trial"}

    with open_job(name, dir, hyperparameters, entries) as opened:
        yield opened
