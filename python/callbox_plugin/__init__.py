"""Write a callbox plugin in Python.

Inside the sandbox this package talks to the host. Outside it, it serves editors, type checkers and
unit tests: see `callbox_plugin.testing`.
"""

from ._capabilities import Files, Hyperparameters, Models, Records, Tracker
from ._data import Tensor
from ._plugin import Plugin

__all__ = ["Files", "Hyperparameters", "Models", "Plugin", "Records", "Tensor", "Tracker"]
