"""A model's `.weights.h5` file, with the reading of its variables apart from the writing."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras
import numpy

from . import _optimizers, _private
from ._private import Owner


class Recorder:
    """Keras finds what to save by trying every attribute of every layer, which takes far longer
    than reading a small model's variables. So this asks it again only when the model has changed.
    """

    def __init__(self, with_optimizers: bool) -> None:
        self._with_optimizers = with_optimizers
        self._parts: list[object] = []
        self._owners: list[Owner] = []

    def record(self, model: Any) -> Recording:
        optimizers = _optimizers.find(model)
        parts = [*_private.layers_of(model), *model.variables, *optimizers]
        if list(map(id, parts)) != list(map(id, self._parts)):
            skipped = [] if self._with_optimizers else optimizers
            self._parts, self._owners = parts, _private.find_owners(model, skipped)
        return Recording(self._owners)


class Recording:
    """A copy of all that the file is to hold."""

    def __init__(self, owners: list[Owner]) -> None:
        self._copies: dict[int, Any] = {}
        self._entries = [(path, metadata, _Entry(self._copies)) for path, metadata, _ in owners]
        for (_, _, owner), (_, _, entry) in zip(owners, self._entries, strict=True):
            owner.save_own_variables(entry)

    def copy_of(self, variable: Any) -> Any:
        """The variable's value as it was recorded, or else as it is now."""
        found = self._copies.get(id(variable))
        return numpy.array(variable.numpy()) if found is None else found

    def write(self, path: Path) -> None:
        file = _private.create_weights_file(path)
        try:
            for inner_path, metadata, values in self._entries:
                entry = file.make(inner_path, metadata=metadata)
                for key, value in values.items():
                    entry[key] = value
        finally:
            file.close()


class _Entry(dict[str, Any]):
    def __init__(self, copies: dict[int, Any]) -> None:
        self._copies = copies

    def __setitem__(self, key: str, value: Any) -> None:
        if isinstance(value, keras.Variable):
            self._copies[id(value)] = numpy.array(value.numpy())
            value = self._copies[id(value)]
        elif keras.ops.is_tensor(value) or isinstance(value, numpy.ndarray):
            value = numpy.array(keras.ops.convert_to_numpy(value))
        super().__setitem__(key, value)


def load_without_optimizers(model: Any, path: Path) -> None:
    _private.load_weights(model, path, skipped=_optimizers.find(model))
