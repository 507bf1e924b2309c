"""Looks after the worker processes of every DataLoader that starts while a run is open.

Workers must outlive a signal to the whole process group, or torch raises an error in the trainer
before it can take a checkpoint. And persistent workers are seeded only once, so a resume must give
them back their random state. A loop does not show its validation loaders to callbox, so this hooks
the place where any loader starts its workers.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import multiprocessing
import os
import pickle
import signal
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .. import _random
from .._errors import UsageError
from ._sources import Sources, unchanged

State = dict[str, Any]

_SIGNALS = {signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP}
_HEADER, _NOTE_BYTES = 8, 1 << 16


class _Watch:
    """The loaders that one run has seen."""

    def __init__(self, run: Any, shield: bool) -> None:
        self.run, self.shield = weakref.ref(run), shield
        self.crews: weakref.WeakKeyDictionary[Any, _Crew] = weakref.WeakKeyDictionary()
        self.expected: State = {}
        """The saved state of each loader that has yet to start in this attempt."""
        self._keys: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._counts: collections.Counter[str] = collections.Counter()

    def is_open(self) -> bool:
        run = self.run()
        try:
            return run is not None and not run.closed
        except UsageError:
            return True  # It is opening, or calling the trainer.

    def key(self, loader: Any) -> str:
        """A name that the same loader has in the next attempt."""
        if loader not in self._keys:
            data = loader.dataset
            is_sized = hasattr(data, "__len__") and not isinstance(data, IterableDataset)
            kind = f"{type(data).__name__} {is_sized and len(data)} {type(loader.sampler).__name__}"
            self._counts[kind] += 1
            self._keys[loader] = f"{kind} {self._counts[kind]}"
        return self._keys[loader]


_watch: _Watch | None = None


def watch(run: object, *, shield: bool) -> None:
    global _watch
    _watch = _Watch(run, shield)
    for kind in (DataLoader, *DataLoader.__subclasses__()):
        start = vars(kind).get("_get_iterator")
        if start and not hasattr(start, "is_watched"):
            kind._get_iterator = _watched(start)


def capture(loaders: Iterable[Any] | None = None) -> State:
    """The state of these loaders' persistent workers, or of all. It is None before they start."""
    if _watch is None:
        return {}
    state = dict(_watch.expected)
    for loader, crew in _watch.crews.items():
        if loader.persistent_workers and loader._iterator is not None:
            state[_watch.key(loader)] = crew.capture()
    if loaders is None:
        return state
    keys = [_watch.key(each) for each in loaders if getattr(each, "persistent_workers", False)]
    return {key: state.get(key) for key in keys}


def restore(state: State) -> None:
    """Takes effect as each loader starts. One that the set-up has started is made to start anew."""
    if _watch is None:
        return
    _watch.expected.update(state)
    for loader in list(_watch.crews):
        if loader.persistent_workers and _watch.key(loader) in state:
            loader._iterator = None
            del _watch.crews[loader]


def draw_random_numbers(loader: Any) -> bool:
    """Whether the loader's workers have, or may have, done so."""
    if not getattr(loader, "num_workers", 0):
        return False
    crew = _watch.crews.get(loader) if _watch else None
    return crew is None or crew.has_drawn()


def _watched(start: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(start)
    def start_workers(loader: Any) -> Any:
        is_nested = isinstance(getattr(loader.collate_fn, "__self__", None), _Crew)
        if not loader.num_workers or is_nested or _watch is None or not _watch.is_open():
            return start(loader)
        saved = _watch.expected.pop(_watch.key(loader), None) if loader.persistent_workers else None
        crew = _watch.crews[loader] = _Crew(loader, saved, _watch.shield)
        own = loader.worker_init_fn, loader.collate_fn, loader.generator
        loader.worker_init_fn, loader.collate_fn = crew.start_worker, crew.collate
        if saved:
            # An uninterrupted run drew the workers' seed long ago, and draws nothing now.
            loader.generator = torch.Generator().set_state(saved["seed"])
        try:
            return start(loader)
        finally:
            loader.worker_init_fn, loader.collate_fn, loader.generator = own

    start_workers.is_watched = True  # type: ignore[attr-defined]
    return start_workers


class _Crew:
    """One loader's workers. Each has a copy, and notes its random state in shared memory."""

    def __init__(self, loader: Any, saved: State | None, shield: bool) -> None:
        self._initialize, self._collate = loader.worker_init_fn, loader.collate_fn
        self._is_persistent, self._shield = loader.persistent_workers, shield
        generator = loader.generator or torch.default_generator
        self._seed = saved["seed"] if saved else generator.get_state()
        shape = loader.num_workers, _NOTE_BYTES
        self._notes = torch.zeros(shape, dtype=torch.uint8, device="cpu").share_memory_()
        if saved and len(saved["notes"]) == loader.num_workers:
            for worker, note in enumerate(saved["notes"]):
                self._write(worker, note)

    def capture(self) -> State:
        notes = [self._read(worker) for worker in range(len(self._notes))]
        return {"seed": self._seed, "notes": notes}

    def has_drawn(self) -> bool:
        return bool(self._notes[:, :_HEADER].any())

    def start_worker(self, worker: int) -> None:
        if self._shield:
            _leave_signals_to_the_trainer()
        if self._initialize:
            self._initialize(worker)
        self._worker, self._sources = worker, Sources([get_worker_info().dataset, self._collate])
        if note := self._read(worker):
            random, sources = pickle.loads(note)
            _random.restore(random)
            self._sources.restore(sources)
        self._at_start = _random.capture_cpu(), self._sources.capture()
        self._has_drawn = bool(note)

    def collate(self, rows: Any) -> Any:
        batch = self._collate(rows)
        if self._is_persistent or not self._has_drawn:
            random, sources = now = _random.capture_cpu(), self._sources.capture()
            self._has_drawn = (
                self._has_drawn
                or bool(_random.differing(random, self._at_start[0]))
                or len(unchanged(sources, self._at_start[1])) < len(sources)
            )
            if self._has_drawn:
                self._write(self._worker, pickle.dumps(now))
        return batch

    def _write(self, worker: int, note: bytes) -> None:
        header = len(note).to_bytes(4, "little") + zlib.crc32(note).to_bytes(4, "little")
        data = bytearray(header + note)[:_NOTE_BYTES]
        self._notes[worker, : len(data)] = torch.frombuffer(data, dtype=torch.uint8)

    def _read(self, worker: int) -> bytes:
        """Empty if the worker has drawn nothing, or is just writing."""
        data = ctypes.string_at(self._notes[worker].data_ptr(), _NOTE_BYTES)
        note = data[_HEADER : _HEADER + int.from_bytes(data[:4], "little")]
        return note if zlib.crc32(note) == int.from_bytes(data[4:_HEADER], "little") else b""


def _leave_signals_to_the_trainer() -> None:
    """The worker then ends only when the trainer tells it to, or has ended itself."""
    if not hasattr(signal, "sigtimedwait"):
        os.setpgid(0, 0)
        return
    trainer, parent = getattr(multiprocessing.parent_process(), "pid", None), os.getppid()

    def wait() -> None:
        while os.getppid() == parent:
            received = signal.sigtimedwait(_SIGNALS, 0.25)
            if received and received.si_pid == trainer:
                break
        os._exit(0)

    # A thread that some import has started may get the signal, and must not die of it either.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    threading.Thread(target=wait, name="callbox-signals", daemon=True).start()
