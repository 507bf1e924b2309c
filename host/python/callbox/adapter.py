"""What it takes to adapt a framework. `docs/reference/adapter.md` describes these names."""

from ._adapter import Adapter
from ._attempt import Attempt
from ._best import Best
from ._description import Fit
from ._framework import Framework
from ._log import warn_inexact
from ._protocols import OptionalMethods, Trainer
from ._trainer import Start

__all__ = [
    "Adapter",
    "Attempt",
    "Best",
    "Fit",
    "Framework",
    "OptionalMethods",
    "Start",
    "Trainer",
    "warn_inexact",
]
