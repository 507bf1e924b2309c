"""Reads the files that `torch.save` wrote, in less time than `torch.load` takes for a large one.

Most of that time goes on the kernel's handing out new memory, to one thread. So a large file is
mapped. Weights go from there straight into the model, and torch's threads copy what must last.
"""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_LARGE_FILE = 16 << 20


def read(path: Path) -> Any:
    """What the file holds, in tensors on the CPU that have their own memory."""
    return _load(path, _own_copy)


def lend(path: Path, use: Callable[[Any], object]) -> None:
    """Gives what the file holds to `use`, which copies what it needs, as `load_state_dict` does."""
    lent = []

    def note(storage: Any) -> Any:
        lent.append(weakref.ref(storage))
        return storage

    use(_load(path, note))
    # A module with a way of its own to load may keep a tensor, and the file will be deleted.
    if any(storage() is not None for storage in lent):
        use(read(path))


def _load(path: Path, place: Callable[[Any], Any]) -> Any:
    """If the file is mapped, `place` gets each storage in it and returns the one to use."""
    if path.stat().st_size < _LARGE_FILE or not _can_map(path):
        return torch.load(path, "cpu", weights_only=False, mmap=False)
    return torch.load(path, lambda storage, _: place(storage), weights_only=False, mmap=True)


def _can_map(path: Path) -> bool:
    """Some network and FUSE file systems cannot map a file."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY):
            return True
    except OSError:
        return False


def _own_copy(storage: Any) -> Any:
    return torch.UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)
