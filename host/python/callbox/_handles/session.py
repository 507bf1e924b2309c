"""One plugin's handles, and the checks that every use of one passes."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

from .. import _random
from .._secrets import without_secrets
from . import catalog, sources, wire
from .attributes import lacks
from .budget import Budget
from .offer import Offer
from .rules import ANY, Computed, Denied, Guarded, InRole, Refused, Row
from .wire import Items, Malformed

_HANDLE_BYTES = 512
_NUMBERS_IN_CLASS = 2**32
# A plugin's stand-in for an object has those of these methods that the real class has.
_PROTOCOLS = """__bool__ __call__ __contains__ __delitem__ __enter__ __exit__ __getitem__ __iter__
__len__ __next__ __setitem__""".split()  # noqa: SIM905


class Function:
    """A library's function or class, or an exposed method. It is imported when first called."""

    def __init__(self, path: str, row: Row) -> None:
        self.path, self.row = path, row

    def __call__(self) -> None:
        """The session makes the call. This only shows the plugin that there can be one."""


class Missing:
    """Takes the place of a saved handle's object, which this attempt does not have, or not yet."""


class _Class:
    """A class as one plugin knows it."""

    def __init__(self, number: int, rules: catalog.Rules, example: object) -> None:
        self.number, self.rules = number, rules
        real = type(example)
        # A wrapper such as PEFT's hands on the methods of the object within.
        is_wrapper = hasattr(real, "__getattr__")
        self.methods = {each for each in _PROTOCOLS if _defines(real, each)} | {
            each
            for each in rules.methods()
            if hasattr(real, each) or (is_wrapper and hasattr(example, each))
        }
        self.calls: dict[str, Row] = {}
        self.reads: dict[str, Row] = {}
        """These two have the members that have been checked and audited."""


class _Entry:
    __slots__ = ("bytes", "guard", "kind", "thing")

    def __init__(self, thing: object, kind: _Class, guard: str | None) -> None:
        self.thing: Any = thing
        self.kind = kind
        self.guard = guard
        """A grant that is needed to use the object, and that the plugin lacks."""
        self.bytes = _HANDLE_BYTES


def open_session(offer: Callable[[], Offer | None] | None, **holder: Any) -> Session:
    """For the native module, which has a weak reference to the run's offer."""
    return Session(offer or Offer, **holder)


