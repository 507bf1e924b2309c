"""All that the adapter uses of Keras that Keras does not document."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
from keras.src.backend.common import global_state
from keras.src.saving import saving_lib
from keras.src.trainers import data_adapters

from .._frames import caller_variables
from .._framework import Framework

if TYPE_CHECKING:
    from .._attempt import Attempt

KERAS = Framework("keras", "3.8", "3.16")

Owner = tuple[str, Any, Any]
"""A path in a weights file, the metadata for it, and the layer or optimizer that saves there."""

# What `fit` calls on its list of callbacks, and on the model outside the steps.
_HOOKS = "on_epoch_begin on_train_batch_begin on_train_batch_end on_epoch_end on_train_end"
_BETWEEN_STEPS = "reset_metrics _get_metrics_result_or_logs evaluate"
# What a stage of tf.data keeps beside its arguments. Its seeds count the operations made before it.
_NOT_ARGUMENTS = """
    graph_attr name num_parallel_calls num_parallel_reads options_attr seed seed2 structure
    variant_tensor_attr
"""


def check(model: Any) -> None:
    KERAS.require(model, "_initial_epoch", "_flatten_layers", "_trainable_variables")
    KERAS.require(saving_lib, "_save_state", "H5IOStore")


def fit_variables() -> dict[str, Any]:
    """Those of the `fit` that is going on, which tells its callbacks nothing of its data."""
    return caller_variables("keras", "fit") or {}


def calling_list() -> Any:
    """The `CallbackList` that is calling `on_train_begin`, or None if a script calls it itself."""
    listed = (caller_variables("keras", "on_train_begin") or {}).get("self")
    return listed if isinstance(listed, keras.callbacks.CallbackList) else None


def start_from_epoch(model: Any, epoch: int | None) -> None:
    """Overrides `fit`'s `initial_epoch`. Unless None clears it, the next `fit` skips epochs too."""
    model._initial_epoch = epoch


def close_if_fit_raises(attempt: Attempt, model: Any, fit: dict[str, Any]) -> None:
    """Guards what `fit` has yet to call, since Keras tells no callback of an exception."""
    callbacks, epochs = fit.get("callbacks"), fit.get("epoch_iterator")
    if not isinstance(callbacks, keras.callbacks.CallbackList) or epochs is None:
        return
    for name in _HOOKS.split():
        attempt.patch(callbacks, name, attempt.guard)
    for name in _BETWEEN_STEPS.split():
        attempt.patch(model, name, attempt.guard)
    if keras.backend.backend() == "torch":
        _guard_iteration(attempt, model, epochs)
        return

    # On the other backends, each epoch's steps run inside this context.
    @contextlib.contextmanager
    def steps(catch_stop_iteration: Callable[[], Any]) -> Iterator[None]:
        with attempt.guarded(), catch_stop_iteration():
            yield

    attempt.patch(epochs, "catch_stop_iteration", steps)


def _guard_iteration(attempt: Attempt, model: Any, epochs: Any) -> None:
    """Python closes the iterator of a loop that is left early, and Keras leaves only to stop."""
    kind: Any = type(epochs)

    def iterate(self: Any) -> Iterator[Any]:
        try:
            steps = kind.__iter__(self)
            while (step := next(steps, None)) is not None:
                yield step
        except BaseException as error:
            if not (isinstance(error, GeneratorExit) and model.stop_training):
                # The loop's own exception is not thrown into its iterator.
                is_closed = isinstance(error, GeneratorExit)
                attempt.fail(Exception("a training step raised") if is_closed else error)
            raise

    # The object belongs to this `fit` alone, so nothing needs to undo this.
    epochs.__class__ = type(kind.__name__, (kind,), {"__iter__": iterate})


def refuse_bad_validation_data(fit: dict[str, Any]) -> None:
    """Raises Keras's own error now. `fit` would after the first epoch, where no guard sees it."""
    inputs = fit.get("val_x")
    if inputs is not None and not isinstance(inputs, Iterator):
        data_adapters.get_data_adapter(inputs, fit.get("val_y"), fit.get("val_sample_weight"))


