"""Sandboxed training callbacks that run under any trainer and resume exactly."""

from ._answers import expose
from ._errors import (
    ConfigError,
    DataError,
    Error,
    InUseError,
    PluginError,
    RankError,
    ResumeError,
    StorageError,
    TrainerError,
    UsageError,
)
from ._native import VERSION as _VERSION
from ._read import RunFolder, read
from ._run import Run
from ._tfrecord import write_tfrecord

__version__ = _VERSION

__all__ = [
    "ConfigError",
    "DataError",
    "Error",
    "InUseError",
    "PluginError",
    "RankError",
    "ResumeError",
    "Run",
    "RunFolder",
    "StorageError",
    "TrainerError",
    "UsageError",
    "expose",
    "read",
    "write_tfrecord",
]

_MODULES = (
    "adapter",
    "debug",
    "jax",
    "keras",
    "lightgbm",
    "lightning",
    "mlflow",
    "ray",
    "torch",
    "transformers",
    "wandb",
    "xgboost",
)


def __getattr__(name: str) -> object:
    # An adapter imports its framework, so it is loaded only when it is named.
    if name in _MODULES:
        import importlib

        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
