"""The callbacks of SageMaker's XGBoost container, in one call."""

from __future__ import annotations

import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xgboost

from .. import _native
from .._errors import ConfigError
from .._log import warn
from ._booster import FILE
from ._callback import ContinuingCallback

if TYPE_CHECKING:
    from .._run import StrPath

_LEGACY = re.compile(r"xgboost-checkpoint(?:\.(\d+)|_(\d+)\.(?:ubj|json))")


class _Alone:
    """Hosts share no folder. Each has the same metrics, and so makes the same decisions."""

    rank, ranks = 0, 1


def get_callbacks(
    model_dir: StrPath,
    checkpoint_dir: StrPath | None,
    early_stopping_data_name: str | None,
    early_stopping_metric: str | None,
    early_stopping_rounds: int | None,
    save_model_on_termination: bool | str | None,
    is_master: bool,
    fold: int | None = None,
    *,
    maximize: bool | None = None,
    **options: Any,
) -> tuple[xgboost.Booster | None, int, list[Any]]:
    """Prints evaluations, checkpoints, resumes, and stops early keeping the best.

    Returns `(model, iteration, callbacks)`, for
    `xgboost.train(..., xgb_model=model, num_boost_round=total - iteration, callbacks=callbacks)`.

    Args:
        model_dir: Receives `xgboost-model`, or `xgboost-model-<fold>`, and nothing else.
        checkpoint_dir: The run folder, or None for no checkpoints. Until it has a checkpoint,
            training goes on from its highest `xgboost-checkpoint.N` or `xgboost-checkpoint_N.ubj`.
        early_stopping_data_name: Early stopping needs this and the next two.
        save_model_on_termination: True or "true" keeps the model in `model_dir` up to date, also
            on SIGTERM.
        is_master: Only the master prints, and writes to the two folders.
        fold: Keeps a fold's checkpoints in `model-<fold>`.
        maximize: Whether a higher metric is better. A metric of your own needs it.
        options: Those of `callbox.Run`, such as `resume` and `key`.
    """
    plugins: dict[str, dict[str, Any]] = {"log": {"use": "log"}} if is_master else {}
    if early_stopping_data_name and early_stopping_metric and early_stopping_rounds:
        monitor = f"{early_stopping_data_name}-{early_stopping_metric}"
        plugins["stop"] = _early_stop(monitor, int(early_stopping_rounds), maximize)
    if is_master and str(save_model_on_termination).lower() == "true":
        name = "xgboost-model" if fold is None else f"xgboost-model-{fold}"
        latest = {"use": "latest-model", "name": name, "single_file": True}
        plugins["model"] = {**latest, "output_dir": model_dir}

    model, iteration, folder, checkpoint = None, 0, None, None
    if checkpoint_dir:
        plugins["backup"] = {"use": "backup"}
        folder = Path(checkpoint_dir, "" if fold is None else f"model-{fold}").expanduser()
        checkpoint, iteration = _newest_checkpoint(folder)
        if checkpoint:
            model = xgboost.Booster(model_file=checkpoint / "trainer" / FILE)
        else:
            model, iteration = _newest_legacy(folder)

    scratch = None if is_master and folder else Path(tempfile.mkdtemp(prefix="callbox-"))
    if scratch and checkpoint:
        shutil.copytree(checkpoint, scratch.joinpath(*checkpoint.parts[-3:]))
    callback = ContinuingCallback(scratch or folder, plugins, iteration, group=_Alone(), **options)
    if scratch:
        weakref.finalize(callback, shutil.rmtree, scratch, ignore_errors=True)
    return model, iteration, [callback]


def _early_stop(monitor: str, rounds: int, maximize: bool | None) -> dict[str, Any]:
    plugin = {"use": "early-stop", "monitor": monitor, "patience": rounds, "restore_best": True}
    if maximize is not None:
        return {**plugin, "mode": "max" if maximize else "min"}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _native.hooks(None, {"dir": scratch, "plugins": {"stop": {**plugin, "patience": 0}}})
    except ConfigError:
        raise ConfigError(
            f"cannot tell whether a lower or a higher {monitor!r} is better; give `get_callbacks` "
            "`maximize=True` or `maximize=False`"
        ) from None
    return plugin


def _newest_checkpoint(folder: Path) -> tuple[Path | None, int]:
    if not any(folder.glob(".callbox/checkpoints/*")):
        return None, 0
    for checkpoint in reversed(_native.status(folder)["checkpoints"]):
        if _native.is_whole(folder, Path(checkpoint["path"])):
            return Path(checkpoint["path"]), checkpoint["position"]["epoch"]
    return None, 0


def _newest_legacy(folder: Path) -> tuple[xgboost.Booster | None, int]:
    matches = (_LEGACY.fullmatch(path.name) for path in folder.glob("xgboost-checkpoint*"))
    found = [(int(match[1] or match[2]), folder / match[0]) for match in matches if match]
    for number, path in sorted(found, reverse=True):
        try:
            if content := bytearray(path.read_bytes()):
                return xgboost.Booster(model_file=content), number + 1
        except (OSError, ValueError):
            pass
        warn(f"{path} is damaged, and is skipped")
    return None, 0