def numpy_batches(inputs: Any, labels: Any, batch_size: int | None) -> Iterator[Any]:
    """Any data that `fit` takes, as batches of arrays."""
    adapter = data_adapters.get_data_adapter(inputs, labels, batch_size=batch_size)
    yield from adapter.get_numpy_iterator()


class EpochIterator:
    """Keras's own loop over a `fit`'s training data."""

    def __init__(self, epochs: Any) -> None:
        self._epochs, self._adapter = epochs, epochs.data_adapter
        self.torch_loader = getattr(self._adapter, "_dataloader", None)
        self.steps_per_epoch: int | None = epochs.steps_per_epoch
        self.steps_per_execution: int = epochs.steps_per_execution

    @property
    def shuffles(self) -> int | None:
        """The count that seeds each epoch's shuffle of arrays, in the releases that have one."""
        return getattr(self._adapter, "_epoch", None)

    def restore_shuffles(self, count: int | None) -> None:
        if count is not None and hasattr(self._adapter, "_epoch"):
            self._adapter._epoch = count

    def shuffles_by_count(self) -> bool:
        return type(self._adapter).__name__ == "ArrayDataAdapter" and self.shuffles is not None

    def states_its_length(self) -> bool:
        """Whether the data itself says how many batches it has."""
        return self._adapter.num_batches is not None

    def knows_its_length(self) -> bool:
        """Whether the length is stated, given to `fit`, or found by reading to the end."""
        return bool(self._epochs.num_batches)

    @contextlib.contextmanager
    def epoch(self) -> Iterator[Iterator[Iterator[Any]]]:
        """For each execution of one epoch, the iterator of batches. `StopIteration` ends it."""
        KERAS.require(self._epochs, "_enumerate_iterator", "catch_stop_iteration")
        with self._epochs.catch_stop_iteration():
            yield (batches for *_, batches in self._epochs._enumerate_iterator())


def pipeline_operations(data: Any) -> Iterator[str]:
    """The names of the operations in the functions of a tf.data pipeline."""
    if not hasattr(data, "_functions"):
        return
    for function in data._functions():
        graph = function.function.graph.as_graph_def()
        for nodes in (graph.node, *(each.node_def for each in graph.library.function)):
            yield from (node.op for node in nodes)
    for source in data._inputs():
        yield from pipeline_operations(source)


def pipeline_stages(data: Any) -> Iterator[Any]:
    yield data
    for source in data._inputs():
        yield from pipeline_stages(source)


def reshuffles(data: Any) -> bool:
    """Whether each pass over a tf.data pipeline moves on a generator that its passes share."""
    names = "_reshuffle_each_iteration", "_rerandomize"
    return any(vars(each).get(name) for each in pipeline_stages(data) for name in names)


def pipeline_bytes(data: Any) -> int:
    """The size of the tensors that a tf.data pipeline starts from."""
    tensors = (each for stage in pipeline_stages(data) for each in vars(stage).get("_tensors", ()))
    return sum(each.shape.num_elements() * each.dtype.size for each in tensors)


def global_generator() -> Any:
    """The one behind `keras.random` without a seed. None until the first such draw."""
    return global_state.get_global_attribute("global_seed_generator")


def forget_global_generator() -> None:
    global_state.set_global_attribute("global_seed_generator", None)


def divert_operation_seeds() -> Callable[[], None]:
    """Gives TensorFlow's random operations other seeds, until the result is called.

    Putting the sequence back would not do, since an operation that has had a seed counts its draws.
    """
    from tensorflow.python.eager import context

    state = vars(context.context())
    if "_rng" not in state:
        return lambda: None
    own, state["_rng"] = state["_rng"], random.Random(random.getrandbits(64))
    return lambda: state.update(_rng=own)


def end_jax_loop(model: Any) -> None:
    """After an error in `predict` or `evaluate`, which on JAX take the values out of the model."""
    if hasattr(model, "_jax_state_synced"):
        (getattr(model, "state_sync", None) or model.jax_state_sync)()
        model._jax_state, model._jax_state_synced = None, True


