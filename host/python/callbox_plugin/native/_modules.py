"""What a callback gets when it imports something, and what to do about the rest."""

import builtins
import importlib
import inspect
import re
import typing
from typing import Any

from .._handles import Refusal, libraries
from .._handles.libraries import ABSENT, Importer, Module
from .._handles.sources import is_installed
from . import _keras, _lightgbm, _lightning, _torch, _transformers, _xgboost
from ._offered import CALL_THE_SCRIPT
from ._refusals import NotOffered, NotOfferedElsewhere

_OFFERED: dict[str, Any] = {
    **_keras.MODULES,
    **_lightgbm.MODULES,
    **_lightning.MODULES,
    **_torch.MODULES,
    **_transformers.MODULES,
    **_xgboost.MODULES,
    **{f"typing_extensions.{name}": getattr(typing, name) for name in typing.__all__},
    "IPython.display.clear_output": lambda wait=False: None,
    "typing_extensions.override": lambda method: method,
}
_PACKAGES = {"tensorflow", *(path.partition(".")[0] for path in _OFFERED)}
_OTHER_NAMES = {
    r"(tensorflow(\.python|\.compat\.v[12])?\.keras|tf_keras|keras\.src)": "keras",
    r"(pytorch_lightning|lightning_fabric|lightning\.(pytorch|fabric))": "lightning",
}

_BASE_GRANTS = {
    "EarlyStopping": ["stop"],
    "EarlyStoppingCallback": ["stop"],
    "LearningRateMonitor": ["hyperparameters", "metrics"],
    "CSVLogger": ["files"],
    "LearningRateScheduler": ["hyperparameters", "metrics"],
    "ModelCheckpoint": ["models"],
    "ReduceLROnPlateau": ["hyperparameters", "metrics"],
    "TerminateOnNaN": ["stop"],
}
"""The source of a framework's own callback is not read for the grants that it needs."""

_IN_NUMPY = "compute it with NumPy or `math`, or " + CALL_THE_SCRIPT
_AS_A_SETTING = "take the value as an argument of `__init__`, and give it in the config"
_INSTEAD = {
    r"(matplotlib|seaborn|pylab|plotly|PIL|cv2)": (
        f"draw with the usual functions of `matplotlib.pyplot`, or {CALL_THE_SCRIPT}"
    ),
    r"(wandb|mlflow|tensorboardX?|neptune|comet_ml|tensorflow\.summary|.*\.tensorboard)": (
        "use callbox's own `wandb`, `mlflow` or `tensorboard` plugin, or " + CALL_THE_SCRIPT
    ),
    r"(.*\.callbacks?\.[A-Z]\w*|transformers\.\w+Callback)": (
        "derive from the framework's base class, or use one of `callbox plugins`"
    ),
    r"(tensorflow|keras|jax)": _IN_NUMPY,
    r"(pandas|polars)": "use `pandas.DataFrame`, `csv` or `json`, or " + CALL_THE_SCRIPT,
    r"(scipy|sklearn)": _IN_NUMPY,
    r"numpy": "install it for plugins with `make numpy`",
    r"tqdm": "use `tqdm.tqdm` or `print`",
}
# These modules load, but would answer for the sandbox and not for the script's process.
_MISLEADING = {
    r"(os\.(environ|getenv)|sys\.argv|argparse|getpass)": _AS_A_SETTING,
    r"(resource|tracemalloc|platform|signal|os\.(system|popen|getpid|kill))": CALL_THE_SCRIPT,
    r"(subprocess|multiprocessing|threading\.(Thread|Timer)|concurrent)": CALL_THE_SCRIPT,
    r"(socket|smtplib|http\.client|urllib\.request)": CALL_THE_SCRIPT,
}


def canonical(path: str) -> str:
    """One name for a thing that several packages publish."""
    for pattern, name in _OTHER_NAMES.items():
        path = re.sub(rf"^{pattern}\b", name, path)
    return path


def is_stood_in(path: str) -> bool:
    return canonical(path).partition(".")[0] in _PACKAGES


def names_in(module: str) -> list[str]:
    """For `from module import *`."""
    inside = (path.rpartition(".") for path in _OFFERED)
    return [name for owner, _, name in inside if owner == canonical(module)]


def _stand_in_at(path: str) -> Any:
    name = canonical(path)
    if name in _OFFERED:
        return _OFFERED[name]
    is_on_the_way = re.fullmatch(r"tensorflow(\.python|\.compat(\.v[12])?)?", name)
    return Module if is_on_the_way or any(it.startswith(f"{name}.") for it in _OFFERED) else ABSENT


_importer = Importer(_stand_in_at, is_stood_in)


def _follow(path: str) -> tuple[str, Any]:
    """Where a dotted path leaves the modules, and what is there."""
    parts = path.split(".")
    for count in range(1, len(parts) + 1):
        reached = ".".join(parts[:count])
        try:
            found = _importer.find(reached)
        except Refusal as refusal:
            if "grant" in str(refusal):
                raise
            way = _way(_INSTEAD, canonical(path)) or CALL_THE_SCRIPT
            raise NotOffered(f"`{path}`", way) from None
        if not isinstance(found, Module):
            break
    return reached, found


def require(path: str) -> Any:
    """Raises a Refusal unless a callback can use this. Returns what takes its place, if any."""
    if _importer.covers(path):
        return _follow(path)[1]
    if way := _way(_MISLEADING, path):
        raise NotOffered(f"`{path}`", way)
    package = path.partition(".")[0]
    if _is_loadable(package):
        return None
    otherwise = (
        "if it is pure Python, name it in `sandbox.packages`; or hand over what the callback "
        "imports from it, in `sandbox.variables`"
    )
    raise NotOffered(f"`{package or path}`", _way(_INSTEAD, path) or otherwise)


def grants_for(path: str) -> list[str]:
    """As `require`, and returns the grants that any use of it needs."""
    found = require(path)
    if libraries.is_function(found):
        grants = libraries.describe(_follow(path)[0])[2].split()
        return [each for each in grants if "|" not in each]
    if _is_installed_callback(found):
        return [grant for kind in found.__mro__ for grant in _BASE_GRANTS.get(kind.__name__, ())]
    is_ours = inspect.isfunction(found) or inspect.isclass(found)
    return list(getattr(found, "grants", ())) if is_ours else []


def refuse_installed_callback(path: str) -> None:
    """A framework's own callback runs from its source, which expects that framework's objects."""
    if _is_installed_callback(require(path)):
        raise NotOfferedElsewhere(f"`{path}`", "use one of `callbox plugins`")


def builtins_with_stand_ins() -> dict[str, Any]:
    return {**vars(builtins), "__import__": _importer.import_}


def _is_installed_callback(found: object) -> bool:
    bases = found.__mro__[1:] if isinstance(found, type) and is_installed(found) else ()
    return any(base.__name__.endswith("Callback") for base in bases)


def _is_loadable(package: str) -> bool:
    try:
        importlib.import_module(package)
    except (ImportError, ValueError):
        return False
    return True


def _way(ways: dict[str, str], path: str) -> str | None:
    return next((way for pattern, way in ways.items() if re.match(rf"{pattern}\b", path)), None)
