"""A plugin's own stream of random numbers, which branches off training's at its first draw.

If each hook drew from where training stands, hooks would repeat each other's numbers wherever
training draws few or none, as during a test.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .. import _random

if TYPE_CHECKING:
    from .session import Session


def own_states(session: Session) -> _random.State:
    """By generator. A repeated hook gets a copy, since an earlier attempt made its draws."""
    states = session.offer.draws.setdefault(session.name, {})
    return dict(states) if session.is_repeating else states


def new_seed(session: Session) -> int:
    """For a function that takes its seed as an argument. A seeded script gets the same ones."""
    own, source = own_states(session), random.Random()
    source.setstate(own.get("seeds") or random.getstate())
    seed = source.getrandbits(31)
    own["seeds"] = source.getstate()
    return seed


@contextlib.contextmanager
def apart(session: Session) -> Iterator[None]:
    """Inside, the libraries' global generators are in the plugin's states."""
    trainings, own = _random.capture(), own_states(session)
    if own:
        _random.restore(trainings | own)
    try:
        yield
    finally:
        reached = _random.capture()
        _random.restore(trainings)
        for name in reached.keys() & trainings.keys():
            if name in own or not _random.is_same(reached[name], trainings[name]):
                own[name] = reached[name]
