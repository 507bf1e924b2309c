"""Reads a `Plugin`'s source for what would do nothing, or would fail only late in training.

A line may never be reached, so most findings are warnings.
"""

import ast
import importlib.util
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType

from ._driver import Driver
from ._host import call
from ._missing import LENT, NO_ENVIRONMENT, why_missing
from ._plugin import HOOKS, Plugin
from .native import _paths
from .native._places import Places
from .native._refusals import Problem, refusal
from .native._syntax import Import, dotted, imported

_MEMBERS_BY_GRANT = {
    "checkpoints": "checkpoint enable_checkpoints",
    "data": "collect model.get_weights model.gradient_norms",
    "hyperparameters": "hyperparameters model.optimizer",
    "inputs": "read_input",
    "metrics": "add_metric media",
    "models": "models",
    "predict": "model.predict",
    "samples": "model.validation",
    "tracker": "tracker",
    "weights": "model.freeze model.set_weights model.unfreeze",
}
_GRANTS = {f"self.{m}": grant for grant, names in _MEMBERS_BY_GRANT.items() for m in names.split()}
_HOOKS = {name.replace("_", "")[2:]: name for name in [*HOOKS, "on_failure"]}
"""By the letters that follow `on`."""
_STOPS = {"self.stop", "self.abort", "self.model.stop_training"}
_STOP_FLAGS = {"self.should_stop", "self.should_training_stop", "self.stop_training"}
_HOW_TO_STOP = "to stop training, call `self.stop()`"


def review(driver: Driver, modules: Iterable[ModuleType], is_whole: bool) -> None:
    """Unless the modules have run whole, only the plugin's classes are read."""
    reviews = []
    for module in dict.fromkeys(modules):
        file = str(module.__file__)
        text = "".join(linecache.getlines(file))
        kinds = [each for each in driver.kind.__mro__ if each.__module__ == module.__name__]
        if kinds or (is_whole and re.search("environ|getenv", text)):
            reviews.append(Review(file, text, [each.__name__ for each in kinds], is_whole))
    # A base class or a subclass in another file may do what seems to be left out of this one.
    reads = {name for each in reviews for name in each.reads}
    writes = {name for each in reviews for name in each.writes}
    for each in reviews:
        for line, text in sorted({*each.slips(reads, writes), *each.lacks()}):
            call("log.warn", f"{each.place(line)}: {text}")
        for line, use, grant in each.grants(driver.kind, writes):
            call("script.may-need", grant, f"{each.place(line)}: `{use}`")
    driver.check_settings = lambda settings: _refuse_paths(reviews, settings)


def _refuse_paths(reviews: list["Review"], settings: Mapping[str, object]) -> None:
    for each in reviews:
        if problems := each.looks_outside(settings):
            raise refusal(each.file, problems, is_plugin=True)


