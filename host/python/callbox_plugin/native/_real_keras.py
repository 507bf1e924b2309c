"""The members of Keras's real model that are done in the sandbox: requests, paths and prints."""

import copy
import os
from collections.abc import Callable
from typing import Any

from .._handles import bars, invoke, read, root, serves
from ._offered import host, needs, now, request, stop_flag
from ._refusals import NotOffered
from ._saved import is_model, save


class Saving:
    __slots__ = ()

    @needs("models")
    def save(self, filepath: str, overwrite: bool = True, include_optimizer: bool = True) -> None:
        if not include_optimizer:
            raise NotOffered("`include_optimizer=False`", "leave it out, or use `save_weights`")
        _save(self, filepath, overwrite, weights_only=False)

    @needs("models")
    def save_weights(self, filepath: str, overwrite: bool = True) -> None:
        _save(self, filepath, overwrite, weights_only=True)


def _save(model: object, path: str, overwrite: bool, *, weights_only: bool) -> None:
    if not overwrite:
        raise NotOffered("`overwrite=False`, which asks at the terminal,", "leave it out")
    _require_trained(model, "saving")
    save(path, weights_only)
    now.known["has saved"] = True


def _require_trained(model: object, action: str) -> None:
    if now.is_own_framework and model is not root("model"):
        raise NotOffered(f"{action} another model than the one that trains", "use `self.model`")


@request("weights")
def set_weights_later(weights: list[Any]) -> None:
    """As a request, which is carried out in its turn when the hook returns."""
    now.known["weights"] = copy.deepcopy(list(weights))
    host.model.set_weights(now.known["weights"])


def refuse_if_weights_wait(action: str) -> None:
    if "weights" in now.known:
        raise NotOffered(
            f"`{action}` after this `set_weights`",
            "those weights are set when the hook returns, so do that in a later one",
        )


def _running(method: str) -> Callable[..., Any]:
    def run(self: object, /, *arguments: object, **options: object) -> Any:
        refuse_if_weights_wait(method)
        return invoke(self, method, *arguments, **options)

    return run


@serves("keras.Model")
class _Model(Saving):
    __slots__ = ()
    stop_training = stop_flag("stop_training", lambda: read(root("model"), "stop_training"))
    __call__, evaluate = _running("__call__"), _running("evaluate")
    predict, predict_on_batch = _running("predict"), _running("predict_on_batch")

    def get_weights(self) -> Any:
        return copy.deepcopy(now.known.get("weights")) or invoke(self, "get_weights")

    def set_weights(self, weights: list[Any]) -> None:
        # A save waits for the hook's end, and must hold the weights that it was asked for with.
        if "has saved" in now.known:
            _require_trained(self, "after a save, setting the weights of")
            set_weights_later(weights)
        else:
            invoke(self, "set_weights", weights)

    def summary(self, print_fn: Callable[[str], object] = print, **options: object) -> None:
        print_fn(invoke(self, "summary", **options))


def _exported(*_: object, **__: object) -> Callable[[Any], Any]:
    return lambda thing: thing


def _say(message: object, line_break: bool = True) -> None:
    if "\x1b[" in str(message) and not line_break:
        bars.redraw(str(message))
    else:
        print(message, end="\n" * line_break)


MODULES = {
    # These take the place of helpers in the source of Keras's own callbacks.
    "keras.api_export.keras_export": _exported,
    "keras.utils.file_utils.File": lambda *given: open(*given),  # noqa: SIM115
    "keras.utils.file_utils.exists": lambda path: is_model(path) or os.path.exists(path),
    # A save makes the folders of its path, among the plugin's models.
    "keras.utils.file_utils.makedirs": lambda path: None,
    "keras.utils.file_utils.path_to_string": os.fspath,
    "keras.utils.io_utils.is_interactive_logging_enabled": lambda: True,
    "keras.utils.io_utils.print_msg": _say,
}
