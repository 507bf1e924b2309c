"""A callback's saves, which are the host's models and not files that it could touch."""

import builtins
import io
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from .._handles.handle import restrict
from ._offered import host, now, request

Path = str | os.PathLike[str]


@request("models")
def save(path: Path, weights_only: bool = False) -> None:
    """Another framework cannot write this one's format, so it saves a folder in its own."""
    name = _name(path)
    restrict("SAVED")
    if now.is_own_framework or not now.hook:
        host.models.save_as(name, weights_only=weights_only)
    else:
        host.models.save(name)
    now.known[f"saved {name}"] = True


def let_it_rotate() -> None:
    """Has the usual way to keep only the newest saves work: `if exists(old): remove(old)`."""
    os.path.exists = _also_for_models(os.path.exists, lambda _: True)
    os.path.isfile = _also_for_models(os.path.isfile, lambda path: not _is_folder(path))
    os.path.isdir = _also_for_models(os.path.isdir, _is_folder)
    os.remove = os.unlink = _also_for_models(os.remove, remove)
    shutil.rmtree = _also_for_models(shutil.rmtree, remove)


def make_folders_on_demand() -> None:
    """A folder that the script has, or that a save has made among the models, is not among the
    plugin's files until one is written there."""
    plain_open = io.open

    def open_in_any_folder(file: Any, mode: str = "r", *others: Any, **options: Any) -> Any:
        try:
            return plain_open(file, mode, *others, **options)
        except FileNotFoundError:
            if "r" in mode or isinstance(file, int):
                raise
        os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
        return plain_open(file, mode, *others, **options)

    # Like the built-in function, it must not become a method where a class holds it.
    replacement = staticmethod(open_in_any_folder)
    for names in (vars(io), vars(builtins), vars(sys.modules["plugin"])["__builtins__"]):
        names["open"] = replacement


def _also_for_models(for_files: Any, for_models: Callable[[Path], object]) -> Any:
    def either(path: Any, *others: object, **options: object) -> object:
        return for_models(path) if is_model(path) else for_files(path, *others, **options)

    return either


@request("models")
def remove(path: Path) -> None:
    host.models.remove(_name(path))
    now.known[f"saved {_name(path)}"] = False


def is_model(path: Any) -> bool:
    try:
        name = _name(path)
        # The host does not show what this hook has asked for.
        is_saved = now.known.get(f"saved {name}")
        return bool(now.hook and host.models.exists(name) if is_saved is None else is_saved)
    except (TypeError, ValueError):
        return False


def _is_folder(path: Path) -> bool:
    try:
        return bool(host.models.entries(_name(path)))
    except OSError:
        return False


def _name(path: Path) -> str:
    # The host keeps every model under `models`, which many callbacks name themselves.
    return os.path.relpath(path).removeprefix("models/")
