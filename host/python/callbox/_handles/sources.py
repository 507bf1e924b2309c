"""Reads a framework's installed source, for a plugin to run in its sandbox. It imports nothing."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path

from .catalog import canonical, table_of
from .rules import Refused

_MODULE = re.compile(r"\w+(\.\w+)*", re.ASCII)


def source_of(module: str) -> tuple[str, bool] | None:
    """The text, and whether it is a package's. None if there is no such Python file.

    Any module of the package can be read, since the offered classes use helpers from all over it.
    """
    package, *inside = module.split(".")
    if not _MODULE.fullmatch(module) or not table_of(module).sources:
        raise Refused(f"the source of `{module[:100]}` is not offered in the sandbox")
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        place = Path(folder, *inside)
        for file in (place / "__init__.py", *[place.with_suffix(".py")] * bool(inside)):
            if file.is_file():
                return importlib.util.decode_source(file.read_bytes()), file.stem == "__init__"
    return None


def is_offered(path: str) -> bool:
    """Whether a plugin itself may import what a path names, to run it from source."""
    name = canonical(path)
    return any(f"{name}.".startswith(f"{each}.") for each in table_of(path).sources.split())
