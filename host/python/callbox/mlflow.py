"""One MLflow parent run for a job of many trials."""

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
    experiment: str,
    name: str,
    *,
    dir: StrPath | None = None,
    hyperparameters: Mapping[str, object] | None = None,
    **settings: Any,
) -> Iterator[Job]:
    """Opens the parent run, named `name` and a random suffix.

    Args:
        dir: The job's run folder. A job that is started again with the same one keeps its parent
            run. By default it is a new one under `callbox-jobs`.
        hyperparameters: The params of the parent run.
        settings: Those of the `mlflow` plugin, for the job and its trials.
    """

    def entries(group: str) -> tuple[dict[str, Any], dict[str, Any]]:
        shared = {"use": "mlflow", "experiment": experiment, **settings, "parent": group}
        return {**shared, "name": group}, shared

    with open_job(name, dir, hyperparameters, entries) as opened:
        yield opened
