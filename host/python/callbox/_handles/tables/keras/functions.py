"""`keras.ops`, and Keras's other functions of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ... import draws
from ...rules import call, read
from .. import operations as rule
from ..operations import are_plain_numbers, operations, to_numpy

if TYPE_CHECKING:
    from ...session import Session

_COMPARING = "equal greater greater_equal less less_equal not_equal"
_ELEMENTWISE = """abs absolute add all amax amin any argmax argmin argsort array cast ceil clip
convert_to_tensor copy cos count_nonzero cumsum divide exp expand_dims floor isfinite isinf isnan
log log1p log_softmax logical_and logical_not logical_or logsumexp max maximum mean median min
minimum multiply ndim negative norm ones_like power prod ravel relu reshape round shape sigmoid sign
sin size softmax sort sqrt square squeeze std stop_gradient subtract sum tanh top_k transpose var
zeros_like"""
_LOSSES = """binary_crossentropy categorical_crossentropy mean_absolute_error mean_squared_error
sparse_categorical_crossentropy"""


def _draw(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    """Without a seed, Keras would advance its global generator."""
    if not isinstance(options.get("seed"), int):
        options["seed"] = draws.new_seed(session)
    return rule.compute(session, function, [], arguments, options, rule.filling)


NAMES = [
    read("keras", "__version__"),
    call("keras.backend", "backend epsilon floatx"),
    call("keras.ops", "convert_to_numpy", run=to_numpy),
    call("keras.ops", "is_tensor"),
    # Early stopping and schedules compare and compute with single numbers.
    operations(
        "keras.ops", f"{_COMPARING} {_ELEMENTWISE}", rule.elementwise, unless=are_plain_numbers
    ),
    operations("keras.ops", "where", rule.selecting),
    operations("keras.ops", "concatenate hstack stack vstack", rule.joining),
    operations("keras.ops", "dot matmul", rule.product),
    operations("keras.ops", "take", rule.indexing),
    operations("keras.ops", "full ones zeros", rule.filling),
    operations("keras.ops", "eye", rule.square),
    operations("keras.ops", "arange", rule.counting),
    operations("keras.ops", "linspace", rule.spacing, "num"),
    operations("keras.ops", "one_hot tile", rule.repeating, "num_classes"),
    operations("keras.losses", _LOSSES, rule.elementwise),
    call(
        "keras.random",
        "normal uniform",
        "compute",
        keywords="shape mean stddev minval maxval dtype seed",
        positional=3,
        through=_draw,
    ),
    *(
        operations(owner, "array_to_img", rule.elementwise, "scale")
        for owner in ("keras.utils", "keras.preprocessing.image")
    ),
]
