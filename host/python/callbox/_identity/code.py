"""The code of the script's functions and classes, and the values that it reads.

A comment, a docstring, or a move to another line or file does not change it.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import itertools
import re
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

Result = TypeVar("Result")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
# Code that calls one of these on a variable keeps its results there.
_COLLECTING = frozenset(("add", "append", "extend", "put", "setdefault", "update", "write"))
# In torch, a method that works in place ends with an underscore.
_SETTER = r"(set|load|reset|add_param)_.*|assign.*|(un)?freeze.*|param_groups|[a-z].*[a-z]_"
_MISSING = object()


def once_for_each_class(function: Callable[[type], Result]) -> Callable[[type], Result]:
    """A cache that keeps no class alive, since one that a function defines may hold a model."""
    results: weakref.WeakKeyDictionary[type, Result] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(kind: type) -> Result:
        if kind not in results:
            results[kind] = function(kind)
        return results[kind]

    return cached


def is_installed(thing: type | FunctionType | ModuleType) -> bool:
    """Whether it comes from Python or an installed package, and so is known by its name."""
    if isinstance(thing, FunctionType):
        return _is_installed_file(thing.__code__.co_filename)
    return _is_installed_module(thing.__name__ if inspect.ismodule(thing) else thing.__module__)


def script_class(kind: type) -> type | None:
    """The class itself or its nearest base that is the script's own."""
    return next((base for base in kind.__mro__ if not is_installed(base)), None)


def names_in(function: object) -> tuple[str, ...]:
    """The attributes and globals that a function of the script mentions."""
    function = _function_in(function)
    if not isinstance(function, FunctionType) or is_installed(function):
        return ()
    return tuple(name for code in _nested(function.__code__) for name in code.co_names)


def instructions(function: FunctionType) -> str:
    """A checksum of what the function does."""
    return _checksum(function.__code__)


def captured(function: FunctionType) -> dict[str, object]:
    """The defaults, enclosing variables and globals that the function reads, by name.

    Where it reads only `args.rate`, the rest of `args` is left out. So is a variable in which it
    keeps count or collects results, since that changes from one fit to the next.
    """
    code = function.__code__
    values: dict[str, object] = dict(function.__kwdefaults__ or {})
    arguments = code.co_varnames[: code.co_argcount]
    values.update(zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False))
    cells = enclosed(function)
    reads, written = _variables(code)
    for is_global, name, attribute in reads:
        value = (function.__globals__ if is_global else cells).get(name, _MISSING)
        if value is _MISSING or name in written or name.startswith("__"):
            continue
        if inspect.ismodule(value) and (is_installed(value) or not attribute):
            continue
        own = getattr(value, "__dict__", {})
        if attribute in own and not isinstance(value, type):
            name, value = f"{name}.{attribute}", own[attribute]
        values[name] = value
    return values


def enclosed(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue  # The enclosing function has not assigned it yet.
    return found


def members(kind: type) -> dict[str, object]:
    """The methods and class attributes that the script's own classes give to `kind`."""
    found = {}
    for base in reversed(kind.__mro__):
        for name, value in () if is_installed(base) else vars(base).items():
            value = _function_in(value)
            is_pythons = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
            if not is_pythons and not inspect.isdatadescriptor(value):
                found[name] = value
    return found


@once_for_each_class
def constructor_defaults(kind: type) -> dict[str, object]:
    """Each argument of the constructors that `kind` has from installed classes, and its default."""
    defaults: dict[str, object] = {}
    for base in filter(is_installed, reversed(kind.__mro__)):
        if isinstance(constructor := vars(base).get("__init__"), FunctionType):
            _, *arguments = inspect.signature(constructor).parameters.values()
            defaults.update((each.name, each.default) for each in arguments)
    return defaults


@once_for_each_class
def assigned_by_bases(kind: type) -> frozenset[str]:
    """The attributes that the installed classes among the bases of `kind` assign."""
    return frozenset().union(*(_assigned(base) for base in kind.__mro__ if is_installed(base)))


def sets_something(function: object) -> bool:
    """Whether a function of the script changes another object, and does not only watch.

    It does if it assigns to an attribute of anything but `self`, or calls what the frameworks
    would call a setter.
    """
    function = function.__func__ if inspect.ismethod(function) else function
    if not isinstance(function, FunctionType) or is_installed(function):
        return False
    if any(re.fullmatch(_SETTER, name) for name in names_in(function)):
        return True
    for code in _nested(function.__code__):
        for before, step in _pairs(code):
            is_pair = isinstance(before.argval, tuple) and before.argval
            owner = before.argval[-1] if is_pair else before.argval
            # In `self.count += 1`, a swap or a rotation comes before the store.
            is_in_place = before.opname.startswith(("SWAP", "ROT"))
            if step.opname == "STORE_ATTR" and owner != "self" and not is_in_place:
                return True
    return False


@functools.cache
def _is_installed_module(name: str) -> bool:
    if name == "__main__":
        return False  # Also in a worker, which gets the script's classes by pickle.
    module = sys.modules.get(name)
    if file := getattr(module, "__dict__", {}).get("__file__"):
        return _is_installed_file(file)
    # A module without a file is built in or part of an extension.
    parent = name.rpartition(".")[0]
    return _is_installed_module(parent) if parent else module is not None


@functools.cache
def _is_installed_file(file: str) -> bool:
    is_standard = file.startswith((sysconfig.get_path("stdlib"), "<frozen "))
    return is_standard or "/site-packages/" in file or "/dist-packages/" in file


def _function_in(member: Any) -> object:
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    elif isinstance(member, property):
        member = member.fget
    elif isinstance(member, functools.cached_property):
        member = member.func
    return inspect.unwrap(member) if isinstance(member, FunctionType) else member


@once_for_each_class
def _assigned(kind: type) -> set[str]:
    names: set[str] = set()
    store = dis.opmap["STORE_ATTR"]
    for member in vars(kind).values():
        function = _function_in(member.fset if isinstance(member, property) else member)
        for code in _nested(function.__code__) if isinstance(function, FunctionType) else ():
            # `dis` would take a second over the classes of a framework.
            steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
            names.update(code.co_names[index] for operation, index in steps if operation == store)
    return names


@functools.lru_cache(4096)
def _checksum(code: CodeType) -> str:
    steps = [step for step in dis.get_instructions(code) if step.opname != "NOP"]
    # A docstring would shift the indices of constants, and a blank line the targets of jumps.
    places = {step.offset: index for index, step in enumerate(steps)}
    text = [
        (step.opname, places.get(step.argval) if _is_jump(step) else _constant(step.argval))
        for step in steps
    ]
    return hashlib.sha256(repr(text).encode()).hexdigest()[:16]


def _is_jump(step: dis.Instruction) -> bool:
    return step.opcode in dis.hasjrel or step.opcode in dis.hasjabs


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return _checksum(value)
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return value


@functools.lru_cache(4096)
def _variables(code: CodeType) -> tuple[list[tuple[bool, str, str]], set[str]]:
    """Each read, as whether it is global, the name, and any attribute; and the names written."""
    reads, written = [], set()
    for each in _nested(code):
        for step, after in _pairs(each):
            if step.opname in _LOADS:
                attribute = after.argval if after.opname in _ATTRIBUTE_LOADS else ""
                reads.append((step.opname in _LOADS[:2], step.argval, attribute))
                if attribute in _COLLECTING or after.opname == "STORE_ATTR":
                    written.add(step.argval)
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                written.add(step.argval)
    return reads, written


def _pairs(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return itertools.pairwise(steps)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
