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
        hyperparameters: The settings that are recorded, and that plugins can read.
        trained: The live objects that training changes, by name: "model", "optimizer" and others.
        details: All else that shapes the model, by name, such as the "training data". callbox
            describes each live object whole, and refuses a launch in which one has changed.
        origin: What training starts from, such as a seed. It names the fit, and a finished run is
            refused if it has changed.
        extent: What may change while a run goes on, such as the number of epochs or the callbacks.
            It counts only for the name of a `{fit}` folder.
        rate_is_scheduled: Whether a schedule owns the learning rate, so that a change is refused.
        first_epoch: How many epochs the model has behind it, by the framework's count. With this,
            a second fit with other settings can go on from the first, in the same folder.
        boosting: Whether epochs are boosting rounds.
        declares_directions: Whether the adapter may yet say which way a metric improves.
    """

    framework: str | None
    structure: str | None
    hyperparameters: Mapping[str, object]
    trained: Mapping[str, object]
    details: Mapping[str, object]
    origin: object
    extent: object
    rate_is_scheduled: bool
    first_epoch: int | None
    boosting: bool
    declares_directions: bool

    def __init__(
        self,
        *,
        framework: str | None = None,
        structure: str | None = None,
        hyperparameters: Mapping[str, object] | None = None,
        trained: Mapping[str, object] | None = None,
        details: Mapping[str, object] | None = None,
        origin: object = None,
        extent: object = None,
        rate_is_scheduled: bool = False,
        first_epoch: int | None = None,
        boosting: bool = False,
        declares_directions: bool = False,
    ) -> None:
        vars(self).update(
            framework=framework,
            structure=structure,
            hyperparameters=MappingProxyType(dict(hyperparameters or {})),
            details=MappingProxyType(dict(details or {})),
            trained=MappingProxyType(dict(trained or {})),
            origin=origin,
            extent=extent,
            rate_is_scheduled=rate_is_scheduled,
            first_epoch=first_epoch,
            boosting=boosting,
            declares_directions=declares_directions,
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Fit cannot be changed, so `{name}` cannot be set")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Fit cannot be changed, so `{name}` cannot be deleted")

    def __repr__(self) -> str:
        return f"Fit({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
