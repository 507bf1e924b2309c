"""The model that is being trained, under Keras's names where it has one."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from math import prod
from typing import Any, NamedTuple, NoReturn

from ._capabilities import Hyperparameters
from ._data import ask, to_host
from ._host import call

_ALTERNATIVES = {
    "save": "self.models.save(name)",
    "save_weights": "self.models.save(name)",
    "export": "self.models.export(name)",
    "load_weights": "self.models.load(name)",
    "evaluate": "self.model.validation(), or on_evaluation_end",
    "layers": "self.model.weights, and self.model.freeze(pattern)",
    "history": "a list attribute that on_epoch_end appends to",
    "metrics_names": "the keys of `logs`",
    "iterations": "self.step",
}
_OTHERWISE = (
    "self.models to save and load it, self.hyperparameters to tune it, or self.model.predict and "
    "self.model.get_weights"
)


class _Outside:
    """Explains any attribute that it does not have."""

    _path = "self.model"
    _settable: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"`{self._path}.{name}` is not available, as the model is outside the sandbox; "
            f"use {_ALTERNATIVES.get(name, _OTHERWISE)}"
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self._settable:
            self.__getattr__(name)
        object.__setattr__(self, name, value)


class _Rate(float):
    """Keras's learning rate is a variable."""

    def numpy(self) -> float:
        return float(self)

    def assign(self, rate: float) -> None:
        Hyperparameters()["learning_rate"] = float(rate)


class Optimizer(_Outside):
    _path = "self.model.optimizer"
    _settable = ("learning_rate", "lr")

    @property
    def learning_rate(self) -> _Rate:
        return _Rate(Hyperparameters()["learning_rate"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        Hyperparameters()["learning_rate"] = float(rate)

    lr = learning_rate


class Weight(NamedTuple):
    """What is known of one weight, without its values."""

    name: str
    """The framework's name for it, such as "encoder.weight"."""
    shape: tuple[int, ...]
    """The length of each axis."""
    dtype: str
    """The type of its numbers, such as "float32"."""
    device: str
    """Where it is, such as "cpu"."""
    trainable: bool
    """False if it is frozen, or is never trained."""

    @property
    def size(self) -> int:
        """How many numbers it has."""
        return prod(self.shape)


class Model(_Outside):
    """The model that is being trained, as `self.model`.

    Arrays are NumPy's if the plugin has imported NumPy, and otherwise `Tensor`s.
    """

    _settable = ("stop_training", "_has_stopped")
    _has_stopped = False
    optimizer = Optimizer()
    """Its `learning_rate` can be read and set. Needs the `hyperparameters` grant."""

    @property
    def stop_training(self) -> bool:
        """Setting this to True asks training to stop."""
        return self._has_stopped

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        if stop:
            call("stop.request", "it set stop_training")
            self._has_stopped = True

    def predict(self, inputs: object) -> Any:
        """The outputs for an array, or a list or dict of arrays. Needs the `predict` grant."""
        return ask("predictions.predict", inputs)

    def validation(self, rows: int | None = None) -> tuple[Any, Any]:
        """The predictions and labels for the validation data. Needs the `samples` grant."""
        answer = ask("predictions.validation", None if rows is None else max(0, int(rows)))
        return answer["predictions"], answer["labels"]

    @property
    def weights(self) -> list[Weight]:
        """A `Weight` for each of the model's weights. Needs the `data` or the `weights` grant."""
        return [
            Weight(w["name"], tuple(w["shape"]), w["dtype"], w["device"], w["trainable"])
            for w in ask("weights.describe")
        ]

    def get_weights(self, *patterns: str) -> list[Any]:
        """The arrays of `weights`, or of those that match a pattern. Needs the `data` grant."""
        names = self._names(patterns)
        arrays = ask("weights.get", names)
        return [arrays[name] for name in names]

    def set_weights(self, arrays: Iterable[Any] | Mapping[str, Any]) -> None:
        """Sets all weights from a list, or some from a dict by name, once the hook has returned.

        Needs the `weights` grant.
        """
        if not isinstance(arrays, Mapping):
            names, arrays = self._names(()), list(arrays)
            if len(arrays) != len(names):
                raise ValueError(f"the model has {len(names)} weights, not {len(arrays)}")
            arrays = dict(zip(names, arrays, strict=True))
        # NumPy's arithmetic turns a weight without axes, such as a counter, into a number.
        whole = {n: each[...] if hasattr(each, "dtype") else each for n, each in arrays.items()}
        call("weights.set", to_host(whole, lends=True))

    def freeze(self, *patterns: str) -> None:
        """Keeps the weights that match a pattern, such as "encoder.*", or all, from training.

        They stay frozen after a resume. Needs the `weights` grant.
        """
        call("weights.set-trainable", self._names(patterns), False)

    def unfreeze(self, *patterns: str) -> None:
        """Lets the weights that match a pattern, or all, train. Needs the `weights` grant."""
        call("weights.set-trainable", self._names(patterns), True)

    def gradient_norms(self) -> dict[str, float]:
        """The L2 norm of each weight's gradient at the last step. Needs the `data` grant."""
        return dict(ask("weights.gradient-norms"))

    def _names(self, patterns: tuple[str, ...]) -> list[str]:
        names = [weight.name for weight in self.weights]
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                some = ", ".join(names[:6])
                raise ValueError(f"no weight matches {pattern!r}; their names are like {some}")
        return [n for n in names if not patterns or any(fnmatchcase(n, p) for p in patterns)]
