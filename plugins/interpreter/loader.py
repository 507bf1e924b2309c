"""Runs the plugin's source, and finds its class."""

import errno
import importlib
import importlib.util
import linecache
import os
import sys
import traceback
import types
from typing import Any

from wit_world.imports import script

from callbox_plugin import Plugin, _missing, _outside, _review, native
from callbox_plugin._driver import Driver, SettingError

CODE = "/code"
"""Where the host shows a package's files, and the packages that the config names."""
FOLDER = "/output"
"""Where the host shows the plugin's own folder."""

_PATH_ERRORS = {errno.EACCES, errno.ENOENT, errno.EPERM, errno.EROFS}

_single_files: set[str] = set()
"""The modules in `CODE` that are not packages."""


def load() -> Driver:
    name, chosen = script.file_name(), script.class_name()
    try:
        source = importlib.util.decode_source(script.source())
    except (SyntaxError, UnicodeDecodeError):
        raise SettingError(f"{name} is not UTF-8; save it as UTF-8") from None
    _open_code_folder()
    package, _, _ = name.rpartition("/")
    if package:
        return Driver(_find_class(_import_package(package), name, chosen))

    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    may_be_native = chosen or "callbox_plugin" not in source
    if may_be_native and (driver := native.load(name, source, chosen, script.uses_only)):
        return driver
    module = sys.modules["plugin"] = types.ModuleType("plugin")
    module.__file__ = name
    exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return Driver(_find_class(module, name, chosen))


def own_modules() -> dict[str, types.ModuleType]:
    """The plugin's file or package, and the single files that it imports from beside it.

    The variables of installed packages, which are mostly caches, are not the plugin's state.
    """
    main = sys.modules["plugin"]
    found = {"": main}
    if not _single_files and not hasattr(main, "__path__"):
        return found
    for name, module in sys.modules.items():
        if name.startswith(f"{main.__name__}."):
            found[f"{name.partition('.')[2]}."] = module
        elif name in _single_files:
            found[f"{name}."] = module
    return found


def is_own(file: str) -> bool:
    """Whether a file is the source of one of the `own_modules`."""
    main: str = script.file_name()
    if not file.startswith(f"{CODE}/"):
        return file == main
    top = file.split("/")[2]
    return top.removesuffix(".py") in _single_files or top == main.partition("/")[0]


def review(driver: Driver) -> None:
    """A framework's callback has been checked already, and of a script only a part has run."""
    if type(driver) is Driver:
        is_script = script.class_name() and "/" not in script.file_name()
        _review.review(driver, own_modules().values(), is_whole=not is_script)


def explain(error: BaseException, is_set_up: bool) -> str:
    """The traceback, with only the frames of the plugin and its packages."""
    report = part = traceback.TracebackException.from_exception(error)
    seen = set()
    while id(part) not in seen:
        seen.add(id(part))
        part.stack[:] = [frame for frame in part.stack if _is_users(frame.filename)]
        part = part.__cause__ or part.__context__ or part
    text = "".join(report.format()).replace(f'File "{CODE}/', 'File "')
    if isinstance(error, OSError) and error.errno in _PATH_ERRORS:
        text += _explain_path(error, is_set_up)
    return text + _missing.explain(error, CODE)


def _open_code_folder() -> None:
    sys.path[:] = [CODE]
    sys.dont_write_bytecode = True
    sys.path_importer_cache.clear()
    # The interpreter's own modules, such as `app`, must not hide the plugin's.
    for entry in os.listdir(CODE):
        name = entry.removesuffix(".py")
        if name not in sys.stdlib_module_names and name not in ("callbox_plugin", "numpy"):
            sys.modules.pop(name, None)
            _single_files.update([name] if entry.endswith(".py") else [])


def _import_package(name: str) -> types.ModuleType:
    if name in sys.modules or name in sys.stdlib_module_names or "." in name:
        raise SettingError(f"a package cannot be called `{name}`; give the folder another name")
    module = sys.modules["plugin"] = importlib.import_module(name)
    return module


def _find_class(module: types.ModuleType, name: str, chosen: str | None) -> type[Plugin]:
    def is_plugin(value: Any) -> bool:
        return isinstance(value, type) and issubclass(value, Plugin) and value is not Plugin

    kinds = {kind for kind in vars(module).values() if is_plugin(kind)}
    if is_plugin(kind := vars(module).get(chosen or "")):
        return kind  # type: ignore[return-value]
    leaves: list[type[Plugin]] = [k for k in kinds if not kinds.intersection(k.__subclasses__())]
    if len(leaves) == 1 and not chosen:
        return leaves[0]
    found = ", ".join(sorted(kind.__name__ for kind in leaves)) or "none"
    wanted = f"`{chosen}` as a" if chosen else "one"
    raise SettingError(
        f"{name} must define {wanted} subclass of callbox_plugin.Plugin; it has {found}"
    )


def _is_users(file: str) -> bool:
    return file == script.file_name() or file.startswith(CODE)


def _explain_path(error: OSError, is_set_up: bool) -> str:
    path = os.path.abspath(error.filename if isinstance(error.filename, str) else ".")
    top, *inside = path.split("/")[1:]
    if f"/{top}" == CODE:
        return "A plugin can read only its own package and those in `sandbox.packages`."
    if f"/{top}" != FOLDER:
        return f"A plugin reaches only its own folder; {_outside.INSTEAD}."
    if inside and inside[0].lower() == "models":
        return "`models` is kept for the models that the trainer saves; use another name."
    if isinstance(error, PermissionError):
        return "Files need the `files` grant, and names that start with `.callbox` are the host's."
    if isinstance(error, FileNotFoundError):
        which = "and not the job's" if is_set_up else "which looks empty until the first hook"
        return (
            f"Paths are within the plugin's own folder, {which}. "
            "`self.read_input` reads a file that a setting names."
        )
    return ""
