"""Runs a callback that was written for a framework, as it is, as a plugin.

`_choice` finds it in its script, and `_script` picks the statements that it needs. `_check` reads
those for what is not offered, `_sharing` for values that would differ from the script's, and
`_paths` for paths that would fail. `_given` has the variables that the script hands over in place
of their statements. `_modules` gives a stand-in for each framework that they import,
and `_driver` calls the hooks as the framework would.
"""

from ._loading import load

__all__ = ["load"]
