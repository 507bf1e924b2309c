"""Reading a framework's local variables. Only a framework's `_private.py` does this."""

import inspect
from typing import Any


def caller_variables(package: str, function: str) -> dict[str, Any] | None:
    """The variables of the innermost call of a package's function, or None outside one."""
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.partition(".")[0] == package:
            return dict(frame.f_locals)
        frame = frame.f_back
    return None
