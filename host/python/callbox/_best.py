"""The evaluation that a plugin has reported as the best."""

from typing import NamedTuple


class Best(NamedTuple):
    """The best evaluation. If several plugins report one, the first in the config wins."""

    metric: str
    """The name of the metric that it was judged by."""
    value: float
    """That metric's value."""
    higher_is_better: bool
    """Which way the metric improves."""
    epoch: int
    """The index of its epoch or boosting round."""
    step: int
    """The number of iterations that had finished."""
