"""Takes a plugin through its life, for the interpreter component and the test harness alike."""

import contextlib
import difflib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import _host, _iterations, _open_files
from ._data import from_host
from ._handles import handle
from ._host import call
from ._model import Model
from ._plugin import FAILURE, HOOKS, Plugin
from ._settings import REQUIRED, Setting, settings_of
from ._state import State
from ._train_begin import TrainBegin
from ._variables import Modules, Variables

_HOOKS = {method: hook for method, (_, hook) in HOOKS.items()} | {"on_failure": "event"}
_NATIVE_HOOKS = "after_iteration", "before_iteration", "__call__"
_IN_WITH = " inside `with`, since beside `use` it says where the plugin's folder is"
_FIRST_CHANGES = "__train_begin__"


class SettingError(ValueError):
    """A mistake in the config, which needs no traceback."""


def attempt(work: Callable[..., None], *arguments: object) -> None:
    """Does the work of one call from the host."""
    try:
        work(*arguments)
        if _open_files.writers:
            _open_files.flush()
        handle.end_call()
    except BaseException as error:
        _host.fail(error)


class Driver:
    plugin: Plugin
    own_modules: Modules = dict
    """The interpreter sets this. A test harness shares the plugin's modules with the test, and
    keeps them through a resume, so there their variables are not saved."""

    def __init__(self, kind: type[Plugin]) -> None:
        self.kind = kind
        self.check_settings: Callable[[dict[str, Any]], None] = lambda _: None
        """The interpreter sets this, to refuse settings that the source cannot work with."""
        self._defined = [
            name for name in _HOOKS if getattr(kind, name) is not getattr(Plugin, name)
        ]
        self._settings, self._takes_any = settings_of(kind)
        self._train_begin = TrainBegin()
        self._warnings: set[str] = set()
        self._methods: dict[str, list[Callable[..., None]]] = {}

    def describe(self) -> None:
        about = inspect.cleandoc(self.kind.__doc__ or self.kind.__name__).split("\n\n")[0]
        call("manifest.about", " ".join(about.split()))
        for setting in self._settings:
            _declare(setting)
        if self._takes_any:
            call("manifest.any-setting")
        for method in self._defined:
            call("manifest.subscribe", _HOOKS[method], 1)
        for grant in self.kind.grants:
            call("manifest.need", str(grant))

    def configure(self) -> None:
        given = {
            name: from_host(call("settings.get", name), is_setting=True)
            for name in call("settings.names")
        }
        for setting in self._settings:
            name, expects = setting.name, setting.expects()
            if name not in given and setting.default is REQUIRED:
                where = _IN_WITH if name == "output_dir" else ""
                raise SettingError(f"`{name}` must be given{where}")
            if name in given and not setting.accepts(given[name]):
                raise SettingError(f"`{name}` must be {expects}, not {given[name]!r}")
        Plugin.model = Model()
        self.plugin = self._create(given)
        # How a long list is stored depends on whether anything else refers to its rows.
        del given
        self._state = State(Variables(self._stateful(), self.own_modules))
        if self._state.starts_unsavable:
            # Only then is it known whether checkpoints are on.
            call("manifest.subscribe", "train-begin", 1)

        for name in dir(self.kind):
            if name.startswith("on_") and name not in _HOOKS:
                nearest = difflib.get_close_matches(name, _HOOKS, 1, 0)[0]
                call("log.warn", f"`{name}` is not a hook that callbox calls; see `{nearest}`")
        for name in _NATIVE_HOOKS if not self._defined else ():
            if callable(getattr(self.plugin, name, None)):
                raise SettingError(
                    f"`{name}` is never called on a Plugin; keep the framework's own base class, "
                    "and callbox runs the callback as it is"
                )
        for name in self._defined:
            method = getattr(self.plugin, name)
            _check_parameters(name, method)
            method = _as_keras_test(method) if name == "on_test_end" else method
            if name == "on_failure":
                call("events.watch", FAILURE)
                method = _as_failure(method)
            self._methods.setdefault(_HOOKS[name], []).append(method)
        for name, every in self.plugin.hook_intervals.items():
            if name not in self._defined:
                raise SettingError(f"`hook_intervals` names `{name}`, which is not a defined hook")
            if not isinstance(every, int) or every < 0:
                raise ValueError(f"a hook's interval must be a whole number, not {every!r}")
            call("manifest.subscribe", _HOOKS[name], every)

    def snapshot(self) -> None:
        for name, value in self._state.snapshot().items():
            call("state.put", name, value)
        if changes := self._train_begin.first_changes:
            call("state.put", _FIRST_CHANGES, sorted(changes))

    def restore(self) -> None:
        self._restore({name: call("state.get", name) for name in call("state.names")})

    def runner(self, hook: str) -> Callable[..., None]:
        """Once the plugin is configured: the function that a hook's export is."""
        if hook in _iterations.HOOKS:
            return _iterations.runner(hook, self._methods.get(hook, []), self._add_metrics)
        return partial(attempt, self.hook, hook)

    def hook(self, hook: str, epoch: int, step: int, *data: object) -> None:
        _host.position[0] = epoch, step
        if hook == "event" and not data:
            data = call("events.name"), from_host(call("events.values"))
        metrics = {} if data else dict(call("metrics.all"))
        logs = metrics.copy()
        arguments = data or ((epoch, logs) if hook.startswith("epoch") else (logs,))
        self._state.is_final |= hook == "train-end"
        with self._beginning() if hook == "train-begin" else contextlib.nullcontext():
            for method in self._methods.get(hook, ()):
                method(*arguments)
        self._add_metrics(logs, metrics)

    @contextlib.contextmanager
    def _beginning(self) -> Iterator[None]:
        with self._train_begin.running(), self._state.saving_assignments():
            yield
        # Keras callbacks reset themselves as training begins, which must not undo a resume.
        self._state.restore_again()
        self._state.snapshot()

    def _restore(self, state: dict[str, Any]) -> None:
        self._train_begin = TrainBegin(state.pop(_FIRST_CHANGES, ()))
        self._state.restore(state)

    def _create(self, settings: dict[str, Any]) -> Plugin:
        self.check_settings(settings)
        return self.kind(**settings)

    def _stateful(self) -> object:
        """The object whose attributes are saved."""
        return self.plugin

    def _add_metrics(self, logs: dict[str, Any], metrics: dict[str, Any]) -> None:
        """Under Keras a write to `logs` makes a metric, so one that does not must be told of."""
        for name, value in logs.items():
            if name in metrics and value is metrics[name]:
                continue
            try:
                call("metrics.add", name, float(value))
            except (PermissionError, TypeError, ValueError) as refusal:
                if name not in self._warnings:
                    self._warnings.add(name)
                    call("log.warn", f"it wrote {name!r} to `logs`, which no one sees: {refusal}")


def _declare(setting: Setting) -> None:
    name, expects = setting.name, setting.expects()
    default = _host.NOTHING if setting.default is REQUIRED else setting.default
    try:
        call("manifest.setting", name, expects, default, "")
    except TypeError:
        call("manifest.setting", name, expects, repr(default), "")


def _check_parameters(name: str, method: Callable[..., None]) -> None:
    """A wrong count would otherwise show only once an epoch has been trained."""
    expected = list(inspect.signature(getattr(Plugin, name)).parameters)
    try:
        inspect.signature(method, follow_wrapped=False).bind(*expected[1:])
    except TypeError:
        raise SettingError(f"`{name}` must take ({', '.join(expected)})") from None


def _as_keras_test(method: Callable[..., None]) -> Callable[..., None]:
    def on_evaluation(logs: dict[str, float]) -> None:
        if logs := {name[4:]: value for name, value in logs.items() if name.startswith("val_")}:
            method(logs)

    return on_evaluation


def _as_failure(method: Callable[..., None]) -> Callable[..., None]:
    def on_event(name: str, values: dict[str, str]) -> None:
        if name == FAILURE:
            method(values["error"], values.get("message", ""))

    return on_event
