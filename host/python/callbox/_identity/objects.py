"""What stands for an object that is not a plain value or container."""

from __future__ import annotations

import collections
import enum
import functools
import importlib
import inspect
import io
import os
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from . import code
from .parts import Label, Unreadable, attributes, constructor_settings, is_a, script_attributes

# The module whose `stand_in` knows a package's objects.
_READERS = {
    **dict.fromkeys(("numpy", "scipy", "pandas", "pyarrow", "polars"), "._identity.tables"),
    **dict.fromkeys(("datasets", "h5py", "jax", "jaxlib"), "._identity.tables"),
    **dict.fromkeys(("lightning", "pytorch_lightning"), ".lightning._identity"),
    **dict.fromkeys(("keras", "tensorflow"), ".keras._identity"),
    "lightgbm": ".lightgbm._identity",
    **dict.fromkeys(("accelerate", "torch"), ".torch._identity"),
    "transformers": ".transformers._identity",
    "xgboost": ".xgboost._identity",
}
# The content of a subclass of a built-in type, read without any method that it overrides.
_CONTENTS: dict[type, Callable[[Any], object]] = {
    dict: lambda value: dict(dict.items(value)),
    list: list.copy,
    tuple: lambda value: list(tuple.__iter__(value)),
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
}
# The objects of these packages log, display or coordinate, and are full of ids and times.
_MACHINERY = """
    _thread asyncio callbox clearml comet_ml concurrent logging loguru matplotlib mlflow
    multiprocessing neptune queue rich tensorboard tensorboardX threading tqdm wandb
"""


def stand_in(value: Any) -> object:
    """Plainer values that say all that matters about it. Its class is described apart from this."""
    for reader in _readers(type(value)):
        if (found := reader(value)) is not NotImplemented:
            return found
    if (found := _of_pythons_own(value)) is not NotImplemented:
        return found
    # A library's private attributes are mostly caches, unless it has no others.
    own = {**_public(value), **constructor_settings(value), **script_attributes(value)}
    own = own or attributes(value)
    return own if own or hasattr(value, "__dict__") else _as_pickled(value)


def of_function(function: FunctionType) -> object:
    inner = inspect.unwrap(function)
    if not code.is_installed(function):
        return {"code": Label(f"#{code.instructions(function)}"), **code.captured(function)}
    if inner is not function:
        return inner
    # A library makes a function for each choice of settings, which it then encloses.
    name = Label(f"{function.__module__.partition('.')[0]}.{function.__name__}")
    return {"name": name, **enclosed} if (enclosed := code.enclosed(function)) else name


@code.once_for_each_class
def _readers(kind: type) -> list[Callable[[Any], object]]:
    packages = [str(base.__module__).partition(".")[0] for base in kind.__mro__]
    if not set(_MACHINERY.split()).isdisjoint(packages):
        return [lambda _: {}]
    modules = dict.fromkeys(_READERS[package] for package in packages if package in _READERS)
    if "keras" not in sys.modules:
        modules.pop(_READERS["keras"], None)
    return [importlib.import_module(module, "callbox").stand_in for module in modules]


def _of_pythons_own(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return {"name": Label(value.name), "value": value.value}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if callable(value) and "__wrapped__" in attributes(value):
        return value.__wrapped__  # Compilers and caches wrap a function in an object.
    if isinstance(value, BuiltinFunctionType | MethodDescriptorType | ModuleType):
        return Label(getattr(value, "__name__", ""))
    if isinstance(value, collections.UserDict | MappingProxyType) or is_a(value, "DictConfig"):
        return dict(value)
    if isinstance(value, collections.UserList | collections.deque) or is_a(value, "ListConfig"):
        return list(value)
    for kind, content in _CONTENTS.items():
        if isinstance(value, kind):
            own = script_attributes(value)
            return {**own, "items": content(value)} if own else content(value)
    if isinstance(value, random.Random | weakref.ref):
        return {}
    if isinstance(value, io.IOBase):
        return value.getvalue() if hasattr(value, "getvalue") else str(getattr(value, "name", ""))
    if is_a(value, "BaseTrial"):
        # Optuna's trial leads to the whole study, which grows.
        return value.params
    return NotImplemented


def _public(value: object) -> dict[str, Any]:
    return {name: each for name, each in attributes(value).items() if not name.startswith("_")}


def _as_pickled(value: Any) -> object:
    """An object of an extension module shows its content only to pickle."""
    unreadable = Unreadable(f"a {type(value).__name__}")
    if isinstance(value, Iterator):
        return unreadable
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return unreadable
    return reduced if isinstance(reduced, str) else reduced[1:3]
