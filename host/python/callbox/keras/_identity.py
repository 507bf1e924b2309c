"""What tells one fit from another among the objects of Keras and TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy

from .._fit import without
from .._identity import arrays, code
from .._identity.parts import (
    Label,
    Loose,
    Named,
    attributes,
    callback_settings,
    constructor_settings,
    is_a,
    layer_settings,
    script_attributes,
    steering,
)
from . import _private

_OF_FIT = ("batch_size", "class_weight", "shuffle", "steps_per_epoch", "validation_split")
_OF_VALIDATION = ("validation_freq", "validation_steps")
_OF_DATA, _OF_LENGTH = ("x", "y", "sample_weight"), ("epochs", "initial_epoch")
ARGUMENTS = (*_OF_FIT, *_OF_VALIDATION, *_OF_DATA, *_OF_LENGTH, "validation_data")
"""Those of `fit` that describe it."""
_QUIET = """
    BackupAndRestore CSVLogger History LambdaCallback ModelCheckpoint OrbaxCheckpoint ProgbarLogger
    RemoteMonitor TensorBoard TerminateOnNaN
"""
_CONFIGURED = ("Constraint", "DTypePolicy", "Initializer", "Regularizer")
_WEIGHT_SAMPLE = 1024


def stand_in(value: Any) -> object:
    if isinstance(value, keras.Variable) or is_a(value, "Variable"):
        return Label("a weight")
    if isinstance(value, keras.Layer):
        return _of_layer(value)
    if isinstance(value, keras.Optimizer):
        return _of_optimizer(value)
    if isinstance(value, keras.callbacks.Callback):
        return callback_settings(value)
    if is_a(value, *_CONFIGURED) and not code.script_class(type(value)):
        # Without a seed, an initializer draws one, which its config does not show.
        return value.get_config()
    if isinstance(value, keras.Loss | keras.Metric | keras.Operation):
        own = attributes(value)
        settings = {**constructor_settings(value), **own.get("_fn_kwargs", {}), "name": None}
        return {**settings, **script_attributes(value)}
    if is_a(value, "TrackedList", "ListWrapper"):
        return list(value)
    if is_a(value, "SeedGenerator", "KerasTensor"):
        return {}
    if is_a(value, "EagerTensor"):
        return value.numpy() if value.dtype.is_numpy_compatible else {}
    if is_a(value, "DatasetV2"):
        return _of_pipeline(value)
    if is_a(value, "StructuredFunctionWrapper"):
        return _private.mapped_function(value)
    if hasattr(type(value), "python_function"):
        return value.python_function
    return Label(value) if is_a(value, "TypeSpec", "TensorShape", "DType") else NotImplemented


def details(model: Any, call: Mapping[str, Any], callbacks: list[Any]) -> dict[str, object]:
    """All that shapes the model, apart from its layers and optimizers.

    Args:
        call: The variables of `fit`.
    """
    schedules = [each for each in callbacks if is_a(each, "LearningRateScheduler")]
    return {
        "training data": {name: call.get(name) for name in _OF_DATA},
        "validation data": call.get("validation_data"),
        "fit": {name: call.get(name) for name in _OF_FIT},
        "loss": {name: _private.compiled(model).get(name) for name in ("loss", "loss_weights")},
        # A schedule's counts often follow the length of training, which may be raised.
        "schedule": Loose(schedules),
    }


def extent(model: Any, call: Mapping[str, Any], callbacks: list[Any]) -> dict[str, object]:
    """What counts only for the name of the fit."""
    return {
        **{name: call.get(name) for name in (*_OF_LENGTH, *_OF_VALIDATION)},
        "metrics": [_private.compiled(model).get(name) for name in ("metrics", "weighted_metrics")],
        "callbacks": steering(callbacks, _QUIET.split()),
    }


def origin(model: Any) -> dict[str, object]:
    """The seed, and the weights that were loaded and not drawn at random for this launch."""
    seed = _private.script_seed()
    samples = map(_sample, _loaded_weights(model, is_seeded=seed is not None))
    return {"seed": seed, "pretrained weights": Label(f"#{arrays.checksum(samples)}")}


def _loaded_weights(model: Any, *, is_seeded: bool) -> Iterator[Any]:
    for layer in _private.layers_of(model):
        for name in ("bias", "beta"):
            weight = attributes(layer).get(name)
            # It starts at zero, so any other value is the result of training.
            starts = getattr(layer, f"{name}_initializer", None)
            if isinstance(weight, keras.Variable) and isinstance(starts, keras.initializers.Zeros):
                yield weight
        # Some scripts draw frozen weights, but with a seed they draw the same on each launch.
        if is_seeded and not layer.trainable and isinstance(layer, keras.layers.Embedding):
            yield from layer.weights
        elif is_seeded and not layer.trainable and hasattr(type(layer), "kernel") and layer.built:
            yield layer.weights[0]


def _of_layer(layer: Any) -> object:
    own = without(script_attributes(layer), ["history"])
    held = {name: each for name, each in own.items() if _is_part(each)}
    settings = {**constructor_settings(layer), **layer_settings(own), **held}
    # Keras numbers the names of layers as the process makes them.
    parts = without(settings, ["name", "dtype", "inputs", "outputs", "layers"])
    parts["dtype_policy"] = Label(layer.dtype_policy.name)
    if isinstance(layer, keras.Sequential):
        parts["layers"] = _numbered(layer.layers)
    elif isinstance(layer, keras.Function):
        parts["layers"], parts["graph"] = _numbered(layer.layers), _private.graph_of(layer)
    return Named(type(layer).__name__, parts)


def _is_part(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_part, value))
    return is_a(value, "Layer", "Loss", "Module", *_CONFIGURED)


def _numbered(items: list[Any]) -> dict[int, object]:
    return dict(enumerate(items))


def _of_optimizer(optimizer: Any) -> object:
    settings = {**constructor_settings(optimizer), **script_attributes(optimizer), "name": None}
    rate = _private.given_rate(optimizer)
    if callable(rate):
        settings["schedule"], rate = rate, None
    return {**settings, "learning_rate": None if rate is None else float(rate)}


def _of_pipeline(dataset: Any) -> object:
    if paths := attributes(dataset).get("file_paths"):
        # `image_dataset_from_directory` and its kin shuffle these, by default without a seed.
        return {"files": sorted(paths), "elements": dataset.element_spec}
    return Named(type(dataset).__name__.lstrip("_"), _private.pipeline_stage(dataset))


def _sample(weight: Any) -> Any:
    """Two models differ nearly everywhere, and a large one would take long to bring to the CPU."""
    values = keras.ops.reshape(weight, [-1])
    sample = values[:: max(1, values.shape[0] // _WEIGHT_SAMPLE)]
    return numpy.asarray(keras.ops.convert_to_numpy(sample))
