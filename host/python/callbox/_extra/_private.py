"""What the walk must know of torch's modules and Keras's layers, which have no public way to it."""

from __future__ import annotations

from typing import Any


def parts_of_module(module: Any, is_saved: bool) -> dict[str, Any]:
    """What a torch module keeps apart from its other attributes, less what its state dict has."""
    if is_saved:
        names = module._non_persistent_buffers_set
        return {name: module._buffers[name] for name in names if name in module._buffers}
    return {**module._modules, **module._parameters, **module._buffers}


def parts_of_layer(layer: Any, is_saved: bool) -> dict[str, Any]:
    """On the torch backend a Keras layer is a module too, and its modules are kept as torch's."""
    modules = vars(layer).get("_modules", {})
    parts = {name: each for name, each in modules.items() if name.lstrip("_") != "torch_params"}
    return parts if is_saved or not layer._layers else {**parts, "layers": tuple(layer._layers)}
