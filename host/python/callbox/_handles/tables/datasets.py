"""Hugging Face's data sets."""

from typing import Any

from ..rules import Kind, Table, call, classes, read
from .torch.data import DATASET_ROWS


def _select(_: object, rows: Any, indices: Any) -> object:
    """Without `keep_in_memory`, the indices could be written to the data set's cache."""
    return rows.select(indices, keep_in_memory=True)


def _shuffle(session: Any, rows: Any, seed: int | None = None) -> object:
    session.keep_random_state()
    return rows.shuffle(seed, keep_in_memory=True)


TABLE = Table(
    names=[classes("datasets", "Dataset IterableDataset")],
    kinds=[
        Kind(
            "Dataset",
            [
                *DATASET_ROWS,
                read("", "column_names num_rows", is_open=True),
                call("", "select", "samples", keywords="indices", run=_select),
                call("", "shuffle", "samples", keywords="seed", run=_shuffle),
            ],
            is_handed=True,
            guard="samples",
        ),
        Kind("Column", DATASET_ROWS, guard="samples"),
        Kind(
            "IterableDataset",
            [
                *DATASET_ROWS,
                read("", "column_names", is_open=True),
                call("", "take", "samples", keywords="n", positional=1),
            ],
            is_handed=True,
            guard="samples",
        ),
    ],
)
