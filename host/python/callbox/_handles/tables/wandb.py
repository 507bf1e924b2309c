"""The Weights & Biases run that the script has opened."""

from __future__ import annotations

import sys
from typing import Any

from ..rules import Kind, Table, call, read
from . import logged

_MOST_BINS = 512


def _current(_: object) -> object:
    return getattr(sys.modules.get("wandb"), "run", None)


def _log(session: Any, run: Any, data: Any, step: Any = None, commit: Any = None) -> None:
    if run is None:
        raise RuntimeError("the script must call `wandb.init` before `wandb.log`")
    logged.spend(session, data)
    run.log(data, step=step, commit=commit)


def _log_to_current(session: Any, *arguments: Any, **options: Any) -> None:
    _log(session, _current(session), *arguments, **options)


def _image(session: Any, data_or_path: Any, caption: str | None = None) -> object:
    import wandb

    logged.check_pixels(data_or_path)
    logged.spend(session, data_or_path)
    if hasattr(data_or_path, "savefig"):
        # W&B takes for granted that whoever has a figure has imported this.
        import matplotlib.pyplot  # noqa: F401

        session.budget.allow_model_time()
    return wandb.Image(data_or_path, caption=caption and str(caption))


def _histogram(_: object, sequence: Any, num_bins: int = 64) -> object:
    import wandb

    return wandb.Histogram(sequence, num_bins=min(num_bins, _MOST_BINS + 1))


def _table(session: Any, columns: Any = None, data: Any = None) -> object:
    import wandb

    session.budget.spend_disk(len(repr(data)))
    return wandb.Table(columns=columns, data=data)


def _summarize(session: Any, summary: Any, values: Any) -> None:
    logged.spend(session, dict(values))
    summary.update(values)


def _summarize_one(session: Any, summary: Any, key: str, value: object) -> None:
    _summarize(session, summary, {key: value})


def _add_data(session: Any, table: Any, *row: object) -> None:
    session.budget.spend_disk(len(repr(row)))
    table.add_data(*row)


_LOG: dict[str, Any] = {"keywords": "data step commit", "is_output": True}
TABLE = Table(
    names=[
        read("wandb", "run", run=_current),
        call("wandb", "log", logged.GRANT, run=_log_to_current, **_LOG),
        call("wandb", "Image", "compute", keywords="data_or_path caption", run=_image),
        call("wandb", "Histogram", "compute", keywords="sequence num_bins", run=_histogram),
        call("wandb", "Table", "compute", keywords="columns data", run=_table),
        read("wandb", "summary", run=lambda it: getattr(_current(it), "summary", None)),
    ],
    kinds=[
        Kind(
            "Run",
            [
                read("", "id name project step summary"),
                call("", "log", logged.GRANT, run=_log, **_LOG),
            ],
            is_lasting=True,
            is_handed=True,
        ),
        Kind(
            "Summary",
            [
                call("", "update", logged.GRANT, run=_summarize, is_output=True),
                call("", "__setitem__", logged.GRANT, run=_summarize_one, is_output=True),
            ],
        ),
        Kind("Image", is_passable=True),
        Kind("Histogram", is_passable=True),
        Kind("Table", [call("", "add_data", "compute", run=_add_data)], is_passable=True),
    ],
)
