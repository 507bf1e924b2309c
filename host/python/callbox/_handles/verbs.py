"""The functions of the WIT's `handles`, as the native module calls them for one plugin."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .. import _random
from .._secrets import without_secrets
from . import checks, saving, sources, wire
from .functions import Function, Functions
from .lent import Lent
from .rules import Computed, Denied, Refused
from .wire import Items, Malformed

if TYPE_CHECKING:
    from .session import Session

_NAMES = "call describe get library load release restrict root save set source"


class Verbs:
    def __init__(self, session: Session) -> None:
        self._session, self._lent, self._functions = session, Lent(session), Functions(session)
        self._verbs: dict[str, Callable[..., Items]] = {
            name: getattr(self, f"_{name}") for name in _NAMES.split()
        }

    def operate(self, verb: str, *arguments: Any) -> Items:
        """Carries out one function of the WIT. An exception from here ends the plugin."""
        budget, modules = self._session.budget, len(sys.modules)
        budget.started = started = perf_counter()
        try:
            items = self._verbs[verb](*arguments)
        except Malformed:
            raise
        except Exception as error:
            items = self._failure(error)
        # The time that a library takes to load is not the plugin's.
        if len(sys.modules) == modules:
            budget.seconds -= perf_counter() - started
            if budget.seconds < 0:
                raise budget.out_of_time()
        return items

    def end_call(self) -> list[tuple[str, str]]:
        """Returns the new lines for the audit log, and the new warnings."""
        return self._session.end_call(self._lent.charge_kept_handles)

    def _root(self, name: str) -> Items:
        session = self._session
        if name == "$random":
            return self._lent.answer(_random.global_states())
        roots = session.offer.roots(session.name)
        if name not in roots:
            offered = ", ".join(sorted(roots)) or "none"
            raise Refused(f"this trainer has no object `{name[:100]}`; it has {offered}")
        found = roots[name]
        found = found.make(session) if isinstance(found, Computed) else found
        return self._lent.answer(found, None, "")

    def _library(self, path: str) -> Items:
        return self._lent.answer(self._functions.describe(path))

    def _source(self, module: str) -> Items:
        found = sources.source_of(module)
        if found:
            self._session.note("use", f"the source of {module}")
        return self._lent.answer(found)

    def _describe(self, number: int) -> Items:
        return self._lent.answer(self._lent.describe(number))

    def _get(self, handle: int, name: str) -> Items:
        lent = self._lent
        entry = lent.entries.get(handle) or lent.entry(handle)
        thing, kind = entry.thing, entry.kind
        row = kind.reads.get(name)
        if row is None:
            if method := self._functions.exposed(thing, name):
                return lent.answer(method)
            row = checks.row_for(entry, "read", name)
            if checks.admit(self._session, row, f"{kind.rules.name}.{name}", (thing, name)):
                kind.reads[name] = row
        if entry.guard and not row.is_open:
            raise Denied(entry.guard)
        value = row.run(self._session, thing, name) if row.run else getattr(thing, name)
        if isinstance(value, str) and without_secrets(name, value) is None:
            raise Refused(f"`{kind.rules.name}.{name}` is a secret, so it is withheld")
        return lent.answer(value, entry.guard or row.guard, name)

    def _set(self, handle: int, name: str, items: Items) -> Items:
        session, entry = self._session, self._lent.entry(handle)
        row = checks.row_for(entry, "write", name)
        if entry.guard and not row.is_open:
            raise Denied(entry.guard)
        operands = entry.thing, name, *self._lent.arguments(items)
        if len(operands) != 3:
            raise Malformed("it set an attribute to other than one value")
        checks.admit(session, row, f"{entry.kind.rules.name}.{name} = ...", operands)
        if row.run:
            row.run(session, *operands)
        elif session.begin_change(row.grants):
            setattr(*operands)
        return [None]

    def _call(
        self, handle: int, method: str, items: Items, keywords: list[str], released: list[int]
    ) -> Items:
        session, lent = self._session, self._lent
        if released:
            lent.release(released)
        entry = lent.entries.get(handle) or lent.entry(handle)
        receiver, kind = entry.thing, entry.kind
        known = kind.calls.get(method)
        if not known and type(receiver) is Function:
            return self._call_function(receiver, method, items, keywords)
        if not known and method == "__offers__":
            checks.check_offered(session, entry, *lent.arguments(items))
            return [None]
        row = known or checks.row_for(entry, "call", method)
        if entry.guard and not row.is_open:
            raise Denied(entry.guard)
        arguments = lent.arguments(items, row.takes) if items else items
        if not known:
            member = f"{kind.rules.name}.{method}"
            if checks.admit(session, row, member, (receiver, *arguments)):
                kind.calls[method] = row
        # Most operations are a tensor's, which need no further checks.
        if keywords or not row.has_no_terms:
            function = None if row.run else getattr(receiver, method)
            result = checks.invoke(session, row, method, function, receiver, arguments, keywords)
        elif row.through:
            result = row.through(session, getattr(receiver, method), receiver, arguments, {})
        else:
            result = getattr(receiver, method)(*arguments)
        if result is NotImplemented:
            raise NotImplementedError(method)
        if result is receiver:
            return [("special", "receiver"), None]
        return lent.answer(result, entry.guard or row.guard)

    def _call_function(
        self, function: Function, method: str, items: Items, keywords: list[str]
    ) -> Items:
        lent = self._lent
        if method == "__instancecheck__":
            (thing,) = wire.decode(items, lambda handle: lent.entry(handle).thing)
            return [function.is_instance(thing)]
        if method != "__call__":
            raise Refused(f"`{function.path}` has no members in the sandbox")
        arguments = lent.arguments(items, function.row.takes)
        result = self._functions.call(function, arguments, keywords)
        return lent.answer(result, function.row.guard)

    def _release(self, handles: list[int]) -> Items:
        self._lent.release(handles)
        return [None]

    def _save(self, handle: int) -> Items:
        entry = self._lent.entry(handle)
        return self._lent.answer(saving.save(self._session, self._functions, entry))

    def _load(self, items: Items) -> Items:
        ((label, content),) = self._lent.arguments(items)
        return self._lent.answer(*saving.load(self._session, self._functions, label, content))

    def _restrict(self, restriction: str) -> Items:
        self._session.restrict(restriction)
        return [None]

    def _failure(self, error: Exception) -> Items:
        session = self._session
        if isinstance(error, Denied):
            grant = str(error)
            session.note("denial", grant)
            return [("special", "denied"), ("tuple", 2), grant, session.denials[grant]]
        text = without_secrets("", str(error)[:2000]) or "***"
        text = text.encode(errors="replace").decode()
        if isinstance(error, Refused):
            session.note("denial", text[:200])
            return [("special", "refused"), text]
        names = (each.__name__ for each in type(error).__mro__)
        name = next(name for name in names if hasattr(builtins, name))
        return [("special", "raised"), ("tuple", 2), name, text]
