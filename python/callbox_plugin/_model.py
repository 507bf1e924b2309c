"""As much of Keras's `self.model` as a plugin can have."""

from typing import NoReturn

from ._capabilities import Hyperparameters
from ._host import call

_ALTERNATIVES = {
    "save": "self.models.save(name)",
    "save_weights": "self.models.save(name)",
    "export": "self.models.export(name)",
    "load_weights": "self.models.load(name)",
    "get_weights": "self.models.hold(), or on_tensors to read weights",
    "set_weights": "self.models.restore()",
    "predict": "on_records, with run.write_records(predictions) in the training script",
    "evaluate": "on_evaluation_end, with run.evaluation_end(metrics) in the training script",
    "history": "a list attribute that on_epoch_end appends to",
    "metrics_names": "the keys of `logs`",
    "iterations": "self.step",
}
_OTHERWISE = (
    "self.models to save and load it, self.hyperparameters to tune it, or on_tensors to read "
    "what the training script sends"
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


class Model(_Outside):
    _settable = ("stop_training", "_has_stopped")
    _has_stopped = False
    optimizer = Optimizer()

    @property
    def stop_training(self) -> bool:
        """Setting this to True asks training to stop."""
        return self._has_stopped

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        if stop:
            call("stop.request", "it set stop_training")
            self._has_stopped = True
