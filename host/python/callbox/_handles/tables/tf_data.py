"""TensorFlow's data sets. Reading one leaves training's order of batches as it is."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..rules import InRole, Kind, Refused, call
from .operations import charge_arrays

if TYPE_CHECKING:
    from ..session import Session

_WRITING = re.compile("Assign.*Variable|ResourceScatter|Rng.*Skip")
# The inputs of the stages that count their passes: two seeds, and the generator that counts.
_SEEDED = {"ShuffleDatasetV3": slice(2, 5), "RandomDatasetV2": slice(0, 3)}


def apart(session: Session, data: Any) -> Any:
    """The same pipeline, in which each shuffle has a generator of its own.

    A shuffle takes its next seed whenever any pass starts, and that cannot be undone.
    """
    from ...keras import _private

    if session.may_change_training():
        return data
    # A generator or a `py_function` in the pipeline may draw.
    session.keep_random_state()
    if any(map(_WRITING.match, _private.pipeline_operations(data))):
        raise Refused(
            "reading this data set changes its variables, such as the seed of an augmentation "
            "layer, which needs the `weights` grant"
        )
    return _with_own_generators(session, data) if _private.reshuffles(data) else data


def _with_own_generators(session: Session, data: Any) -> Any:
    import tensorflow as tf

    from ...keras import _private

    # The graph holds the arrays that the pipeline starts from, and is copied twice on its way.
    session.budget.check_memory(3 * _private.pipeline_bytes(data))
    text = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(data), external_state_policy=1
    )
    graph = tf.compat.v1.GraphDef.FromString(text.numpy())
    for node in [each for each in graph.node if each.op in _SEEDED]:
        if node.attr["reshuffle_each_iteration"].b or node.op != "ShuffleDatasetV3":
            node.input[_SEEDED[node.op]] = _add_generator(graph, node.name)
    copy = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return tf.data.experimental.from_variant(copy, data.element_spec).with_options(data.options())


def _add_generator(graph: Any, stage: str) -> list[str]:
    import tensorflow as tf

    names = [f"{stage}/own_{each}" for each in ("seed", "seed2", "generator")]
    for name in names[:2]:
        seed = graph.node.add(name=name, op="Const")
        seed.attr["dtype"].type = tf.int64.as_datatype_enum
        seed.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(random.getrandbits(62), tf.int64))
    graph.node.add(name=names[2], op="DummySeedGenerator")
    return names


def _tensors(session: Session, data: Any) -> InRole:
    session.budget.allow_model_time()
    return InRole(iter(apart(session, data)), "tensorflow.Batches")


def _arrays(session: Session, data: Any) -> InRole:
    session.budget.allow_model_time()
    return InRole(apart(session, data).as_numpy_iterator(), "tensorflow.Batches")


def _next(session: Session, batches: Iterator[object]) -> object:
    session.budget.allow_model_time()
    session.keep_random_state()
    return charge_arrays(session, next(batches))


def _skip(session: Session, data: Any, count: int) -> object:
    """Nothing can interrupt the skipping, and a data set may be endless."""
    session.budget.allow_model_time()
    if count < 0:
        raise Refused("skipping all of a data set is not offered in the sandbox")
    session.budget.check_time(count * 1e-6)
    return data.skip(count)


KINDS = [
    Kind(
        "DatasetV2",
        [
            call("", "__len__", is_open=True),
            call("", "cardinality unbatch", positional=0, is_open=True),
            call("", "take", keywords="count", positional=1, is_open=True),
            call("", "skip", keywords="count", run=_skip, is_open=True),
            call("", "__iter__", "samples", run=_tensors),
            call("", "as_numpy_iterator", "samples", run=_arrays),
        ],
        is_handed=True,
        guard="samples",
    ),
    Kind("Batches", [call("", "__next__ next", "samples", run=_next), call("", "__iter__")]),
]
