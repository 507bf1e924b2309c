"""Holds one use of a member against the terms of its row."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .attributes import lacks
from .rules import ANY, Denied, Guarded, Refused, Row
from .wire import Malformed, Secret

if TYPE_CHECKING:
    from .lent import Entry
    from .session import Session


def row_for(entry: Entry, verb: str, member: str) -> Row:
    rules, thing = entry.kind.rules, entry.thing
    if row := rules.row(verb, member):
        return row
    if type(thing) is Guarded:
        raise Denied(thing.grant)
    if type(thing) is Secret:
        raise Refused("that value is a secret, so it is withheld")
    if verb == "read" and lacks(thing, member):
        raise AttributeError(f"'{rules.name}' object has no attribute '{member[:100]}'")
    what = f"{'setting ' * (verb == 'write')}`{rules.name}.{member[:100]}`"
    raise Refused(f"{what} is not offered in the sandbox")


def admit(session: Session, row: Row, member: str, operands: Sequence[object]) -> bool:
    """Checks the grants and audits the use. Returns whether any other use would pass too."""
    is_granted = True
    try:
        session.require(row.grants)
    except Denied:
        if not (row.unless and row.unless(session, operands)):
            raise
        is_granted = False
    session.note("use", member)
    return is_granted


def check_offered(session: Session, entry: Entry, member: str, is_write: bool) -> None:
    """Refuses ahead of time what any use of a member would be refused for."""
    if session.offer.exposed(session.name, entry.thing, member):
        return
    # An attribute that is absent now may be there by then.
    with contextlib.suppress(AttributeError):
        method = None if is_write else entry.kind.rules.row("call", member)
        row = method or row_for(entry, "write" if is_write else "read", member)
        session.require("" if row.unless else row.grants)
        if row.verb == "read" and row.members == ANY and row.run:
            row.run(session, entry.thing, member)


def invoke(
    session: Session,
    row: Row,
    name: str,
    function: Any,
    receiver: object,
    arguments: list[Any],
    keywords: list[str],
) -> object:
    """Makes a call that has been admitted. `keywords` names the last of the `arguments`."""
    options = _take_keywords(row, name, arguments, keywords) if keywords else {}
    if row.positional is not None and len(arguments) > row.positional:
        raise Refused(f"`{name}` takes only {row.positional} arguments by position here")
    if row.is_output and session.is_repeating:
        return None
    if row.through:
        return row.through(session, function, receiver, arguments, options)
    if row.run:
        return row.run(session, *[receiver] * (receiver is not None), *arguments, **options)
    return function(*arguments, **options)


def _take_keywords(row: Row, name: str, arguments: list[Any], keywords: list[str]) -> Any:
    if len(keywords) > len(arguments):
        raise Malformed("it named more keywords than it gave values")
    allowed = row.keywords.split()
    for keyword in keywords if row.keywords != ANY else ():
        if keyword not in allowed:
            raise Refused(f"`{name}` with `{keyword[:100]}` is not offered in the sandbox")
    options = dict(zip(keywords, arguments[-len(keywords) :], strict=True))
    del arguments[-len(keywords) :]
    return options
