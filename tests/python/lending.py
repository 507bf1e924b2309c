"""Joins the SDK's handles to a session of the trainer's side, in one process and with no sandbox.

The wall does not depend on the sandbox, so this tests each of its rules in milliseconds.
"""

import contextlib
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
VERBS = "root library source describe get set call release save load restrict"


def _to_trainer(value):
    """As the host passes it on, with a list for each pair."""
    if type(value) is tuple:
        return list(value[:2])
    return [_to_trainer(each) for each in value] if type(value) is list else value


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
        wire.wit = types.SimpleNamespace(**{verb: self._function(verb) for verb in VERBS.split()})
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
            sent = [_to_trainer(each) for each in arguments]
            if verb in ("call", "release"):
                del arguments[-1][: len(sent[-1])]
            return self.session.operate(verb, *sent)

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
