"""Takes a framework's callback through a plugin's life."""

import contextlib
import inspect
import io
import pathlib
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .. import _host, _iterations
from .._data import from_host
from .._driver import Driver, SettingError, _declare, attempt
from .._handles import Refusal, handle, root, wire
from .._host import call
from .._plugin import Plugin
from .._settings import Setting
from . import _given, _seeds
from ._check import Findings
from ._offered import Now, host, now
from ._refusals import Problem, explained, refusal
from ._saved import let_it_rotate, make_folders_on_demand
from ._stand_in import EVENT, StandIn

Warn = Callable[[str], object]

_KEPT = "__stand_in__"
_CONTAINERS = (list, dict, set)


class Source(NamedTuple):
    """What is known of a callback from its source."""

    file_name: str
    hook_lines: Mapping[str, int]
    found: Findings
    is_ready: bool
    """Whether it is a function that is the callback itself, and so takes no settings."""
    check_settings: Callable[[Mapping[str, object], Warn], list[Problem]]
    """What the callback would do with these settings, and cannot."""
    is_path: Callable[[str], bool]
    """Whether it uses the setting of this name as a `pathlib.Path`."""
    has_variables: bool
    given_attributes: list[str]
    """The attributes that a setting gives, since the script has no object to set them on."""


class CallbackDriver(Driver):
    def __init__(self, kind: type[StandIn], maker: Any, source: Source) -> None:
        super().__init__(Plugin)
        self._stand_in_kind, self._maker, self._source = kind, maker, source
        self._parameters = {} if source.is_ready else inspect.signature(maker).parameters
        named = (p for p in self._parameters.values() if p.kind != p.VAR_POSITIONAL)
        # The framework would not check a value against its annotation, and many are loose.
        self._settings = [Setting(p.name, Any, p.default) for p in named if p.kind != p.VAR_KEYWORD]
        self._attributes = [it for it in source.given_attributes if it not in self._parameters]
        self._settings += [Setting(name, Any, None) for name in self._attributes]
        self._subscribed: set[str] = set()
        vars(now).update(vars(Now()))
        # A callback's `except Exception` was not written to hide a missing grant.
        wire.denial = Refusal

    def describe(self) -> None:
        kind, hooks = self._stand_in_kind, self._source.hook_lines
        summary = inspect.cleandoc(self._maker.__doc__ or self._maker.__name__).split("\n\n")[0]
        verdict = "can run as it is"
        # `callbox inspect` has neither a framework nor a config, and goes no further than this.
        if host.framework is None and (problems := self._source.check_settings({}, str)):
            verdict = f"cannot use the path at line {problems[0].line} (`callbox check` says why)"
        call(
            "manifest.about",
            f"{' '.join(summary.split())} (a callback for {kind.title} that {verdict}, "
            f"with {', '.join(hooks) or 'no hooks'})",
        )
        for setting in self._settings:
            _declare(setting)
        if self._source.has_variables:
            _declare(Setting(_given.SETTING, Any, None))
        if any(each.kind == each.VAR_KEYWORD for each in self._parameters.values()):
            call("manifest.any-setting")
        sources = {kind.hooks[name].under_own_framework for name in hooks}
        self._subscribe({EVENT if "." in source else source for source in sources})
        found = self._source.found
        # Under another framework, the uses that need these are refused with a better reason.
        own_grants = found.own_grants if host.framework in (None, kind.title.lower()) else set()
        for grant in sorted({*found.needed_grants(), *own_grants}):
            call("manifest.need", grant)

    def configure(self) -> None:
        now.is_own_framework = host.framework == self._stand_in_kind.title.lower()
        if now.is_own_framework:
            _seeds.take_from_the_script()
        found = self._source.found
        if "models" in found.grants:
            let_it_rotate()
        if "files" in found.grants:
            make_folders_on_demand()
        with explained(self._source.file_name):
            super().configure()
        kind, callback = self._stand_in_kind, self._callback
        # Not only those in the source, since a hook may be assigned: `self.on_epoch_end = report`.
        defined = {name for name in kind.hooks if _overrides(callback, kind.base, name)}
        stand_in = self._stand_in = kind(callback, defined, self._source.found.words)
        stand_in.uses_checkpoint_folder = found.uses_checkpoint_folder
        self._check_parameters()
        sources = {stand_in.source_of(name) for name in stand_in.defined} | {*stand_in.follows()}
        events = {source for source in sources if source and "." in source}
        # Keras's adapter asks for these before it is known which framework will train.
        own = {stand_in.event_of(name) for name in stand_in.defined} - {""}
        for event in sorted(events | own):
            host.watch_event(event)
        hooks = {source for source in sources - events if source}
        self._subscribe({"train-begin", *hooks, *(["event"] if events else [])})
        # `callbox check` has no trainer, so it cannot know that the framework will be another.
        if host.framework is not None:
            self._refuse_what_needs_own_framework()

    def snapshot(self) -> None:
        self._read_closure()
        with explained(self._source.file_name):
            super().snapshot()
        if now.kept:
            call("state.put", _KEPT, now.kept)

    def runner(self, hook: str) -> Callable[..., None]:
        if hook in _iterations.HOOKS:
            return lambda packed: attempt(self.hook, hook, *_iterations.position_in(packed))
        return super().runner(hook)

    def hook(self, hook: str, epoch: int, step: int, *data: object) -> None:
        _host.position[0] = epoch, step
        now.known, now.added = {}, {}
        self._state.is_final |= hook == "train-end"
        with explained(self._source.file_name):
            if hook == "train-begin":
                self._begin()
            elif hook == "event":
                self._stand_in.run(call("events.name"), from_host(call("events.values")))
            else:
                self._stand_in.run(hook, dict(call("metrics.all")))
        self._add_metrics(now.added, {})

    def _restore(self, state: dict[str, Any]) -> None:
        now.kept = state.pop(_KEPT, {})
        super()._restore(state)
        self._write_closure()

    def _create(self, settings: dict[str, Any]) -> Plugin:
        settings.pop(_given.SETTING, None)
        if problems := self._source.check_settings(settings, host.warn):
            raise refusal(self._source.file_name, problems)
        for name in settings.keys() & self._parameters.keys():
            settings[name] = _as_expected(settings[name], self._parameters[name])
            if isinstance(settings[name], str) and self._source.is_path(name):
                settings[name] = pathlib.Path(settings[name])
        later = {name: settings.pop(name) for name in self._attributes if name in settings}
        self._callback = self._maker if self._source.is_ready else self._maker(**settings)
        vars(self._callback).update(later)
        self._cells = _cells(self._callback)
        self._variables = types.SimpleNamespace()
        self._read_closure()
        # With `losses = []` in the class's body, the script expects `losses` in `run.state()`.
        for name, value in inspect.getmembers(type(self._callback), _is_container):
            if not name.startswith("__"):
                vars(self._callback).setdefault(name, value)
        return host

    def _stateful(self) -> object:
        return self._variables if inspect.isfunction(self._callback) else self._callback

    def _begin(self) -> None:
        """Every attempt has the first hooks, since they may set up what no checkpoint holds."""
        stand_in = self._stand_in
        self._refuse_what_needs_own_framework()
        self._refuse_what_the_wall_would()
        with _repeating() if host.resumed else contextlib.nullcontext():
            with self._state.saving_assignments():
                stand_in.run("train-begin", {})
            if call("run.batch") and not host.boosting:
                stand_in.call(stand_in.epoch_start, {})
        self._read_closure()
        self._state.restore_again()
        self._write_closure()
        self._state.snapshot()

    def _write_closure(self) -> None:
        for name, value in vars(self._variables).items():
            self._cells[name].cell_contents = value

    def _read_closure(self) -> None:
        for name, cell in self._cells.items():
            with contextlib.suppress(ValueError):  # The cell has no value yet.
                setattr(self._variables, name, cell.cell_contents)

    def _check_parameters(self) -> None:
        """The framework would raise a TypeError too, but perhaps only after an epoch."""
        problems = []
        for name, line in self._source.hook_lines.items():
            by_place, _, by_name = self._stand_in.hooks[name].parameters.partition("*")
            places = [each for each in by_place.split() if each != "dataloader_idx"]
            method = self._callback if name == "__call__" else getattr(self._callback, name)
            signature = inspect.signature(method, follow_wrapped=False)
            try:
                signature.bind_partial(*places, **dict.fromkeys(by_name.split()))
            except TypeError:
                shown = ", ".join([*places, *(f"{each}=..." for each in by_name.split())])
                problems.append(Problem(line, f"`{name}` is called with ({shown})"))
        if problems:
            raise refusal(self._source.file_name, problems)

    def _refuse_what_needs_own_framework(self) -> None:
        if now.is_own_framework:
            return
        stand_in, source = self._stand_in, self._source
        problems = list(source.found.problems_elsewhere)
        for name, line in source.hook_lines.items():
            # A save that the callback asks for is followed by `on_save` anywhere.
            is_own_save = name == "on_save" and "should_save" in stand_in.words
            if stand_in.source_of(name) is None and not is_own_save:
                portable = [each for each, hook in stand_in.hooks.items() if hook.elsewhere]
                text = f"`{name}` comes only under {stand_in.title}; anywhere, there is "
                problems.append(Problem(line, text + stand_in.nearest(name, portable)))
        if problems:
            raise refusal(source.file_name, problems)

    def _refuse_what_the_wall_would(self) -> None:
        """The real objects exist only now, and a later hook may be hours away."""
        problems = []
        uses = self._source.found.real_uses if now.is_own_framework else ()
        for line, name, member, is_write in sorted(uses):
            try:
                handle.check_offered(root(name), member, is_write)
            except Refusal as error:
                problems.append(Problem(line, str(error)))
        if problems:
            found = refusal(self._source.file_name, problems)
            raise SettingError(f"callbox checks all its hooks before training, and found:\n{found}")

    def _subscribe(self, hooks: set[str]) -> None:
        for hook in sorted(hooks | self._subscribed):
            call("manifest.subscribe", hook, int(hook in hooks))
        self._subscribed = hooks


