"""Puts NumPy into the interpreter that is made with it."""

import importlib
import sys
from pathlib import Path

import stdlib


def import_if_present() -> None:
    """The host leaves a mark, since the Python that runs the builder may have a NumPy too."""
    if Path(__file__).with_name("with-numpy").exists():
        importlib.import_module("numpy")
        stdlib.import_tree("numpy")


def reseed() -> None:
    """Otherwise every plugin would draw the same numbers, from the seed in the snapshot."""
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
