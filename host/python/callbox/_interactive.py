"""In a notebook or at a prompt, an interrupt leaves a run open unless a `with` block holds it."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING

from ._log import report

if TYPE_CHECKING:
    from ._run import Run

_RUNS: weakref.WeakValueDictionary[tuple[int, str], Run] = weakref.WeakValueDictionary()
"""The latest run that each thread has opened in each folder."""


def abandon_earlier(place: str) -> None:
    """The user has run the cell again, so the run that it opened before will never go on."""
    earlier = _RUNS.get((threading.get_ident(), place))
    if earlier is not None and not earlier.closed:
        earlier.abandon()
        report(False, f"closed the run that this session had left open in {earlier.dir}")


def remember(place: str, run: Run) -> None:
    _RUNS[threading.get_ident(), place] = run