@contextlib.contextmanager
def _repeating() -> Iterator[None]:
    now.is_repeating = True
    handle.restrict("REPEAT")
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        now.is_repeating, now.added = False, {}


def _as_expected(value: object, parameter: inspect.Parameter) -> object:
    """A config has no tuples or paths, so the parameter says where one was meant."""
    default, annotation = parameter.default, str(parameter.annotation)
    if isinstance(value, list) and (type(default) is tuple or annotation.lower()[:5] == "tuple"):
        return tuple(value)
    is_path = isinstance(default, pathlib.PurePath) or (
        "Path" in annotation and "str" not in annotation
    )
    return pathlib.Path(value) if isinstance(value, str) and is_path else value


def _overrides(callback: object, base: type, hook: str) -> bool:
    method = getattr(callback, hook, None)
    return method is not None and getattr(method, "__func__", method) is not getattr(
        base, hook, None
    )


def _is_container(value: object) -> bool:
    return isinstance(value, _CONTAINERS)


def _cells(callback: object) -> dict[str, types.CellType]:
    """A function's state is in the variables that it shares with the function that made it."""
    if not inspect.isfunction(callback):
        return {}
    cells: dict[str, types.CellType] = {}
    functions = [callback]
    for function in functions:
        pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in (pair for pair in pairs if pair[0] not in cells):
            cells[name] = cell
            with contextlib.suppress(ValueError):
                # The callback's helpers, such as an `_init`, may share more variables.
                if getattr(cell.cell_contents, "__module__", "") == "plugin":
                    functions += filter(inspect.isfunction, [cell.cell_contents])
    return cells
