"""Copies leaves to the host, and puts them back on their devices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax

from .. import _random
from .._errors import UsageError
from .._extra import arrays
from .._extra.codec import Decoder, Encoder, UnsavableError
from .._extra.store import Record


def copy_out(leaves: Mapping[str, Any]) -> Record:
    """A function is no state, and neither is anything else that can be called."""
    encoder, nodes, layouts = Encoder(lambda _: None), {}, {}
    for path, leaf in leaves.items():
        if isinstance(leaf, jax.Array) and leaf.is_deleted():
            raise UsageError(
                f"`{path}` in `state.tree` was donated to a step; assign what each step returns to "
                "`state.tree`, before `iteration_end`"
            )
        if callable(leaf):
            continue
        try:
            value = _random.state_of(leaf) if _random.is_generator(leaf) else leaf
            nodes[path] = encoder.encode(value, path)
        except UnsavableError as error:
            raise UsageError(
                f"`{path}` in `state.tree` holds {error}, which cannot be saved"
            ) from error
        if isinstance(sharding := getattr(leaf, "sharding", None), jax.sharding.NamedSharding):
            layouts[path] = {"mesh": _axes(sharding.mesh), "spec": list(sharding.spec)}
    return Record({"leaves": nodes, "layouts": layouts}, encoder.blocks)


def bring_back(record: Record, live: Mapping[str, Any]) -> dict[str, Any]:
    """The record's leaves, each placed as it was if today's mesh allows, or else as today's is."""
    shardings = (getattr(leaf, "sharding", None) for leaf in live.values())
    meshes = {each.mesh for each in shardings if isinstance(each, jax.sharding.NamedSharding)}
    decoder, leaves = Decoder(record.blocks, live.__getitem__), {}
    for path, node in record.values["leaves"].items():
        today = live.get(path)
        sharding = _sharding(record.values["layouts"].get(path), today, meshes)
        is_plain = isinstance(node, dict) and node.keys() == {"array", "library"}
        if sharding and is_plain:
            # The whole array may not fit on one device.
            value = arrays.as_numpy(record.blocks[node["array"]]).copy()
        else:
            value = decoder.decode(node)
        if _random.is_generator(today):
            _random.set_state(today, value)
        else:
            leaves[path] = jax.device_put(value, sharding) if sharding else value
    return leaves


def _sharding(layout: Any, today: Any, meshes: set[Any]) -> Any:
    """A step may shard what the script made whole, such as an optimizer's moments."""
    own = getattr(getattr(today, "sharding", None), "mesh", None)
    for mesh in (own, *meshes) if layout else ():
        if mesh is not None and _axes(mesh) == layout["mesh"]:
            spec = (tuple(each) if isinstance(each, list) else each for each in layout["spec"])
            kind = getattr(getattr(today, "sharding", None), "memory_kind", None)
            return jax.sharding.NamedSharding(
                mesh, jax.sharding.PartitionSpec(*spec), memory_kind=kind
            )
    return today.sharding if isinstance(today, jax.Array) and today.committed else None


def _axes(mesh: Any) -> list[list[Any]]:
    return [[name, size] for name, size in mesh.shape.items()]
