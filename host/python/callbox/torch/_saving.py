"""The ways in which a PyTorch trainer is saved: at once or later, whole or in parts."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .._fingerprints import Fingerprints
from . import _group, _shards, _tensors
from ._copies import Copy

Files = dict[str, Any]
"""What to write, by each file's name. It refers to the live tensors."""
Writer = Callable[[], None]


class Saving:
    """A subclass says what its files hold."""

    _copy: Copy | None = None

    def saves_in_parts(self) -> bool:
        raise NotImplementedError

    def _files(self, fingerprints: Fingerprints, weights: Callable[[Any], Any]) -> Files:
        """`weights` is to be applied to the model's state dict."""
        raise NotImplementedError

    def _checked_tensors(self) -> dict[str, dict[str, Any]]:
        """The tensors that a load must bring back, by their owners."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """A sharded model's weights are gathered, so that it loads as any other does."""
        weights = _shards.gather if self.saves_in_parts() else _same
        self._save_now(self._files(self._whole_fingerprints(), weights), folder)

    def save_part(self, folder: Path) -> None:
        self._save_now(self._files(self._whole_fingerprints(), _shards.mark_weights), folder)

    def state_bytes(self) -> int:
        tensors = (each for owned in self._checked_tensors().values() for each in owned.values())
        return sum(part.nbytes for part in map(_tensors.local, tensors) if _tensors.is_dense(part))

    def save_later(self, folder: Path) -> Writer:
        fingerprints: dict[str, dict[str, str]] = {}
        files, shards = self._split(self._files(fingerprints, _shards.mark_weights))
        spare = self._copy.release() if self._copy else []
        copy = self._copy = Copy((files, shards, fingerprints), spare)
        del spare  # The buffers that did not fit are freed now.
        # Reading the copies can wait too. What the files leave out has none.
        now, later = {}, {}
        for owner, tensors in self._checked_tensors().items():
            copies = {name: copy.of(tensor) for name, tensor in tensors.items()}
            later[owner] = {name: each for name, each in copies.items() if each is not None}
            now[owner] = _tensors.of_all({n: tensors[n] for n in tensors if n not in later[owner]})
        group = None if shards is None else _group.for_writing()

        def write() -> None:
            files, shards, fingerprints = copy.open()
            if shards is not None:
                _shards.write(shards, folder, group)
            for owner, tensors in later.items():
                fingerprints[owner] = _tensors.whole({**now[owner], **_tensors.of_all(tensors)})
            self._write(files, folder)

        return write

    def _writer(self, files: Files, folder: Path, group: Callable[[], Any]) -> Writer:
        files, shards = self._split(files)
        processes = None if shards is None else group()

        def write() -> None:
            # The shards come first, so that no rank can fail while the others wait for its part.
            if shards is not None:
                _shards.write(shards, folder, processes)
            self._write(files, folder)

        return write

    def _save_now(self, files: Files, folder: Path) -> None:
        self._writer(files, folder, _group.for_agreeing)()

    def _split(self, files: Files) -> tuple[Files, dict[str, Any] | None]:
        return _shards.split(files) if self.saves_in_parts() else (files, None)

    def _write(self, files: Files, folder: Path) -> None:
        for name, contents in files.items():
            if name.endswith(".json"):
                (folder / name).write_text(json.dumps(contents))
            else:
                torch.save(contents, folder / name)

    def _whole_fingerprints(self) -> Fingerprints:
        owners = self._checked_tensors().items()
        return {owner: _tensors.whole(_tensors.of_all(tensors)) for owner, tensors in owners}


def _same(weights: Any) -> Any:
    return weights
