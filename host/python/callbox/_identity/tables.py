"""Stand-ins for the arrays and tables of NumPy, SciPy, pandas, Arrow, polars and `datasets`."""

from __future__ import annotations

from typing import Any

import numpy

from . import arrays
from .parts import Label, attributes, is_a


def stand_in(value: Any) -> object:
    package = next(
        (name for kind in type(value).__mro__ if (name := _package(kind)) in _BY_PACKAGE), ""
    )
    return _BY_PACKAGE[package](value) if package else NotImplemented


def of_array(array: Any) -> object:
    if array.dtype.hasobject or array.dtype.kind == "T":
        return {"shape": array.shape, "values": array.reshape(-1).tolist()}
    if not array.ndim and array.dtype.kind in "biufU":
        return array.item()
    return Label(f"{array.dtype} {list(array.shape)} #{arrays.array_checksum(array)}")


def _of_numpy(value: Any) -> object:
    if isinstance(value, numpy.ma.MaskedArray):
        return {"values": value.filled(), "mask": numpy.ma.getmaskarray(value)}
    if isinstance(value, numpy.ndarray | numpy.generic):
        return of_array(numpy.asarray(value))
    if isinstance(value, numpy.dtype | numpy.ufunc):
        return Label(value)
    if isinstance(value, numpy.random.Generator):
        # Without a seed, the entropy is 128 random bits.
        seed = getattr(getattr(value.bit_generator, "seed_seq", None), "entropy", None)
        return {"seed": seed if isinstance(seed, int) and seed < 2**64 else None}
    # Nothing tells whether the state of an older generator came from a seed.
    return {} if is_a(value, "RandomState", "BitGenerator") else NotImplemented


def _of_scipy(value: Any) -> object:
    if not hasattr(value, "tocsr"):
        return NotImplemented
    matrix = value if value.format in ("csr", "csc") else value.tocsr()
    return {"shape": matrix.shape, "values": [matrix.data, matrix.indices, matrix.indptr]}


def _of_jax(value: Any) -> object:
    if not hasattr(value, "is_fully_addressable"):
        return NotImplemented
    if str(value.dtype).startswith("key<") or not value.is_fully_addressable:
        return Label(f"{value.dtype} {list(value.shape)}")
    return numpy.asarray(value)


def _of_pandas(value: Any) -> object:
    if is_a(value, "DataFrame"):
        return {"columns": list(value.columns), "values": [each for _, each in value.items()]}
    if not is_a(value, "Series", "Index"):
        return NotImplemented
    if isinstance(value.dtype, numpy.dtype):
        return value.to_numpy()
    if is_a(value.array, "Categorical"):
        return {"categories": value.array.categories, "codes": value.array.codes}
    if is_a(value.array, "ArrowExtensionArray"):
        return value.array.__arrow_array__()
    if value.dtype.kind in "biuf" and hasattr(value.dtype, "numpy_dtype"):
        return [numpy.asarray(value.isna()), value.to_numpy(value.dtype.numpy_dtype, na_value=0)]
    return value.to_numpy(object)


def _of_arrow(value: Any, *, is_sampled: bool = False) -> object:
    import pyarrow

    if isinstance(value, pyarrow.Table | pyarrow.RecordBatch):
        columns = [_of_arrow(each, is_sampled=is_sampled) for each in value.columns]
        return {"columns": value.column_names, "values": columns}
    if isinstance(value, pyarrow.Array):
        value = pyarrow.chunked_array([value])
    if isinstance(value, pyarrow.ChunkedArray):
        return Label(f"{len(value)} rows #{arrays.arrow_checksum(value, is_sampled=is_sampled)}")
    return NotImplemented


def _of_polars(value: Any) -> object:
    if is_a(value, "DataFrame"):
        return {"columns": value.columns, "values": value.get_columns()}
    if not is_a(value, "Series"):
        return NotImplemented
    return value.to_numpy() if value.dtype.is_numeric() else value.to_list()


def _of_datasets(value: Any) -> object:
    if not is_a(value, "Dataset") or not hasattr(value, "cache_files"):
        return NotImplemented
    table = value.data.table
    is_sampled = bool(value.cache_files) and table.nbytes > arrays.MOST_MAPPED_BYTES
    # `select`, `shuffle` and `filter` leave the table as it is, and note the rows that they chose.
    chosen = attributes(value).get("_indices")
    return {
        "table": _of_arrow(table, is_sampled=is_sampled),
        "indices": None if chosen is None else chosen.column(0).to_numpy(),
        "columns": sorted(value.format["columns"] or ()),
        "transform": value.format["format_kwargs"].get("transform"),
    }


def _of_hdf5(value: Any) -> object:
    return [value.file.filename, value.name] if hasattr(value, "file") else NotImplemented


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


_BY_PACKAGE = {
    "datasets": _of_datasets,
    "h5py": _of_hdf5,
    "jax": _of_jax,
    "jaxlib": _of_jax,
    "numpy": _of_numpy,
    "pandas": _of_pandas,
    "polars": _of_polars,
    "pyarrow": _of_arrow,
    "scipy": _of_scipy,
}
