"""Writing TFRecord files outside a run."""

from __future__ import annotations

import os

from . import _native
from ._errors import DataError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any, BinaryIO, Literal


def write_tfrecord(
    data: object,
    path: str | os.PathLike[str] | BinaryIO,
    schema: object = None,
    *,
    compression: Literal["auto", "none", "gzip", "zlib"] | None = "auto",
    shard_rows: int | None = None,
    shard_bytes: int | None = None,
    nulls: Literal["empty", "omit"] = "empty",
) -> list[Path | str]:
    """Writes each row as a tf.train.Example, and returns the files written.

    Nothing appears, and no existing file changes, unless all of the data could be written.

    Args:
        data: Anything with the Arrow stream interface (pyarrow, pandas, polars), or a dict of
            columns.
        path: The file, or the name that shards are named after: a path, or an `s3://` or `gs://`
            URL. Or else an open binary file.
        schema: A tensorflow-metadata Schema: the message, or the path of a text or binary file.
        compression: "auto" goes by the name: gzip for `.gz`, zlib for `.zlib` or `.zz`.
        shard_rows: The most records in a shard.
        shard_bytes: The most bytes in a shard, before compression.
        nulls: "empty" writes an empty list, as Ray does; "omit" leaves the feature out.
    """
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

    _, files = _native.write_tfrecord(as_arrow(data), target, settings)
    return [file if "://" in file else Path(file) for file in files]


def as_arrow(data: Any) -> object:
    """`data` as something with the Arrow stream interface."""
    is_pandas = hasattr(data, "iloc") and hasattr(data, "columns")
    if hasattr(data, "__arrow_c_stream__") and not is_pandas:
        return data
    if not is_pandas and not isinstance(data, dict):
        kind = type(data).__name__
        raise UsageError(f"expected an Arrow, pandas or polars table or a dict, not a {kind}")

    import pyarrow

    try:
        if is_pandas:
            # Filtering a frame leaves an index without a name, which is not a feature.
            return pyarrow.Table.from_pandas(data, preserve_index=any(data.index.names))
        return pyarrow.table({name: _column(values) for name, values in data.items()})
    except (pyarrow.ArrowException, ValueError, TypeError) as error:
        raise DataError(f"cannot read the data: {error}") from error


def _column(values: Any) -> Any:
    """A matrix is a list a row, as embeddings are. More dimensions make a tensor a row."""
    import pyarrow

    if hasattr(values, "detach"):
        values = values.detach().cpu()
    if hasattr(values, "numpy"):
        values = values.numpy()
    dimensions = getattr(values, "ndim", 1)
    if dimensions == 2:
        return pyarrow.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    if dimensions > 2:
        return pyarrow.FixedShapeTensorArray.from_numpy_ndarray(values.copy(order="C"))
    return values
