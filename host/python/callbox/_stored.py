"""The adapters' own files in a checkpoint, each of which says what format it has.

A file in a framework's format has no room for that, so the notes beside it speak for it.
"""

from __future__ import annotations

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import ResumeError

FORMAT = 1
_PICKLE_MARK = "callbox"


def check_format(notes: Mapping[str, Any], path: Path) -> None:
    """Refuses what a later release wrote. Notes without a format are older than the first."""
    found = notes.get("format", FORMAT)
    if not isinstance(found, int) or found > FORMAT:
        raise ResumeError(
            f"{path} has format {found}, and this release of callbox reads up to {FORMAT}; "
            "upgrade callbox"
        )


def write_json(path: Path, notes: Mapping[str, object]) -> None:
    path.write_text(json.dumps({"format": FORMAT, **notes}))


def read_json(path: Path) -> dict[str, Any]:
    notes: dict[str, Any] = json.loads(path.read_bytes())
    check_format(notes, path)
    notes.pop("format", None)
    return notes


def write_pickle(path: Path, value: object) -> None:
    """The format is a pickle of its own, since a later release's value may not even load."""
    with path.open("wb") as file:
        pickle.dump((_PICKLE_MARK, {"format": FORMAT}), file)
        pickle.dump(value, file)


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        match pickle.load(file):
            case tuple((mark, notes)) if mark == _PICKLE_MARK:
                check_format(notes, path)
                return pickle.load(file)
            case value:
                # Release 0.2.0 wrote the value alone, which was never a tuple.
                return value
