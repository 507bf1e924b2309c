"""What to tell a plugin's author about a module, a metric or a variable that is not there."""

import inspect
import linecache
import re
import sys
import traceback
from types import FrameType

LENT = {"PIL", "keras", "matplotlib", "pandas", "sklearn", "tensorflow", "torch", "torchvision"}
"""The libraries with native code, of which the trainer lends a part through handles."""
NO_ENVIRONMENT = (
    "the sandbox has no environment variables; take the value as an argument of `__init__`, and "
    "give it in the config"
)

_NEVER_LOADS = {"cv2", "jax", "lightgbm", "polars", "pyarrow", "scipy", "seaborn", "xgboost"}
_CALL_THE_SCRIPT = "do that work in a function of the script, and give the function as a setting"


def why_missing(name: str) -> str:
    top = name.partition(".")[0]
    if name == "callbox":
        return "that is for the training script; a plugin imports `callbox_plugin`"
    if top in sys.stdlib_module_names:
        return "that part of the standard library needs what the sandbox does not have"
    if name == "numpy":
        return (
            'NumPy for plugins is a build of its own. If only a package imports it, add "numpy" '
            "to `sandbox.packages`. If it is not installed, run `make numpy` in callbox's "
            "source folder"
        )
    if name != top:
        return "its package has no such Python file, and native code cannot be loaded"
    if name in LENT | _NEVER_LOADS:
        return f"it needs native code, so `sandbox.packages` cannot bring it; {_way_to_use(name)}"
    return (
        f'if it is pure Python, add "{name}" to `sandbox.packages`. Within a package, write '
        f"`from . import {name}`. Apart from NumPy's, native code cannot be loaded in the sandbox"
    )


def explain(error: BaseException, code_folder: str) -> str:
    """A sentence to follow the traceback, or nothing."""
    passed = list(traceback.walk_tb(error.__traceback__))
    if isinstance(error, KeyError) and passed:
        return _explain_key(passed)
    files = (frame.f_code.co_filename for frame, _ in passed)
    packages = (file.split("/")[2] for file in files if file.startswith(f"{code_folder}/"))
    name = next((each for each in packages if each in LENT | _NEVER_LOADS), None)
    if name and isinstance(error, ImportError):
        way = _way_to_use(name)
        return f"`{name}` needs native code, so take it out of `sandbox.packages`; {way}."
    return ""


def _way_to_use(library: str) -> str:
    if library not in LENT:
        return _CALL_THE_SCRIPT
    return (
        'with "compute" in `sandbox.grant`, a training script lends a part of its own (the '
        f"`callbox` command has none to lend). For the rest, {_CALL_THE_SCRIPT}"
    )


def _explain_key(passed: list[tuple[FrameType, int]]) -> str:
    """`logs` is a plain dict, for the sake of speed, so it is found afterwards in the frames."""
    last, line = passed[-1]
    if last.f_code.co_qualname == "_Environ.__getitem__":
        return f"{NO_ENVIRONMENT.replace('the', 'The', 1)}."
    hook = next((frame for frame, _ in passed if frame.f_code.co_name.startswith("on_")), None)
    if hook is None:
        return ""
    names, _, _, values = inspect.getargvalues(hook)
    logs = values.get("logs", values.get(names[-1]) if names else None)
    indexed = re.findall(r"(?<![\w.])(\w+)\[", linecache.getline(last.f_code.co_filename, line))
    if not isinstance(logs, dict) or all(last.f_locals.get(name) is not logs for name in indexed):
        return ""
    if not logs:
        return "This hook has no metrics."
    return f"The metrics that this hook has are {', '.join(map(str, logs))}."
