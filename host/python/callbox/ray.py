"""TFRecord output for Ray Data."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

import pyarrow
from ray.data.datasource import BlockBasedFileDatasink

from ._tfrecord import write_tfrecord

__all__ = ["TFRecordDatasink"]


class TFRecordDatasink(BlockBasedFileDatasink):
    """Writes tf.train.Example records, for `Dataset.write_datasink`.

    Ray names the files and opens them on its file system. A task that is retried writes the same
    names again, so no row appears twice.

    Args:
        path: The folder to write to.
        tf_schema: A tensorflow-metadata Schema: the message, or the path of its file.
        file_format: The files' extension.
        nulls: "empty" writes an empty list, as Ray does; "omit" leaves the feature out.
        file_datasink_kwargs: Ray's own, such as `filesystem`, `filename_provider`,
            `min_rows_per_file` and `open_stream_args={"compression": "gzip"}`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        tf_schema: Any = None,
        file_format: str = "tfrecords",
        nulls: Literal["empty", "omit"] = "empty",
        **file_datasink_kwargs: Any,
    ) -> None:
        super().__init__(os.fspath(path), file_format=file_format, **file_datasink_kwargs)
        # As bytes, since a worker may not see the driver's files.
        if isinstance(tf_schema, str | os.PathLike):
            tf_schema = Path(tf_schema).expanduser().read_bytes()
        elif hasattr(tf_schema, "SerializeToString"):
            tf_schema = tf_schema.SerializeToString()
        self._schema, self._nulls = tf_schema, nulls

    def write_block_to_file(self, block: Any, file: Any) -> None:
        table = block.to_arrow()
        columns = [_with_arrow_tensors(column) for column in table.columns]
        table = pyarrow.table(columns, names=table.column_names)
        write_tfrecord(table, file, self._schema, nulls=self._nulls)


def _with_arrow_tensors(column: Any) -> Any:
    """Ray's own fixed-shape tensor types are lists, with the shape on the side."""
    name = getattr(column.type, "extension_name", "")
    if name not in ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2"):
        return column
    tensor = pyarrow.fixed_shape_tensor(column.type.storage_type.value_type, column.type.shape)
    chunks = [tensor.wrap_array(chunk.storage.cast(tensor.storage_type)) for chunk in column.chunks]
    return pyarrow.chunked_array(chunks, tensor)
