"""Which tests a run of pytest takes, and in what order.

Each test has a set of needs: frameworks, "server" and "compiler". It needs the framework that the
`train` fixture gives it, those that it or its file imports, and what a `needs` marker names. The
tests that need nothing are the quick set. A plugin that uses NumPy needs "compiler", since NumPy
for the sandbox is built from its source.
"""

import ast
import functools
import inspect
import os
import re
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FRAMEWORKS = {
    *("accelerate", "datasets", "flax", "jax", "keras", "lightgbm", "lightning", "mlflow"),
    *("optax", "optuna", "peft", "pytorch_lightning", "ray", "tensorboard", "tensorflow"),
    *("torch", "torchdata", "transformers", "wandb", "xgboost", "matplotlib"),
    *("timm", "torchvision", "trl"),
}
"""The packages that take too long to import for the quick set."""


def pytest_addoption(parser):
    parser.addoption(
        "--needs",
        choices=["nothing", "something", "compiler", "server", *sorted(FRAMEWORKS)],
        help="run only the tests with this need; `nothing` is the quick set",
    )
    parser.addoption(
        "--device",
        choices=["cpu", "cuda"],
        help="run only the tests that are marked `on_gpus`, and train on this device",
    )


def pytest_configure(config):
    os.environ["CALLBOX_TEST_DEVICE"] = config.option.device or "cpu"
    if config.option.device == "cuda" and not _gpus():
        raise pytest.UsageError(
            "these tests need a GPU, and torch finds none; `make test-gpu DEVICE=cpu` runs them "
            "on the CPU"
        )


def pytest_terminal_summary(terminalreporter, config):
    if config.option.device == "cuda" and _gpus() == 1:
        terminalreporter.write_line("There is one GPU, so the tests of NCCL have not run.")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests often wait for a disk or a server, and one more worker uses the core meanwhile."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores + 1, 8)


def pytest_ignore_collect(collection_path, config):
    """The quick set cannot afford to import a file in order to find that it is not wanted."""
    is_quick = config.option.needs == "nothing"
    if is_quick and collection_path.suffix == ".py" and _imported_by(collection_path):
        return True
    is_test_file = collection_path.match("test_*.py")
    if config.option.device and is_test_file and "on_gpus" not in collection_path.read_text():
        return True
    return None


def pytest_itemcollected(item):
    """One worker takes a whole group, so that each framework or server starts only once."""
    item.add_marker(pytest.mark.xdist_group(_trainer(item) or item.path.stem))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    wanted = config.option.needs

    def is_taken(item):
        under = item.get_closest_marker("under")
        if under and _trainer(item) not in under.args[0]:
            return False
        if config.option.device and not _fits(item, config.option.device):
            return False
        needs = _needs(item)
        return wanted is None or wanted in needs or wanted == ("something" if needs else "nothing")

    items[:] = filter(is_taken, items)
    # The long groups start first, so that short ones keep every worker busy until the end.
    trainers = sorted(set(map(_trainer, items)) - {""})
    by_trainer = [item for name in trainers for item in items if _trainer(item) == name]
    items[:] = by_trainer + [item for item in items if not _trainer(item)]


@pytest.fixture(autouse=True)
def _quick_tests_import_no_framework(request, _frameworks_reported):
    yield
    if request.config.option.needs == "nothing":
        found = (FRAMEWORKS & sys.modules.keys()) - _frameworks_reported
        _frameworks_reported |= found
        assert not found, f"a quick test imported {found}; mark it with `pytest.mark.needs(...)`"


@pytest.fixture(scope="session")
def _frameworks_reported():
    """A framework stays imported, and only the first test that is found with it is to blame."""
    return set()


def _trainer(item):
    """The parameter of the `train` fixture, such as "keras-jax", if the test has one."""
    return str(item.callspec.params.get("train", "")) if hasattr(item, "callspec") else ""


def _fits(item, device):
    marker = item.get_closest_marker("on_gpus")
    if not marker or _trainer(item) not in ("", "torch", "lightning", "transformers"):
        return False
    return device == "cpu" or marker.args[0] <= _gpus()


@functools.cache
def _gpus():
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _needs(item):
    marked = {need for marker in item.iter_markers("needs") for need in marker.args}
    trained = set(filter(None, _trainer(item).split("-")))
    return marked | trained | _imported_by(item.path) | _imported_in(item.function)


@functools.cache
def _imported_by(path):
    """The frameworks that importing a file imports, also by way of the tests' other modules."""
    modules = _modules(ast.parse(path.read_text()).body)
    ours = (HERE / f"{module.replace('.', '/')}.py" for module in modules)
    return _frameworks(modules).union(*(_imported_by(each) for each in ours if each.is_file()))


@functools.cache
def _imported_in(function):
    """The frameworks that a test's body imports, or a program that it hands to `toy.start`."""
    source = inspect.getsource(function)
    # The `if` makes a method's indented source valid.
    modules = _modules(ast.walk(ast.parse(f"if True:\n{source}" if source[0] == " " else source)))
    if re.search(r"(?<![\w.])start\(", source):
        lines = re.findall(r"\b(?:import|from) (.*)", source)
        modules |= set(re.findall(r"[\w.]+", " ".join(lines)))
    return _frameworks(modules)


def _modules(nodes):
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            found.update([node.module], (f"{node.module}.{alias.name}" for alias in node.names))
    return found


def _frameworks(modules):
    """An adapter, such as `callbox.keras`, counts as its framework."""
    return FRAMEWORKS & {module.removeprefix("callbox.").partition(".")[0] for module in modules}
