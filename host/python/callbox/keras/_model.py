"""A Keras model as callbox's trainer."""

from __future__ import annotations

import contextlib
import json
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy
from keras.callbacks import History, LearningRateScheduler

from .. import _fingerprints, _random, _stored
from .._description import Fit
from .._extra import by_class
from .._fit import network_structure, plain, without
from .._tensors import weight_collection
from .._trainer import Start
from . import _files, _identity, _natives, _optimizers, _private
from ._answers import ModelAnswers, dropout_seeds
from ._data import TrainingData
from ._history import KeptHistory

WEIGHTS = "model.weights.h5"
BUILD = "build.json"
_NOTES = "callbox.json"
_TRAINING_WEIGHTS = "training_weights.pickle"
Weights = list[Any]
Writer = Callable[[], None]
Values = dict[str, dict[str, tuple[str, Any]]]


class ModelTrainer:
    """Made anew for each `fit`."""

    def __init__(
        self,
        callback: Any,
        fit: Mapping[str, Any],
        others: list[Any],
        signatures: object = None,
        save_options: object = None,
        roots: Mapping[str, Any] | None = None,
    ) -> None:
        """`fit` has the variables of `model.fit`. `others` are the callbacks beside ours.

        `roots` has those by path, where their classes are not to name them.
        """
        self._callback, self._signatures, self._save_options = callback, signatures, save_options
        self._answers = ModelAnswers(self, fit, callback.params)
        self._arguments = {name: fit.get(name) for name in _identity.ARGUMENTS}
        history = next((each for each in others if isinstance(each, History)), None)
        self._history = KeptHistory(history, self._arguments["initial_epoch"] or 0)
        self.data, self.others = TrainingData(fit), others
        self._callback_roots = by_class(others) if roots is None else roots
        self.validated: Weights | None = None
        """The weights that this epoch's validation saw, if a callback swapped in other ones."""
        self._recorder = _files.Recorder(with_optimizers=True)
        self._held_recorder = _files.Recorder(with_optimizers=False)
        self.is_ending = False
        """From then on, restoring a snapshot gives the weights that were validated."""

    @property
    def model(self) -> Any:
        # Going through the callback brings JAX's state back into the model's variables.
        return self._callback.model

    def describe_fit(self) -> Fit:
        model = self.model
        shapes = (weight.shape for weight in model.weights)
        optimizers = _optimizers.find(model)
        self._script_rates = _optimizers.rates(model)
        has_scheduler = any(isinstance(it, LearningRateScheduler) for it in self.others)
        return Fit(
            framework="keras",
            structure=network_structure(shapes) if model.built else None,
            hyperparameters=plain(without(_optimizers.settings(model), ["name"])),
            trained={
                "model": model,
                "optimizer": optimizers[0] if len(optimizers) == 1 else optimizers,
            },
            details=_identity.details(model, self._arguments, self.others),
            origin=_identity.origin(model),
            extent=_identity.extent(model, self._arguments, self.others),
            rate_is_scheduled=has_scheduler,
            first_epoch=self._arguments["initial_epoch"] or 0,
            declares_directions=True,
        )

    def take_settings(self, has_changes: bool) -> None:
        """The learning rate is the one setting that a weights file holds."""
        if has_changes:
            _optimizers.set_rates(self.model, self._script_rates)

    def state_roots(self) -> dict[str, object]:
        model = self.model
        losses = keras.tree.flatten(getattr(model, "loss", None))
        return {
            "model": model,
            **{f"loss.{n}": each for n, each in enumerate(losses)},
            **self._callback_roots,
        }

    def saved_parts(self) -> dict[str, object]:
        model = self.model
        optimizers = _optimizers.find(model)
        variables = [*model.variables, *(v for each in optimizers for v in each.variables)]
        parts = {
            "layers": _private.layers_of(model),
            "torch modules": [part for each in _torch_modules(model) for part in each.modules()],
            "variables": variables,
            "values": [each.value for each in variables],
        }
        return {f"model.{kind}.{n}": part for kind in parts for n, part in enumerate(parts[kind])}

    def training_group(self) -> None:
        return None

    def answerer(self) -> ModelAnswers:
        return self._answers

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        assert start.extra_state
        self._checkpoint, self.extra_state = start.checkpoint, start.extra_state
        self.extra_state.postpone()
        try:
            with self.data.watching_workers():
                yield
        finally:
            # The run outlives the fit as `callback.run`, and must not keep its data in memory.
            self.data = TrainingData({})
            self._answers.forget_data()

    def save(self, folder: Path) -> None:
        model = self.model
        # `load_weights` must give the model that earned the metrics.
        with self._validated_in_place(), _taken_as_built(model):
            model.save_weights(folder / WEIGHTS)
        self._note_the_rest(folder, _read)()

    def state_bytes(self) -> int:
        moments = (each for owner in _optimizers.find(self.model) for each in owner.variables)
        # Few variables are of another type than float32, and NumPy does not know them all.
        return sum(4 * math.prod(each.shape) for each in (*self.model.weights, *moments))

    def save_later(self, folder: Path) -> Writer | None:
        if not self._saves_as_keras_does():
            self.save(folder)
            return None
        with self._validated_in_place():
            recording = self._recorder.record(self.model)
        is_live = self.validated is None
        write_the_rest = self._note_the_rest(folder, recording.copy_of if is_live else _copy)

        def write() -> None:
            recording.write(folder / WEIGHTS)
            write_the_rest()

        return write

    def _note_the_rest(self, folder: Path, read: Callable[[Any], Any]) -> Writer:
        """`read` gives a variable's value, which must last until the result is called."""
        model = self.model
        training = None if self.validated is None else self.weights()
        configs = [layer.get_build_config() for layer in _private.layers_of(model)]
        notes: dict[str, Any] = {"optimizers": _optimizers.variables_of_each(model)}
        values = self._values({}, read)

        def write() -> None:
            if training is not None:
                _stored.write_pickle(folder / _TRAINING_WEIGHTS, training)
            config, *layers = keras.saving.serialize_keras_object(configs)
            (folder / BUILD).write_text(json.dumps(config))
            notes.update(layers=layers, fingerprints=_fingerprint_all(values))
            _stored.write_json(folder / _NOTES, notes)

        return write

    def load(self, folder: Path) -> None:
        if folder == self._checkpoint or self.is_ending:
            self._load_files(folder)
            return
        # A plugin is loading an earlier model. The schedule goes on from here, and the running
        # means, which may hold a NaN, start again.
        rates = _optimizers.rates(self.model)
        self._load_files(folder)
        _optimizers.set_rates(self.model, rates)
        self.model.reset_metrics()

    def _load_files(self, folder: Path) -> None:
        model, self.validated = self.model, None
        notes = _stored.read_json(folder / _NOTES) if (folder / _NOTES).exists() else {}
        configs = [json.loads((folder / BUILD).read_text()), *notes.get("layers", ())]
        # A model with a `train_step` of its own may never be called, though its parts are.
        layers = _private.layers_of(model)
        for index, config in enumerate(configs):
            if config and index < len(layers) and not layers[index].built:
                layers[index].build_from_config(keras.saving.deserialize_keras_object(config))
                layers = _private.layers_of(model)  # Its `build` may have made more of them.
        _optimizers.build(model, notes.get("optimizers"))
        with _taken_as_built(model):
            model.load_weights(folder / WEIGHTS)
        if (folder / _TRAINING_WEIGHTS).exists():
            if self.is_ending:
                return
            self.validated = self.weights()
            self._set_weights(_stored.read_pickle(folder / _TRAINING_WEIGHTS))
        saved = notes.get("fingerprints", {})
        live = _fingerprint_all(self._values(saved, _read))
        _fingerprints.check(saved, live, folder)

    def save_local(self, folder: Path) -> None:
        seeds = [keras.ops.convert_to_numpy(seed) for seed in dropout_seeds(self.model)]
        _random.save(folder, seeds=seeds, history=self._history.capture(), **self.data.capture())

    def load_local(self, folder: Path) -> None:
        local = self.data.saved = _random.load(folder)
        for seed, value in zip(dropout_seeds(self.model), local["seeds"], strict=False):
            seed.assign(value)
        self._history.restore(local.get("history", {}))
        _natives.load_earlier(folder, _natives.by_earlier_name(self.others))

    def export(self, folder: Path) -> None:
        with self._validated_in_place():
            self._export(folder)

    def _export(self, folder: Path) -> None:
        model = self.model
        if keras.backend.backend() == "torch":
            # A SavedModel would need torch_xla.
            model.save(folder / "model.keras")
        elif self._signatures is not None:
            import tensorflow

            tensorflow.saved_model.save(model, str(folder), self._signatures, self._save_options)
        else:
            archive = keras.export.ExportArchive()
            archive.track_and_add_endpoint("serve", model, _private.input_signature(model))
            archive.write_out(str(folder), options=self._save_options, verbose=False)

    def weights(self) -> Weights:
        """Those of Keras, and then the buffers of wrapped torch modules, which it does not list."""
        buffers = map(keras.ops.convert_to_numpy, _torch_buffers(self.model))
        return [each.copy() for each in (*(w.numpy() for w in self.model.weights), *buffers)]

    def _set_weights(self, weights: Weights) -> None:
        count = len(self.model.weights)
        self.model.set_weights(weights[:count])
        for buffer, values in zip(_torch_buffers(self.model), weights[count:], strict=False):
            buffer.copy_(keras.ops.convert_to_tensor(values))

    def forget_validated_if_same(self) -> None:
        if self.validated and all(map(numpy.array_equal, self.validated, self.weights())):
            self.validated = None

    def snapshot(self) -> tuple[Weights, Weights | None]:
        return self.weights(), self.validated

    def restore(self, snapshot: tuple[Weights, Weights | None]) -> None:
        training, self.validated = snapshot
        if self.is_ending:
            training, self.validated = self.validated or training, None
        self._set_weights(training)

    def write_held(self, snapshot: tuple[Weights, Weights | None], folder: Path) -> Writer:
        """As `save` does, without the optimizers."""
        model, (training, validated) = self.model, snapshot
        shown, live = validated or training, self.weights()
        is_live = all(map(numpy.array_equal, shown, live))
        try:
            if not is_live:
                self._set_weights(shown)
            recording = self._held_recorder.record(model)
        finally:
            if not is_live:
                self._set_weights(live)

        def write() -> None:
            recording.write(folder / WEIGHTS)
            if validated is not None:
                _stored.write_pickle(folder / _TRAINING_WEIGHTS, training)

        return write

    def read_held(self, folder: Path) -> tuple[Weights, Weights | None]:
        model = self.model
        with _taken_as_built(model):
            _files.load_without_optimizers(model, folder / WEIGHTS)
        if (folder / _TRAINING_WEIGHTS).exists():
            return _stored.read_pickle(folder / _TRAINING_WEIGHTS), self.weights()
        return self.weights(), None

    def get(self, name: str) -> object:
        return _optimizers.get(self.model, name)

    def set(self, name: str, value: float) -> None:
        # The others are constants in the compiled step.
        if name != "learning_rate":
            raise KeyError(f"only `learning_rate` can be set under Keras, not `{name}`")
        _optimizers.set_rate(self.model, value)

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        weights = self.model.trainable_weights
        return weight_collection(name, {weight.path: weight.numpy() for weight in weights})

    def _saves_as_keras_does(self) -> bool:
        return bool(type(self.model).save_weights is keras.Model.save_weights)

    def _values(self, saved: _fingerprints.Fingerprints, read: Callable[[Any], Any]) -> Values:
        """Each variable's type and value, under the name that it has in `saved`, if it has one."""
        owners = {"model": self.model.weights}
        for number, optimizer in enumerate(_optimizers.find(self.model)):
            owners[f"optimizer {number}"] = optimizer.variables if optimizer.built else []
        found = {}
        for owner, variables in owners.items():
            # Keras numbers its layers as the process makes them, so only the order is the same.
            names = saved.get(owner) or [f"{v.path} #{n}" for n, v in enumerate(variables)]
            found[owner] = {n: (v.dtype, read(v)) for n, v in zip(names, variables, strict=False)}
        return found

    @contextlib.contextmanager
    def _validated_in_place(self) -> Iterator[None]:
        if self.validated is None:
            yield
            return
        training = self.weights()
        self._set_weights(self.validated)
        try:
            yield
        finally:
            self._set_weights(training)


