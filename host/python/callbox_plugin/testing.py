"""Runs a plugin in ordinary Python, against a fake host, for unit tests."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from . import _host, _iterations
from ._data import from_host, to_host
from ._driver import Driver
from ._plugin import Plugin
from ._tensor import Tensor

__all__ = ["Harness"]

P = TypeVar("P", bound=Plugin)
Request = tuple[Any, ...]
Logs = Mapping[str, float] | None

_SHORT_NAMES = {"stop.request": "stop", "checkpoints.request": "checkpoint"}
# What a plugin may call that asks for nothing and, in a pretend run, has no answer.
_SILENT = """manifest.about manifest.setting manifest.any-setting manifest.need run.epochs
run.steps-per-epoch metrics.higher-is-better files.check models.check hyperparameters.watch
checkpoints.enable checkpoints.keep-every checkpoints.write-in-background run.framework
run.resumable checkpoints.at-least-every models.rolling-back
checkpoints.write-in-background-if-large"""


class Harness(Generic[P]):
    """One plugin in a pretend run, in ordinary Python and with every grant.

    Each event returns the requests that it caused, as tuples such as `("stop", reason)` and
    `("files.append", path, data)`. A test sets the attributes that answer the plugin's questions.
    """

    def __init__(self, plugin: type[P], /, **settings: object) -> None:
        self.files: dict[str, bytes] = {}
        """What the plugin has written through `self.files`, by path."""
        self.models: dict[str, str] = {}
        """The form of each model that it has saved, by name."""
        self.hyperparameters: dict[str, object] = {"learning_rate": 0.1}
        """What it reads and sets as `self.hyperparameters`."""
        self.weights: dict[str, Any] = {}
        """The model's arrays, by name."""
        self.frozen: set[str] = set()
        """The names of the weights that it has frozen."""
        self.gradient_norms: dict[str, float] = {}
        """The answer to `self.model.gradient_norms()`."""
        self.validation: tuple[Any, Any] | None = None
        """The answer to `self.model.validation()`: the predictions and the labels."""
        self.predict: Callable[[Any], Any] | None = None
        """The function that answers `self.model.predict`."""
        self.facts: dict[str, object] = {}
        """What it reads as `self.facts`."""
        self.warnings: list[str] = []
        """The warnings that it has given."""
        self.epoch = 0
        """The number of epochs finished."""
        self.step = 0
        """The number of iterations finished."""
        self._batch = 0
        self._kind, self._settings = plugin, settings
        self._state: dict[str, object] = {}
        self._every: dict[str, int] = {}
        self._logs: Mapping[str, float] = {}
        self._requests: list[Request] = []
        self._watched: set[str] = set()
        self._is_resumed = self._is_holding = False
        self._start()

    @property
    def plugin(self) -> P:
        """The plugin itself, for a look at its attributes."""
        return cast(P, self._driver.plugin)

    def resume(self) -> None:
        """Replaces the plugin with a new one restored from its snapshot, as a resume does."""
        self._state.clear()
        self._enter(self._driver.snapshot)
        self._is_resumed = True
        self._start()

    def iteration_end(self, logs: Logs = None) -> list[Request]:
        """Begins and ends one iteration."""
        requests = self._hook("iteration-begin", self.step)
        self.step, self._batch = self.step + 1, self._batch + 1
        return requests + self._hook("iteration-end", self.step, logs)

    def evaluation_end(self, logs: Logs) -> list[Request]:
        """Reports an evaluation."""
        return self._hook("evaluation-end", logs=logs)

    def epoch_begin(self) -> list[Request]:
        """Begins an epoch."""
        return self._hook("epoch-begin", self.epoch)

    def epoch_end(self, logs: Logs = None) -> list[Request]:
        """Ends an epoch, after an evaluation with the same `logs`."""
        requests = self.evaluation_end(logs) if logs else []
        requests += self._hook("epoch-end", self.epoch + 1, logs)
        self.epoch, self._batch = self.epoch + 1, 0
        return requests

    def records(self, columns: dict[str, list[Any]]) -> list[Request]:
        """Sends rows to `on_records`."""
        return self._hook("records", data=(columns,))

    def tensors(self, tensors: dict[str, Tensor]) -> list[Request]:
        """Sends tensors to `on_tensors`."""
        return self._hook("tensors", data=(tensors,))

    def event(self, name: str, values: Mapping[str, Any] | None = None) -> list[Request]:
        """Sends a named event to `on_event`, if the plugin watches it."""
        return self._hook("event", data=(name, dict(values or {}))) if name in self._watched else []

    def terminate(self) -> list[Request]:
        """Says that the job is being preempted."""
        return self._hook("terminate")

    def train_end(self, logs: Logs = None) -> list[Request]:
        """Ends training."""
        return self._hook("train-end", logs=logs)

    def _start(self) -> None:
        self._driver = Driver(self._kind)
        self._enter(self._driver.describe)
        self._enter(self._driver.configure)
        if self._is_resumed:
            self._enter(self._driver.restore)
        self._hook("train-begin")

    def _hook(
        self, hook: str, count: int = 0, logs: Logs = None, data: tuple[object, ...] = ()
    ) -> list[Request]:
        if not self._every.get(hook) or count % self._every[hook]:
            return []
        self._logs = logs or {}
        arguments: tuple[object, ...] = self.epoch, self.step, *data
        if hook in _iterations.HOOKS:
            arguments = (_iterations.pack(self.epoch, self.step, self._batch, self._logs),)
        return self._enter(partial(self._driver.runner(hook), *arguments))

    def _enter(self, work: Callable[[], None]) -> list[Request]:
        self._requests = []
        _host.functions = _Functions(self._functions(), self._requests)
        try:
            work()
        finally:
            _host.functions = {}
        for request in self._requests:
            self._carry_out(*request)
        return self._requests

    def _carry_out(self, function: str, name: Any = None, value: Any = None, *_: object) -> None:
        if function == "files.append":
            self.files[name] = self.files.get(name, b"") + value
        elif function.endswith(".remove"):
            paths = self.files if function == "files.remove" else self.models
            for path in [path for path in paths if Path(path).is_relative_to(name)]:
                del paths[path]
        elif function == "models.hold":
            self._is_holding = True
        elif function == "weights.set":
            self.weights.update(from_host(name))
            return
        elif function == "weights.set-trainable":
            self.frozen = self.frozen - set(name) if value else self.frozen | set(name)
            return
        stores: dict[str, dict[str, Any]] = {
            "files.publish": self.files,
            "models.save": self.models,
            "models.save-file": self.models,
            "hyperparameters.set": self.hyperparameters,
        }
        stores.get(function, {})[name] = value

    def _functions(self) -> dict[str, Callable[..., Any]]:
        return {
            **dict.fromkeys(_SILENT.split(), lambda *_: None),
            "manifest.subscribe": self._every.__setitem__,
            "settings.names": self._settings.keys,
            "settings.get": self._settings.get,
            "state.put": lambda name, value: self._state.update({name: _copied(value)}),
            "state.names": self._state.keys,
            "state.get": lambda name: _copied(self._state.get(name)),
            "script.deflate": zlib.compress,
            "run.batch": lambda: self._batch,
            "run.resumed": lambda: self._is_resumed,
            "run.name": lambda: "test",
            "run.boosting": lambda: False,
            "run.rank": lambda: 0,
            "run.ranks": lambda: 1,
            "run.elapsed": lambda: 0.0,
            "run.total-elapsed": lambda: 0.0,
            "metrics.all": self._logs.items,
            "log.warn": self.warnings.append,
            "files.entries": partial(_entries, self.files),
            "files.exists": partial(_exists, self.files),
            "files.read": self._read,
            "models.entries": partial(_entries, self.models),
            "models.exists": partial(_exists, self.models),
            "models.holding": lambda: self._is_holding,
            "hyperparameters.names": self.hyperparameters.keys,
            "hyperparameters.get": self.hyperparameters.get,
            "events.watch": self._watched.add,
            "run.fact": self.facts.get,
            "predictions.predict": self._predict,
            "predictions.validation": self._validation,
            "weights.describe": self._describe,
            "weights.get": lambda names: {name: to_host(self.weights[name]) for name in names},
            "weights.gradient-norms": self.gradient_norms.copy,
            "inputs.read": lambda setting: Path(str(self._settings[setting])).read_bytes(),
        }

    def _predict(self, inputs: object) -> object:
        if self.predict is None:
            raise ValueError("the test has not set the harness's `predict`")
        return to_host(self.predict(from_host(inputs)))

    def _validation(self, _rows: int | None) -> object:
        if self.validation is None:
            raise ValueError("the test has not set the harness's `validation`")
        return to_host({"predictions": self.validation[0], "labels": self.validation[1]})

    def _describe(self) -> list[dict[str, object]]:
        return [
            {
                "name": name,
                "shape": array["shape"],
                "dtype": array["$array"],
                "device": "cpu",
                "trainable": name not in self.frozen,
            }
            for name, array in to_host(self.weights).items()
        ]

    def _read(self, path: str) -> bytes:
        if path not in self.files:
            raise OSError(f"there is no file {path}")
        return self.files[path]


class _Functions(dict[str, Callable[..., Any]]):
    """Takes any function that has no entry to be a request, and lists it."""

    def __init__(self, answers: dict[str, Callable[..., Any]], requests: list[Request]) -> None:
        super().__init__(answers)
        self._requests = requests

    def __missing__(self, function: str) -> Callable[..., None]:
        name = _SHORT_NAMES.get(function, function)
        return lambda *arguments: self._requests.append((name, *map(_copied, arguments)))


def _copied(value: Any) -> Any:
    """The host keeps nothing that the plugin could still change."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    return bytes(value) if isinstance(value, memoryview) else value


def _exists(paths: Mapping[str, object], name: str) -> bool:
    return any(Path(path).is_relative_to(name) for path in paths)


def _entries(paths: Mapping[str, object], folder: str) -> list[str]:
    inside = [Path(path) for path in paths if Path(folder) in Path(path).parents]
    return sorted({path.relative_to(folder).parts[0] for path in inside})
