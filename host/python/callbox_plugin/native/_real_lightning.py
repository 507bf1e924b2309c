"""The members of Lightning's real objects that are done in the sandbox: requests, paths, and what
would wait for the other ranks."""

import os
import types
from collections.abc import Mapping
from typing import Any

from .._handles import invoke, read, root, serves
from .._handles.copies import DictCopy, ListCopy
from ._offered import host, stop_flag
from ._saved import is_model, remove, save


class Settings(DictCopy):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"`hparams` has no plain value named `{name}`")
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, (dict(self),)


class _Metrics(DictCopy):
    def __setitem__(self, name: str, value: object) -> None:  # type: ignore[override]
        self.update({name: value})

    def update(self, metrics: Mapping[str, object]) -> None:  # type: ignore[override]
        invoke(root("trainer"), "show_metrics", metrics)
        dict.update(self, metrics)


@serves("lightning.Trainer")
class _Trainer:
    __slots__ = ()
    default_root_dir = log_dir = "."
    ckpt_path = None
    should_stop = stop_flag("should_stop", lambda: read(root("trainer"), "should_stop"))

    @property
    def callback_metrics(self) -> _Metrics:
        return _Metrics(read(self, "callback_metrics"))

    def save_checkpoint(self, filepath: str, weights_only: bool | None = None) -> None:
        save(filepath, bool(weights_only))

    def print(self, *values: object, **options: Any) -> None:
        if host.rank == 0:
            print(*values, **options)


@serves("lightning.LightningModule")
@serves("lightning.LightningDataModule")
class _Module:
    __slots__ = ()
    print = _Trainer.print

    @property
    def hparams(self) -> Settings:
        return Settings(read(self, "hparams"))


class _Gathered(ListCopy):
    """A copy of a module's list, such as `training_step_outputs`, that can clear the real one."""

    def __init__(self, module: object, name: str, items: list[Any]) -> None:
        super().__init__(items)
        self._module, self._name = module, name

    def clear(self) -> None:  # type: ignore[override]
        invoke(self._module, "clear_list", self._name)
        list.clear(self)


@serves("lightning.LightningModule")
class _Gathering:
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)  # type: ignore[misc]
        return _Gathered(self, name, found) if type(found) is ListCopy else found


@serves("lightning.Strategy")
class _Strategy:
    """A callback decides alone, and callbox shares its stop between the ranks."""

    __slots__ = ()

    def barrier(self, name: str | None = None) -> None:
        pass

    def broadcast(self, obj: object, src: int = 0) -> object:
        return obj

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        return decision

    def remove_checkpoint(self, filepath: str) -> None:
        remove(filepath)


@serves("lightning.Logger")
class _Logger:
    __slots__ = ()
    log_dir = root_dir = save_dir = "."

    def after_save_checkpoint(self, checkpoint_callback: object) -> None:
        """The real one may upload the checkpoint by the path that the callback gives."""


# `ModelCheckpoint` looks at its folder through fsspec.
_FILES = types.ModuleType("the plugin's folder")
vars(_FILES).update(
    exists=lambda path: is_model(path) or os.path.exists(path),
    ls=lambda path, detail=False: [os.path.join(path, name) for name in os.listdir(path)],
    open=open,
)
MODULES = {
    "lightning.utilities.cloud_io.get_filesystem": lambda path: _FILES,
    "lightning.utilities.cloud_io._is_dir": lambda files, path, strict=False: False,
    "lightning.utilities.cloud_io._is_local_file_protocol": lambda path: "://" not in str(path),
}
