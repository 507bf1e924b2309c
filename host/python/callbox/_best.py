"""The evaluation that a plugin has reported as the best."""

from typing import NamedTuple


class Best(NamedTuple):
    """If several plugins have reported one, this is that of the first in the config."""

    metric: str
    value: float
    higher_is_better: bool
    epoch: int
    """The index of its epoch or boosting round."""
    step: int
