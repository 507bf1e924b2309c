"""Looks after the worker processes of every DataLoader that starts while a run is open.

Workers must outlive a signal to the whole process group, or torch raises an error in the trainer
before it can take a checkpoint. And persistent workers are seeded only once, so a resume must give
them back their random state. A loop does not show its validation loaders to callbox, so this hooks
the place where any loader starts its workers.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import multiprocessing
import os
import pickle
import signal
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from .. import _random
from . import _private
from ._sources import Sources, unchanged

State = dict[str, Any]

_SIGNALS = {signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP}
_HEADER, _NOTE_BYTES = 8, 1 << 16


class Workers:
    """One trainer's record of the loaders that start their workers while its run is open.

    A loader that a trainer has claimed as its training data is that trainer's alone. Every open run
    keeps the state of any other loader, since nothing says whose it is.
    """

    def __init__(self) -> None:
        self._groups: weakref.WeakKeyDictionary[Any, WorkerGroup] = weakref.WeakKeyDictionary()
        self._claimed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._expected: State = {}
        """The saved state of each loader that has yet to start in this attempt."""
        self._keys: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._counts: collections.Counter[str] = collections.Counter()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """A new run numbers its loaders afresh, as a relaunch of it would."""
        for record in (self._groups, self._claimed, self._expected, self._keys, self._counts):
            record.clear()
        with _listening(self):
            yield

    def claim(self, loader: Any) -> None:
        if getattr(loader, "num_workers", 0):
            self._claimed.add(loader)

    def has_claimed(self, loader: Any) -> bool:
        return loader in self._claimed

    def take_saved(self, loader: Any) -> State | None:
        """What a checkpoint held for a loader that is about to start its workers."""
        return self._expected.pop(self._key(loader), None) if loader.persistent_workers else None

    def add(self, loader: Any, group: WorkerGroup) -> None:
        self._groups[loader] = group

    def capture(self, loaders: Iterable[Any] | None = None) -> State:
        """The state of these loaders' persistent workers, or of all. None means not started."""
        state = dict(self._expected)
        for loader, group in self._groups.items():
            if loader.persistent_workers and _private.has_live_workers(loader):
                state[self._key(loader)] = group.capture()
        if loaders is None:
            return state
        keys = [self._key(each) for each in loaders if getattr(each, "persistent_workers", False)]
        return {key: state.get(key) for key in keys}

    def restore(self, state: State) -> None:
        """Takes effect as each loader starts. One that the set-up has started must start again."""
        self._expected.update(state)
        for loader in list(self._groups):
            if loader.persistent_workers and self._key(loader) in state:
                _private.forget_workers(loader)
                del self._groups[loader]

    def draw_random_numbers(self, loader: Any) -> bool:
        """Whether the loader's workers have, or may have, done so."""
        if not getattr(loader, "num_workers", 0):
            return False
        return loader not in self._groups or self._groups[loader].has_drawn()

    def _key(self, loader: Any) -> str:
        """A name that the same loader has in the next attempt."""
        if loader not in self._keys:
            data = loader.dataset
            is_sized = hasattr(data, "__len__") and not isinstance(data, IterableDataset)
            kind = f"{type(data).__name__} {is_sized and len(data)} {type(loader.sampler).__name__}"
            self._counts[kind] += 1
            self._keys[loader] = f"{kind} {self._counts[kind]}"
        return self._keys[loader]


class _Shield:
    """Stands for a run that handles signals."""


def shielded() -> contextlib.AbstractContextManager[None]:
    """Workers that start meanwhile leave the signals of a preemption to the training process."""
    return _listening(_Shield())


@contextlib.contextmanager
def _listening(listener: Workers | _Shield) -> Iterator[None]:
    """Hooks each loader class, for as long as any open run listens. Runs close in any order."""
    hooks = []
    for kind, start in _private.pass_starters():
        hook = start if isinstance(start, _StartHook) else _StartHook(start)
        hook.listeners = (*hook.listeners, listener)
        _private.set_pass_starter(kind, hook)
        hooks.append((kind, hook))
    try:
        yield
    finally:
        for kind, hook in hooks:
            hook.listeners = tuple(each for each in hook.listeners if each is not listener)
            if not hook.listeners and (kind, hook) in _private.pass_starters():
                _private.set_pass_starter(kind, hook.start)


class _StartHook:
    """Stands in for the method by which a loader starts a pass."""

    def __init__(self, start: Callable[[Any], Any]) -> None:
        self.start = start
        self.listeners: tuple[Workers | _Shield, ...] = ()

    def __get__(self, loader: object, kind: object = None) -> Any:
        return self if loader is None else functools.partial(self, loader)

    def __call__(self, loader: Any) -> Any:
        is_nested = isinstance(getattr(loader.collate_fn, "__self__", None), WorkerGroup)
        if not loader.num_workers or is_nested or not self.listeners:
            return self.start(loader)
        records = [each for each in self.listeners if isinstance(each, Workers)]
        records = [each for each in records if each.has_claimed(loader)] or records
        saved = next(filter(None, [each.take_saved(loader) for each in records]), None)
        is_shielded = any(isinstance(each, _Shield) for each in self.listeners)
        group = WorkerGroup(loader, saved, is_shielded)
        for record in records:
            record.add(loader, group)
        own = loader.worker_init_fn, loader.collate_fn, loader.generator
        loader.worker_init_fn, loader.collate_fn = group.start_worker, group.collate
        if saved:
            # An uninterrupted run drew the workers' seed long ago, and draws nothing now.
            loader.generator = torch.Generator().set_state(saved["seed"])
        try:
            return self.start(loader)
        finally:
            loader.worker_init_fn, loader.collate_fn, loader.generator = own


class WorkerGroup:
    """One loader's workers. Each gets a copy of this, and shares its random state through it."""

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
