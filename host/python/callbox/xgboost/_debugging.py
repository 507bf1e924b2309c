"""The `debug` plugin, set up as SageMaker Debugger's hook is."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xgboost

from .. import _native
from .._errors import ConfigError
from .._fit import plain
from ._callback import Callback, ContinuingCallback

if TYPE_CHECKING:
    from .._run import StrPath

_DEFAULT_CONFIG = "/opt/ml/input/config/debughookconfig.json"
_DEFAULT_OUTPUT = "/opt/ml/output/tensors"


def add_debugging(
    callbacks: list[Any],
    hyperparameters: Mapping[str, object],
    train_dmatrix: xgboost.DMatrix,
    val_dmatrix: xgboost.DMatrix | None = None,
    json_config_path: StrPath | None = None,
) -> None:
    """Adds the `debug` plugin to `callbacks`, if there is a debughookconfig.json.

    The file is `json_config_path`, else the one that SMDEBUG_CONFIG_FILE_PATH names, else
    SageMaker's. Read the recording with `callbox.debug.read` of the file's `LocalPath`.
    A file that names no collection records `metrics`. Predictions, labels and `full_shap` are
    recorded only if it asks for them, or for all.
    """
    named = json_config_path or os.environ.get("SMDEBUG_CONFIG_FILE_PATH")
    if not named and not os.path.exists(_DEFAULT_CONFIG):
        return
    path = Path(named or _DEFAULT_CONFIG).expanduser().absolute()
    try:
        config = json.loads(path.read_bytes())
        output = path.parent / Path(config.get("LocalPath") or _DEFAULT_OUTPUT).expanduser()
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
    except (AttributeError, TypeError):
        raise ConfigError(f"{path} must hold an object, with text for `LocalPath`") from None
    # A policy may withhold this grant, so it is asked for only if the file may need it.
    asked = json.dumps([config.get("HookParameters"), config.get("CollectionConfigurations")])
    grant = (
        ["samples"] if re.search(r"predictions|labels|full_shap|\ball\b|save_all", asked) else []
    )
    plugin = {"use": "debug", "config": path, "sandbox": {"grant": grant}}
    _native.hooks(None, {"dir": output, "plugins": {"debug": plugin}})

    settings, data = plain(hyperparameters), {"": train_dmatrix}
    if val_dmatrix is not None:
        data["validation"] = val_dmatrix
    # In a run that resumes, the recording resumes too.
    joined = {**plugin, "output_dir": output / "debug"}
    ours = (each for each in callbacks if isinstance(each, Callback))
    if not any(each._add_debug_plugin(joined, settings, data) for each in ours):
        callbacks.insert(0, ContinuingCallback(output, {}, rounds_done=None))
        callbacks[0]._add_debug_plugin(plugin, settings, data)
