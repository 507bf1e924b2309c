"""The format of the allow-list. What no row names is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

ANY = "*"
"""As a member, any name that does not start with `_`. As keywords, any keyword."""

DATA_SETS = """datasets.Column datasets.Dataset datasets.IterableDataset keras.PyDataset
tensorflow.DatasetV2 torch.Dataset torch.Rows"""
"""For `takes`. These are not passable, since any function of arrays would read one to its end."""


class Refused(Exception):
    """No grant allows the operation. The plugin is shown the text."""


class Denied(Exception):
    """The plugin lacks the grant that is this exception's text."""


class PastLimit(BaseException):
    """Ends the plugin. The text is the limit's key. A library's `except Exception` lets it pass."""


class Guarded(NamedTuple):
    """A value that a plugin can use only with a grant. Without that, it gets a useless handle."""

    value: object
    grant: str


class InRole(NamedTuple):
    """A value that is lent as the `Kind` of this name, such as "torch.Rows", whatever its type."""

    value: object
    role: str


class Computed(NamedTuple):
    """A root that is made only when a plugin asks for it, from that plugin's session."""

    make: Callable[[Any], object]


@dataclass(frozen=True, eq=False)
class Row:
    """Some members of a module or a type, and the terms on which a plugin may use them.

    The functions here get the session first. Then come the receiver, unless the member is a
    module's, and the call's arguments. A read has the attribute's name as its argument, and a write
    has that and the value.
    """

    verb: Literal["read", "write", "call", "class"]
    owner: str
    """The module, or nothing in a `Kind`."""
    members: str
    """Their names between spaces."""
    grants: str = ""
    """All that are needed, between spaces. "data|weights" is either of the two."""
    keywords: str = ""
    """The keyword arguments that a call may have, between spaces."""
    positional: int | None = None
    """How many other arguments it may have, if there is a later one that must be kept out."""
    takes: str = ""
    """The kinds that may be arguments of this method though they are not passable."""
    run: Callable[..., object] | None = None
    """Takes the member's place."""
    through: Callable[[Any, Any, Any, Sequence[Any], dict[str, Any]], object] | None = None
    """Makes the call, given the session, the function, the receiver or None, and the arguments."""
    unless: Callable[[Any, Sequence[Any]], bool] | None = None
    """Waives the grants, given the session and the receiver and arguments."""
    guard: str | None = None
    """The grant that is needed to use the objects that it gives."""
    is_open: bool = False
    """Whether it shows nothing of the receiver's contents, so that the receiver's guard passes to
    the result and does not stop the use."""
    is_output: bool = False
    """Whether it sends something out of the process, which a repeated hook must not do again."""

    @cached_property
    def has_no_terms(self) -> bool:
        """Whether a call without keywords needs none of the checks in `checks.invoke`."""
        return not (self.run or self.is_output) and self.positional is None


def read(owner: str, members: str, grants: str = "", **terms: Any) -> Row:
    return Row("read", owner, members, grants, **terms)


def write(owner: str, members: str, grants: str, **terms: Any) -> Row:
    return Row("write", owner, members, grants, **terms)


def call(owner: str, members: str, grants: str = "", **terms: Any) -> Row:
    return Row("call", owner, members, grants, **terms)


def classes(owner: str, members: str) -> Row:
    """Classes that serve `isinstance`, and cannot be called."""
    return Row("class", owner, members)


@dataclass(frozen=True, eq=False)
class Kind:
    """The rules for a class of the table's package, and for its subclasses."""

    name: str
    rows: Sequence[Row] = ()
    is_passable: bool = False
    """Whether it can be an argument. A library may show an argument in an error, or call it."""
    is_lasting: bool = False
    """Whether an object keeps one handle for good, so that `is` and `id` work on it."""
    is_handed: bool = False
    """Whether it arrives as a handle when it is a setting."""
    guard: str | None = None
    """The grant that is needed for all but its open rows."""
    parts: Callable[[Any], Iterable[tuple[str, object]]] | None = None
    """Lists the objects within it by name, so that a later attempt can find them again."""
    size: Callable[[Any, Any], int] | None = None
    """The bytes that a handle keeps alive and that have not been charged, given the session."""
    save: Callable[[Any, Any], object] | None = None
    """Gives the object as plain values and arrays, given the session."""
    load: Callable[[Any, Any], object] | None = None
    """Makes it from those, which the plugin may have forged."""


class Table(NamedTuple):
    """The rules for one package."""

    names: Sequence[Row] = ()
    kinds: Sequence[Kind] = ()
    sources: str = ""
    """The modules, with those inside them, whose classes a plugin may run from their source."""
