"""Turns a plugin's attributes into the values that the host stores, and back.

The host stores numbers, strings, bytes, None, lists, and dicts with string keys. Anything else is a
dict with one tag, such as `{"__tuple__": [1, 2]}`. Stored runs must keep opening, so a tag's form
never changes.

What is stored is a tree, and attributes are not: two may hold one list, and a helper may point back
at its owner. So the encoder and the decoder both number the objects in each attribute as they meet
them, and a link says that two numbers stand for one object.
"""

Place = tuple[str, int]
"""An attribute, and the number of an object within it."""

UNNUMBERED = {"__int__", "__tuple__", "__frozenset__", "__name__"}
"""The tags of values that have no identity to keep."""

FACTORIES = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str)}


class UnsavableError(Exception):
    """A value cannot be saved. The message reads well after a variable's name."""

    is_in_progress = False
    """Whether the object is part of the way through some work, as an open compressor is, so that a
    new one could not take its place."""

    @classmethod
    def of(cls, value: object) -> "UnsavableError":
        return cls(f"holds a {type(value).__name__}, which cannot be saved")
