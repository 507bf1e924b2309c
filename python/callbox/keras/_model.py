"""A Keras model as callbox's trainer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from .. import _random
from .._adapter import caller_variables, network_structure, plain
from .._tensors import weight_collection

WEIGHTS = "model.weights.h5"
BUILD = "build.json"


class ModelTrainer:
    def __init__(self, callback: Any, signatures: object, save_options: object) -> None:
        self._callback, self._signatures, self._save_options = callback, signatures, save_options
        self.data: Any = None
        """The `training_data` of the `fit` that is going on."""

    @property
    def model(self) -> Any:
        # Going through the callback brings JAX's state back into the model's variables.
        return self._callback.model

    def callbox_options(self) -> dict[str, object]:
        model = self.model
        shapes = (weight.shape for weight in model.weights)
        settings = model.optimizer.get_config() if model.optimizer else {}
        return {
            "structure": network_structure(shapes) if model.built else None,
            "hyperparameters": plain(settings, leave_out=["name"]),
        }

    def save(self, folder: Path) -> None:
        self.model.save_weights(folder / WEIGHTS)
        config = keras.saving.serialize_keras_object(self.model.get_build_config())
        (folder / BUILD).write_text(json.dumps(config))

    def load(self, folder: Path) -> None:
        model = self.model
        if not model.built:
            config = json.loads((folder / BUILD).read_text())
            model.build_from_config(keras.saving.deserialize_keras_object(config))
        if model.optimizer and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        model.load_weights(folder / WEIGHTS)

    def save_local(self, folder: Path) -> None:
        seeds = [seed.numpy() for seed in self._seeds()]
        _random.save(folder, seeds=seeds, shuffles=getattr(self.data, "_epoch", None))

    def load_local(self, folder: Path) -> None:
        local = _random.load(folder)
        for seed, value in zip(self._seeds(), local["seeds"], strict=False):
            seed.assign(value)
        if local["shuffles"] is not None and hasattr(self.data, "_epoch"):
            self.data._epoch = local["shuffles"]
        _random.restore(local["random"])

    def export(self, folder: Path) -> None:
        model = self.model
        if keras.backend.backend() == "torch":
            # A SavedModel would need torch_xla.
            model.save(folder / "model.keras")
        elif self._signatures is not None:
            import tensorflow

            tensorflow.saved_model.save(model, str(folder), self._signatures, self._save_options)
        else:
            from keras.src.export.export_utils import get_input_signature

            archive = keras.export.ExportArchive()
            archive.track_and_add_endpoint("serve", model, get_input_signature(model))
            archive.write_out(str(folder), options=self._save_options, verbose=False)

    def snapshot(self) -> list[Any]:
        return [weight.numpy().copy() for weight in self.model.weights]

    def restore(self, weights: list[Any]) -> None:
        self.model.set_weights(weights)

    def get(self, name: str) -> object:
        value = getattr(self.model.optimizer, name, None)
        return float(keras.ops.convert_to_numpy(value)) if hasattr(value, "shape") else value

    def set(self, name: str, value: object) -> None:
        # The others are constants in the compiled step.
        if name != "learning_rate":
            raise KeyError(f"only `learning_rate` can be set under Keras, not `{name}`")
        self.model.optimizer.learning_rate = value

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        weights = self.model.trainable_weights
        return weight_collection(name, {weight.path: weight.numpy() for weight in weights})

    def _seeds(self) -> list[Any]:
        """The state of dropout, which a weights file leaves out."""
        return [each for each in self.model.variables if "seed_generator" in each.path]


def training_data() -> Any:
    """Keras seeds each epoch's shuffle with a count that this keeps.

    Look before the first epoch: a look at `fit`'s variables keeps that epoch's pipeline alive.
    """
    iterator = (caller_variables("keras", "fit") or {}).get("epoch_iterator")
    return getattr(iterator, "data_adapter", None)
