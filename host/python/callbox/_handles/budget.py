"""The time, memory and disk that a plugin uses in the trainer's process."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from .rules import PastLimit


class _Charge(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("bytes", "key")
    bytes: int
    key: int


class Budget:
    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self.room = limits["compute_memory"]
        """The bytes that the plugin may still come to hold."""
        self.answer_bytes = limits["memory"]
        """An answer must fit into the plugin's own memory."""
        self._disk = limits["disk"]
        self._charges: dict[int, _Charge] = {}
        self.begin_call()

    def begin_call(self) -> None:
        self._time_limit = "timeout"
        self.seconds = self._limits["timeout"] / 1000
        """What is left of the call's time, as of the start of the operation at hand."""
        self.started = 0.0

    def allow_model_time(self) -> None:
        """A call that runs the model or reads data has `compute_time` in place of `timeout`.

        That goes for all its operations, since on a GPU a later one waits for the model.
        """
        if self._time_limit == "timeout":
            self._time_limit = "compute_time"
            self.seconds += (self._limits["compute_time"] - self._limits["timeout"]) / 1000

    def check_time(self, expected: float = 0.0) -> None:
        """`expected` is the least that the next step will take. No step can be interrupted."""
        if perf_counter() - self.started + expected > self.seconds:
            raise self.out_of_time()

    def out_of_time(self) -> PastLimit:
        return PastLimit(self._time_limit)

    def check_memory(self, count: float) -> None:
        """Call this before that many bytes are allocated."""
        if count > self.room:
            raise PastLimit("compute_memory")

    def take(self, count: int) -> None:
        self.room -= count
        if self.room < 0:
            raise PastLimit("compute_memory")

    def charge(self, thing: object, count: int) -> None:
        """Counts an object as the plugin's own, for as long as anything keeps it alive."""
        if (key := id(thing)) not in self._charges:
            charge = self._charges[key] = _Charge(thing, self._refund)
            charge.bytes, charge.key = count, key
            self.room -= count
            if self.room < 0:
                raise PastLimit("compute_memory")

    def owns(self, thing: object) -> bool:
        return id(thing) in self._charges

    def spend_disk(self, count: int) -> None:
        """For what a library writes outside the plugin's folder, over the whole attempt."""
        self._disk -= count
        if self._disk < 0:
            raise PastLimit("disk")

    def check_answer(self, count: int) -> None:
        """Call this before an answer of that many bytes is made."""
        if count > self.answer_bytes:
            raise PastLimit("memory")

    def _refund(self, charge: Any) -> None:
        self.room += charge.bytes
        del self._charges[charge.key]