class Review:
    """One source file, in which the plugin and its base classes have these names."""

    def __init__(self, file: str, text: str, classes: list[str], is_whole: bool) -> None:
        self.file, self._tree = file, ast.parse(text)
        self._may_look = bool(re.search(_paths.LOOKS, text))
        nodes = list(ast.walk(self._tree))
        self._imports = {name: path for node in nodes for name, path in imported(node).items()}
        found = (node for node in nodes if isinstance(node, ast.ClassDef) and node.name in classes)
        self._classes = sorted(found, key=lambda kind: classes.index(kind.name))
        own = [node for kind in self._classes for node in ast.walk(kind)]
        self._nodes = nodes if is_whole else own
        # The author has thought of what is inside a `try`.
        tried = (
            each
            for node in nodes
            if isinstance(node, ast.Try) and node.handlers
            for each in node.body
        )
        self._tried = {node for statement in tried for node in ast.walk(statement)}
        attributes = (node for node in own if isinstance(node, ast.Attribute))
        self._uses: dict[ast.expr, str] = {
            node: name for node in attributes if (name := dotted(node, {"self": "self"}))
        }
        ways = [(name, type(getattr(node, "ctx", None))) for node, name in self._uses.items()]
        self.reads = {name for name, way in ways if way is ast.Load}
        self.writes = {name for name, way in ways if way is ast.Store}

    def place(self, line: int) -> str:
        return f"{self.file.removeprefix('/code/')}, line {line}"

    def slips(self, reads: set[str], writes: set[str]) -> Iterator[Problem]:
        """The ways of other frameworks, which have no effect here."""
        methods = [m for kind in self._classes for m in kind.body if isinstance(m, ast.FunctionDef)]
        can_stop = not _STOPS.isdisjoint(reads | writes)
        for method in methods:
            name = method.name
            hook = _HOOKS.get(name.replace("_", "").lower().removeprefix("on"))
            if f"self.{name}" in reads or method.decorator_list or not hook:
                continue
            # The driver tells of any other name that starts with `on_`.
            if not name.startswith("on_"):
                yield Problem(method.lineno, f"`{name}` is never called; did you mean `{hook}`?")
            elif not can_stop:
                for line in _returned_verdicts(method):
                    yield Problem(line, f"what a hook returns is ignored; {_HOW_TO_STOP}")
        for node in () if can_stop else self._nodes:
            if isinstance(node, ast.Assign) and getattr(node.value, "value", True) is not False:
                for name in _STOP_FLAGS & {self._uses.get(each) for each in node.targets}:
                    yield Problem(node.lineno, f"callbox does not read `{name}`; {_HOW_TO_STOP}")

    def lacks(self) -> Iterator[Problem]:
        """The environment, and modules that a hook will not be able to import."""
        assigned = (each for each in self._nodes if isinstance(each, ast.Subscript))
        set_here = {each.value for each in assigned if isinstance(each.ctx, ast.Store)}
        for node in self._nodes:
            name = dotted(node, self._imports) if node not in set_here else None
            if isinstance(node, ast.expr) and name in ("os.environ", "os.getenv"):
                yield Problem(node.lineno, f"`{name}` finds nothing, since {NO_ENVIRONMENT}")
        for line, name in self._late_imports():
            if name not in LENT and not importlib.util.find_spec(name):
                yield Problem(line, f"`import {name}` will fail: {why_missing(name)}")

    def grants(self, kind: type[Plugin], writes: set[str]) -> list[tuple[int, str, str]]:
        """Each line that needs a grant which the class has not declared, with what it uses."""
        found = [
            (n, f"import {name}", "compute") for n, name in self._late_imports() if name in LENT
        ]
        for node, name in self._uses.items():
            if name in _GRANTS and node not in self._tried:
                member = name.split(".")[1]
                # A ported callback may have a `self.models` or a `checkpoint` of its own.
                is_own = getattr(kind, member) is not getattr(Plugin, member)
                if not is_own and f"self.{member}" not in writes:
                    found.append((node.lineno, name, _GRANTS[name]))
        return sorted(each for each in found if each[2] not in kind.grants)

    def looks_outside(self, settings: Mapping[str, object]) -> list[Problem]:
        if not (self._may_look and self._classes):
            return []
        places = Places(self._tree)
        return list(_paths.looks_outside(places, self._classes[0], self._nodes, settings))

    def _late_imports(self) -> Iterator[tuple[int, str]]:
        """The packages that functions import, and that nothing has imported so far."""
        functions = (each for each in self._nodes if isinstance(each, ast.FunctionDef))
        for node in (node for function in functions for node in ast.walk(function)):
            if isinstance(node, Import) and node not in self._tried:
                names = (path.partition(".")[0] for path in imported(node).values())
                yield from ((node.lineno, n) for n in names if n and n not in sys.modules)


def _returned_verdicts(node: ast.AST) -> Iterator[int]:
    """The lines at which a function returns True, or the result of a test."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            is_true = isinstance(child.value, ast.Constant) and child.value.value is True
            if is_true or isinstance(child.value, ast.Compare | ast.BoolOp | ast.UnaryOp):
                yield child.lineno
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _returned_verdicts(child)
