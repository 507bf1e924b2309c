"""What a plugin may ask about a Keras `fit`, and the saves in Keras's own formats."""

from __future__ import annotations

from typing import Any

import keras

from .._facts import attribute_fact, plain_entries


class Facts:
    framework = "keras"

    def __init__(self, callback: Any) -> None:
        self._callback = callback

    def fact(self, name: str) -> object:
        owner, _, attribute = name.partition(".")
        if name == "params":
            return plain_entries(self._callback.params)
        if name == "model.optimizer.iterations":
            return int(keras.ops.convert_to_numpy(self._callback.model.optimizer.iterations))
        if owner == "model":
            offered = "name input_shape output_shape stop_training"
            return attribute_fact(self._callback.model, attribute, offered)
        return None

    def save_as(self, path: str, weights_only: bool) -> None:
        model = self._callback.model
        (model.save_weights if weights_only else model.save)(path)
