"""What the adapters' facts share. A fact is a plain value that any plugin may ask for by name.

Values of the user's own may be secrets under any name. Their facts' names start with
`hyperparameters.`, for which the host asks for that grant.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping
from typing import Any

from ._secrets import without_secrets


class WithheldError(Exception):
    """The value is not plain data, or may be a secret."""


def plain_fact(name: str, value: Any) -> Any:
    """A setting of the framework's as plain data. A mapping loses its entries that are not."""
    if isinstance(value, enum.Enum):
        return plain_fact(name, value.value)
    if isinstance(value, str):
        if (text := without_secrets(name, value)) is None:
            raise WithheldError(name)
        return text
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise WithheldError(name)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [plain_fact(name, each) for each in value]
    if isinstance(value, Mapping):
        return plain_entries(value, name)
    if getattr(value, "shape", None) == ():
        return value.item()
    raise WithheldError(name)


def plain_entries(values: Mapping[Any, Any], path: str = "") -> dict[str, Any]:
    entries = {}
    for name, value in values.items():
        try:
            entries[str(name)] = plain_fact(f"{path}.{name}", value)
        except WithheldError:
            continue
    return entries


def attribute_fact(owner: object, name: str, offered: str) -> Any:
    """An attribute, if it is one of the names in `offered`. Any other might run the user's code."""
    return plain_fact(name, getattr(owner, name, None)) if name in offered.split() else None


def module_fact(name: str, module: Any, optimizers: list[Any]) -> Any:
    """What is known of any torch module and its optimizers."""
    if name == "device":
        return next((str(weight.device) for weight in module.parameters()), "cpu")
    if name == "parameter_names":
        return [name for name, _ in module.named_parameters()]
    if name == "hyperparameters.param_groups":
        return [[plain_entries(group) for group in each.param_groups] for each in optimizers]
    return None
