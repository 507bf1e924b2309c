"""JAX's arrays, which are Keras's tensors on that backend."""

from __future__ import annotations

from typing import Any

from ..rules import Kind, Table, call
from .operations import TENSOR_ROWS, elementwise, operations, stored_bytes, to_numpy

_METHODS = "all any argmax argmin astype flatten max mean min ravel reshape squeeze std sum"


def _load(_: object, values: Any) -> object:
    import jax.numpy

    return jax.numpy.asarray(values)


TABLE = Table(
    kinds=[
        Kind(
            "ArrayImpl",
            [
                *TENSOR_ROWS,
                operations("", _METHODS, elementwise),
                call("", "item tolist", run=lambda *given: to_numpy(*given).tolist()),
            ],
            is_passable=True,
            is_handed=True,
            size=stored_bytes,
            save=to_numpy,
            load=_load,
        )
    ]
)
