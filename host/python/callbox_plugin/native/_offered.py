"""What the stand-ins for a framework's objects are made of.

The check of the source reads these classes: which attributes they have, the grants that those
need, and from the annotations what they give. So what it accepts is what is there at run time.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn, Self, TypeVar, cast

from .._handles import Handle, is_a, root
from .._plugin import Plugin
from ._refusals import NotOffered, NotOfferedElsewhere

Method = TypeVar("Method", bound=Callable[..., Any])
CALL_THE_SCRIPT = (
    "do that in a function of the script, and give the function as a setting or in "
    "`sandbox.variables`"
)
DATA_OR_WEIGHTS = "data or weights"
"""Either of these grants lets a plugin list the weights."""

host = Plugin()
"""The stand-ins can do only what any plugin can."""


class Now:
    """The hook that is running. An interpreter holds one plugin, so there is one of these."""

    def __init__(self) -> None:
        self.is_own_framework = False
        """Whether the trainer is the framework that the callback was written for."""
        self.is_repeating = False
        """Whether the hook ran in an earlier attempt too, so that it must ask for nothing."""
        self.is_stopping = False
        self.hook = ""
        self.known: dict[str, Any] = {}
        """What this hook has read from the trainer."""
        self.added: dict[str, float] = {}
        """The metrics that this hook has logged."""
        self.kept: dict[str, Any] = {}
        """What the stand-in needs after a resume. It is saved beside the callback's attributes."""


now = Now()


def fact(name: str) -> Any:
    if name not in now.known:
        now.known[name] = host.facts.get(name)
    return now.known[name]


def needs(*grants: str) -> Callable[[Method], Method]:
    def mark(method: Method) -> Method:
        vars(method)["grants"] = grants
        return method

    return mark


def request(grant: str) -> Callable[[Method], Method]:
    """For a method that changes something, which a repeated hook must not do a second time."""

    def wrap(method: Method) -> Method:
        @functools.wraps(method)
        def unless_repeating(*arguments: object, **keywords: object) -> None:
            if not now.is_repeating:
                method(*arguments, **keywords)

        return needs(grant)(cast(Method, unless_repeating))

    return wrap


@request("stop")
def stop(reason: str) -> None:
    host.stop(reason)
    now.is_stopping = True


def stop_flag(name: str, is_set: Callable[[], object] = bool) -> property:
    """An attribute such as `stop_training`. `is_set` says whether the trainer has set it."""

    def read(owner: object) -> bool:
        is_real = now.is_own_framework or isinstance(owner, Handle)
        return now.is_stopping or bool(is_real and is_set())

    @needs("stop")
    def write(owner: object, value: object) -> None:
        if value:
            stop(f"it set {name}")
        elif read(owner):
            raise NotOffered("taking back a stop", f"set `{name}` only when training is to stop")

    return property(read, write)


class Fact:
    """An attribute that the callback's own framework gives, and others only by `elsewhere`."""

    grants: ClassVar[tuple[str, ...]] = ()

    def __init__(self, elsewhere: Callable[[], object] | None = None) -> None:
        self.elsewhere = elsewhere

    def __set_name__(self, owner: type["Offered"], name: str) -> None:
        self._name = f"{owner._name}.{name}"
        self._asked_as = f"hyperparameters.{name}" if self.grants else self._name

    def __get__(self, instance: object, owner: object = None) -> Any:
        if instance is None:
            return self
        if now.is_own_framework:
            return fact(self._asked_as)
        if self.elsewhere is None:
            raise self.refusal()
        return self.elsewhere()

    def refusal(self) -> NotOffered:
        return NotOffered(f"under another framework, `{self._name}`", "take it as a setting")


class Hyperparameter(Fact):
    """One that holds values of the user's own."""

    grants = ("hyperparameters",)


class Offered:
    """Stands for one of a framework's objects, and refuses whatever it does not really have."""

    _name: ClassVar[str]
    _instead: ClassVar[Mapping[str, str]] = {}
    """The portable way, for attributes given by their names between spaces."""
    _otherwise: ClassVar[str] = CALL_THE_SCRIPT
    _absent: ClassVar[tuple[str, ...]] = ()
    """Attributes that callbacks look for with `hasattr`, and that the real object lacks too."""
    _is_lent: ClassVar[bool] = False
    """Whether its own framework gives a handle on the real object in its place. What it lacks is
    then refused only under another framework."""
    _root: ClassVar[str | None] = None
    """The name under which the trainer offers that object, if it always has one."""
    _grants: ClassVar[Mapping[str, str]] = {}
    """The grant for calling the real object, under "__call__", or for any use, under ""."""

    def __new__(cls, *_: object) -> Self:
        is_real = cls._root and now.is_own_framework
        return cast(Self, root(str(cls._root))) if is_real else super().__new__(cls)

    @classmethod
    def _refusal(cls, attribute: str, is_write: bool = False) -> NotOffered:
        ways = (way for names, way in cls._instead.items() if attribute in names.split())
        what = {"__call__": f"calling `{cls._name}`", "": f"`{cls._name}`"}.get(
            attribute, f"{'setting ' if is_write else ''}`{cls._name}.{attribute}`"
        )
        return cls._refuse_use(what, next(ways, cls._otherwise), attribute)

    @classmethod
    def _refuse_use(cls, what: str, instead: str, attribute: str = "") -> NotOffered:
        if not (cls._is_lent or cls._root):
            return NotOffered(what, instead)
        grant = cls._grants.get(attribute, cls._grants.get(""))
        return NotOfferedElsewhere(what, instead, grant)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in self._absent:
            raise AttributeError(name)
        raise self._refusal(name)

    def __setattr__(self, name: str, value: object) -> None:
        if not getattr(getattr(type(self), name, None), "fset", None):
            raise self._refusal(name, is_write=True)
        super().__setattr__(name, value)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise self._refusal("__call__")

    def __reduce__(self) -> tuple[Any, ...]:
        """A callback may keep it in an attribute, and attributes are saved."""
        return type(self), tuple(vars(self).values())

    def __repr__(self) -> str:
        return f"<{self._name}, outside the sandbox>"


class Withheld(Offered):
    """An argument that a hook may take, but can use only under its own framework."""

    def _refuse(self, *_: object) -> NoReturn:
        raise self._refusal("")

    __getitem__ = __iter__ = __len__ = __float__ = __contains__ = _refuse


def withheld(name: str, instead: str = CALL_THE_SCRIPT, **others: object) -> type[Withheld]:
    members = {"_name": name, "_otherwise": instead, "_is_lent": True}
    return type("Withheld", (Withheld,), members | others)


def either(stand_in: type, kind: str) -> type:
    """A framework's class, for `isinstance` to find both its stand-in and the real object."""

    def is_instance(_: type, value: object) -> bool:
        return isinstance(value, stand_in) or is_a(value, kind)

    return type("Either", (type,), {"__instancecheck__": is_instance})(stand_in.__name__, (), {})  # type: ignore[no-any-return]


class Logs(dict[str, Any]):
    """A hook's metrics under another framework, whose names the callback may not expect."""

    def get(self, name: str, default: Any = None, /) -> Any:
        if name not in self and self and name not in _missed:
            # A stopper that waits for another framework's name would otherwise never say so.
            _missed.add(name)
            host.warn(f"it reads {name!r}, but this trainer's metrics are {', '.join(self)}")
        return super().get(name, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


_missed: set[str] = set()
