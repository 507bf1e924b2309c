"""The interpreter component: it runs the script that the host hands it, as a plugin."""

import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from wit_world.imports import log, script

import _speedups
import console
import loader
import local_time
import numpy_setup
import stdlib
import wit_host
from callbox_plugin import _clocks, _host, _open_files, _outside
from callbox_plugin._data import array
from callbox_plugin._driver import Driver, SettingError, attempt
from callbox_plugin._handles import libraries
from callbox_plugin._plugin import HOOKS
from callbox_plugin._state import StateError

_DTYPES = {"Values_Integers": "int64", "Values_Floats": "float32", "Values_Doubles": "float64"}

driver: Driver
runners: dict[str, Callable[..., None]] = {}
"""By the name of the hook."""


def load() -> None:
    global driver
    console.connect()
    sys.meta_path.append(libraries.Finder())
    stdlib.explain_missing_modules()
    numpy_setup.reseed()
    local_time.use([local_time.Period(*each) for each in script.time_zone()])
    os.chdir(loader.FOLDER)
    driver = loader.load()
    driver.own_modules = loader.own_modules
    driver.describe()
    loader.review(driver)


def configure() -> None:
    driver.configure()
    connect_hooks(driver.runner)


def connect_hooks(runner_for: Callable[[str], Callable[..., None]]) -> None:
    """Makes each hook's runner the export itself, so that no call lies between the two."""
    for interface, name in HOOKS.values():
        runners[name] = runner_for(name)
        if interface in EXPORTS:
            setattr(EXPORTS[interface], name.replace("-", "_"), staticmethod(runners[name]))


def run_first_hook_of_resume(name: str, *arguments: Any) -> None:
    """Set-up and `on_train_begin` have run before, so what they do to existing files is undone."""
    connect_hooks(driver.runner)
    if name == "train-begin":
        runners[name](*arguments)
    _open_files.flush()
    script.end_repeat()
    _open_files.move_to_ends()
    if name != "train-begin":
        runners[name](*arguments)


def fail(error: BaseException) -> None:
    needs_no_traceback = isinstance(error, SettingError | StateError)
    text = str(error) if needs_no_traceback else loader.explain(error, is_set_up=bool(runners))
    log.fail(text.encode(errors="replace").decode())


# componentize-py finds each exported interface by its class's name.
class Lifecycle:
    def describe(self) -> None:
        attempt(load)

    def configure(self) -> None:
        attempt(configure)

    def snapshot(self) -> None:
        attempt(driver.snapshot)

    def restore(self) -> None:
        connect_hooks(lambda name: partial(attempt, run_first_hook_of_resume, name))
        attempt(driver.restore)


def export(interface: str) -> type:
    """Defines an empty class, such as `OnEpoch`, which gets its hooks once there is a plugin."""
    name = interface.replace("on-iteration", "on-packed-iteration").title().replace("-", "")
    kind = globals()[name] = type(name, (), {})
    return kind


class OnData:
    def records(self, epoch: int, step: int, rows: int, columns: list[Any]) -> None:
        table = {column.name: wit_host.column_rows(column, rows) for column in columns}
        runners["records"](epoch, step, table)

    def tensors(self, epoch: int, step: int, tensors: list[Any]) -> None:
        named = {each.name: as_array(each) for each in tensors}
        runners["tensors"](epoch, step, named)


def as_array(tensor: Any) -> Any:
    dtype = _DTYPES.get(type(tensor.values).__name__)
    return array(tuple(tensor.shape), wit_host.items(tensor.values), dtype)


EXPORTS = {name: export(name) for name in {name for name, _ in HOOKS.values()} - {"on-data"}}
vars(_host).update(fail=fail, speedups=_speedups)
_host.functions.update(wit_host.functions())
_open_files.track()
local_time.track()
stdlib.import_all()
stdlib.import_tree("callbox_plugin")
numpy_setup.import_if_present()
stdlib.refuse_sockets()
_outside.guard(loader.is_own, loader.FOLDER, loader.CODE)
_clocks.track()
# A collection would otherwise touch, and so copy, every page of the snapshot.
gc.freeze()
