"""Runs a callback that was written for a framework."""

from .._driver import Driver


def load(file_name: str, source: str, class_name: str | None) -> Driver | None:
    """Returns None for an ordinary plugin."""
    return None