class Session:
    def __init__(
        self,
        offer: Callable[[], Offer | None],
        *,
        name: str,
        denials: Mapping[str, str],
        limits: Mapping[str, int],
        has_peers: bool = False,
        is_on_every_rank: bool = False,
    ) -> None:
        self.name, self.has_peers, self.budget = name, has_peers, Budget(limits)
        self._offer, self._denials, self._answer_bytes = offer, denials, limits["memory"]
        self._is_alone_in_changes = has_peers and not is_on_every_rank
        self._entries: dict[int, _Entry] = {}
        self._lasting: dict[int, tuple[str, int]] = {}
        self._classes: dict[object, _Class] = {}
        self._functions: dict[str, Function] = {}
        self._methods: dict[tuple[int, str], Function] = {}
        self._resolved: dict[str, Any] = {}
        self._count = self._count_at_start = 0
        self._notes: list[tuple[str, str]] = []
        self._noted: set[tuple[str, str]] = set()
        self._undo = contextlib.ExitStack()
        self._restrictions: set[str] = set()
        self.scratch: dict[object, Any] = {}
        """What the tables remember until the plugin's call ends."""
        self.memory: dict[object, Any] = {}
        """What they remember for longer."""
        self._verbs: dict[str, Callable[..., Items]] = {
            "call": self._call,
            "describe": self._describe,
            "get": self._get,
            "library": self._library,
            "load": self._load,
            "release": self._release,
            "restrict": self._restrict,
            "root": self._root,
            "save": self._save,
            "set": self._set,
            "source": self._source,
        }

    # What the native module calls.

    def operate(self, verb: str, *arguments: Any) -> Items:
        """Carries out one function of the WIT. An exception from here ends the plugin."""
        budget, modules = self.budget, len(sys.modules)
        budget.started = perf_counter()
        try:
            items = self._verbs[verb](*arguments)
        except Exception as error:
            items = self._failure(error)
        # The time that a library takes to load is not the plugin's.
        if len(sys.modules) == modules:
            budget.seconds -= perf_counter() - budget.started
            if budget.seconds < 0:
                raise budget.out_of_time()
        return items

    def end_call(self) -> list[tuple[str, str]]:
        """Undoes what must not outlast the plugin's call, and returns the notes that are new."""
        try:
            self._undo.close()
            self._charge_kept_handles()
        finally:
            self.scratch.clear()
            self._restrictions.clear()
            self.budget.begin_call()
        notes, self._notes = self._notes, []
        return notes

    # What the tables call.

    @property
    def offer(self) -> Offer:
        return self._offer() or Offer()

    @property
    def is_repeating(self) -> bool:
        return "repeat" in self._restrictions

    def has(self, grant: str) -> bool:
        return grant not in self._denials

    def require(self, grants: str) -> None:
        for either in grants.split():
            if not any(map(self.has, choices := either.split("|"))):
                raise Denied(choices[0])

    def may_change_training(self) -> bool:
        """Whether the side effects of running the model stay, as they do outside the sandbox."""
        return self.has("weights") and not self._restrictions and not self._is_alone_in_changes

    def begin_change(self, grant: str) -> bool:
        """Call this before changing something of the trainer's. False says to leave it out."""
        self.require(grant)
        if self._is_alone_in_changes:
            raise Refused("that would change this rank alone; set `sandbox.every_rank`")
        if "saved" in self._restrictions:
            raise Refused(
                "the save that this hook has asked for comes when the hook returns, so it would "
                "hold this change; make the change in a later hook"
            )
        return not self.is_repeating

    def refuse_collective(self, what: str) -> None:
        if self.has_peers:
            raise Refused(f"{what} needs all ranks at once, which a sandboxed hook cannot have")

    def keep_random_state(self) -> None:
        """Call this before drawing. Draws differ within a hook, and training sees none of them."""
        if "random" not in self.scratch and not self.may_change_training():
            self.scratch["random"] = True
            self._undo.enter_context(_random.kept())

    def at_hook_end(self, undo: Callable[..., object], *arguments: object) -> None:
        self._undo.callback(undo, *arguments)

    def charge(self, thing: object, count: int) -> None:
        self.budget.charge(thing, count)

    def warn(self, text: str) -> None:
        self._note("warning", f"[{self.name}] {text}")

    def places(self) -> dict[str, object]:
        if "places" not in self.scratch:
            self.scratch["places"] = self.offer.places(self.name)
        return self.scratch["places"]  # type: ignore[no-any-return]

    def place_of(self, thing: object) -> str | None:
        if "names" not in self.scratch:
            self.scratch["names"] = {
                id(each.value if type(each) is InRole else each): place
                for place, each in reversed(self.places().items())
            }
        return self.scratch["names"].get(id(thing))  # type: ignore[no-any-return]

    # The functions of the WIT.

    def _root(self, name: str) -> Items:
        roots = self.offer.roots(self.name)
        if name not in roots:
            offered = ", ".join(sorted(roots)) or "none"
            raise Refused(f"this trainer has no object `{name[:100]}`; it has {offered}")
        found = roots[name]
        return self._answer(found.make(self) if isinstance(found, Computed) else found, None, "")

    def _library(self, path: str) -> Items:
        # A table may import its library, which takes seconds. Merely looking for one must not.
        if catalog.is_package(path) and not self.has("compute"):
            return self._answer(("module", False))
        if sources.is_offered(path):
            return self._answer(("source",))
        row = catalog.library_row(path)
        if row is None:
            return self._answer(("module", self.has("compute")))
        if row.verb == "read":
            self._admit(row, path, ())
            if not catalog.is_imported(path):
                self.require("compute")
            return self._answer(("value", row.run(self) if row.run else catalog.resolve(path)))
        if row.members == ANY and catalog.is_imported(path):
            catalog.resolve(path)
        function = self._functions.setdefault(path, Function(path, row))
        return self._answer(("function", function, "" if row.unless else row.grants))

    def _source(self, module: str) -> Items:
        found = sources.source_of(module)
        if found:
            self._note("use", f"the source of {module}")
        return self._answer(found)

    def _describe(self, number: int) -> Items:
        kind = next((each for each in self._classes.values() if each.number == number), None)
        if kind is None:
            raise Malformed("it asked about a class that it has not been given")
        rules = kind.rules
        described = {"name": rules.name, "kinds": list(rules.kinds), "lasting": rules.is_lasting}
        return self._answer({**described, "methods": sorted(kind.methods)})

    def _get(self, handle: int, name: str) -> Items:
        entry = self._entries.get(handle) or self._entry(handle)
        thing, row = entry.thing, entry.kind.reads.get(name)
        if row is None:
            if method := self.offer.exposed(self.name, thing, name):
                return self._answer(self._exposed(thing, name, method))
            row = self._row(entry, "read", name)
            if self._admit(row, f"{entry.kind.rules.name}.{name}", (thing, name)):
                entry.kind.reads[name] = row
        if entry.guard and not row.is_open:
            raise Denied(entry.guard)
        value = row.run(self, thing, name) if row.run else getattr(thing, name)
        if isinstance(value, str) and without_secrets(name, value) is None:
            raise Refused(f"`{entry.kind.rules.name}.{name}` is a secret, so it is withheld")
        return self._answer(value, entry.guard or row.guard, name)

    def _set(self, handle: int, name: str, items: Items) -> Items:
        entry = self._entry(handle)
        row = self._row(entry, "write", name)
        if entry.guard and not row.is_open:
            raise Denied(entry.guard)
        operands = entry.thing, name, *wire.decode(items, self._argument)
        if len(operands) != 3:
            raise Malformed("it set an attribute to other than one value")
        self._admit(row, f"{entry.kind.rules.name}.{name} = ...", operands)
        if row.run:
            row.run(self, *operands)
        elif self.begin_change(row.grants):
            setattr(*operands)
        return [None]

    def _call(
        self, handle: int, method: str, items: Items, keywords: list[str], released: list[int]
    ) -> Items:
        if released:
            self._release(released)
        entry = self._entries.get(handle) or self._entry(handle)
        receiver, kind = entry.thing, entry.kind
        if type(receiver) is Function:
            return self._call_function(receiver, method, items, keywords)
        known = kind.calls.get(method)
        if not known and method == "__offers__":
            return self._check_offered(entry, *wire.decode(items, self._argument))
        row = known or self._row(entry, "call", method)
        if entry.guard and not row.is_open:
            raise Denied(entry.guard)
        arguments = wire.decode(items, self._argument) if items else items
        if not known and self._admit(row, f"{kind.rules.name}.{method}", (receiver, *arguments)):
            kind.calls[method] = row
        function = None if row.run else getattr(receiver, method)
        # Most operations are a tensor's, which need none of the checks in `_invoke`.
        if row.through and not (keywords or row.around or row.is_output) and row.positional is None:
            result = row.through(self, function, receiver, arguments, {})
        else:
            result = self._invoke(row, method, function, receiver, arguments, keywords)
        if result is NotImplemented:
            raise NotImplementedError(method)
        if result is receiver:
            return [("special", "receiver"), None]
        return self._answer(result, entry.guard or row.guard)

    def _release(self, handles: list[int]) -> Items:
        entries = self._entries
        for handle in handles:
            if (entry := entries.get(handle)) and not entry.kind.rules.is_lasting:
                self.budget.room += entry.bytes
                del entries[handle]
        return [None]

    def _save(self, handle: int) -> Items:
        entry = self._entry(handle)
        thing, rules = entry.thing, entry.kind.rules
        if type(thing) is Function and thing.path in self._functions:
            return self._answer(("library", thing.path))
        if (place := self.place_of(thing)) is not None:
            return self._answer(("place", place))
        for label, kind in rules.kinds.items():
            if kind.save and not entry.guard:
                return self._answer((label, kind.save(self, thing)))
        raise TypeError(f"a {rules.name} cannot be saved")

    def _load(self, items: Items) -> Items:
        ((label, content),) = wire.decode(items, self._argument)
        if label == "library":
            self._library(content)
            return self._answer(self._functions[content])
        if label == "place":
            found = self.places().get(content, Missing())
            # A plain container would cross by value, past the grants of the rows that lead to it.
            if isinstance(found, Computed) or type(found) in (dict, list, tuple):
                raise Refused(f"`{content}` cannot be loaded")
            # A root has its guard with it, and a tensor among the parts is a weight or a buffer.
            is_part = "/" in content and catalog.rules_of(found).size
            return self._answer(found, "data" if is_part else None, "")
        kind = catalog.kind_named(label)
        if kind is None or kind.load is None:
            raise Refused(f"a `{label[:100]}` cannot be loaded")
        return self._answer(kind.load(self, content))

    def _restrict(self, restriction: str) -> Items:
        self._restrictions.add("repeat" if restriction == "repeat" else "saved")
        return [None]

    # The checks.

    def _entry(self, handle: int) -> _Entry:
        try:
            return self._entries[handle]
        except (KeyError, TypeError):
            raise Malformed("it used a handle that it does not hold") from None

    def _argument(self, handle: int) -> object:
        entry = self._entry(handle)
        if entry.guard:
            raise Denied(entry.guard)
        if not entry.kind.rules.is_passable:
            name = entry.kind.rules.name
            raise Refused(f"passing a {name} as an argument is not offered in the sandbox")
        return entry.thing

    def _row(self, entry: _Entry, verb: str, member: str) -> Row:
        rules, thing = entry.kind.rules, entry.thing
        if row := rules.row(verb, member):
            return row
        if type(thing) is Guarded:
            raise Denied(thing.grant)
        if type(thing) is wire.Secret:
            raise Refused("that value is a secret, so it is withheld")
        if verb == "read" and lacks(thing, member):
            raise AttributeError(f"'{rules.name}' object has no attribute '{member[:100]}'")
        what = f"{'setting ' * (verb == 'write')}`{rules.name}.{member[:100]}`"
        raise Refused(f"{what} is not offered in the sandbox")

    def _check_offered(self, entry: _Entry, member: str, is_write: bool) -> Items:
        """Refuses ahead of time what any use of a member would be refused for."""
        rules = entry.kind.rules
        if self.offer.exposed(self.name, entry.thing, member):
            return [None]
        # An attribute that is absent now may be there by then.
        with contextlib.suppress(AttributeError):
            method = None if is_write else rules.row("call", member)
            row = method or self._row(entry, "write" if is_write else "read", member)
            self.require("" if row.unless else row.grants)
            if row.verb == "read" and row.members == ANY and row.run:
                row.run(self, entry.thing, member)
        return [None]

    def _admit(self, row: Row, member: str, operands: Sequence[object]) -> bool:
        """Checks the grants and audits the use. Returns whether any other use would pass too."""
        is_granted = True
        try:
            self.require(row.grants)
        except Denied:
            if not (row.unless and row.unless(self, operands)):
                raise
            is_granted = False
        self._note("use", member)
        return is_granted

    def _call_function(
        self, function: Function, method: str, items: Items, keywords: list[str]
    ) -> Items:
        path, row = function.path, function.row
        if method == "__instancecheck__":
            (thing,) = wire.decode(items, lambda handle: self._entry(handle).thing)
            real = catalog.resolve(path) if catalog.is_imported(path) else ()
            return [isinstance(thing, real)]
        if method != "__call__" or row.verb != "call":
            raise Refused(f"`{path}` serves only `isinstance` in the sandbox")
        arguments = wire.decode(items, self._argument)
        if path not in self._resolved:
            is_granted = self._admit(row, path, arguments)
            real = None if row.run else catalog.resolve(path)
            if is_granted:
                self._resolved[path] = real
        else:
            real = self._resolved[path]
        return self._answer(self._invoke(row, path, real, None, arguments, keywords), row.guard)

    def _invoke(
        self,
        row: Row,
        name: str,
        function: Any,
        receiver: object,
        arguments: list[Any],
        keywords: list[str],
    ) -> object:
        options = _take_keywords(row, name, arguments, keywords) if keywords else {}
        if row.positional is not None and len(arguments) > row.positional:
            raise Refused(f"`{name}` takes only {row.positional} arguments by position here")
        if row.through and not row.around and not row.is_output:
            return row.through(self, function, receiver, arguments, options)
        if row.is_output and self.is_repeating:
            return None
        with row.around(self) if row.around else contextlib.nullcontext():
            if row.through:
                return row.through(self, function, receiver, arguments, options)
            if row.run:
                return row.run(self, *[receiver] * (receiver is not None), *arguments, **options)
            return function(*arguments, **options)

    def _exposed(self, owner: object, name: str, method: Callable[..., object]) -> Function:
        def run(_: Session, /, *arguments: object, **keywords: object) -> object:
            self.budget.allow_model_time()
            try:
                return method(*arguments, **keywords)
            except Exception as error:
                # Its text might hold a URL or a key.
                raise RuntimeError(f"`{name}` raised {type(error).__name__}") from error

        path = f"{type(owner).__name__}.{name}, which is exposed"
        row = Row("call", "", name, "calls", keywords=ANY, run=run)
        return self._methods.setdefault((id(owner), name), Function(path, row))

    # The answers.

    def _answer(self, value: object, guard: str | None = None, name: str | None = None) -> Items:
        kind = type(value)
        if kind in wire.SIMPLE:
            return [value]
        if kind in self._classes and kind is not Guarded:
            return [self._lend(value, guard, None)]
        encoder = wire.Encoder(self._lend, self.has, self._answer_bytes)
        encoder.add(value, guard, name)
        return encoder.items

    def _lend(self, thing: object, guard: str | None, role: str | None) -> tuple[str, int]:
        kind = self._classes.get(type(thing) if role is None else role)
        if kind is None:
            kind = self._add_class(thing, role)
        rules = kind.rules
        if rules.is_lasting and id(thing) in self._lasting:
            return self._lasting[id(thing)]
        self._count += 1
        if self._count == _NUMBERS_IN_CLASS:
            raise Malformed("it has used up its handles' numbers")
        guard = rules.guard if rules.is_lasting else guard or rules.guard
        handle = kind.number * _NUMBERS_IN_CLASS + self._count
        self._entries[handle] = _Entry(thing, kind, guard if guard in self._denials else None)
        self.budget.take(_HANDLE_BYTES)
        item = "object", handle
        if rules.is_lasting:
            self._lasting[id(thing)] = item
        return item

    def _add_class(self, thing: object, role: str | None) -> _Class:
        key = type(thing) if role is None else role
        rules = catalog.rules_of(thing) if role is None else catalog.rules_in_role(role)
        kind = self._classes[key] = _Class(len(self._classes), rules, thing)
        if role is not None:
            kind.methods = set(rules.methods())
        if type(thing) in (Guarded, Missing, wire.Secret):
            kind.methods = {*_PROTOCOLS, "__eq__", "__format__", "__str__"} - {"__bool__"}
        return kind

    def _charge_kept_handles(self) -> None:
        """A handle that outlives its hook may be all that keeps the trainer's object alive."""
        for handle in reversed(self._entries):
            if handle % _NUMBERS_IN_CLASS <= self._count_at_start:
                break
            entry = self._entries[handle]
            if (size := entry.kind.rules.size) and not entry.kind.rules.is_lasting:
                count = size(self, entry.thing)
                entry.bytes += count
                self.budget.take(count)
        self._count_at_start = self._count

    def _failure(self, error: Exception) -> Items:
        if isinstance(error, Denied):
            grant = str(error)
            self._note("denial", grant)
            return [("special", "denied"), ("tuple", 2), grant, self._denials[grant]]
        text = without_secrets("", str(error)[:2000]) or "***"
        text = text.encode(errors="replace").decode()
        if isinstance(error, Refused):
            self._note("denial", text[:200])
            return [("special", "refused"), text]
        names = (each.__name__ for each in type(error).__mro__)
        name = next(name for name in names if hasattr(builtins, name))
        return [("special", "raised"), ("tuple", 2), name, text]

    def _note(self, kind: str, text: str) -> None:
        # A plugin chooses some of these texts, so their number is bounded.
        if (kind, text) not in self._noted and len(self._noted) < 10_000:
            self._noted.add((kind, text))
            self._notes.append((kind, text))


def _take_keywords(row: Row, name: str, arguments: list[Any], keywords: list[str]) -> Any:
    """Takes the keywords' values off the end of the arguments."""
    if len(keywords) > len(arguments):
        raise Malformed("it named more keywords than it gave values")
    allowed = row.keywords.split()
    for keyword in keywords if row.keywords != ANY else ():
        if keyword not in allowed:
            raise Refused(f"`{name}` with `{keyword[:100]}` is not offered in the sandbox")
    options = dict(zip(keywords, arguments[-len(keywords) :], strict=True))
    del arguments[-len(keywords) :]
    return options


def _defines(real: type, method: str) -> bool:
    """Unlike `hasattr`, it does not find what the class's own class has, such as `__call__`."""
    return any(vars(each).get(method) is not None for each in real.__mro__[:-1])
