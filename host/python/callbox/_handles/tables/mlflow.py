"""The MLflow run that the script has started, or that its logger has."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any

from ..rules import Kind, Refused, Table, call, read
from . import logged

if TYPE_CHECKING:
    from ..session import Session

# An artifact under another name could replace a file that loading the run's model would read.
_PICTURE = re.compile(r".*\.(png|jpe?g|pdf|svg)")
_FIGURE_BYTES = 100_000


def _active_run(_: object = None) -> Any:
    return (mlflow := sys.modules.get("mlflow")) and mlflow.active_run()


def _started() -> Any:
    # MLflow would start one, and write to the working directory.
    if _active_run() is None:
        raise Refused("the script must start an MLflow run before a plugin logs to it")
    return sys.modules["mlflow"]


def _log_metrics(session: Session, metrics: Any, step: int | None = None) -> None:
    logged.check_numbers(session, metrics)
    _started().log_metrics({name: float(value) for name, value in metrics.items()}, step=step)


def _log_metric(session: Session, key: str, value: Any, step: int | None = None) -> None:
    _log_metrics(session, {key: value}, step)


def _log_params(session: Session, params: Any) -> None:
    logged.spend(session, dict(params))
    _started().log_params(params)


def _log_param(session: Session, key: str, value: Any) -> None:
    _log_params(session, {key: value})


def _check_picture(session: Session, name: str) -> None:
    logged.check_name(name)
    if not _PICTURE.fullmatch(name):
        raise Refused("a figure's name must end in .png, .jpg, .pdf or .svg")
    session.budget.spend_disk(_FIGURE_BYTES)
    session.budget.allow_model_time()


def _log_figure(session: Session, figure: Any, artifact_file: str) -> None:
    _check_picture(session, artifact_file)
    _started().log_figure(figure, artifact_file)


def _check_run(session: Session, run_id: str) -> None:
    """A client can write to any run on its server."""
    loggers = getattr(session.offer.roots(session.name).get("trainer"), "loggers", ())
    ids = [getattr(each, "run_id", None) for each in loggers]
    if not run_id or run_id not in [*ids, _active_run() and _active_run().info.run_id]:
        raise Refused("a plugin can log only to the MLflow run of this training")


def _log_metric_in(
    session: Session, client: Any, run_id: str, key: str, *rest: Any, **options: Any
) -> None:
    _check_run(session, run_id)
    logged.spend(session, {key: None})
    client.log_metric(run_id, key, *rest, **options)


def _log_figure_in(
    session: Session, client: Any, run_id: str, figure: Any, artifact_file: str
) -> None:
    _check_run(session, run_id)
    _check_picture(session, artifact_file)
    client.log_figure(run_id, figure, artifact_file)


def _logging(owner: str, member: str, run: Any) -> Any:
    keywords = "run_id metrics params key value step timestamp figure artifact_file"
    return call(
        owner, member, logged.GRANT, keywords=keywords, positional=5, run=run, is_output=True
    )


TABLE = Table(
    names=[
        call("mlflow", "active_run", run=_active_run),
        _logging("mlflow", "log_metric", _log_metric),
        _logging("mlflow", "log_metrics", _log_metrics),
        _logging("mlflow", "log_param", _log_param),
        _logging("mlflow", "log_params", _log_params),
        _logging("mlflow", "log_figure", _log_figure),
    ],
    kinds=[
        Kind("Run", [read("", "info")]),
        Kind("RunInfo", [read("", "run_id run_name experiment_id")]),
        Kind(
            "MlflowClient",
            [
                _logging("", "log_metric", _log_metric_in),
                _logging("", "log_figure", _log_figure_in),
            ],
            is_lasting=True,
            is_handed=True,
        ),
    ],
)
