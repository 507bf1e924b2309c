"""Changes to NumPy's source, which fail unless they fit it exactly."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Edit(NamedTuple):
    file: str
    pattern: str
    replacement: str
    matches: int = 1
    """How often the pattern must match, so that another release of NumPy cannot be half edited."""


def make(edits: Iterable[Edit], package: Path) -> None:
    """Edits the folder `numpy` of an unpacked sdist."""
    for edit in edits:
        path = package / edit.file
        text, count = re.subn(edit.pattern, edit.replacement, path.read_text("utf-8"))
        if count != edit.matches:
            sys.exit(f"{edit.file} has {count} matches for {edit.pattern}, not {edit.matches}")
        path.write_text(text, "utf-8")
