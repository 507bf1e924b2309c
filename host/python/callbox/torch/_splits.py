"""Splits that `random_split` made without a seed, which come out otherwise on each launch.

Such a split does not make another fit. A resume puts the first launch's split back, since the
model would otherwise be validated on rows that it has trained on.
"""

from __future__ import annotations

import dataclasses
import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy
import torch
from torch.utils.data import Subset

from .. import _stored

_DRAWS_AT_ONCE, _MOST_DRAWS = 1 << 20, 1 << 28
_FEWEST_ROWS = 8


@dataclasses.dataclass
class _Split:
    order: list[int]
    """The shuffled row numbers, which the subsets have divided among them."""
    pieces: list[tuple[int, list[int]]]
    """Each subset's own list of indices, and where in the order it starts."""


class UnseededSplits:
    """Finds them among the live objects, and keeps them in checkpoints."""

    name = "splits.npz"

    def __init__(self) -> None:
        is_seeded = torch.initial_seed() < 2**32
        self._splits = [] if is_seeded else list(_find())

    def indices(self) -> list[list[int]]:
        return [indices for split in self._splits for _, indices in split.pieces]

    def keep(self, is_in_use: Callable[[object], bool]) -> None:
        """Forgets the splits of which this fit uses no subset."""
        self._splits = [it for it in self._splits if any(is_in_use(rows) for _, rows in it.pieces)]

    def has_state(self) -> bool:
        return bool(self._splits)

    def save(self, path: Path) -> None:
        orders = {str(number): split.order for number, split in enumerate(self._splits)}
        numpy.savez(path, format=_stored.FORMAT, **orders)

    def load(self, path: Path) -> None:
        with numpy.load(path) as saved:
            _stored.check_format({"format": int(saved["format"])}, path)
            for number, split in enumerate(self._splits):
                if str(number) in saved and len(saved[str(number)]) == len(split.order):
                    split.order = saved[str(number)].tolist()
                    for start, indices in split.pieces:
                        indices[:] = split.order[start : start + len(indices)]


def _find() -> Iterator[_Split]:
    """In the order in which they were made. The script may hold a subset that the fit does not."""
    subsets = [each for each in gc.get_referrers(Subset) if type(each) is Subset]
    subsets = [each for each in subsets if _may_be_shuffled(each.indices)]
    for order in _orders_drawn(subsets) if subsets else ():
        pieces = []
        for subset in (each for each in subsets if len(each.dataset) == len(order)):
            start = order.index(subset.indices[0])
            if subset.indices == order[start : start + len(subset.indices)]:
                pieces.append((start, subset.indices))
        yield _Split(order, pieces)


def _may_be_shuffled(indices: Any) -> bool:
    return type(indices) is list and bool(indices) and indices != sorted(indices)


def _orders_drawn(subsets: list[Any]) -> Iterator[list[int]]:
    """Draws the default generator's numbers again, to find those that shuffled a first subset.

    That tells its split from one by a generator with a seed, such as the number of a fold.
    """
    starts = [(len(it.dataset), it.indices) for it in subsets if len(it.indices) >= _FEWEST_ROWS]
    seed = torch.initial_seed()
    upcoming = _advance(torch.Generator().set_state(torch.get_rng_state()), 2).tolist()
    # NumPy's older generator is the same Mersenne twister, and gives all 32 bits of each number.
    twin, source = numpy.random.RandomState(seed % 2**32), torch.Generator().manual_seed(seed)
    for _ in range(_MOST_DRAWS // _DRAWS_AT_ONCE):
        draws, state = twin.randint(2**32, size=_DRAWS_AT_ONCE, dtype="uint32"), source.get_state()
        places = {at: each for each in starts for at in _shuffle_starts(draws, *each).tolist()}
        for place, (count, indices) in sorted(places.items()):
            _advance(replay := torch.Generator().set_state(state), place)
            order = torch.randperm(count, generator=replay).tolist()
            if order[: len(indices)] == indices:
                yield order
        drawn = _advance(source, _DRAWS_AT_ONCE)
        if ((drawn[:-1] == upcoming[0]) & (drawn[1:] == upcoming[1])).any():
            return


def _shuffle_starts(draws: Any, count: int, indices: list[int]) -> Any:
    """Where in `draws` a shuffle may have begun that put these rows first."""
    places = numpy.flatnonzero(draws % count == indices[0])
    for step, row in enumerate(indices[1:_FEWEST_ROWS], 1):
        # Each draw picks one of the remaining places, which holds its own row until it is swapped.
        if row >= step:
            picked = draws.take(places + step, mode="clip") % (count - step) + step
            places = places[(picked == row) | (places + step >= len(draws))]
    return places


def _advance(generator: torch.Generator, count: int) -> Any:
    return torch.empty(count, dtype=torch.int32, device="cpu").random_(generator=generator)
