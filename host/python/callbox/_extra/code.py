"""What a class's own code says about its attributes."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import re
import textwrap
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, cast

_CLOCK = re.compile(r"(time|monotonic|perf_counter|process_time)(_ns)?|default_timer|(utc)?now")
_OF_PROCESS = re.compile(r"register_\w*hook|signum|SIG[A-Z]+\d?")
_STOPS = {"stop_training", "should_stop", "should_training_stop", "EarlyStopException", "exit"}
_SWAPS = ("SWAP", "ROT_TWO")
_PREDICTS = ("forward", "call", "__call__", "validation_step", "test_step", "predict_step")

Classes = tuple[type, ...]
Function = TypeVar("Function", bound=Callable[..., object])


def cached(function: Function) -> Function:
    """For facts about classes. The bound lets go of classes that are made again and again."""
    return cast(Function, functools.lru_cache(maxsize=4096)(function))


@cached
def attributes(kind: type) -> frozenset[str]:
    """The names that this very class declares, or that its methods assign on `self`."""
    assigned = (name for _, method in _methods((kind,)) for name in _assigned(method))
    try:
        declared = inspect.get_annotations(kind)
    except NameError:
        declared = {}  # From Python 3.14 on they are evaluated here, and may name what is missing.
    return frozenset([*vars(kind), *declared, *assigned])


@cached
def parameters(kind: type) -> frozenset[str]:
    """The attributes that are named after a parameter of one of its constructors."""
    codes = (each.__code__ for name, each in _methods(kind.__mro__) if name == "__init__")
    names = {n for c in codes for n in c.co_varnames[: c.co_argcount + c.co_kwonlyargcount]}
    return frozenset(names | {f"_{name}" for name in names})


@cached
def can_stop(classes: Classes) -> bool:
    return any(_STOPS & _mentioned(method) for _, method in _methods(classes))


@cached
def used_to_predict(classes: Classes) -> frozenset[str]:
    return frozenset(_reached(classes, _PREDICTS))


@cached
def about_the_process(classes: Classes) -> frozenset[str]:
    """The attributes that are assigned where a hook is registered or a signal is handled."""
    return frozenset(
        attribute
        for name, method in _methods(classes)
        if name != "__init__" and any(map(_OF_PROCESS.fullmatch, _reached(classes, [name])))
        for attribute in _assigned(method)
    )


@cached
def clock_readings(classes: Classes) -> frozenset[str]:
    """The attributes that are given a reading of a clock, or a deadline, or a list of those."""
    found: set[str] = set()
    for _, method in _methods(classes):
        if any(map(_CLOCK.fullmatch, _mentioned(method))):
            variables: set[str] = set()
            for target, value in _assignments(method):
                if _is_reading(value, variables):
                    if isinstance(target, ast.Name):
                        variables.add(target.id)
                    elif isinstance(target, ast.Attribute):
                        found.add(target.attr)
    return frozenset(found)


def _methods(classes: Iterable[type]) -> Iterator[tuple[str, types.FunctionType]]:
    for kind in classes:
        for name, member in list(vars(kind).items()):
            for each in (member.fget, member.fset) if type(member) is property else (member,):
                if type(each) is types.FunctionType:
                    inner = inspect.unwrap(each)
                    yield name, inner if type(inner) is types.FunctionType else each


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _mentioned(method: types.FunctionType) -> set[str]:
    return {name for code in _codes(method.__code__) for name in code.co_names + code.co_varnames}


def _reached(classes: Classes, starts: Iterable[str]) -> set[str]:
    """The names that these methods mention, themselves or through the methods that they call."""
    by_name = _mentioned_by_name(classes)
    found, waiting = set[str](), list(starts)
    while waiting:
        new = by_name.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


@cached
def _mentioned_by_name(classes: Classes) -> dict[str, set[str]]:
    by_name: dict[str, set[str]] = {}
    for name, method in _methods(classes):
        by_name.setdefault(name, set()).update(_mentioned(method))
    return by_name


def _assigned(method: types.FunctionType) -> Iterator[str]:
    store = dis.opmap["STORE_ATTR"]
    for code in _codes(method.__code__):
        if store not in code.co_code[::2]:
            continue  # Disassembling is slow, and most methods assign nothing.
        steps = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
        for before, step in itertools.pairwise(steps):
            # From Python 3.13 on, one instruction may load two variables.
            loaded = before.argval[-1:] if type(before.argval) is tuple else (before.argval,)
            # `self.count += 1` has swapped `self` to the top, and has not just loaded it.
            if step.opcode == store and (loaded == ("self",) or before.opname in _SWAPS):
                yield step.argval


def _assignments(method: types.FunctionType) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target with its value, in the order of the source. Appending counts as assigning."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    except (OSError, SyntaxError):
        return
    for node in sorted(ast.walk(tree), key=lambda node: getattr(node, "lineno", 0)):
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                yield from zip(targets, values, strict=False)
            case ast.Assign(targets, value):
                yield from ((target, value) for target in targets)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                yield target, value
            case ast.Call(ast.Attribute(target, "append"), [value]):
                yield target, value


def _is_reading(value: ast.expr, variables: set[str]) -> bool:
    match value:
        case ast.Call(ast.Attribute(_, name) | ast.Name(name)):
            return bool(_CLOCK.fullmatch(name))
        case ast.Name(name):
            return name in variables
        case ast.BinOp(left, ast.Add(), right):
            return _is_reading(left, variables) or _is_reading(right, variables)
    return False
