"""What a callback for Lightning or Transformers has of torch's objects under another framework."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from .._handles import is_a, libraries
from .._host import call
from .._model import Weight
from ._offered import DATA_OR_WEIGHTS, Offered, either, fact, host, needs, now, request
from ._scalars import Scalar

AS_A_PLUGIN = "in a `callbox_plugin.Plugin`, use "


class Parameter(Offered):
    _name = "parameter"
    _is_lent = True
    _instead: ClassVar[Mapping[str, str]] = {"grad": AS_A_PLUGIN + "`self.model.gradient_norms()`"}
    _otherwise = AS_A_PLUGIN + "`self.model.get_weights()` and `set_weights` with NumPy"

    def __init__(self, weight: Any) -> None:
        vars(self)["_weight"] = Weight(*weight)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (tuple(self._weight),)

    @property
    def shape(self) -> tuple[int, ...]:
        return _Size(self._weight.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> str:
        return Device(self._weight.device)

    @property
    def requires_grad(self) -> bool:
        return bool(self._weight.trainable)

    @requires_grad.setter
    @needs("weights")
    def requires_grad(self, is_trainable: bool) -> None:
        self.requires_grad_(is_trainable)

    @request("weights")
    def requires_grad_(self, requires_grad: bool = True) -> None:
        call("weights.set-trainable", [self._weight.name], bool(requires_grad))
        vars(self)["_weight"] = self._weight._replace(trainable=requires_grad)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    nelement = numel


class _Size(tuple[int, ...]):
    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _Size, (tuple(self),)


class Device(str):
    @property
    def type(self) -> str:
        return self.partition(":")[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


class Network(Offered):
    """A `torch.nn.Module`."""

    _name = "model"
    _root = "model"
    _grants: ClassVar[Mapping[str, str]] = {"__call__": "predict", "generate": "predict"}
    _instead: ClassVar[Mapping[str, str]] = {
        "__call__ forward generate eval train": AS_A_PLUGIN + "`self.model.predict(x)`",
        "state_dict load_state_dict": AS_A_PLUGIN + "`self.model.get_weights()` and `set_weights`",
        "freeze unfreeze": "set `requires_grad` on what `named_parameters()` gives",
    }
    _absent = ("module",)

    @property
    def device(self) -> str:
        return Device(fact("device") or "cpu")

    @needs(DATA_OR_WEIGHTS)
    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        if "parameters" not in now.known:
            weights = {weight.name: Parameter(weight) for weight in host.model.weights}
            # A module's weights take in its buffers too, and a tied weight twice.
            names = fact("parameter_names") or weights
            now.known["parameters"] = {name: weights[name] for name in names}
        yield from now.known["parameters"].items()

    @needs(DATA_OR_WEIGHTS)
    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())


class Optimizer(Offered):
    _name = "optimizer"
    _is_lent = True
    _otherwise = AS_A_PLUGIN + '`self.hyperparameters["learning_rate"]`'

    def __init__(self, index: int = 0) -> None:
        vars(self)["_index"] = index

    @property
    @needs("hyperparameters")
    def param_groups(self) -> list["ParameterGroup"]:
        return [ParameterGroup({"lr": host.hyperparameters["learning_rate"]})]


class ParameterGroup(Offered):
    """An optimizer's settings for some weights, which can only be read."""

    _name = "param_group"
    _is_lent = True
    _otherwise = Optimizer._otherwise

    def __init__(self, settings: dict[str, Any]) -> None:
        vars(self)["_settings"] = settings

    def __getitem__(self, name: str) -> Any:
        if name == "params":
            raise self._refusal(name)
        return self._settings[name]

    def __contains__(self, name: str) -> bool:
        return name in self._settings

    def get(self, name: str, default: object = None) -> Any:
        return self[name] if name == "params" else self._settings.get(name, default)


def is_tensor(value: object) -> bool:
    return isinstance(value, Scalar) or is_a(value, "torch.Tensor")


def _also_for_scalars(name: str) -> Any:
    def test(value: Any) -> Any:
        is_real = not isinstance(value, Scalar) and is_tensor(value)
        return (libraries.describe(f"torch.{name}")[1] if is_real else getattr(math, name))(value)

    return test


MODULES = {
    "torch.Tensor": either(Scalar, "torch.Tensor"),
    "torch.inf": math.inf,
    "torch.is_tensor": is_tensor,
    **{f"torch.{name}": _also_for_scalars(name) for name in ("isfinite", "isinf", "isnan")},
}
