"""Write a callbox plugin in Python.

Inside the sandbox this package talks to the host. Outside it, it serves editors, type checkers and
unit tests: see `callbox_plugin.testing`.
"""

from ._capabilities import Facts, Files, Hyperparameters, Media, Models, Records, Tracker
from ._data import AnswerError
from ._model import Weight
from ._plugin import Plugin
from ._tensor import Tensor

__all__ = [
    "AnswerError",
    "Facts",
    "Files",
    "Hyperparameters",
    "Media",
    "Models",
    "Plugin",
    "Records",
    "Tensor",
    "Tracker",
    "Weight",
]
