"""A state dict's names with and without the wrappers around a model's parts.

A script may compile, or wrap in DDP, any part of a model. A saved model has plain names, so that it
loads into the model as its class makes it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ._private import renamed, uncompiled_name, wrapped_attribute


def has_wrappers(module: Any) -> bool:
    return any(map(wrapped_attribute, module.modules()))


def to_plain(module: Any, weights: Mapping[str, Any]) -> Any:
    """`weights` has the names of `module.state_dict()`."""
    if not has_wrappers(module):
        return weights
    return renamed(weights, lambda name: _plain_name(module, name))


def to_live(module: Any, weights: Mapping[str, Any]) -> Any:
    """`weights` may have plain names, or the wrappers' names that 0.2.0 saved."""
    if not has_wrappers(module) and all(name == uncompiled_name(name) for name in weights):
        return weights
    return renamed(weights, lambda name: _live_name(module, uncompiled_name(name)))


@contextlib.contextmanager
def parts_unwrapped(module: Any) -> Iterator[None]:
    """For a library that matches a state dict's names against the model's parts, as PEFT does."""
    with contextlib.ExitStack() as swaps:
        for parent in [each for each in module.modules() if not wrapped_attribute(each)]:
            for name, wrapper in list(parent.named_children()):
                part = wrapper
                while inner := wrapped_attribute(part):
                    part = getattr(part, inner)
                if part is not wrapper:
                    swaps.callback(parent.register_module, name, wrapper)
                    parent.register_module(name, part)
        yield


def _plain_name(module: Any, name: str) -> str:
    kept = []
    for word in name.split("."):
        if word != wrapped_attribute(module):
            kept.append(word)
        module = getattr(module, word, None)
    return ".".join(kept)


def _live_name(module: Any, name: str) -> str:
    words = []
    for word in name.split("."):
        while inner := wrapped_attribute(module):
            if word == inner and not hasattr(getattr(module, inner), word):
                break  # The name has this wrapper's word already.
            words.append(inner)
            module = getattr(module, inner)
        words.append(word)
        module = getattr(module, word, None)
    return ".".join(words)
