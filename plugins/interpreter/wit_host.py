"""Gives `callbox_plugin` the real host, translating between Python values and the WIT's."""

import struct
from collections.abc import Callable, Iterator
from itertools import pairwise
from math import prod
from typing import Any

from componentize_py_types import Err
from wit_world.imports import (
    checkpoints,
    collections,
    files,
    hyperparameters,
    inputs,
    log,
    manifest,
    metrics,
    models,
    records,
    run,
    settings,
    state,
    stop,
    tracker,
    types,
)

from callbox_plugin import Tensor

_ERRORS = {types.Error_Denied: PermissionError, types.Error_Invalid: ValueError}
_ELEMENTS = dict(
    zip(
        "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split(),  # noqa: SIM905
        "?bBhHiIqQefd",
        strict=True,
    )
)


def functions() -> dict[str, Callable[..., Any]]:
    def compression(name: str) -> Any:
        if name not in ("none", "gzip", "zlib"):
            raise ValueError(f'compression must be "none", "gzip" or "zlib", not {name!r}')
        return records.Compression[name.upper()]

    fallible: dict[str, Callable[..., Any]] = {
        "stop.request": stop.request,
        "checkpoints.request": checkpoints.request,
        "collections.request": collections.request,
        "records.write": lambda path, how, *data: records.write(path, compression(how), *data),
        "records.finish": lambda path, how: records.finish(path, compression(how)),
        "models.save": lambda name, form: models.save(name, models.Form[form.upper()]),
        "models.mark-best": models.mark_best,
        "hyperparameters.names": hyperparameters.names,
        "hyperparameters.get": lambda name: _assemble(hyperparameters.get(name)),
        "hyperparameters.set": lambda name, value: hyperparameters.set(name, _flatten(value)),
        "tracker.open": lambda options: tracker.open(_flatten(options)),
        "tracker.log": lambda values: tracker.log(_flatten(values)),
        "tracker.summarize": lambda values: tracker.summarize(_flatten(values)),
        "tracker.finish": tracker.finish,
        "inputs.read": inputs.read,
    }
    for name in ("append", "publish", "remove", "entries", "exists", "read"):
        fallible[f"files.{name}"] = getattr(files, name)
    for name in ("load", "remove", "hold", "restore", "holding", "entries", "exists"):
        fallible[f"models.{name}"] = getattr(models, name)
    return {
        **{name: _raising(function) for name, function in fallible.items()},
        "manifest.about": manifest.about,
        "manifest.setting": _declare_setting,
        "manifest.any-setting": manifest.any_setting,
        "manifest.subscribe": _subscribe,
        "manifest.need": lambda grant: manifest.need(str(grant)),
        "settings.names": settings.names,
        "settings.get": lambda name: _assemble(settings.get(name)),
        "state.put": lambda name, value: state.put(name, _flatten(value)),
        "state.names": state.names,
        "state.get": lambda name: _assemble(state.get(name)),
        "run.batch": run.batch,
        "run.resumed": run.resumed,
        "run.epochs": run.epochs,
        "run.steps-per-epoch": run.steps_per_epoch,
        "metrics.all": metrics.all,
        "log.warn": log.warn,
    }


def _raising(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        try:
            return function(*arguments)
        except Err as refusal:
            error = _ERRORS.get(type(refusal.value), OSError)(refusal.value.value)
        raise error

    return call


def _subscribe(hook: str, every: object) -> None:
    # The bindings abort on a value of the wrong type.
    if not isinstance(every, int) or not 0 <= every < 2**64:
        raise ValueError(f"a hook's interval must be a whole number, not {every!r}")
    manifest.subscribe(hook, every)


def _declare_setting(name: str, expects: str, *default: object) -> None:
    try:
        parts = _flatten(default[0]) if default else None
    except TypeError:
        parts = _flatten(repr(default[0]))
    manifest.setting(name, expects, parts, "")


def _flatten(value: object) -> list[Any]:
    if value is None:
        return [types.Part_Null()]
    if isinstance(value, bool):
        return [types.Part_Boolean(value)]
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return [types.Part_Integer(value) if value < 2**63 else types.Part_Unsigned(value)]
    if isinstance(value, float):
        return [types.Part_Real(value)]
    if isinstance(value, str):
        return [types.Part_Text(value)]
    if isinstance(value, bytes):
        return [types.Part_Bytes(value)]
    if isinstance(value, list | tuple):
        return [types.Part_Sequence(len(value)), *(p for item in value for p in _flatten(item))]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        entries = (part for entry in value.items() for half in entry for part in _flatten(half))
        return [types.Part_Mapping(len(value)), *entries]
    raise TypeError(f"{value!r} cannot be passed to the host; use numbers, text, lists and dicts")


def _assemble(parts: list[Any] | None) -> Any:
    def take(parts: Iterator[Any]) -> Any:
        part = next(parts)
        if isinstance(part, types.Part_Sequence):
            return [take(parts) for _ in range(part.value)]
        if isinstance(part, types.Part_Mapping):
            return {take(parts): take(parts) for _ in range(part.value)}
        return getattr(part, "value", None)

    return take(iter(parts)) if parts else None


def column_rows(column: Any, rows: int) -> list[Any]:
    values = items(column.values)
    if column.offsets:
        values = [values[start:end] for start, end in pairwise(column.offsets)]
    if not column.present:
        return values
    return [values[row] if column.present[row] else None for row in range(rows)]


def items(values: Any) -> list[Any]:
    kind = type(values).__name__
    content: Any = getattr(values, "value", [])
    if kind in ("Values_Text", "Values_Binary"):
        strings = [content.data[start:end] for start, end in pairwise(content.offsets)]
        return strings if kind == "Values_Binary" else [s.decode(errors="replace") for s in strings]
    if kind == "Values_Tensors":
        layout = f"<{prod(content.shape)}{_ELEMENTS[content.element]}"
        tensors = struct.iter_unpack(layout, content.data)
        return [Tensor(tuple(content.shape), list(tensor)) for tensor in tensors]
    return list(content)
