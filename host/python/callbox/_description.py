"""What a trainer says about its fit, before the run opens."""

from __future__ import annotations

from types import MappingProxyType

# Importing `typing` or `dataclasses` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn


class Fit:
    """What tells one fit from another. It cannot be changed once it is made.

    Args:
        framework: The name that plugins see, such as "keras".
        structure: The shape of the model. Resuming another is an error.
        hyperparameters: Plain values that plugins can read. A resume warns of any that changed.
        details: Other things that make another fit, such as a digest of the data. A finished run
            is refused if one has changed.
        length: How long training is to go on. It counts only for the name of a `{fit}` folder.
        boosting: Whether epochs are boosting rounds.
        declares_directions: Whether the adapter may yet say which way a metric improves.
    """

    framework: str | None
    structure: str | None
    hyperparameters: Mapping[str, object]
    details: Mapping[str, str]
    length: object
    boosting: bool
    declares_directions: bool

    def __init__(
        self,
        *,
        framework: str | None = None,
        structure: str | None = None,
        hyperparameters: Mapping[str, object] | None = None,
        details: Mapping[str, str] | None = None,
        length: object = None,
        boosting: bool = False,
        declares_directions: bool = False,
    ) -> None:
        vars(self).update(
            framework=framework,
            structure=structure,
            hyperparameters=MappingProxyType(dict(hyperparameters or {})),
            details=MappingProxyType(dict(details or {})),
            length=length,
            boosting=boosting,
            declares_directions=declares_directions,
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Fit cannot be changed, so `{name}` cannot be set")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Fit cannot be changed, so `{name}` cannot be deleted")

    def __repr__(self) -> str:
        return f"Fit({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
