"""Joins the SDK's handles to a session of the trainer's side, in one process and with no sandbox.

The wall does not depend on the sandbox, so this tests each of its rules in milliseconds.
"""

import contextlib
import dataclasses
import enum
import types

from callbox._handles.offer import Offer
from callbox._handles.session import open_session
from callbox_plugin import _host
from callbox_plugin._handles import handle, libraries, modes, wire

GRANTS = """stop files checkpoints models hyperparameters data tracker inputs samples metrics
predict weights calls compute attributes""".split()  # noqa: SIM905
LIMITS = {
    "timeout": 600_000,
    "memory": 2**28,
    "disk": 2**30,
    "compute_time": 600_000,
    "compute_memory": 2**30,
}
FORMS = "slice ellipsis set array named-tuple member iterator copy receiver raised refused denied"
Form = enum.Enum("Form", [each.upper().replace("-", "_") for each in FORMS.split()])
Restriction = enum.Enum("Restriction", ["REPEAT", "SAVED"])
PLAIN = {bool: "Boolean", int: "Integer", float: "Real", str: "Text", bytes: "Bytes"}
CASES = ["Object", "Sequence", "Tuple", "Mapping", "Special"]
ITEMS = {name: dataclasses.make_dataclass(name, ["value"]) for name in [*PLAIN.values(), *CASES]}
ITEMS["Null"] = dataclasses.make_dataclass("Null", [])


def _to_trainer(value):
    name = type(value).__name__
    if isinstance(value, list):
        return [_to_trainer(each) for each in value]
    if isinstance(value, enum.Enum):
        return value.name.lower().replace("_", "-")
    if name in CASES:
        return [name.lower(), _to_trainer(value.value)]
    return getattr(value, "value", None) if name in ITEMS else value


def _to_plugin(item):
    if not isinstance(item, tuple):
        return ITEMS["Null"]() if item is None else ITEMS[PLAIN[type(item)]](item)
    case, payload = item
    return ITEMS[case.title()](
        Form[payload.upper().replace("-", "_")] if case == "special" else payload
    )


def new_session(offer, grants="", has_peers=False, is_on_every_rank=False, **limits):
    denials = {
        each: f"it needs the `{each}` grant" for each in GRANTS if each not in grants.split()
    }
    ranks = {"has_peers": has_peers, "is_on_every_rank": is_on_every_rank}
    return open_session(
        lambda: offer, name="mine", denials=denials, limits=LIMITS | limits, **ranks
    )


class Lending:
    """A plugin's view of some objects. Leaving `hook()` is the end of one of its hooks."""

    def __init__(self, roots, grants="", **options):
        self.offer = Offer(lambda: roots)
        self.session = new_session(self.offer, grants, **options)
        self.notes = []
        disconnect()
        bindings = types.SimpleNamespace(Form=Form, Restriction=Restriction)
        vars(bindings).update({f"Item_{name}": kind for name, kind in ITEMS.items()})
        for verb in "root library source describe get set call release save load restrict".split():  # noqa: SIM905
            setattr(bindings, verb, self._function(verb))
        wire.connect(bindings)
        _host.functions = {"run.framework": lambda: "lightning"}
        self.objects, self.library = handle.Objects(), libraries.Importer().find

    @contextlib.contextmanager
    def hook(self):
        try:
            yield self.objects
        finally:
            handle.end_call()
            self.notes += self.session.end_call()

    def _function(self, verb):
        def function(*arguments):
            items = self.session.operate(verb, *map(_to_trainer, arguments))
            return [_to_plugin(each) for each in items]

        return function


def disconnect():
    """An interpreter holds one plugin, so the SDK keeps what it knows in its modules."""
    for kind, _ in handle._classes.values():
        # What is left of an earlier plugin must not release the next one's handles.
        kind.__del__ = lambda _: None
    for known in (handle._classes, handle._lasting, handle.released, libraries._described):
        known.clear()
    for cached in (libraries.is_lent, modes._real):
        cached.cache_clear()
    wire.wit, wire.denial, _host.functions = wire._NoHost(), PermissionError, {}
