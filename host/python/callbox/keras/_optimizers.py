"""A model's optimizers. It may hold several, and one may wrap others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import keras

from .._log import warn_inexact
from ._private import given_rate, layers_of, learned_weights


def find(model: Any) -> list[Any]:
    """The compiled one, and those that the model or its parts keep for a `train_step`."""
    found = [model.optimizer] if model.optimizer else []
    for layer in layers_of(model):
        for _, value in sorted(vars(layer).items()):
            members = value.values() if isinstance(value, dict) else value
            for each in members if isinstance(value, dict | list | tuple) else [value]:
                if isinstance(each, keras.Optimizer) and each not in found:
                    found.append(each)
    return found


def variables_of_each(model: Any) -> list[list[int | None]]:
    """Which of the model's weights each one trains. Keras finds that out in the first step."""
    places = {id(weight): index for index, weight in enumerate(model.weights)}
    # In older releases, the optimizer that scales the loss leaves this list to the one inside it.
    trained = (learned_weights(getattr(each, "inner_optimizer", each)) for each in find(model))
    return [[places.get(id(variable)) for variable in variables] for variables in trained]


def build(model: Any, variables: list[list[Any]] | None) -> None:
    """Keras loads nothing into an optimizer that has not been built."""
    weights = model.weights
    for number, optimizer in enumerate(find(model)):
        if optimizer.built:
            continue
        if variables is None and optimizer is model.optimizer:
            optimizer.build(model.trainable_variables)
        elif variables is None or number >= len(variables) or None in variables[number]:
            warn_inexact(f"the checkpoint does not say what the optimizer {optimizer.name} trains")
        elif indices := variables[number]:
            optimizer.build([weights[index] for index in indices])


def get(model: Any, name: str) -> object:
    value = next((getattr(each, name, None) for each in _in_use(model)), None)
    return float(keras.ops.convert_to_numpy(value)) if hasattr(value, "shape") else value


def set_rate(model: Any, rate: float) -> None:
    """Several optimizers keep their ratios."""
    optimizers = _in_use(model)
    rates = [float(keras.ops.convert_to_numpy(each.learning_rate)) for each in optimizers]
    for optimizer, old in zip(optimizers, rates, strict=True):
        optimizer.learning_rate = rate if rates[0] in (0, old) else old * (rate / rates[0])


def stepping(model: Any) -> list[Any]:
    """The optimizers that apply gradients themselves, and do not pass them to one inside."""
    return list(_innermost(find(model)))


def settings(model: Any) -> dict[str, Any]:
    """Those of the compiled optimizer."""
    try:
        return dict(model.optimizer.get_config()) if model.optimizer else {}
    except NotImplementedError:
        return {}  # A schedule of the script's own need not have a config.


def rates(model: Any) -> list[float | None]:
    """Each optimizer's learning rate, or None where a schedule gives it."""
    given = map(given_rate, _innermost(find(model)))
    return [None if callable(rate) else float(rate) for rate in given]


def set_rates(model: Any, rates: list[float | None]) -> None:
    for optimizer, rate in zip(_innermost(find(model)), rates, strict=False):
        if rate is not None:
            optimizer.learning_rate = rate


def _in_use(model: Any) -> list[Any]:
    """Without the one that `compile()` makes for a model that has its own."""
    optimizers = find(model)
    own = [each for each in optimizers if each is not model.optimizer]
    is_idle = own and model.optimizer and not _has_stepped(model.optimizer)
    return list(_innermost(own if is_idle else optimizers))


def _has_stepped(optimizer: Any) -> bool:
    return bool(optimizer.built and keras.ops.convert_to_numpy(optimizer.iterations))


def _innermost(optimizers: list[Any]) -> Iterator[Any]:
    for optimizer in optimizers:
        if hasattr(optimizer, "inner_optimizer"):
            yield from _innermost([optimizer.inner_optimizer])
        else:
            yield from getattr(optimizer, "optimizers", [optimizer])
