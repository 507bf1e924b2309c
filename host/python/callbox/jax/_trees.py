"""A pytree's leaves by path, where some of its nodes may be objects of Flax nnx."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from .._random import is_generator

_NUMBERS = (bool, int, float)


class Leaves:
    """A tree as it is now. An nnx object stands in it as its variables."""

    def __init__(self, tree: Any, like: Leaves | None = None) -> None:
        """Where `like` has a leaf, so has this, whatever has grown there since."""
        self._tree = tree
        self._plain = jax.tree.map(_variables, tree, is_leaf=_is_outer_leaf)
        if like is not None:
            try:
                values = like.structure.flatten_up_to(self._plain)
            except ValueError:
                pass  # A node has other children now.
            else:
                self.structure: Any = like.structure
                self.by_path: dict[str, Any] = dict(zip(like.by_path, values, strict=True))
                return
        pairs, self.structure = jax.tree_util.tree_flatten_with_path(self._plain, _may_grow)
        self.by_path = {}
        for keys, leaf in pairs:
            path = _path(keys)
            while path in self.by_path:
                path += "'"
            self.by_path[path] = leaf

    def forget_values(self) -> Leaves:
        """Keeps only what `like` needs, so that no array stays alive."""
        self._tree = self._plain = None
        self.by_path = dict.fromkeys(self.by_path)
        return self

    def replaced(self, leaves: Mapping[str, Any]) -> Any:
        """The tree with these leaves. Its nnx objects are the same ones, and are updated."""
        values = [leaves.get(path, leaf) for path, leaf in self.by_path.items()]
        plain = self.structure.unflatten(values)
        return jax.tree.map(_updated, self._tree, plain, is_leaf=_is_outer_leaf)

    def of_training(self) -> set[str]:
        """The paths of what only training needs: optimizers' state and random state."""
        pairs, _ = jax.tree_util.tree_flatten_with_path(self._tree, _is_optimizer)
        optimizers = [_path(keys) for keys, node in pairs if _is_optimizer(node)]
        below = tuple(f"{path}." if path else "" for path in optimizers)
        return self.of_randomness() | {path for path in self.by_path if path.startswith(below)}

    def of_randomness(self) -> set[str]:
        """The paths of the keys, of the counts that nnx folds into them, and of generators."""
        return {path for path, leaf in self.by_path.items() if _is_random(leaf)}


def modules(tree: Any) -> Iterator[tuple[str, Any]]:
    """Each nnx module by its path. The first in the tree is "model"."""
    nnx: Any = sys.modules.get("flax.nnx")
    nodes = jax.tree.leaves(tree, _is_outer_leaf) if nnx else ()
    for number, outer in enumerate(each for each in nodes if isinstance(each, nnx.Module)):
        for steps, node in nnx.iter_graph(outer):
            if isinstance(node, nnx.Module):
                yield (
                    ".".join([f"model#{number + 1}" if number else "model", *map(str, steps)]),
                    node,
                )


def _is_nnx(node: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, getattr(nnx, "Pytree", None) or nnx.Object)


def _is_optimizer(node: object) -> bool:
    is_of_optax = type(node).__module__.partition(".")[0] == "optax"
    return is_of_optax or (_is_nnx(node) and hasattr(node, "opt_state"))


def _is_random(leaf: Any) -> bool:
    if isinstance(leaf, jax.Array):
        is_small_count = leaf.dtype == "uint32" and leaf.shape[-1:] in ((), (2,))
        return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) or is_small_count)
    return is_generator(leaf)


def _may_grow(node: object) -> bool:
    """Whether it is a place that training may fill, such as None or a list of losses."""
    if type(node) is list:
        return all(type(each) in _NUMBERS for each in node)
    return node is None or (type(node) is dict and not node)


def _is_outer_leaf(node: object) -> bool:
    return _is_nnx(node) or _may_grow(node)


def _variables(node: object) -> object:
    return sys.modules["flax.nnx"].state(node) if _is_nnx(node) else node


def _updated(node: object, plain: object) -> object:
    if not _is_nnx(node):
        return plain
    sys.modules["flax.nnx"].update(node, plain)
    return node


def _path(keys: tuple[Any, ...]) -> str:
    names = [
        next(getattr(key, n) for n in ("key", "name", "idx") if hasattr(key, n)) for key in keys
    ]
    # An nnx variable is a node with one leaf, whose name says nothing.
    is_variable = keys and isinstance(keys[-1], jax.tree_util.GetAttrKey) and names[-1] == "value"
    return ".".join(map(str, names[:-1] if is_variable else names))
