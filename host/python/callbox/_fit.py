"""What tells one fit from another: its hyperparameters and its data."""

from __future__ import annotations

import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

# Scripts pass their whole command line as hyperparameters. These names say where, how fast or how
# loudly training runs. Any other is taken to shape the model, since to hand back a wrong model is
# worse than to refuse a right one.
_INCIDENTAL = r"""(?x)
    (.*_)? (workers|threads|jobs|devices?|gpus?|port|verbose|verbosity|pin_memory|prefetch_factor)
  | (.*_)? (cache|checkpoints?|ckpt|logs?|out|outputs?|results?|root|run|save|tmp|work)
           _? (dir|directory|folder|path)
  | (run|job|exp|experiment) _ (id|name)
  | (log|print|save) _ (every.*|freq.*|interval|level|steps)
  | (logging|resume|wandb) (_.*)?
"""
# These say how long training goes on. Raising one continues a finished run.
_LENGTHS = r"((n|num|max|total)_)?(train_)?(epochs|steps|iters|iterations|rounds)|(.*_)?patience"
_SAMPLE = 16


def shaping(hyperparameters: Iterable[str]) -> list[str]:
    """The names of those that shape the model."""
    names = (name for name in hyperparameters if not _matches(_INCIDENTAL, name))
    return [name for name in names if not _matches(_LENGTHS, name)]


def fit_name(hyperparameters: Mapping[str, object], *others: object) -> str:
    """What `{fit}` stands for. It is the same in every process, and on every launch."""
    import hashlib
    import json

    kept = {n: value for n, value in hyperparameters.items() if not _matches(_INCIDENTAL, n)}
    text = json.dumps([kept, *others], sort_keys=True, default=describe)
    return f"fit-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def plain(values: Mapping[str, object], leave_out: Iterable[str] = ()) -> dict[str, object]:
    names = (name for name in values if name not in leave_out and values[name] is not None)
    return {str(name): describe(values[name]) for name in names}


def describe(value: object) -> object:
    """A hyperparameter in a form that is the same in every process, so without an address."""
    if isinstance(value, float | str) or (isinstance(value, int) and value.bit_length() < 64):
        return value
    if isinstance(value, set | frozenset):
        value = sorted(map(str, value))
    return str(getattr(value, "__qualname__", value)).split(" at 0x")[0][:1000]


def network_structure(shapes: Iterable[Iterable[int]]) -> str:
    sides = [[int(side) for side in shape] for shape in shapes]
    return f"a network of {len(sides)} tensors (shapes {zlib.crc32(repr(sides).encode()):08x})"


def digest(data: object) -> str:
    """Tells data sets apart by their size and a sample of their rows.

    It runs none of the user's code, which may be slow or random, so a data set of the user's own
    class is known only by that class and its length.
    """
    return f"{zlib.crc32(repr(_outline(data, depth=8)).encode()):08x}"


def validation_detail(data: object) -> dict[str, str]:
    """It chooses the best model and the stop, so other validation data makes another fit."""
    if any(kind.__name__ == "DataLoader" for kind in type(data).__mro__):
        data = vars(data).get("dataset")
    return {} if data is None else {"validation data": digest(data)}


def spread(count: int, most: int = _SAMPLE) -> list[int]:
    """Indices from the first row to the last, evenly spaced."""
    if count <= most:
        return list(range(count))
    return [index * (count - 1) // (most - 1) for index in range(most)]


def _outline(data: Any, depth: int) -> object:
    if data is None or isinstance(data, int | float | str | bytes):
        return data
    if depth == 0:
        return None
    package, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if isinstance(data, list | tuple | range):
        return len(data), [_outline(data[index], depth - 1) for index in spread(len(data))]
    if isinstance(data, dict) or kind == "BatchEncoding":
        return sorted((str(name), _outline(value, depth - 1)) for name, value in data.items())
    if package == "pandas" and hasattr(data, "iloc"):
        return data.shape, _outline(data.iloc[spread(len(data))].to_numpy(), depth - 1)
    if package == "datasets" and kind == "Dataset":
        # Without its format, it runs no transform.
        rows = data.with_format("arrow")[spread(len(data))].to_pylist()
        return len(data), _outline(rows, depth - 1)
    if package in ("jaxlib", "pandas", "tensorflow") and hasattr(data, "__array__"):
        return _outline(data.__array__(), depth - 1)
    is_dense = "sparse" not in str(getattr(data, "layout", "")) if package == "torch" else True
    if package in ("numpy", "torch") and hasattr(data, "tolist") and is_dense:
        rows = data[spread(len(data))] if data.shape else data
        values = rows.reshape(-1)
        values = values[spread(len(values), 1024)].tolist()
        return tuple(data.shape), [_outline(value, depth - 1) for value in values]
    if kind in ("ConcatDataset", "Subset", "TensorDataset"):
        parts = [vars(data).get(name) for name in ("dataset", "datasets", "indices", "tensors")]
        return kind, _outline(parts, depth - 1)
    try:
        return kind, len(data)
    except (TypeError, NotImplementedError):
        return kind


def _matches(pattern: str, name: object) -> bool:
    import re

    return bool(re.fullmatch(pattern, re.sub("[-./]", "_", str(name).lower())))
