"""A plugin's stored state, for the script to read."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def with_arrays(states: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The same states, with a NumPy array in the place of each stored one."""
    return {name: _convert(state, state) for name, state in states.items()}


def _convert(stored: Any, state: dict[str, Any]) -> Any:
    if isinstance(stored, list):
        return [_convert(each, state) for each in stored]
    if not isinstance(stored, dict):
        return stored
    if stored.keys() == {"__same__"} and "__ndarray__" in state[stored["__same__"]]:
        stored = state[stored["__same__"]]
    if parts := stored.get("__ndarray__"):
        return _array(parts, parts["data"], order=parts["order"])
    if parts := stored.get("__view__"):
        # An array that was stored before is given only by the name of its attribute.
        base = parts["base"]
        candidates = _arrays_in(state[base["__same__"]] if "__same__" in base else base)
        if len(candidates) == 1:
            data = candidates[0]["data"]
            return _array(parts, data, offset=parts["offset"], strides=parts["strides"])
    return {name: _convert(each, state) for name, each in stored.items()}


def _arrays_in(stored: Any) -> list[dict[str, Any]]:
    if isinstance(stored, dict) and "__ndarray__" in stored:
        return [stored["__ndarray__"]]
    inside = stored.values() if isinstance(stored, dict) else stored
    is_container = isinstance(stored, dict | list)
    return [found for each in inside for found in _arrays_in(each)] if is_container else []


def _array(parts: dict[str, Any], data: bytes, **layout: Any) -> Any:
    import numpy

    # A plugin wrote these parts, and an array of objects would take its bytes for addresses.
    if (element := numpy.dtype(parts["dtype"])).kind not in "biufcmMSU":
        raise ValueError(f"a plugin's state has an array of {element}, which is not plain data")
    return numpy.ndarray(parts["shape"], element, data, **layout).copy()
