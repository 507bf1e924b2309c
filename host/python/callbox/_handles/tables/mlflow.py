"""The MLflow run that the script has started."""

from __future__ import annotations

import sys
from typing import Any

from ..rules import Refused, Table, call
from . import logged


def _log_metrics(session: Any, metrics: Any, step: int | None = None) -> None:
    mlflow = sys.modules.get("mlflow")
    # MLflow would start one, and write to the working directory.
    if mlflow is None or mlflow.active_run() is None:
        raise Refused("the script must start an MLflow run before a plugin logs to it")
    logged.check_numbers(session, metrics)
    mlflow.log_metrics({name: float(value) for name, value in metrics.items()}, step=step)


def _log_metric(session: Any, key: str, value: Any, step: int | None = None) -> None:
    _log_metrics(session, {key: value}, step)


_TERMS: dict[str, Any] = {"keywords": "metrics key value step", "is_output": True}
TABLE = Table(
    names=[
        call("mlflow", "log_metric", logged.GRANT, run=_log_metric, **_TERMS),
        call("mlflow", "log_metrics", logged.GRANT, run=_log_metrics, **_TERMS),
    ]
)
