"""TensorFlow's eager tensors and variables, its reading operations, its data sets and summaries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..rules import Kind, Table, call, classes, read
from . import operations as rule
from . import tf_data
from .operations import TENSOR_ROWS, operations, stored_bytes, to_numpy
from .tensorboard import SUMMARY_NAMES, SUMMARY_WRITER
from .variables import ASSIGNING

if TYPE_CHECKING:
    from ..session import Session

_ELEMENTWISE = """abs add argmax argmin cos cumsum divide equal exp floor greater greater_equal less
less_equal logical_and logical_not logical_or maximum minimum multiply negative not_equal pow
reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum round sigmoid sign
sin sqrt square subtract tanh"""
_ONLY_AT_THE_TOP = """argsort cast clip_by_value convert_to_tensor expand_dims identity norm
ones_like rank reshape shape size sort squeeze stop_gradient transpose zeros_like"""
_ONLY_IN_MATH = """ceil count_nonzero is_finite is_inf is_nan l2_normalize log log1p reduce_std
reduce_variance softmax top_k"""
_DTYPES = "bool float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 newaxis __version__"


def _constant(operands: list[Any], options: Any) -> float:
    """`constant` fills a shape, if it is given one."""
    shape = options.get("shape", operands[-1] if len(operands) > 1 else ())
    return max(rule.elementwise(operands, options), rule.filling([shape], {}))


def _draw(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    """An operation that draws takes a seed from the process's one sequence, as later stages of
    tf.data do. So a plugin draws from a generator of its own."""
    import tensorflow

    generator = tensorflow.random.Generator.from_non_deterministic_state()
    if (seed := options.pop("seed", None)) is not None:
        generator.reset_from_seed(seed)
    draw = getattr(generator, function.__name__.removeprefix("random_"))
    return rule.compute(session, draw, [], arguments, options, rule.filling)


def _save(session: Session, tensor: Any) -> object:
    return to_numpy(session, tensor), tensor.dtype.name


def _load(_: Session, saved: Any) -> object:
    import tensorflow

    values, dtype = saved
    return tensorflow.cast(values, dtype)


_TENSOR: dict[str, Any] = {"is_passable": True, "is_handed": True}
TABLE = Table(
    names=[
        read("tensorflow", _DTYPES),
        classes("tensorflow", "Tensor Variable"),
        classes("tensorflow.data", "Dataset"),
        call("tensorflow", "is_tensor"),
        *SUMMARY_NAMES,
        operations("tensorflow", "constant", _constant, unless=rule.are_plain_numbers),
        operations("tensorflow", f"{_ELEMENTWISE} {_ONLY_AT_THE_TOP}", rule.elementwise),
        operations("tensorflow.math", f"{_ELEMENTWISE} {_ONLY_IN_MATH}", rule.elementwise),
        operations("tensorflow.nn", "l2_normalize relu sigmoid softmax", rule.elementwise),
        operations("tensorflow", "where", rule.selecting),
        operations("tensorflow", "add_n concat stack", rule.joining),
        operations("tensorflow.linalg", "global_norm norm", rule.joining),
        operations("tensorflow", "matmul", rule.product),
        operations("tensorflow", "gather", rule.indexing, positional=2),
        operations("tensorflow", "fill ones zeros", rule.filling),
        operations("tensorflow", "eye", rule.square),
        operations("tensorflow", "range", rule.counting),
        operations("tensorflow", "linspace", rule.spacing, "num"),
        operations("tensorflow", "one_hot tile", rule.repeating, "depth"),
        call(
            "tensorflow.random",
            "normal uniform",
            "compute",
            keywords="shape mean stddev minval maxval dtype seed",
            through=_draw,
        ),
    ],
    kinds=[
        Kind("EagerTensor", TENSOR_ROWS, size=stored_bytes, save=_save, load=_load, **_TENSOR),
        Kind(
            "Variable",
            [*TENSOR_ROWS, *ASSIGNING, read("", "name trainable", is_open=True)],
            **_TENSOR,
        ),
        Kind(
            "TensorShape",
            [
                call("", "__eq__ __getitem__ __len__ __repr__ __str__ as_list", is_open=True),
                call("", "__iter__", run=lambda _, shape: list(shape), is_open=True),
                read("", "rank", is_open=True),
            ],
            is_passable=True,
        ),
        Kind(
            "DType",
            [call("", "__eq__ __repr__ __str__"), read("", "name is_floating is_integer")],
            is_passable=True,
            is_lasting=True,
        ),
        *tf_data.KINDS,
        SUMMARY_WRITER,
    ],
)
