"""torch.distributed as callbox's group."""

import functools
import itertools
import time
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from .._errors import ConfigError
from .._log import warn
from ._private import default_store, side_group_timeout

_PATIENCE = 60.0
"""How many seconds a rank waits for the others to open the same run."""
_CONNECTING = 10.0
"""gloo's timeout for a trial connection, besides a second for each rank. It tries five times."""
_connections = itertools.count()


class Group:
    def __init__(self) -> None:
        self.rank: int = distributed.get_rank()
        self.ranks: int = distributed.get_world_size()
        self._group = for_agreeing()

    def all_gather(self, message: bytes) -> list[bytes]:
        # A rank that has failed comes here to say so while the others are still in `compare`.
        while True:
            messages = self._gather(message)
            if all(isinstance(each, bytes) for each in messages):
                return messages

    def compare(self, note: object) -> list[Any] | None:
        """Each rank's note. None if a rank has failed instead, which the host is about to say."""
        notes = self._gather((note,))
        return [each[0] for each in notes] if all(type(each) is tuple for each in notes) else None

    def leaders(self, value: Any) -> Any:
        """Rank 0's value."""
        box = [value]
        distributed.broadcast_object_list(box, src=0, group=self._group)
        return box[0]

    def _gather(self, value: object) -> list[Any]:
        values = [None] * self.ranks
        distributed.all_gather_object(values, value, group=self._group)
        return values


def current_group() -> Group | None:
    return Group() if are_many() else None


def group_if_all_come(place: str) -> Group | None:
    """The group, for a trainer of the user's own, which a script may open on rank 0 alone.

    A collective call would then hang, so the ranks first count themselves in the group's store.
    """
    if not are_many():
        return None
    store = default_store()
    opening = store.add(f"callbox/{place}/openings on rank {distributed.get_rank()}", 1)
    key = f"callbox/{place}/{opening}"
    ranks, deadline = distributed.get_world_size(), time.monotonic() + _PATIENCE
    store.add(key, 1)
    while store.add(key, 0) < ranks and time.monotonic() < deadline:
        time.sleep(0.02)
    # The first rank to decide does so for all, since one may come just as another gives up.
    verdict = "all" if store.add(key, 0) >= ranks else "some"
    if store.compare_set(f"{key}/verdict", "", verdict) == b"all":
        return Group()
    warn(
        f"not every rank of torch.distributed opened this run within {_PATIENCE:g} seconds, so "
        "this process runs it alone; if that is meant, pass `group=False`"
    )
    return None


def is_leader() -> bool:
    return not are_many() or distributed.get_rank() == 0


def all_gather(value: object) -> list[Any]:
    if not are_many():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value, group=for_agreeing())
    return values


def for_agreeing() -> Any:
    """The group for the training thread's exchanges, or None for one process."""
    return _side_group(distributed.group.WORLD, "agreeing") if are_many() else None


def for_writing() -> Any:
    """The same for the thread that writes a checkpoint, whose exchanges come at their own pace."""
    return _side_group(distributed.group.WORLD, "writing") if are_many() else None


def are_many() -> bool:
    is_running = distributed.is_available() and distributed.is_initialized()
    return bool(is_running and distributed.get_world_size() > 1)


@functools.lru_cache(maxsize=2)
def _side_group(world: object, purpose: str) -> Any:
    """On the CPU and apart from the gradients, so that agreeing never waits for a device."""
    _check_connection(world)
    return distributed.new_group(backend="gloo", timeout=side_group_timeout())


@functools.lru_cache(maxsize=1)
def _check_connection(world: object) -> object:
    """Tries a gloo group that waits only briefly, once all the ranks have come.

    If one rank cannot reach another, only the first of the two gets an error. The other waits for
    as long as the group does, which for the real one is half an hour or more.

    The trial group is returned so that the cache keeps it. Freeing it waits for its threads, and
    torch 2.6 holds the GIL meanwhile, which a thread that has just finished its work still needs.
    """
    key, trial, problem = f"callbox/connection {next(_connections)}", None, ""
    _share(f"{key}/has come", "")
    try:
        patience = timedelta(seconds=_CONNECTING + distributed.get_world_size())
        trial = distributed.new_group(backend="gloo", timeout=patience)
        distributed.all_reduce(torch.zeros(1, device="cpu"), group=trial)
    except RuntimeError as error:
        problem = f"on rank {distributed.get_rank()}: {error}"
    problems = list(filter(None, _share(f"{key}/problem", problem)))
    if trial is not None:
        distributed.destroy_process_group(trial)
    if problems:
        raise ConfigError(
            "the ranks could not connect the gloo group that callbox agrees through; set "
            f"GLOO_SOCKET_IFNAME to the network interface that the machines share ({problems[0]})"
        )
    return trial


def _share(key: str, text: str) -> list[str]:
    """Each rank's text, by way of the store through which the script's own group met."""
    store, rank = default_store(), distributed.get_rank()
    keys = [f"{key}/{each}" for each in range(distributed.get_world_size())]
    store.set(keys[rank], text)
    store.wait(keys, side_group_timeout())
    texts = [store.get(each).decode() for each in keys]
    # The store may live in rank 0's process, which ends if the news is bad.
    store.set(f"{keys[rank]}/has read", "")
    if rank == 0:
        store.wait([f"{each}/has read" for each in keys], side_group_timeout())
    return texts
