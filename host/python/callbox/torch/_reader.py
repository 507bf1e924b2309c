"""Reading training data so that a resume can find its place in it again."""

from __future__ import annotations

import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from .. import _random
from .._log import warn_inexact
from ._sources import Sources, unchanged
from ._workers import Workers

State = dict[str, Any]


class Reader:
    """Makes one pass over the data after another.

    A loader with a `state_dict` is put back with that. Any other is started again from the state
    that it had at the start of the pass, and read up to where it was.
    """

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.count = 0
        """The number of batches read in this pass."""
        self._data: Any = None
        self._saved: State | None = None
        """What a checkpoint held, until the first pass uses it."""
        self._fresh: State | None = None
        """The sources as the script makes them, before any pass."""
        self._marks: State = {}
        """The random state at the start of the pass, and before its first and its last batch."""

    def capture(self) -> State | None:
        if self._data is None:
            return self._saved
        loader = _loader(self._data)
        return {
            "count": self.count,
            "marks": self._marks,
            "sources": self._sources.capture(),
            "fresh": self._fresh,
            "seed": torch.initial_seed(),
            "own": loader.state_dict() if is_stateful(loader) else None,
            "workers draw": self._workers.draw_random_numbers(_base(loader)),
        }

    def restore(self, state: State | None) -> None:
        """Takes effect in the next pass."""
        self._saved, self._data = state, None
        self._fresh = state.get("fresh") if state else None
        self._is_seeded = not state or state.get("seed") == torch.initial_seed()

    def restore_sources(self, data: object) -> None:
        """For a caller that has the data before the script's code for the next epoch has run."""
        if self._saved and "sources" in self._saved:
            Sources(data).restore(self._saved.pop("sources"))

    def read(self, data: Iterable[Any], skip: int = 0) -> Iterator[Any]:
        """Begins a pass, or with `skip` goes on with the one that a checkpoint interrupted."""
        saved, self._saved = self._saved or {}, None
        self._data, self._sources = data, Sources(data)
        self._fresh = self._sources.capture() if self._fresh is None else self._fresh
        loader = _loader(data)
        self._workers.claim(_base(loader))
        # Some loaders read a batch ahead, and so draw its random numbers one step early.
        is_plain = type(loader) is DataLoader and not isinstance(loader.dataset, IterableDataset)
        self._marks_each = not (is_plain or isinstance(loader, Sequence) or is_stateful(loader))
        if saved:
            self._warn_if_unknown(data)
        if skip:
            return self._count(self._catch_up(data, skip, saved), skip)
        if saved:
            self._carry_over(loader, saved)
        self._marks = {"start": self._mark(), "workers": self._workers.capture([_base(loader)])}
        return self._count(iter(data), 0)

    def _count(self, batches: Iterator[Any], count: int) -> Iterator[Any]:
        self.count = count
        return _Calling(functools.partial(self._next, batches))

    def _next(self, batches: Iterator[Any]) -> Any:
        mark = self._mark() if self._marks_each or self.count == 0 else None
        batch = next(batches)
        self._marks["first" if self.count == 0 else "last"] = mark
        self.count += 1
        return batch

    def _mark(self) -> State:
        return {"random": _random.capture_cpu(), "sources": self._sources.capture()}

    def _go_to(self, mark: State | None) -> None:
        if mark:
            _random.restore(mark["random"])
            self._sources.restore(mark.get("sources", {}))

    def _carry_over(self, loader: Any, saved: State) -> None:
        """Puts back what one pass leaves to the next."""
        sources = saved.get("sources", {})
        # The script may have set one for this epoch already, as `sampler.set_epoch` does.
        untouched = unchanged(self._sources.capture(), self._fresh or {})
        self._sources.restore(
            {
                path: value
                for path, value in sources.items()
                if path in untouched or not (self._is_seeded or isinstance(value, int))
            }
        )
        # A DataLoader would take its state to mean the rest of the last pass.
        if saved.get("own") is not None and not isinstance(loader, DataLoader):
            loader.load_state_dict(saved["own"])
        else:
            _drop_early_pass(_base(loader))

    def _catch_up(self, data: Iterable[Any], count: int, saved: State) -> Iterator[Any]:
        now = {"random": _random.capture(), "sources": saved.get("sources", {})}
        loader = _loader(data)
        self._marks = saved.get("marks", {})
        self._workers.restore(self._marks.get("workers", {}))
        self._go_to(self._marks.get("start"))
        if saved.get("own") is not None and is_stateful(loader):
            batches = self._load(data, loader, saved)
        else:
            batches = self._read_again(data, count, saved.get("workers draw") is not False)
        self._go_to(now)
        return batches

    def _load(self, data: Iterable[Any], loader: Any, saved: State) -> Iterator[Any]:
        if saved["workers draw"]:
            warn_inexact(
                "the loader's workers draw random numbers, which its `state_dict` leaves out"
            )
        base = _base(loader)
        if base is not loader and saved["own"].get("_iterator_finished"):
            # accelerate's loader would begin another pass.
            saved["sources"][".iteration"] += 1
            _drop_early_pass(base)
            return iter(())
        loader.load_state_dict(saved["own"])
        if hasattr(base, "next_iter_state"):
            # `state_dict` makes torchdata draw its seed now, before the random state is put back.
            base.state_dict()
        return iter(data)

    def _read_again(self, data: Iterable[Any], count: int, workers_draw: bool) -> Iterator[Any]:
        base, marks = _base(_loader(data)), self._marks
        is_indexed = isinstance(base, DataLoader) and not isinstance(base.dataset, IterableDataset)
        unread = 0
        if is_indexed and _can_skip_unread(_loader(data)):
            # Each worker must still get the batches that it got before.
            workers = base.num_workers or 1
            is_safe = not (base.num_workers and workers_draw)
            unread = max(count - 2, 0) // workers * workers if is_safe else 0
        with _skipping(base, unread):
            batches = iter(data)
            self._go_to(marks.get("first"))
            found = _pass_over(batches, min(count - 1, 1))
            # The first batch draws the order of the whole pass, and is read as it was then.
            before = _random.capture_cpu()
            found += _pass_over(batches, max(count - unread - 2, 0))
            if count > 1 and (last := marks.get("last")):
                after = _random.capture_cpu()
                shared = _random.differing(before, after) & _random.differing(after, last["random"])
                if shared and _is_stream(base):
                    warn_inexact(
                        "the stream draws on the same random state as training",
                        "give it a generator of its own",
                    )
                self._go_to(last)
            found += _pass_over(batches, 1)
        if unread + found < count:
            warn_inexact(f"the data has fewer than the {count} batches that were read before")
        return batches

    def _warn_if_unknown(self, data: object) -> None:
        base = _base(_loader(data))
        if isinstance(base, DataLoader) and base.num_workers and not base.in_order:
            warn_inexact("the loader has `in_order=False`")
        elif isinstance(data, Iterator) and not isinstance(data, types.GeneratorType):
            is_fresh = isinstance(data, zip | enumerate | map) and not self._sources
            if not is_fresh and not is_stateful(data):
                warn_inexact(
                    f"the data is an iterator ({type(data).__name__}), which cannot be rewound",
                    "pass the loader itself",
                )


