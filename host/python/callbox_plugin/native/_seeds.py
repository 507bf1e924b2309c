"""Starts the sandbox's global generators where the script's are, so that its seed reaches them."""

import random
import sys

from .._handles import root


def take_from_the_script() -> None:
    """A callback that is the only one to draw then gets the numbers that it would get outside."""
    of_python, of_numpy = root("$random")
    random.setstate(of_python)
    if of_numpy and (numpy_random := sys.modules.get("numpy.random")):
        numpy_random.set_state(of_numpy)
