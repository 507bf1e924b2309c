"""Keras's layers and models, and what belongs to them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...attributes import is_plain, read_data, set_plain
from ...rules import ANY, DATA_SETS, Guarded, Kind, call, classes, read, write
from ...wire import Copy
from ..operations import TENSOR_ROWS, size_of
from ..variables import ASSIGNING
from .running import loop, loose_variables, run

if TYPE_CHECKING:
    from ...session import Session

_WEIGHTS = """bias beta embeddings gamma kernel moving_mean moving_variance non_trainable_variables
non_trainable_weights trainable_variables trainable_weights variables weights"""


def _read(session: Session, layer: Any, name: str) -> object:
    """An attribute of the user's own, such as a part of the model or a number."""
    is_torch_part = name in vars(layer).get("_modules", ())
    value = vars(layer)["_modules"][name] if is_torch_part else read_data(session, layer, name)
    is_users = type(layer).__module__.partition(".")[0] != "keras"
    if is_users and value is not None and (is_plain(value) or not hasattr(value, "__dict__")):
        session.require("hyperparameters|attributes")
    return _untracked(value)


def _untracked(value: Any) -> object:
    """Keras keeps a layer's lists and dicts as subclasses of its own."""
    return next((kind(value) for kind in (list, dict) if isinstance(value, kind)), value)


def _guarded_weights(_: Session, owner: Any, name: str) -> object:
    return _untracked(getattr(owner, name))


def _get_weights(session: Session, layer: Any) -> object:
    session.budget.check_answer(sum(map(size_of, layer.weights)))
    return layer.get_weights()


def _set_weights(session: Session, layer: Any, weights: Any) -> None:
    if session.begin_change("weights"):
        if session.offer.note_write:
            session.offer.note_write(layer)
        layer.set_weights(weights)


def _summary(_: Session, model: Any, **options: Any) -> str:
    lines: list[str] = []
    model.summary(print_fn=lambda text, **_: lines.append(text), **options)
    return "\n".join(lines)


def _part_of_model(_: Session, inputs: Any, outputs: Any, name: object = None) -> object:
    """A model that shares the layers between two of another's tensors, and has no others."""
    import keras

    return keras.Model(inputs, outputs, name="part")


def _rate(_: Session, optimizer: Any, name: str) -> object:
    return optimizer.learning_rate


def _set_rate(session: Session, optimizer: Any, name: str, rate: Any) -> None:
    # The real setter would also take a function.
    if session.begin_change("hyperparameters"):
        optimizer.learning_rate = float(rate)


def _layer_parts(layer: Any) -> Iterator[tuple[str, object]]:
    from ....keras import _private

    if (optimizer := vars(layer).get("optimizer")) is not None:
        yield "optimizer", optimizer
    # Names are numbered as the process makes layers, so only the order is the same in each attempt.
    for kind, parts in [("layer", _private.layers_of(layer)[1:]), ("variable", layer.variables)]:
        yield from ((f"{kind} {at}", part) for at, part in enumerate(parts))
    yield from ((f"metric {at}", each) for at, each in enumerate(layer.metrics))
    yield from ((f"attribute {name}", each) for name, each in loose_variables(layer))


def _optimizer_parts(optimizer: Any) -> Iterator[tuple[str, object]]:
    from ....keras import _private

    yield "learning_rate", _private.rate_variable(optimizer)
    yield from ((f"variable {at}", each) for at, each in enumerate(optimizer.variables))


def _optimizer_variables(_: Session, optimizer: Any, name: str) -> object:
    return Guarded(list(optimizer.variables), "data")


def _batch(session: Session, data: Any, index: int) -> object:
    """The user's method may augment the batch, from the generators that training draws on."""
    session.budget.allow_model_time()
    session.keep_random_state()
    return data[index]


_FEEDING = "x y batch_size verbose steps sample_weight return_dict"
_LOOP: dict[str, Any] = {"takes": f"{DATA_SETS} torch.DataLoader", "through": loop}
_OWN: dict[str, Any] = {"is_lasting": True, "is_handed": True}
NAMES = [
    classes("keras", "Layer Sequential Variable"),
    classes("keras.layers", ANY),
    classes("keras.optimizers", ANY),
    classes("keras.optimizers.schedules", ANY),
    classes("keras.trainers.compile_utils", "CompileMetrics MetricsList"),
    *(
        call(owner, "Model", "predict", keywords="inputs outputs name", run=_part_of_model)
        for owner in ("keras", "keras.models")
    ),
]
KINDS = [
    Kind(
        "Layer",
        [
            read("", ANY, run=_read, guard="data"),
            read("", "built dtype input input_shape name output output_shape trainable"),
            read("", _WEIGHTS, "data|weights", run=_guarded_weights, guard="data"),
            write("", ANY, "attributes", run=set_plain),
            call("", "count_params __repr__ __str__"),
            call("", "get_config", "hyperparameters"),
            call("", "get_weights", "data", run=_get_weights),
            call("", "set_weights", "weights", keywords="weights", run=_set_weights),
            call("", "__call__", "predict", keywords="inputs training mask", through=run),
        ],
        parts=_layer_parts,
        **_OWN,
    ),
    Kind(
        "Model",
        [
            read("", "inputs outputs layers metrics metrics_names optimizer stop_training"),
            read("", "history"),
            call("", "get_layer", keywords="name index"),
            call(
                "", "summary", keywords="expand_nested show_trainable", positional=0, run=_summary
            ),
            call("", "predict", "predict", keywords=_FEEDING, positional=3, **_LOOP),
            call("", "evaluate", "predict", keywords=_FEEDING, positional=6, **_LOOP),
            call("", "predict_on_batch test_on_batch", "predict", keywords=_FEEDING, through=run),
        ],
    ),
    Kind("KerasTensor", [read("", "dtype name shape")], is_passable=True),
    Kind(
        "Variable",
        [
            *TENSOR_ROWS,
            *ASSIGNING,
            read("", "name path trainable", is_open=True),
            read("", "value"),
        ],
        is_passable=True,
        is_handed=True,
    ),
    Kind(
        "BaseOptimizer",
        [
            read("", ANY, "hyperparameters", run=read_data, guard="data"),
            read("", "iterations name"),
            read("", "variables", "data", run=_optimizer_variables),
            # Keras 3 lacks `lr`, which many callbacks still use.
            read("", "learning_rate lr", "hyperparameters", run=_rate),
            write("", "learning_rate lr", "hyperparameters", run=_set_rate),
            call("", "get_config", "hyperparameters"),
        ],
        parts=_optimizer_parts,
        **_OWN,
    ),
    Kind("Metric", [read("", "name metrics _direction"), call("", "result")], **_OWN),
    Kind(
        "History",
        [read("", "epoch history", run=lambda _, history, name: Copy(getattr(history, name)))],
    ),
    Kind(
        "PyDataset",
        [
            read("", ANY, "samples", run=read_data),
            call("", "__len__", is_open=True),
            call("", "__getitem__", "samples", run=_batch),
        ],
        guard="samples",
        **_OWN,
    ),
]
