"""callbox's own classes."""

from __future__ import annotations

import inspect
import types
from typing import TYPE_CHECKING, Any, NoReturn

from ..attributes import lacks, read_data
from ..functions import FOR_THE_SCRIPT, run_for_plugin
from ..rules import ANY, Kind, Refused, Table, call, read, write
from ..script import ScriptFunction, ScriptMapping, ScriptObject

if TYPE_CHECKING:
    from ..session import Session


def _call(session: Session, lent: ScriptFunction, /, *given: object, **keywords: object) -> object:
    return run_for_plugin(lent.name, lent.function)(session, *given, **keywords)


def _read(session: Session, lent: ScriptObject, name: str) -> object:
    thing = lent.thing
    if method := (lent.only or {}).get(name) or session.offer.exposed(session.name, thing, name):
        return lent.method(name, method)
    if lent.only:
        raise Refused(f"the script has not exposed `{name}` of this {type(thing).__name__}")
    if isinstance(lent, ScriptMapping) and name in lent:
        return lent[name]
    stored = inspect.getattr_static(thing, name, lent)
    if isinstance(stored, types.MemberDescriptorType):
        return lent.part(name, getattr(thing, name))
    if stored is lent and not (lacks(thing, name) or isinstance(lent, ScriptMapping)):
        raise Refused(f"`{type(thing).__name__}.{name}` is no stored value, so it is not offered")
    return lent.part(name, read_data(session, thing, name))


def _refuse_write(_: Session, lent: ScriptObject, name: str, value: object) -> NoReturn:
    raise Refused(
        f"setting `{type(lent.thing).__name__}.{name[:100]}` is not offered in the sandbox; keep "
        "the value in an attribute of the callback, which the script reads with `run.state()`"
    )


def _refuse_text(_: Session, lent: ScriptObject) -> NoReturn:
    raise Refused(f"showing a whole {type(lent.thing).__name__} is not offered in the sandbox")


def _parts(lent: ScriptObject) -> Any:
    return lent.parts.items()


TABLE = Table(
    kinds=[
        Kind("Function", is_lasting=True),
        Kind(
            "ScriptFunction",
            [call("", "__call__", "calls", keywords=ANY, run=_call, takes=FOR_THE_SCRIPT)],
            is_lasting=True,
        ),
        Kind(
            "ScriptObject",
            [
                read("", ANY, run=_read),
                write("", ANY, "", run=_refuse_write),
                call("", "__str__", run=_refuse_text),
                call("", "__bool__"),
            ],
            is_lasting=True,
            parts=_parts,
        ),
        Kind(
            "ScriptMapping",
            [call("", "__getitem__ __contains__ __iter__ __len__ get items keys")],
        ),
    ]
)
