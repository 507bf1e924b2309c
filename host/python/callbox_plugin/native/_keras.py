"""Keras's `Callback`, and what stands in for its `self.model` under another framework."""

import copy
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

from .._handles import Handle, invoke, root
from .._host import call
from . import _real_keras
from ._offered import Fact, Logs, Offered, fact, host, needs, now, request, stop_flag
from ._real_keras import Saving, refuse_if_weights_wait, set_weights_later
from ._refusals import NotOffered
from ._scalars import Variable
from ._stand_in import EVENT, Hook, StandIn, base_class

_HOOKS = {
    "set_model": Hook("model", "train-begin", "train-begin"),
    "set_params": Hook("params", "train-begin", "train-begin"),
    "on_train_begin": Hook("logs", "train-begin", "train-begin"),
    "on_epoch_begin": Hook("epoch logs", "epoch-begin", "epoch-begin"),
    "on_train_batch_begin": Hook("batch logs", "iteration-begin", "iteration-begin"),
    "on_batch_begin": Hook("batch logs", "iteration-begin", "iteration-begin"),
    "on_train_batch_end": Hook("batch logs", "iteration-end", "iteration-end"),
    "on_batch_end": Hook("batch logs", "iteration-end", "iteration-end"),
    "on_test_begin": Hook("logs", EVENT, "evaluation-end"),
    "on_test_batch_begin": Hook("batch logs", EVENT, None),
    "on_test_batch_end": Hook("batch logs", EVENT, None),
    "on_test_end": Hook("logs", EVENT, "evaluation-end"),
    "on_epoch_end": Hook("epoch logs", "epoch-end", "epoch-end"),
    "on_train_end": Hook("logs", "train-end", "train-end"),
    "on_predict_begin": Hook("logs", EVENT, None),
    "on_predict_batch_begin": Hook("batch logs", EVENT, None),
    "on_predict_batch_end": Hook("batch logs", EVENT, None),
    "on_predict_end": Hook("logs", EVENT, None),
}
# Keras ends an epoch that a stop has cut short, and callbox does not.
_CUT_EPOCH = "keras.on_epoch_end"
_OTHER_NAMES = {"on_batch_begin": "on_train_batch_begin", "on_batch_end": "on_train_batch_end"}


@request("hyperparameters")
def _set_rate(rate: Any) -> None:
    host.hyperparameters["learning_rate"] = now.known["rate"] = float(rate)


class Rate(Variable):
    """The learning rate."""

    @needs("hyperparameters")
    def assign(self, rate: Any) -> None:
        _set_rate(rate)


class Optimizer(Offered):
    _name = "model.optimizer"
    _is_lent = True
    _grants: ClassVar[Mapping[str, str]] = {"": "hyperparameters"}
    _otherwise = "only its `learning_rate` and `iterations` are"

    @property
    @needs("hyperparameters")
    def learning_rate(self) -> Rate:
        return Rate(now.known.get("rate", host.hyperparameters["learning_rate"]))

    @learning_rate.setter
    @needs("hyperparameters")
    def learning_rate(self, rate: Any) -> None:
        _set_rate(rate)

    lr = learning_rate
    iterations = Fact(lambda: Variable.whole(host.step))


class Model(Offered, Saving):
    _name = _root = "model"
    _grants: ClassVar[Mapping[str, str]] = {"__call__": "predict"}
    _instead: ClassVar[Mapping[str, str]] = {
        "__call__": "use `self.model.predict(x)`, which gives NumPy arrays",
        "evaluate test_on_batch": "compute the score from `self.model.predict(x)`",
        "history metrics_names metrics": "keep what `logs` holds in an attribute",
        "load_weights": "keep `get_weights()` in an attribute, and call `set_weights` with it",
        "layers get_layer weights trainable_weights trainable_variables": (
            "use `self.model.get_weights()` and `set_weights`"
        ),
    }

    stop_training = stop_flag("stop_training")

    @property
    def optimizer(self) -> Optimizer:
        return Optimizer()

    @needs("predict")
    def predict(self, x: Any, batch_size: object = None, verbose: object = None) -> Any:
        if "numpy" not in sys.modules:
            raise NotOffered("`predict` without NumPy", 'add "numpy" to `sandbox.packages`')
        refuse_if_weights_wait("predict")
        return host.model.predict(x)

    predict_on_batch = predict

    @needs("data")
    def get_weights(self) -> list[Any]:
        return copy.deepcopy(now.known.get("weights")) or host.model.get_weights()

    @needs("weights")
    def set_weights(self, weights: list[Any]) -> None:
        set_weights_later(weights)


