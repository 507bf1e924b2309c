"""The trainer for a hand-written loop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from .. import _random, _stored
from .._description import Fit
from .._errors import ConfigError, UsageError
from .._extra.roles import can_be_root
from .._fingerprints import Fingerprints
from .._fit import plain
from .._log import warn_inexact
from .._trainer import Start
from . import _identity, _loading, _names, _optimizers, _pruning, _shards
from ._answers import NetworkAnswers
from ._copies import saved_tensors
from ._differences import own_state
from ._live import Live
from ._network import WEIGHTS, Network, RepeatedEpochStart, Switches
from ._optimizers import Gradients, with_inner
from ._private import uncompiled
from ._reader import Reader, is_stateful
from ._saving import Files
from ._settings import ScriptSettings

Batch = TypeVar("Batch")
TRAINING = "training.pt"
_NOTES = "callbox notes"


class State(Network):
    """A model, its optimizer and scheduler, and the random state, as the trainer of a `Run`.

    Under torch.distributed, the ranks of the default group train together. The model may be
    sharded by FSDP2 or tensor parallelism, and the optimizer by ZeRO.

    Args:
        optimizer: One, or a list or dict of them. So may `scheduler` and each of `others` be.
        example_inputs: With these, an export is a `torch.export` program and not a state dict.
        others: Any other object or tensor that training changes, such as a gradient scaler, a loss,
            an averaged model or a random generator.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Any = None,
        scheduler: Any = None,
        *,
        example_inputs: Any = None,
        **others: Any,
    ) -> None:
        self._inputs = example_inputs
        parts = dict(_each({"optimizer": optimizer, "scheduler": scheduler, **others}))
        # Each rank has its own generators, and its own place in the data.
        self._generators = {n: part for n, part in parts.items() if _random.is_generator(part)}
        self._loaders = {n: part for n, part in parts.items() if isinstance(part, DataLoader)}
        self._parts = {n: p for n, p in parts.items() if n not in self._generators | self._loaders}
        self._plain = {n: part for n, part in self._parts.items() if not is_stateful(part)}
        self._parts = {n: part for n, part in self._parts.items() if n not in self._plain}
        for name, part in (self._plain | self._loaders).items():
            if not (is_stateful(part) or can_be_root(part)):
                raise ConfigError(
                    f"`{name}`, a {type(part).__name__}, needs `state_dict` and `load_state_dict`, "
                    "or attributes to hold its state"
                )
        super().__init__(_Given(model, self._parts))
        self._answers = NetworkAnswers(self._live, self._base)
        self._reader = Reader(self._workers)
        self._data: Any = None
        self._earlier_settings: dict[str, Any] | None = None
        self._is_training = False
        self._gradients = Gradients(self._live.optimizers, self._live.modules.values())
        self._switches: Switches | None = None
        self._epoch_start: dict[str, Any] | None = None
        self._repeated: tuple[RepeatedEpochStart, dict[str, Any]] | None = None

    def __init_subclass__(cls) -> None:
        """A subclass's own way of saving is never passed over for one of ours."""
        own = vars(cls)
        stand_ins: dict[str, object] = {}
        if "save" in own:
            stand_ins.update(save_later=None, save_part=own["save"])
        if "snapshot" in own or "restore" in own:
            stand_ins.update(write_held=None, read_held=None)
        for name in stand_ins.keys() - own.keys():
            setattr(cls, name, stand_ins[name])

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            held.enter_context(super().during_run(start))
            if start.wants_gradients:
                held.enter_context(self._answers.watching_gradients())
            if start.wants_predictions:
                held.enter_context(self._answers.precision.watching())
            self._is_training = True
            held.callback(setattr, self, "_is_training", False)
            yield

    def state_roots(self) -> dict[str, object]:
        return {**super().state_roots(), **self._parts, **self._plain}

    def saved_parts(self) -> dict[str, object]:
        parts = {f"inner optimizer.{n}": each for n, each in enumerate(self._inner_optimizers())}
        for name, part in self._parts.items():
            parts[name] = part
            if not (isinstance(part, torch.nn.Module) or hasattr(part, "param_groups")):
                parts.update(saved_tensors(name, part))
        return {**super().saved_parts(), **parts}

    def answerer(self) -> NetworkAnswers:
        return self._answers

    def describe_fit(self) -> Fit:
        live = self._live
        self.note_script_settings()
        defaults: dict[str, object] = next(
            (optimizer.defaults for optimizer in live.optimizers), {}
        )
        return Fit(
            structure=self.structure(),
            hyperparameters=plain(defaults),
            trained={"model": live.module, **self._parts},
            details=_identity.script_data(),
            origin=_identity.origin(live.module, _identity.script_seed()),
            rate_is_scheduled=bool(live.schedulers),
        )

    def take_settings(self, has_changes: bool) -> None:
        settings, earlier = self._script_settings, self._earlier_settings
        if settings and earlier:
            settings.apply_to_schedulers(earlier)
        if settings and has_changes:
            # A checkpoint of 0.2.0 has no notes, and what it loaded is then the best guess.
            settings.apply_to_groups(earlier or ScriptSettings(self._live.optimizers, []).notes)

    def load(self, folder: Path) -> None:
        if self._is_other_stage:
            return
        states = _loading.read(folder / TRAINING)
        notes = states.get(_NOTES, {})
        _stored.check_format(notes, folder / TRAINING)
        self._earlier_settings = notes.get("settings")
        _pruning.restore(self._live.module, notes.get("pruned", {}))
        _loading.lend(folder / WEIGHTS, lambda weights: self._load_weights(weights, folder))
        self._load_base(notes.get("base", {}), folder)
        self.add_late_groups(notes)
        inner = self._inner_optimizers()
        parts, goes_on = (
            self._parts | self._loaders,
            self._is_training and folder != self.checkpoint,
        )
        if goes_on:
            # A plugin is loading an earlier model, and the schedule and the data go on from here.
            staying = {*map(id, self._live.schedulers)}
            parts = {name: part for name, part in self._parts.items() if id(part) not in staying}
        rates = _optimizers.keeping_rates(self._live.optimizers if goes_on else [])
        with self.keeping_types(notes), rates:
            for name, part in parts.items():
                if name in states:
                    _optimizers.load_earlier(part, self._fill(part, states[name], folder))
                elif name in self._parts:
                    warn_inexact(f"the checkpoint has no `{name}`")
            for optimizer, state in zip(inner, notes.get("inner", ()), strict=False):
                _optimizers.load_in_place(optimizer, self._fill(optimizer, state, folder))
        self.check(notes, folder)

    def save_local(self, folder: Path) -> None:
        # The reader looks after the loader that `run.batches` was given.
        read = getattr(self._data, "iterable", self._data)
        loaders = {n: each.state_dict() for n, each in self._loaders.items() if each is not read}
        _random.save(
            folder,
            generators=self._capture_random()["generators"],
            loaders=loaders,
            reader=self._reader.capture(),
            workers=self._workers.capture(),
            epoch_start=self._epoch_start,
            gradients=self._gradients.capture(),
            switches=self.changed_switches(),
            own=self._capture_own(folder),
            autocast=self._answers.precision.dtype,
        )

    def load_local(self, folder: Path) -> None:
        local = _random.load(folder)
        if self._find_own(folder, local):
            self.load(self.checkpoint)
        self._answers.precision.dtype = local.get("autocast")
        self._workers.restore(local.get("workers", {}))
        for name, state in local.get("loaders", {}).items():
            if name in self._loaders:
                self._loaders[name].load_state_dict(state)
                # `state_dict` has torchdata draw its seed before the random state is put back.
                self._loaders[name].state_dict()
        self._reader.restore(local.get("reader") or self._reader_of_first_release(local))
        self._epoch_start = local.get("epoch_start")
        self._gradients.restore(local.get("gradients", {}))
        self.differences.restore(own_state(local))
        self._switches = local.get("switches")
        if self._switches is not None:
            self.set_switches(self._switches)
        self._restore_random(local)

    def note_epoch_start(self, batches_read: int) -> None:
        """After a resume inside an epoch, its start draws what it drew before, such as an order."""
        if self._switches is not None:
            # Since the load, the script may have frozen what training had thawed.
            self.set_switches(self._switches)
            self._switches = None
        now = self._capture_random()
        if not batches_read:
            self._epoch_start = {**now, "groups": self.group_counts()}
        elif self._epoch_start and (self._reader.capture() or {}).get("count") == batches_read:
            self._repeated = (
                RepeatedEpochStart(self, self._live, self._epoch_start["groups"]),
                now,
            )
            self._restore_random(self._epoch_start)

    def is_accumulating(self) -> bool:
        return self._gradients.are_accumulating()

    def can_save_now(self) -> bool:
        return not self._gradients.are_unreduced()

    def skip_batches(self, data: Iterable[Batch], count: int) -> Iterator[Batch]:
        if self._repeated:
            (start, now), self._repeated = self._repeated, None
            start.undo()
            self._restore_random(now)
        if any(part is data for part in self._plain.values()):
            raise UsageError(
                "`run.batches` finds its own place in the data, so give `State` this loader only "
                "if it has `state_dict` and `load_state_dict`"
            )
        self._data = data
        return self._reader.read(data, count)

    def _files(self, fingerprints: Fingerprints, weights: Callable[[Any], Any]) -> Files:
        states = {name: _shards.optimizer_state(part) for name, part in self._parts.items()}
        states[_NOTES] = {
            **self.notes(fingerprints),
            "inner": [_shards.optimizer_state(each) for each in self._inner_optimizers()],
            "pruned": _pruning.capture(self._live.module),
            "base": self._base.state_dict(),
        }
        module = self._live.module
        return {WEIGHTS: weights(_names.to_plain(module, module.state_dict())), TRAINING: states}

    def _load_weights(self, weights: Any, folder: Path) -> None:
        self.restore(self._fill_weights(_names.to_live(self._live.module, weights), folder))

    def _fill(self, part: Any, state: Any, folder: Path) -> Any:
        mesh = self._mesh()
        if hasattr(part, "param_groups"):
            return _shards.fill_optimizer(part, state, folder, mesh)
        return _shards.fill(state, mesh and part.state_dict(), folder, mesh)

    def _reader_of_first_release(self, local: Mapping[str, Any]) -> dict[str, Any] | None:
        """0.1.0 kept only the random state at the start of the pass, and loaders as parts."""
        if not local.get("at_epoch"):
            return None
        pending = (getattr(each, "next_iter_state", None) for each in self._loaders.values())
        start = {"random": local["at_epoch"]}
        return {"marks": {"start": start}, "own": next(pending, None), "workers draw": None}

    def _capture_random(self) -> dict[str, Any]:
        states = {name: _random.state_of(each) for name, each in self._generators.items()}
        return {"random": _random.capture(), "generators": states}

    def _restore_random(self, state: Mapping[str, Any]) -> None:
        _random.restore(state["random"])
        for name, saved in state.get("generators", {}).items():
            if name in self._generators:
                _random.set_state(self._generators[name], saved)

    def _inner_optimizers(self) -> list[Any]:
        """Wrapped optimizers with a state of their own, which a wrapper like SAM does not save."""
        given = self._live.optimizers
        states = {id(getattr(each, "state", None)) for each in given}
        return [
            each for each in with_inner(given) if id(getattr(each, "state", None)) not in states
        ]

    def _example_inputs(self) -> Any:
        return self._inputs


class _Given(Live):
    """The objects that the script has given to a `State`."""

    def __init__(self, model: Any, parts: Mapping[str, Any]) -> None:
        self._model, self._parts = model, parts

    @property
    def module(self) -> Any:
        wrappers = torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel
        model = uncompiled(self._model)
        return uncompiled(model.module if isinstance(model, wrappers) else model)

    @property
    def wrapped(self) -> Any:
        return self._model

    @property
    def optimizers(self) -> list[Any]:
        return [part for part in self._parts.values() if hasattr(part, "param_groups")]

    @property
    def schedulers(self) -> list[Any]:
        return [part for part in self._parts.values() if hasattr(part, "get_last_lr")]

    @property
    def modules(self) -> dict[str, Any]:
        others = {n: part for n, part in self._parts.items() if isinstance(part, torch.nn.Module)}
        return {"model": self.module, **others}


def _each(parts: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, part in parts.items():
        if isinstance(part, list | tuple | dict) and not is_stateful(part):
            members = part if isinstance(part, dict) else dict(enumerate(part))
            yield from _each(members, f"{prefix}{name}.")
        elif part is not None:
            yield f"{prefix}{name}", part
