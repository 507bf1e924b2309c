"""What the walk does with each class. Everything is state, but for the exceptions listed here."""

from __future__ import annotations

import argparse
import collections
import datetime
import enum
import functools
import io
import numbers
import pathlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy

from .._random import is_generator_class
from . import _private, arrays, code


class Role(enum.Enum):
    VALUE = "a number, a text or the like, which never changes"
    CONTAINER = "a list, a dict or the like"
    ARRAY = "a tensor or an array"
    GENERATOR = "a random generator"
    OBJECT = "an object whose attributes are state"
    DATA_SET = "a data set, whose rows are no state"
    LOADER = "a loader, a sampler or a stream, whose place the adapter restores"
    ITERATOR = "an iterator, whose place cannot be seen"
    CODE = "a function, a class or a module"
    SERVICE = "a file, a thread, a logger or the like, which belongs to this process"
    MACHINERY = "a part of a framework, which the framework and its adapter look after"
    FOREIGN = "an object of a library that has nothing to do with training"


# Whether a framework looks after the attributes of a module's classes. The longest match counts.
_MANAGED = {
    **dict.fromkeys(["accelerate", "callbox", "flax", "jax", "jaxlib", "keras", "lightgbm"], True),
    **dict.fromkeys(["lightning", "lightning_fabric", "pytorch_lightning", "tensorflow"], True),
    **dict.fromkeys(["tokenizers", "torch", "torchdata", "transformers", "xgboost"], True),
    # Layers are plain parts of a model, whose settings a script may put on a schedule.
    **dict.fromkeys(["torch.ao", "torch.nn.modules", "torch.optim.swa_utils"], False),
    **dict.fromkeys(["transformers.models", "keras.src.layers"], False),
    **dict.fromkeys(["torch.nn.modules.module", "keras.src.layers.layer"], True),
    # Keras has no way to save its own callbacks. Those that only report are left alone.
    "keras.src.callbacks": False,
    **{
        f"keras.src.callbacks.{name}": True
        for name in (
            *("backup_and_restore", "callback", "callback_list", "csv_logger", "history"),
            *("orbax_checkpoint", "progbar_logger", "tensorboard"),
        )
    },
}
_SERVICES = frozenset(
    """_csv _lsprof _queue _socket _thread asyncio concurrent contextlib csv http logging mmap
    multiprocessing queue socket sqlite3 subprocess tempfile threading weakref
    aim boto3 botocore clearml codecarbon comet_ml deepspeed dvclive fsspec httpx huggingface_hub
    IPython loguru matplotlib mlflow neptune optuna psutil ray requests rich swanlab tensorboard
    tensorboardX tqdm trackio vllm wandb""".split()  # noqa: SIM905
)
# The attributes of a library's class that change during training, and are no state.
_NOT_STATE = {
    # Keras works these out from today's settings at the first epoch's end.
    ("keras", "EarlyStopping"): {"min_delta", "monitor_op"},
    ("keras", "MonitorCallback"): {"min_delta", "monitor_op"},
    # The `History` callback puts itself there.
    ("keras", "Model"): {"history"},
    # This says which weights the vLLM engine of this process has been given.
    ("trl", "_BaseTrainer"): {"_last_loaded_step"},
}
_TRAINING_LIBRARIES = {"flax", "jax", "keras", "tensorflow", "torch"}
_VALUES = (
    *(types.NoneType, numbers.Number, str, bytes, range, slice, enum.Enum, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, numpy.generic, numpy.dtype),
)
_CODE = (
    *(type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType),
    *(functools.partial, numpy.ufunc),
)
_PLAIN_OBJECTS = (types.SimpleNamespace, argparse.Namespace)
_WRAPPED_CONTAINERS = (collections.UserDict, collections.UserList)
_LOADERS = {"DataLoader", "IterableDataset", "PyDataset", "Sampler", "DatasetV2"}


