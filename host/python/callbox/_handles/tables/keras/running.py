"""Running a Keras layer or model for a plugin, within its limits and without disturbing training.

A traced function assigns to variables where Python cannot see it. So the variables are copied
beforehand and put back. The copy takes the room that gradients have during a step.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ... import draws
from ...attributes import is_plain
from ...catalog import rules_of
from ...rules import Refused
from .. import tf_data
from ..operations import charge_arrays, shape_of, size_of

if TYPE_CHECKING:
    from ...session import Session

_ELEMENT_BYTES = 4


def loose_variables(layer: Any) -> Iterator[tuple[str, Any]]:
    """The `tf.Variable`s among a layer's attributes, which Keras does not track."""
    tensorflow = sys.modules.get("tensorflow")
    for name, value in vars(layer).items() if tensorflow else ():
        if isinstance(value, tensorflow.Variable):  # type: ignore[union-attr]
            yield name, value


def run(session: Session, function: Any, layer: Any, arguments: Any, options: Any) -> Any:
    """For a call that takes all of its input at once."""
    import keras

    inputs = keras.tree.flatten([arguments, options])
    if any(isinstance(each, keras.KerasTensor) for each in inputs):
        raise Refused("building on the model is not offered in the sandbox")
    _check_memory(session, layer, max((_rows(each) for each in inputs), default=1))
    with _running(session, layer):
        return charge_arrays(session, function(*arguments, **options))


def loop(session: Session, function: Any, model: Any, arguments: Any, options: Any) -> Any:
    """For `predict` and `evaluate`, which check the limits at each batch."""
    import keras

    class Meter(keras.callbacks.Callback):
        gathered = 0

        def on_test_batch_begin(self, batch: int, logs: object = None) -> None:
            session.budget.check_time()

        on_predict_batch_begin = on_test_batch_begin

        def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
            self.gathered += sum(map(size_of, keras.tree.flatten(logs))) * _ELEMENT_BYTES
            session.budget.check_answer(self.gathered)

    names = ["x", *["y"] * (function.__name__ == "evaluate"), "batch_size", "verbose"]
    options = dict(zip([*names, "sample_weight", "steps"], arguments, strict=False)) | options
    rows = max(map(_rows, keras.tree.flatten(options.get("x"))), default=1)
    _check_memory(session, model, min(rows, options.get("batch_size") or 32))
    with _running(session, model):
        options["x"] = _apart(session, options.get("x"))
        return function(**options, callbacks=[Meter()])


def _rows(value: Any) -> int:
    return (shape_of(value) or (1,))[0] if hasattr(value, "shape") else 1


def _check_memory(session: Session, layer: Any, rows: int) -> None:
    """Goes by the widest output that the layers were built with."""
    import keras

    from ....keras import _private

    for part in _private.layers_of(layer):
        # A layer that was never called on symbolic tensors has no `output`.
        with contextlib.suppress(AttributeError, ValueError):
            for output in keras.tree.flatten(part.output):
                width = math.prod(side or 1 for side in output.shape[1:])
                session.budget.check_memory(rows * width * _ELEMENT_BYTES)


def _apart(session: Session, data: Any) -> Any:
    """Training may read the same data, and a pass over it would change the next one's order."""
    import keras

    if hasattr(data, "element_spec"):
        return tf_data.apart(session, data)
    if session.may_change_training():
        return data
    if "torch.DataLoader" in rules_of(data).kinds:
        from ..torch.data import apart

        return apart(data)
    if not isinstance(data, keras.utils.PyDataset):
        return data

    class Batches(keras.utils.PyDataset):
        """It lacks the `on_epoch_end` in which the real one shuffles."""

        num_batches = property(lambda _: data.num_batches)

        def __getitem__(self, index: int) -> object:
            return data[index]

    return Batches()