def layers_of(model: Any) -> list[Any]:
    """The model itself, and every layer in it at any depth."""
    return list(model._flatten_layers())


def learned_weights(owner: Any) -> list[Any]:
    """Those that a layer made as trainable, frozen or not, or that an optimizer was built for."""
    return list(owner._trainable_variables)


def unlearned_weights(layer: Any) -> list[Any]:
    """Those that a layer updates by itself, such as moving averages."""
    return list(layer._non_trainable_variables)


def rate_variable(optimizer: Any) -> Any:
    """None if the optimizer was given a schedule."""
    rate = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    return rate if isinstance(rate, keras.Variable) else None


def set_trainable(weight: Any, is_trainable: bool) -> None:
    weight.trainable = is_trainable
    if keras.backend.backend() == "tensorflow":
        # A gradient tape watches only what TensorFlow itself takes to be trainable.
        weight.value._trainable = is_trainable


def is_higher_better(metric: Any) -> bool | None:
    direction = getattr(metric, "_direction", None)
    return bool(direction == "up") if direction else None


def input_signature(model: Any) -> Any:
    from keras.src.export.export_utils import get_input_signature

    return get_input_signature(model)


def find_owners(model: Any, skipped: list[Any]) -> list[Owner]:
    """Whose variables `save_weights` would write, and where in the file."""
    survey = _Survey()
    saving_lib._save_state(model, survey, None, "", set(map(id, skipped)))
    return survey.owners


def create_weights_file(path: Path) -> Any:
    return saving_lib.H5IOStore(path, mode="w")


def load_weights(model: Any, path: Path, skipped: list[Any]) -> None:
    saving_lib.load_weights_only(model, str(path), objects_to_skip=skipped)


class _Survey(saving_lib.H5IOStore):
    """Stands in for a weights file, and notes whose variables go where."""

    def __init__(self) -> None:
        self.owners: list[Owner] = []

    def __bool__(self) -> bool:
        return True

    def make(self, path: str, metadata: Any = None) -> dict[str, Any]:
        owner = (caller_variables("keras", "_save_state") or {}).get("saveable")
        if owner is None:
            raise KERAS.lacks("_save_state")
        self.owners.append((path, metadata, owner))
        return {}


def compiled(model: Any) -> dict[str, Any]:
    """The arguments of `compile`."""
    return dict(getattr(getattr(model, "_compile_config", None), "config", {}))


def given_rate(optimizer: Any) -> Any:
    """A number, or the schedule or function that the optimizer was given in its place."""
    rate = optimizer._learning_rate
    return keras.ops.convert_to_numpy(rate) if isinstance(rate, keras.Variable) else rate


def script_seed() -> int | None:
    """What the script gave to `set_random_seed`, or to TensorFlow's or torch's own function."""
    seed: int | None = global_state.get_global_attribute("global_random_seed")
    if seed is None and keras.backend.backend() == "tensorflow":
        from tensorflow.python.eager import context

        seed = context.global_seed()
    return seed


def graph_of(model: Any) -> list[object]:
    """Each call in a functional model: what it calls, its constants, and which calls feed it."""
    nodes = [node for _, each in sorted(model._nodes_by_depth.items()) for node in each]
    places = {id(node): place for place, node in enumerate(nodes)}
    return [
        [
            node.operation,
            node.arguments.args,
            node.arguments.kwargs,
            [places.get(id(parent)) for parent in node.parent_nodes],
        ]
        for node in nodes
    ]


def pipeline_stage(dataset: Any) -> dict[str, Any]:
    """The arguments of one stage of a tf.data pipeline, which keeps them in private attributes."""
    # Names that start with `_self_` are the bookkeeping of TensorFlow's own checkpoints.
    own = {name: value for name, value in vars(dataset).items() if not name.startswith("_self_")}
    arguments = {name.lstrip("_"): value for name, value in own.items()}
    return {name: arguments[name] for name in arguments if name not in _NOT_ARGUMENTS.split()}


def mapped_function(wrapper: Any) -> Any:
    """The Python function that a stage of a tf.data pipeline was given."""
    return wrapper._func