class _Calling:
    """An iterator that, unlike a generator, can go on after its function has raised."""

    def __init__(self, next_item: Callable[[], Any]) -> None:
        self._next_item = next_item

    def __iter__(self) -> _Calling:
        return self

    def __next__(self) -> Any:
        return self._next_item()


class Tracked:
    """Stands in for a loader inside a framework's loop, so that its passes go through a reader."""

    def __init__(self, loader: Any, reader: Reader) -> None:
        self.loader, self.reader = loader, reader
        self.skip = 0
        """The batches that the next pass leaves out."""

    def __getattr__(self, name: str) -> Any:
        if name == "loader":
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        skip, self.skip = self.skip, 0
        return self.reader.read(self.loader, skip)


class _SkippingSampler:
    """Leaves out the first batches of one pass, by index and without loading them."""

    def __init__(self, sampler: Any, count: int) -> None:
        self._sampler, self._count = sampler, count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        # Some samplers draw their order here, and not when they are first asked for a batch.
        return self._rest(iter(self._sampler))

    def _rest(self, batches: Iterator[Any]) -> Iterator[Any]:
        count, self._count = self._count, 0
        yield from itertools.islice(batches, count, None)


@contextlib.contextmanager
def _skipping(loader: Any, count: int) -> Iterator[None]:
    if not count:
        yield
        return
    sampler = loader.batch_sampler
    vars(loader)["batch_sampler"] = _SkippingSampler(sampler, count)
    try:
        yield
    finally:
        vars(loader)["batch_sampler"] = sampler


def _drop_early_pass(loader: Any) -> None:
    """accelerate has torchdata begin a pass as soon as it is made, which only the first may use."""
    if hasattr(loader, "next_iter_state"):
        loader.next_iter_state = None
        loader.load_state_dict({})


def _pass_over(batches: Iterator[Any], count: int) -> int:
    return sum(1 for _ in itertools.islice(batches, count))


def is_stateful(loader: object) -> bool:
    return all(hasattr(_base(loader), name) for name in ("state_dict", "load_state_dict"))


def _can_skip_unread(loader: Any) -> bool:
    """Whether each of the sampler's batches is one of the loader's, and nothing else changes."""
    base = _base(loader)
    is_direct = base is loader or type(loader).__name__ == "DataLoaderShard"
    is_stock = type(base).__iter__ is DataLoader.__iter__
    return is_direct and is_stock and base.batch_sampler is not None


def _is_stream(base: Any) -> bool:
    """Whether it may keep what it has drawn, as a shuffle buffer does, in this process."""
    if isinstance(base, DataLoader):
        return isinstance(base.dataset, IterableDataset) and not base.num_workers
    return not isinstance(base, zip | enumerate | map)


def _loader(data: Any) -> Any:
    """The loader inside a progress bar."""
    return data.iterable if type(data).__module__.startswith("tqdm") else data


def _base(loader: Any) -> Any:
    """The loader inside one of accelerate's."""
    return getattr(loader, "base_dataloader", loader)
