"""The folder of the checkpoint that Transformers' Trainer has just written.

Loading a model can run code. So a plugin may add only notes, under names that no loader reads, and
has the Trainer write any model.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..rules import Kind, Refused, call

if TYPE_CHECKING:
    from ..session import Session

_PART = re.compile(r"\w[\w.=+ -]{0,100}", re.ASCII)
_NOTE = re.compile(r".*\.(csv|json|jsonl|log|md|png|tsv|txt)")
_LOADED = re.compile(
    "added_tokens|config|index|merges|modules|processor|special_tokens|template|token|trainer_state"
    "|vocab",
    re.IGNORECASE,
)


class Folder(NamedTuple):
    path: Path
    model: Any


def _inside(folder: Folder, name: str) -> Path:
    parts = name.split("/")
    if len(parts) > 4 or not all(map(_PART.fullmatch, parts)):
        raise Refused(f"{name[:100]!r} cannot name something in the Trainer's checkpoint")
    places = [folder.path.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    if any(each.is_symlink() for each in places):
        raise Refused(f"`{name}` passes through a link")
    return places[-1]


def _files(_: Session, folder: Folder) -> list[str]:
    found = (each for each in folder.path.rglob("*") if each.is_file())
    return sorted(each.relative_to(folder.path).as_posix() for each in found)


def _write(session: Session, folder: Folder, name: str, data: bytes) -> None:
    if not _NOTE.fullmatch(name) or _LOADED.search(name):
        raise Refused(
            f"`{name[:100]}` cannot be written into the Trainer's checkpoint, since loading the "
            "model might read it; write notes as .json, .txt, .csv, .md or .png, under other names"
        )
    path = _inside(folder, name)
    session.budget.spend_disk(len(data) + 4096)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _remove(_: Session, folder: Folder, name: str) -> None:
    _inside(folder, name).unlink()


def folder_for_a_save(session: Session, folder: Folder, name: str, what: str) -> Path:
    saves = session.scratch["saves", what] = session.scratch.get(("saves", what), 0) + 1
    if saves > 2:
        raise Refused(f"a hook can save the {what} into the Trainer's checkpoint only twice")
    session.budget.allow_model_time()
    return _inside(folder, name) if name else folder.path


def _save_model(session: Session, folder: Folder, name: str) -> None:
    session.refuse_collective("saving into the Trainer's checkpoint")
    folder.model.save_pretrained(folder_for_a_save(session, folder, name, "model"))


CHECKPOINT_FOLDER = Kind(
    "CheckpointFolder",
    [
        call("", "files", "models", run=_files),
        call("", "write", "models", run=_write),
        call("", "remove", "models", run=_remove),
        call("", "save_model", "models", run=_save_model),
    ],
)
