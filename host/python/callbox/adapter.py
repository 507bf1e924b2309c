"""What it takes to adapt a framework. The manual's page "Adapters" shows how they fit together."""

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
