"""What a callback gets when it imports something, and what to do about the rest."""

import builtins
import importlib
import re
import types
import typing
from typing import Any

from . import _keras, _lightgbm, _lightning, _torch, _transformers, _xgboost
from ._offered import CALL_THE_SCRIPT
from ._refusals import NotOffered
from ._torch import AS_A_PLUGIN

_OFFERED: dict[str, Any] = {
    **_keras.MODULES,
    **_lightgbm.MODULES,
    **_lightning.MODULES,
    **_torch.MODULES,
    **_transformers.MODULES,
    **_xgboost.MODULES,
    **{f"typing_extensions.{name}": getattr(typing, name) for name in typing.__all__},
    "typing_extensions.override": lambda method: method,
}
_PACKAGES = {"tensorflow", *(path.partition(".")[0] for path in _OFFERED)}
_OTHER_NAMES = {
    r"(tensorflow(\.python|\.compat\.v[12])?\.keras|tf_keras|keras\.src)": "keras",
    r"(pytorch_lightning|lightning\.pytorch)": "lightning",
}

_IN_NUMPY = "compute it with NumPy or `math`, or " + CALL_THE_SCRIPT
_AS_A_SETTING = "take the value as an argument of `__init__`, and give it in the config"
_INSTEAD = {
    r"(matplotlib|seaborn|pylab|plotly|PIL|cv2)": (
        f"{AS_A_PLUGIN}`self.media.image(name, array)`, or {CALL_THE_SCRIPT}"
    ),
    r"(wandb|mlflow|tensorboardX?|neptune|comet_ml|tensorflow\.summary|torch\.utils)": (
        "use callbox's own `wandb`, `mlflow` or `tensorboard` plugin, or " + CALL_THE_SCRIPT
    ),
    r"torch\.save": "use `trainer.save_checkpoint` or `model.save_pretrained`",
    r"(.*\.callbacks?\.[A-Z]\w*|transformers\.\w+Callback)": (
        "derive from the framework's base class, or use one of `callbox plugins`"
    ),
    r"(torch|tensorflow|keras|jax)(?!\.(cuda|distributed))": (
        "compute it with NumPy or `math`, from the metrics, `self.model.predict(x)` or "
        "`self.model.get_weights()`, or " + CALL_THE_SCRIPT
    ),
    r"(pandas|polars)": "use `csv` or `json`, or " + CALL_THE_SCRIPT,
    r"(scipy|sklearn)": _IN_NUMPY,
    r"numpy": "install it for plugins with `make numpy`",
    r"tqdm": "use `print`",
}
# These modules load, but would answer for the sandbox and not for the script's process.
_MISLEADING = {
    r"(os\.(environ|getenv)|sys\.argv|argparse|getpass)": _AS_A_SETTING,
    r"(gc|resource|tracemalloc|platform|signal|os\.(system|popen|getpid|kill))": CALL_THE_SCRIPT,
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


def find(path: str) -> Any:
    """The stand-in at a dotted path, which may go on into its attributes."""
    name = canonical(path)
    if name in _OFFERED:
        return _OFFERED[name]
    is_on_the_way = re.fullmatch(r"tensorflow(\.python|\.compat(\.v[12])?)?", name)
    if is_on_the_way or any(each.startswith(f"{name}.") for each in _OFFERED):
        return _Module(path)
    for owner in (each for each in _OFFERED if name.startswith(f"{each}.")):
        attribute = name.removeprefix(f"{owner}.").partition(".")[0]
        if hasattr(_OFFERED[owner], attribute):
            return getattr(_OFFERED[owner], attribute)
    raise NotOffered(f"`{path}`", _way(_INSTEAD, name) or CALL_THE_SCRIPT)


def require(path: str) -> Any:
    """Raises NotOffered unless a callback can use this. Returns its stand-in, if it has one."""
    if is_stood_in(path):
        return find(path)
    if way := _way(_MISLEADING, path):
        raise NotOffered(f"`{path}`", way)
    package = path.partition(".")[0]
    if _is_loadable(package):
        return None
    otherwise = f"if it is pure Python, name it in `sandbox.packages`; or {CALL_THE_SCRIPT}"
    raise NotOffered(f"`{package or path}`", _way(_INSTEAD, path) or otherwise)


def builtins_with_stand_ins() -> dict[str, Any]:
    return {**vars(builtins), "__import__": _import}


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    if level or not is_stood_in(name):
        return builtins.__import__(name, globals, locals, fromlist, level)
    return _Module(name if fromlist else name.partition(".")[0])


def _is_loadable(package: str) -> bool:
    try:
        importlib.import_module(package)
    except (ImportError, ValueError):
        return False
    return True


def _way(ways: dict[str, str], path: str) -> str | None:
    return next((way for pattern, way in ways.items() if re.match(rf"{pattern}\b", path)), None)


class _Module(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return find(f"{self.__name__}.{name}")