@contextlib.contextmanager
def _running(session: Session, layer: Any) -> Iterator[None]:
    import keras

    from ....keras import _private

    session.budget.allow_model_time()
    is_torch = keras.backend.backend() == "torch"
    with contextlib.ExitStack() as contexts:
        if not session.may_change_training():
            if not layer.built:
                raise Refused("running the model would build it, which needs the `weights` grant")
            _keep_random_state(session)
            _keep_variables(session, layer)
            # On torch, `predict` leaves every module in `eval` mode, also one that is no layer.
            parts = layer.modules() if is_torch else _private.layers_of(layer)
            attributes = [vars(part) for part in parts]
            contexts.enter_context(session.assignments.noting(attributes, _is_state))
        if is_torch:
            # A graph would lead back to the model's gradients.
            contexts.enter_context(sys.modules["torch"].no_grad())
        try:
            yield
        except BaseException:
            _private.end_jax_loop(layer)
            raise
        _note_draws(session)


def _is_state(name: str, value: object) -> bool:
    """Keras's own caches, such as its traced functions, start as None or have private names."""
    return not name.startswith("_") and name != "built" and value is not None and is_plain(value)


def _keep_random_state(session: Session) -> None:
    """A layer may draw from the libraries' global generators, as a VAE's sampling often does."""
    from ....keras import _private

    session.keep_random_state()
    if "keras random" not in session.scratch:
        session.scratch["keras random"] = True
        if generator := _private.global_generator():
            _keep_seed(session, generator.state, "keras")
        else:
            session.at_hook_end(_retire_global_generator, session)
        if "tensorflow" in sys.modules:
            session.at_hook_end(_private.divert_operation_seeds())


def _retire_global_generator(session: Session) -> None:
    """Training seeds its own when it first needs one. A traced function may still use this one."""
    from ....keras import _private

    if generator := _private.global_generator():
        session.memory.setdefault("keras generators", []).append(generator)
        _private.forget_global_generator()


def _keep_variables(session: Session, layer: Any) -> None:
    from ....keras import _private

    offer, known = session.offer, {id(each) for each in layer.metrics_variables}
    session.at_hook_end(_clear_new_metrics, layer, known)
    if not offer.kept_variables:
        session.at_hook_end(offer.put_back_variables)
    loose = (each for part in _private.layers_of(layer) for _, each in loose_variables(part))
    for variable in [*layer.variables, *layer.metrics_variables, *loose]:
        if "seed_generator" in getattr(variable, "path", ""):
            _keep_seed(session, variable, session.place_of(variable))
        elif id(variable) not in offer.kept_variables:
            offer.kept_variables[id(variable)] = variable, _copy(variable)


def _keep_seed(session: Session, seed: Any, place: str | None) -> None:
    """Until the hook ends, it goes on from the plugin's last draw. `place` is its lasting name."""
    if id(seed) not in (seeds := session.scratch.setdefault("seeds", {})):
        session.at_hook_end(seed.assign, _copy(seed))
        if place in (own := draws.own_states(session)):
            seed.assign(own[place])
        seeds[id(seed)] = seed, place, _state_of(seed)


def _note_draws(session: Session) -> None:
    """Only after a run that succeeds, since one that fails on JAX leaves the variables empty."""
    for seed, place, start in session.scratch.get("seeds", {}).values():
        if place and (state := _state_of(seed)) != start:
            draws.own_states(session)[place] = state


def _state_of(seed: Any) -> object:
    import keras

    return keras.ops.convert_to_numpy(seed).tolist()


def _copy(variable: Any) -> object:
    import keras

    is_loose = not isinstance(variable, keras.Variable)
    return variable.read_value() if is_loose else keras.ops.copy(variable.value)


def _clear_new_metrics(layer: Any, known: set[int]) -> None:
    """The first evaluation makes the compiled metrics, which training then adds to."""
    import keras

    for variable in layer.metrics_variables:
        if id(variable) not in known:
            variable.assign(keras.ops.zeros(variable.shape, variable.dtype))
