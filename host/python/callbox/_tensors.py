"""Arrays in the form that the native module takes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from ._arrays import as_numpy


def flatten(arrays: Mapping[str, Any]) -> Iterator[tuple[str, list[int], str, object]]:
    """Each one's name, shape, element type and data."""
    for name, values in arrays.items():
        array = as_numpy(values)
        if array.dtype.kind in "OSU":
            yield name, list(array.shape), "str", [str(item) for item in array.flat]
        else:
            element = (
                "<i8" if array.dtype.kind in "biu" else "<f4" if array.itemsize <= 4 else "<f8"
            )
            yield name, list(array.shape), element, array.astype(element).tobytes()


def weight_collection(name: str, weights: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """A neural network's collections, from its weights by name."""
    if name == "weights":
        return weights
    if name != "weight_statistics":
        return None
    statistics = {}
    for weight, values in weights.items():
        for _, _, element, data in flatten({weight: values}):
            array = numpy.frombuffer(data, element)
            for kind in ("mean", "std", "min", "max") if array.size else ():
                statistics[f"weight_statistics/{weight}/{kind}"] = getattr(array, kind)()
    return statistics
