"""The programs that wrote the runs beside this file, under callbox 0.3.0. Do not change them.

They are those of 0.2.0, with what 0.3.0 began to store: a module's plain attribute, and a sandboxed
callback that keeps tensors and handles. The losses depend on both.
"""

import runpy
from pathlib import Path

HERE = Path(__file__).parent
_before = runpy.run_path(HERE.parents[1] / "0.2.0/adapters/programs.py")
_globals, _plain_network = _before["torch"].__globals__, _before["_network"]


def _network():
    from torch import nn

    class Fade(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps = 0

        def forward(self, x):
            self.steps += self.training
            return x * (1 + 1 / (10 + self.steps))

    return _plain_network().append(Fade())


def _with_average(name, table):
    def program(dir, tick):
        average = {
            "use": f"{HERE}/{name}_average.py",
            "sandbox": {"grant": ["compute", "data", "weights"]},
        }
        _globals[table] = {"average": average, **_before[table]}
        return _before[name](dir, tick)

    return program


_globals["_network"] = _network
# It leads to the test's own folder and port, which differ in every launch.
_globals["OPTIONS"]["exclude"] = ["tick"]
keras, lightning = _with_average("keras", "PLUGINS"), _with_average("lightning", "BY_STEP")
transformers, torch = _before["transformers"], _before["torch"]
xgboost, lightgbm = _before["xgboost"], _before["lightgbm"]