@code.cached
def role_of(kind: type) -> Role:
    bases = {(package_of(base), base.__name__) for base in kind.__mro__}
    packages = {package for package, _ in bases}
    if issubclass(kind, _VALUES) or bases & {("torch", "dtype"), ("torch", "device")}:
        return Role.VALUE
    if arrays.of_class(kind):
        return Role.ARRAY
    if issubclass(kind, _CODE):
        return Role.CODE
    if is_generator_class(kind):
        return Role.GENERATOR
    if is_module(kind) or is_layer(kind) or ("torch", "Optimizer") in bases:
        return Role.OBJECT
    if issubclass(kind, io.BytesIO | io.StringIO):
        return Role.FOREIGN
    if packages & _SERVICES or issubclass(kind, io.IOBase):
        return Role.SERVICE
    if "datasets" in packages or any(p in _MANAGED and name in _LOADERS for p, name in bases):
        return Role.LOADER
    if ("torch", "Dataset") in bases:
        return Role.DATA_SET
    if issubclass(kind, list | tuple | dict | set | frozenset | collections.deque | bytearray):
        return Role.CONTAINER
    is_standard = package_of(kind) in sys.stdlib_module_names and _is_installed(kind)
    if issubclass(kind, Iterator) and (is_standard or package_of(kind) in _MANAGED):
        return Role.ITERATOR
    if package_of(kind) in _MANAGED:
        return Role.MACHINERY
    if issubclass(kind, _PLAIN_OBJECTS + _WRAPPED_CONTAINERS):
        return Role.OBJECT
    if is_standard:
        return Role.FOREIGN
    return Role.OBJECT if _is_about_training(kind) else Role.FOREIGN


@code.cached
def is_module(kind: type) -> bool:
    return _derives(kind, "torch", "Module")


@code.cached
def is_layer(kind: type) -> bool:
    return _derives(kind, "keras", "Layer")


@code.cached
def has_torch_state(kind: type) -> bool:
    """Whether it is an optimizer, a scheduler or a scaler, whose state dict says what it holds."""
    return any(_derives(kind, "torch", name) for name in ("Optimizer", "LRScheduler", "GradScaler"))


@code.cached
def own_classes(kind: type) -> code.Classes:
    """Those of its classes that no framework looks after."""
    return tuple(base for base in kind.__mro__[:-1] if not _is_managed(base))


def can_be_root(value: object) -> bool:
    """Whether what training changes in it can be found, and put back into it."""
    return role_of(type(value)) in (Role.OBJECT, Role.ARRAY, Role.GENERATOR)


def may_hold_state(kind: type) -> bool:
    """Whether a callback of this class has attributes that no framework looks after."""
    return bool(own_classes(kind)) and role_of(kind) is not Role.CODE


def members(holder: Any, is_saved: bool) -> dict[str, Any]:
    """An object's attributes, but for a framework's. A saved module's tensors are left out too."""
    kind: Any = type(holder)
    managed, slots = _layout(kind)
    attributes = object.__getattribute__(holder, "__dict__").copy() if kind.__dictoffset__ else {}
    found = {name: value for name, value in attributes.items() if name not in managed}
    for name in slots:
        if hasattr(holder, name):
            found[name] = getattr(holder, name)
    if is_layer(kind):
        found.update(_private.parts_of_layer(holder, is_saved))
    elif is_module(kind):
        found.update(_private.parts_of_module(holder, is_saved))
    return found


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


@code.cached
def _layout(kind: type) -> tuple[frozenset[str], tuple[str, ...]]:
    """The attributes that are no state, and the slots that are."""
    own = own_classes(kind)
    managed = {n for base in kind.__mro__[:-1] if base not in own for n in code.attributes(base)}
    managed.discard("_hparams")  # Lightning saves these, but a resumed fit does not load them.
    for base in kind.__mro__:
        managed.update(_NOT_STATE.get((package_of(base), base.__name__), ()))
    declared = [(name, type(member)) for base in own for name, member in vars(base).items()]
    # A cached property is worked out again when it is missing.
    managed.update(name for name, each in declared if each is functools.cached_property)
    slots = (name for name, each in declared if each is types.MemberDescriptorType)
    return frozenset(managed), tuple(name for name in slots if not name.startswith("__"))


def _is_managed(kind: type) -> bool:
    parts = str(kind.__module__).split(".")
    prefixes = (".".join(parts[:count]) for count in range(len(parts), 0, -1))
    return next((_MANAGED[each] for each in prefixes if each in _MANAGED), parts[0] in _SERVICES)


def _derives(kind: type, package: str, name: str) -> bool:
    return any(base.__name__ == name and package_of(base) == package for base in kind.__mro__)


def _is_installed(kind: type) -> bool:
    """Whether it is a library's class, and not one of the script or of a module beside it."""
    if kind.__module__ == "__main__":
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    standard = str(pathlib.Path(argparse.__file__).parent)
    return not file or "-packages" in file or file.startswith(standard)


def _is_about_training(kind: type) -> bool:
    if not _is_installed(kind) or hasattr(kind, "load_state_dict"):
        return True
    imported = list(getattr(sys.modules.get(kind.__module__), "__dict__", {}).values())
    modules = (each for each in imported if issubclass(type(each), types.ModuleType))
    return any(each.__name__.partition(".")[0] in _TRAINING_LIBRARIES for each in modules)
