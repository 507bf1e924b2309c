"""Answers plugins' questions under Keras, and makes their changes to the model."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import keras

from .. import _random
from .._errors import UsageError
from .._facts import plain_entries
from .._handles.rules import Computed, Guarded
from .._validation import NO_DATA, as_inputs, batches_of, gather
from . import _optimizers, _private
from ._gradients import GradientNorms

if TYPE_CHECKING:
    from ._model import ModelTrainer


class ModelAnswers:
    def __init__(
        self, trainer: ModelTrainer, fit: Mapping[str, Any], params: Mapping[str, Any]
    ) -> None:
        """`fit` has the variables of `model.fit`, and `params` what it tells its callbacks."""
        self._trainer, self._params = trainer, params
        self._validation = fit.get("val_x"), fit.get("val_y"), fit.get("validation_steps")
        self._batch_size = fit.get("validation_batch_size") or fit.get("batch_size")
        self._gradients: GradientNorms | None = None
        self.arguments: dict[str, Any] = {}
        """Those of the hook that is being announced."""
        self.ending: tuple[int, dict[str, Any]] | None = None
        """The epoch that is ending, if one is, and its logs."""

    @contextlib.contextmanager
    def watching_gradients(self) -> Iterator[None]:
        self._gradients = GradientNorms(self._trainer.model)
        try:
            yield
        finally:
            self._gradients.close()

    def forget_data(self) -> None:
        self._validation = None, None, None

    def fact(self, name: str) -> object:
        return plain_entries(self._params) if name == "params" else None

    def real_objects(self) -> dict[str, object]:
        return real_objects(self._trainer.model, self.arguments)

    def note_write(self, weight: object) -> None:
        self._trainer.validated = None

    def save_as(self, path: str, weights_only: bool) -> None:
        _save(self._trainer.model, path, weights_only)

    def predict(self, inputs: Any) -> Any:
        with self._undisturbed() as model:
            return model.predict(as_inputs(inputs), self._batch_size, verbose=0)

    def validation(self, rows: int | None) -> tuple[Any, Any]:
        inputs, labels, steps = self._validation
        if inputs is None:
            raise UsageError(NO_DATA)
        with self._undisturbed() as model:
            inputs = batches_of(inputs) if labels is None else inputs
            batches = _private.numpy_batches(inputs, labels, self._batch_size)
            unpacked = map(keras.utils.unpack_x_y_sample_weight, batches)
            pairs = ((model.predict_on_batch(x), y) for x, y, _ in unpacked)
            return gather(itertools.islice(pairs, steps), rows)

    def get_weights(self) -> dict[str, Any]:
        return _named_weights(self._trainer.model)

    def is_trainable(self, name: str, weight: Any) -> bool:
        return bool(weight.trainable and self._trainer.model.trainable)

    def set_weights(self, arrays: Mapping[str, Any]) -> None:
        weights = self.get_weights()
        for name, array in arrays.items():
            weights[name].assign(array.astype(weights[name].numpy().dtype))
        self._trainer.validated = None

    def set_trainable(self, wanted: Mapping[str, bool]) -> None:
        model, weights = self._trainer.model, self.get_weights()
        if missing := [name for name in wanted if name not in weights]:
            raise UsageError(
                f"the model has no weight `{missing[0]}`; Keras numbers layers as a process makes "
                "them, so give each layer a `name`"
            )
        # A moving average is a weight too, but never one that trains.
        layers = _private.layers_of(model)
        learned = {id(weight) for layer in layers for weight in _private.learned_weights(layer)}
        changes = [(weights[name], is_on) for name, is_on in wanted.items()]
        changes = [(w, is_on) for w, is_on in changes if id(w) in learned and w.trainable != is_on]
        if not changes:
            return
        if _optimizers.find(model) != [model.optimizer]:
            raise UsageError("a model with optimizers of its own decides for itself what trains")
        if self._gradients:
            self._gradients.close()
        for weight, is_trainable in changes:
            _private.set_trainable(weight, is_trainable)
        _rebuild(model.optimizer, model.trainable_variables)
        model.test_function = model.predict_function = None
        model.make_train_function(force=True)
        if self._gradients:
            self._gradients.watch()

    def gradient_norms(self) -> dict[str, float]:
        norms = self._gradients.read() if self._gradients else {}
        if not norms:
            raise UsageError("no step has been seen yet; under tf.distribute, none ever is")
        weights = self.get_weights().items()
        return {name: norms[id(w)] for name, w in weights if id(w) in norms and w.trainable}

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        if self.ending is None:
            return
        (epoch, logs), history = self.ending, self._trainer.model.history
        logs.update(metrics)
        # Keras's `History` adds the logs by itself, unless it has had this epoch already.
        if history and history.epoch[-1:] == [epoch]:
            for name, value in metrics.items():
                history.history.setdefault(name, []).append(value)

    @contextlib.contextmanager
    def _undisturbed(self) -> Iterator[Any]:
        model = self._trainer.model
        seeds = [(seed, seed.numpy().copy()) for seed in dropout_seeds(model)]
        is_torch = keras.backend.backend() == "torch"
        modes = [(part, part.training) for part in model.modules()] if is_torch else []
        try:
            with _random.kept():
                yield model
        finally:
            for seed, value in seeds:
                seed.assign(value)
            for part, mode in modes:
                vars(part)["training"] = mode


class VisitAnswers:
    """For the hooks of an `evaluate` or a `predict` outside `fit`."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self.arguments: dict[str, Any] = {}

    def fact(self, name: str) -> object:
        return plain_entries(self._callback.params) if name == "params" else None

    def real_objects(self) -> dict[str, object]:
        return real_objects(self._callback.model, self.arguments)

    def save_as(self, path: str, weights_only: bool) -> None:
        _save(self._callback.model, path, weights_only)


def _save(model: Any, path: str, weights_only: bool) -> None:
    (model.save_weights if weights_only else model.save)(path)


def real_objects(model: Any, arguments: Mapping[str, Any]) -> dict[str, object]:
    logs = {name: Guarded(each, "predict") for name, each in (arguments.get("logs") or {}).items()}
    return {
        "model": model,
        "optimizers": _optimizers.find(model),
        "arguments": Computed(lambda _: {**arguments, "logs": logs}),
    }


def dropout_seeds(model: Any) -> list[Any]:
    """The state of dropout, which a weights file leaves out."""
    return [each for each in model.variables if "seed_generator" in each.path]


def _named_weights(model: Any) -> dict[str, Any]:
    """By their paths, which two parts of a model may share."""
    named: dict[str, Any] = {}
    for index, weight in enumerate(model.weights):
        named[f"{weight.path}#{index}" if weight.path in named else weight.path] = weight
    return named


def _rebuild(optimizer: Any, weights: list[Any]) -> None:
    """An optimizer is built for one list of weights. It keeps its state for those that stay."""
    new = type(optimizer).from_config(optimizer.get_config())
    new.build(weights)
    earlier: dict[tuple[object, ...], list[Any]] = {}
    for variable in optimizer.variables:
        earlier.setdefault((variable.name, tuple(variable.shape)), []).append(variable)
    for variable in new.variables:
        if same := earlier.get((variable.name, tuple(variable.shape))):
            variable.assign(same.pop(0))
    # The script and other callbacks hold this very object.
    vars(optimizer).clear()
    vars(optimizer).update(vars(new))
