"""Gets the gradients' norms out of Keras's compiled step."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras

from . import _optimizers
from ._private import KERAS, learned_weights


class GradientNorms:
    """Has each step note them as its optimizer gets the gradients, which is before it clips."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._patches = contextlib.ExitStack()
        self._norms: dict[int, Any] = {}
        """By the id of the weight."""
        self.watch()

    def watch(self) -> None:
        strategy = getattr(self._model, "distribute_strategy", None)
        if getattr(strategy, "num_replicas_in_sync", 1) > 1:
            return
        for optimizer in _optimizers.stepping(self._model):
            apply = functools.partial(self._apply, optimizer)
            self._patches.enter_context(KERAS.patch(optimizer, "apply", apply))
        self._model.make_train_function(force=True)

    def close(self) -> None:
        self._patches.close()
        self._model.make_train_function(force=True)

    def read(self) -> dict[int, float]:
        if keras.backend.backend() == "jax":
            import jax

            jax.effects_barrier()
        return {key: float(keras.ops.convert_to_numpy(norm)) for key, norm in self._norms.items()}

    def _apply(
        self, optimizer: Any, apply: Callable[..., Any], gradients: Any, weights: Any = None
    ) -> Any:
        listed = weights or learned_weights(optimizer)
        pairs = zip(listed, gradients, strict=False)
        self._note({id(weight): _norm(each) for weight, each in pairs if each is not None})
        return apply(gradients, weights)

    def _note(self, norms: dict[int, Any]) -> None:
        backend = keras.backend.backend()
        if backend == "jax":
            import jax

            jax.debug.callback(self._norms.update, norms)
        elif backend == "tensorflow":
            import tensorflow

            for key, norm in norms.items():
                if key not in self._norms:
                    with tensorflow.init_scope():
                        self._norms[key] = tensorflow.Variable(0.0, trainable=False)
                self._norms[key].assign(norm)
        else:
            self._norms.update(norms)


def _norm(gradient: Any) -> Any:
    # An embedding's gradient is sparse, and may name one row several times.
    values = keras.ops.cast(keras.ops.convert_to_tensor(gradient, sparse=False), "float32")
    return keras.ops.sqrt(keras.ops.sum(keras.ops.square(values)))