class _Given:
    """An attribute that Keras sets. A callback may set it too, in `__init__`."""

    def __init__(self, read: Any) -> None:
        self._read = read

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else self._read()

    def __set__(self, instance: object, value: object) -> None:
        pass


class Callback(base_class("Callback", _HOOKS, {})):  # type: ignore[misc]
    model = _Given(Model)
    params = _Given(lambda: fact("params") if now.is_own_framework else host.params)

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self.on_batch_begin(batch, logs=logs)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self.on_batch_end(batch, logs=logs)


def get_value(variable: Any) -> Any:
    if isinstance(variable, Handle):
        has_numpy = "numpy" in sys.modules
        return invoke(variable, "__array__")[()] if has_numpy else invoke(variable, "__float__")
    return variable.numpy() if hasattr(variable, "numpy") else variable


@needs("hyperparameters")
def set_value(variable: Rate, value: float) -> None:
    variable.assign(value)


class Keras(StandIn):
    title = "Keras"
    base = Callback
    hooks = _HOOKS
    epoch_start = "on_epoch_begin"
    kinds: ClassVar[Mapping[str, Any]] = {"self.model": Model, "model": Model, "logs": Logs}

    def __init__(self, callback: Any, defined: set[str], words: set[str]) -> None:
        # The shorter names are reached through the longer ones, as in Keras.
        super().__init__(callback, {_OTHER_NAMES.get(name, name) for name in defined}, words)
        self._last_logs: Mapping[str, Any] = {}
        """The logs of an epoch that was cut short, which `on_train_end` gets too."""

    def follows(self) -> list[str]:
        has_ends = self.defined & {"on_epoch_end", "on_train_end"}
        # Keras heeds a stop from an epoch's start after one batch, as callbox does if it sees them.
        may_stop_early = "on_epoch_begin" in self.defined and "stop_training" in self.words
        return [_CUT_EPOCH] * bool(now.is_own_framework and has_ends) + [
            "iteration-end"
        ] * may_stop_early

    def observe(self, source: str, values: Mapping[str, Any]) -> None:
        if source == _CUT_EPOCH:
            self._last_logs = values
            self.call("on_epoch_end", values)

    def argument(self, name: str, values: Mapping[str, Any]) -> Any:
        if name == "epoch":
            return host.epoch
        if name == "batch" and "_train_" not in now.hook:
            return root("arguments")["batch"]
        if name == "batch":
            return call("run.batch") - now.hook.endswith("_end")
        if name == "params":
            return self.callback.params
        if name != "logs":
            return super().argument(name, values)
        if now.hook.endswith("_begin"):
            return self.logs({})
        if now.hook == "on_predict_batch_end":
            return dict(root("arguments")["logs"])
        if now.hook == "on_test_end" and not now.is_own_framework:
            return self.logs({name.removeprefix("val_"): value for name, value in values.items()})
        return self.logs(self._last_logs or values if now.hook == "on_train_end" else values)


MODULES = {
    **_real_keras.MODULES,
    "keras.callbacks.Callback": Callback,
    "keras.callbacks.callback.Callback": Callback,
    "keras.backend.eval": get_value,
    "keras.backend.get_value": get_value,
    "keras.backend.set_value": set_value,
    "keras.ops.convert_to_numpy": get_value,
}