@contextlib.contextmanager
def _taken_as_built(model: Any) -> Iterator[None]:
    is_built, model.built = model.built, True
    try:
        yield
    finally:
        model.built = is_built


def _torch_modules(model: Any) -> list[Any]:
    layers = _private.layers_of(model)
    return [each.module for each in layers if isinstance(each, keras.layers.TorchModuleWrapper)]


def _torch_buffers(model: Any) -> list[Any]:
    """Those that a weights file holds."""
    found = []
    for module in _torch_modules(model):
        saved = module.state_dict()
        found += [buffer for name, buffer in module.named_buffers() if name in saved]
    return found


def _read(variable: Any) -> Any:
    """The variable itself, so that only one at a time is brought from its device."""
    return variable


def _copy(variable: Any) -> Any:
    return numpy.array(variable.numpy())


def _fingerprint_all(values: Values) -> dict[str, dict[str, str]]:
    return {
        owner: {name: _fingerprint(*each) for name, each in variables.items()}
        for owner, variables in values.items()
    }


def _fingerprint(dtype: str, value: Any) -> str:
    values = numpy.ascontiguousarray(value.numpy() if isinstance(value, keras.Variable) else value)
    bits = (
        repr(values.tolist()).encode() if values.dtype.hasobject else values.reshape(-1).view("B")
    )
    return f"{dtype} {zlib.crc32(bits):08x}"
