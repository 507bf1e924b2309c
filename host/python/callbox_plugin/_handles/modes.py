"""torch's `no_grad` and its like, which also decorate functions of the plugin's own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from .._host import call
from .handle import ask, is_a, serves
from .wire import Refusal


@functools.cache
def _real(name: str) -> Any:
    """None if the plugin can have no tensor, so that the trainer need not import torch."""
    try:
        may_compute = ask("library", "torch")[1]
    except Refusal:
        return None
    has_tensors = may_compute or call("run.framework") in ("lightning", "transformers")
    return ask("library", f"torch.{name}")[1] if has_tensors else None


@contextlib.contextmanager
def _within(name: str, *arguments: object) -> Iterator[None]:
    with _real(name)(*arguments) if _real(name) else contextlib.nullcontext():
        yield


def _mode(name: str) -> Callable[..., Any]:
    def mode(argument: Any = None) -> Any:
        if callable(argument):
            return _within(name)(argument)
        return _within(name) if argument is None else _within(name, argument)

    mode.__name__ = mode.__qualname__ = name
    return mode


no_grad, enable_grad, inference_mode = map(_mode, ["no_grad", "enable_grad", "inference_mode"])


def is_tensor(value: object) -> bool:
    return is_a(value, "torch.Tensor")


@serves("torch.Module")
class _Module:
    __slots__ = ()

    def apply(self: Any, function: Callable[[Any], object]) -> Any:
        for child in self.children():
            child.apply(function)
        function(self)
        return self


NAMES = {
    "torch.enable_grad": enable_grad,
    "torch.inference_mode": inference_mode,
    "torch.is_tensor": is_tensor,
    "torch.no_grad": no_grad,
}
