"""Writing TFRecord files outside a run."""

from __future__ import annotations

import itertools
import os

from . import _native
from ._errors import DataError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any, BinaryIO, Literal

_DATASET_ROWS = 1000
"""How many rows of a Hugging Face dataset are read at a time."""


def write_tfrecord(
    data: object,
    path: str | os.PathLike[str] | BinaryIO,
    schema: object = None,
    *,
    compression: Literal["auto", "none", "gzip", "zlib"] | None = "auto",
    shard_rows: int | None = None,
    shard_bytes: int | None = None,
    nulls: Literal["empty", "omit"] = "empty",
    threads: int | None = None,
) -> list[Path | str]:
    """Writes each row as a tf.train.Example, and returns the files written.

    Nothing appears, and no existing file changes, unless all of the data could be written.

    Args:
        data: Anything with the Arrow stream interface (pyarrow, pandas, polars), a Hugging Face
            Dataset, or a dict of columns.
        path: The file, or the name that shards are named after: a path, or an `s3://` or `gs://`
            URL. Or else an open binary file.
        schema: A tensorflow-metadata Schema: the message, or the path of a text or binary file.
        compression: "auto" goes by the name: gzip for `.gz`, zlib for `.zlib` or `.zz`.
        shard_rows: The most records in a shard.
        shard_bytes: The most bytes in a shard, before compression.
        nulls: "empty" writes an empty list, as Ray does; "omit" leaves the feature out, so
            that the default of a `FixedLenFeature` applies.
        threads: How many threads compress. By default, one for each core that the process may use.
            The bytes written do not depend on it.
    """
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise UsageError(f"`threads` must be a whole number from 1 up, not {threads!r}")
    target: object = path
    if isinstance(path, str | os.PathLike):
        target = os.path.expanduser(path)
    elif not hasattr(path, "write"):
        raise UsageError(f"`path` must be a path or an open file, not a {type(path).__name__}")
    settings = {
        "schema": schema,
        "compression": compression or "none",
        "shard_rows": shard_rows,
        "shard_bytes": shard_bytes,
        "nulls": nulls,
    }
    from pathlib import Path

    _, files = _native.write_tfrecord(as_arrow(data), target, settings, threads)
    return [file if "://" in file else Path(file) for file in files]


def as_arrow(data: Any) -> object:
    """`data` as something with the Arrow stream interface."""
    if _is_from_datasets(data, "DatasetDict", "IterableDatasetDict"):
        raise UsageError(f"the dataset has splits; choose one of {', '.join(map(str, data))}")
    if _is_from_datasets(data, "Dataset", "IterableDataset"):
        return _dataset_rows(data)
    is_pandas = hasattr(data, "iloc") and hasattr(data, "columns")
    if hasattr(data, "__arrow_c_stream__") and not is_pandas:
        return data
    if not is_pandas and not isinstance(data, dict):
        kind = type(data).__name__
        raise UsageError(f"expected an Arrow, pandas or polars table or a dict, not a {kind}")

    import pyarrow

    try:
        if is_pandas:
            return _frame_table(data)
        return pyarrow.table({name: _column(values) for name, values in data.items()})
    except (pyarrow.ArrowException, ValueError, TypeError) as error:
        raise DataError(f"cannot read the data: {error}") from error


def _is_from_datasets(data: object, *classes: str) -> bool:
    """Goes by name, since `datasets` is slow to import, and is often a module of the user's own."""
    bases = type(data).__mro__
    return any(
        base.__module__.startswith("datasets.") and base.__name__ in classes for base in bases
    )


def _dataset_rows(dataset: Any) -> object:
    """A Hugging Face dataset's rows. Its own table ignores any shuffle, filter or selection."""
    import pyarrow

    shown = getattr(dataset, "format", {})
    if shown.get("type") == "custom":
        raise UsageError("the dataset's transform would not be applied; apply it with `map`")
    columns = None if shown.get("output_all_columns") else shown.get("columns")
    if columns is not None:
        dataset = dataset.select_columns(columns)
    if dataset.features is None:
        # A stream does not know its types after a `map`, so its first rows decide them.
        tables = map(pyarrow.table, dataset.with_format(None).iter(_DATASET_ROWS))
    else:
        tables = dataset.with_format("arrow").iter(_DATASET_ROWS)
    first = next(tables, None)
    if first is None:
        return pyarrow.table({})
    # Shuffled rows arrive as a chunk each, which would be slow to write.
    batches = (
        batch
        for table in itertools.chain([first], tables)
        for batch in table.combine_chunks().cast(first.schema).to_batches()
    )
    return pyarrow.RecordBatchReader.from_batches(first.schema, batches)


def _frame_table(frame: Any) -> object:
    import pyarrow

    kinds = enumerate(frame.dtypes)
    cells = {at: _array_cells(frame.iloc[:, at]) for at, kind in kinds if kind == "object"}
    arrays = {at: column for at, column in cells.items() if column is not None}
    others = [at for at in range(frame.shape[1]) if at not in arrays]
    # Filtering a frame leaves an index without a name, which is not a feature.
    table = pyarrow.Table.from_pandas(frame.iloc[:, others], preserve_index=any(frame.index.names))
    names, columns = table.column_names, table.columns
    for at, column in arrays.items():
        names.insert(at, str(frame.columns[at]))
        columns.insert(at, column)
    return pyarrow.table(columns, names)


def _array_cells(cells: Iterable[Any]) -> Any:
    """The column for cells that pyarrow cannot take: matrices, or a framework's tensors.

    Matrices of one shape become a tensor a row, and those of several shapes become nested lists.
    """
    import numpy
    import pyarrow

    def is_gap(cell: object) -> bool:
        return cell is None or (isinstance(cell, float) and cell != cell)

    first = next((cell for cell in cells if not is_gap(cell)), None)
    if getattr(first, "ndim", 0) < 2 and not hasattr(first, "numpy"):
        return None
    arrays = [None if is_gap(cell) else numpy.asarray(_numpy(cell)) for cell in cells]
    present = [array for array in arrays if array is not None]
    if present[0].ndim < 2 or len({array.shape for array in present}) > 1:
        return pyarrow.array([array if array is None else array.tolist() for array in arrays])
    places = itertools.count()
    return _column(numpy.stack(present)).take([a if a is None else next(places) for a in arrays])


def _numpy(values: Any) -> Any:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    return values.numpy() if hasattr(values, "numpy") else values


def _column(values: Any) -> Any:
    """A matrix is a list a row, as embeddings are. More dimensions make a tensor a row."""
    import pyarrow

    values = _numpy(values)
    dimensions = getattr(values, "ndim", 1)
    if dimensions == 2:
        return pyarrow.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    if dimensions > 2:
        return pyarrow.FixedShapeTensorArray.from_numpy_ndarray(values.copy(order="C"))
    holds_objects = isinstance(values, list | tuple) or getattr(values, "dtype", None) == "object"
    column = _array_cells(values) if holds_objects else None
    return values if column is None else column
