"""Gathers predictions and labels from batches, in any framework's arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy

from ._arrays import as_numpy
from ._errors import UsageError

_LABEL_KEYS = ("labels", "label", "targets", "target", "y")
# As in Transformers, and in torch's losses.
_PADDING = -100
NO_DATA = "there is no validation data; give the callback or the run some as `validation_data`"


def as_inputs(inputs: Any) -> Any:
    """Nested lists of numbers or texts are one array. A list of arrays is several inputs."""
    if isinstance(inputs, Mapping):
        return {name: as_inputs(each) for name, each in inputs.items()}
    if not isinstance(inputs, list | tuple):
        return inputs
    if any(hasattr(each, "shape") or isinstance(each, Mapping) for each in inputs):
        return [as_inputs(each) for each in inputs]
    return numpy.asarray(inputs)


def batches_of(data: Any) -> Iterable[Any]:
    """`data` is a pair of inputs and labels, or something that gives batches each time."""
    if isinstance(data, tuple):
        return [data]
    if isinstance(data, Iterator):
        raise UsageError("the validation data is an iterator, which reading would use up")
    return data  # type: ignore[no-any-return]


def split(batch: Any) -> tuple[Any, Any]:
    """A batch's inputs and labels."""
    if isinstance(batch, list | tuple) and len(batch) > 1:
        return batch[0] if len(batch) == 2 else list(batch[:-1]), batch[-1]
    for key in _LABEL_KEYS if isinstance(batch, Mapping) else ():
        if key in batch:
            inputs = {name: each for name, each in batch.items() if name != key}
            return next(iter(inputs.values())) if len(inputs) == 1 else inputs, batch[key]
    raise UsageError(
        "a validation batch must end with its labels, or be a dict with one of the keys "
        + ", ".join(_LABEL_KEYS)
    )


def gather(pairs: Iterable[tuple[Any, Any]], rows: int | None) -> tuple[Any, Any]:
    """Joins each batch's predictions and labels, and reads no more batches than `rows` needs."""
    parts, count = [], 0
    for predictions, labels in pairs:
        if labels is None:
            raise UsageError("the validation data has no labels")
        parts.append([_arrays(predictions), _arrays(labels)])
        count += _length(parts[-1][1])
        if rows is not None and count >= rows:
            break
    if not parts:
        raise UsageError("the validation data is empty")
    predictions, labels = _join(parts, rows)
    return predictions, labels


def _arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _arrays(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple) and any(getattr(each, "ndim", 0) for each in value):
        return [_arrays(each) for each in value if each is not None]
    return numpy.atleast_1d(as_numpy(value))


def _length(value: Any) -> int:
    if isinstance(value, dict | list):
        return _length(next(iter(value.values() if isinstance(value, dict) else value)))
    return len(value)


def _join(parts: list[Any], rows: int | None) -> Any:
    if isinstance(parts[0], dict):
        return {name: _join([part[name] for part in parts], rows) for name in parts[0]}
    if isinstance(parts[0], list):
        return [_join(list(each), rows) for each in zip(*parts, strict=True)]
    # Batches of sequences may each have their own length.
    shape = numpy.max([part.shape for part in parts], axis=0)
    padded = []
    for part in parts:
        lacking = [(0, 0), *((0, more) for more in (shape - part.shape)[1:])]
        is_short = any(more for _, more in lacking)
        padded.append(numpy.pad(part, lacking, constant_values=_PADDING) if is_short else part)
    return numpy.concatenate(padded)[:rows]
