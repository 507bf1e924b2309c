"""torch.distributed as callbox's group."""

import functools
from typing import Any

from torch import distributed


class Group:
    def __init__(self) -> None:
        self.rank: int = distributed.get_rank()
        self.ranks: int = distributed.get_world_size()
        self._group = _side_group(distributed.group.WORLD)

    def all_gather(self, message: bytes) -> list[bytes]:
        messages = [b""] * self.ranks
        distributed.all_gather_object(messages, message, group=self._group)
        return messages


def current_group() -> Group | None:
    is_many = distributed.is_available() and distributed.is_initialized()
    return Group() if is_many and distributed.get_world_size() > 1 else None


@functools.lru_cache(maxsize=1)
def _side_group(world: object) -> Any:
    """On the CPU and apart from the gradients, so that agreeing never waits for a device."""
    return distributed.new_group(backend="gloo")
