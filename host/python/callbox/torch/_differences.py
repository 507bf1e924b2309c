"""The tensors in which a rank differs from rank 0, whose files are the checkpoint's.

Under plain DDP only buffers do. A pipeline's stages, a rank's own experts and local SGD make the
weights and the optimizer's state differ too.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .._errors import ResumeError, UsageError
from .._fingerprints import listing
from . import _tensors
from ._group import Group
from ._live import Live
from ._optimizers import is_zero, weights_of, with_inner
from ._private import fsdp_parts

Tables = dict[str, dict[str, str]]
"""Each tensor's fingerprint by its name, under the kind of tensor."""

SHARDED_STAGES = (
    "the ranks hold different sharded weights, as a pipeline of sharded stages does, which callbox "
    "cannot save"
)
_WEIGHTS, _BUFFERS, _OPTIMIZERS = "weights", "buffers", "optimizers"


class _Note(NamedTuple):
    """What each rank tells the others. Only if a digest differs do they go into detail."""

    tensors: int
    place: object
    shards: int
    has_handed_out: bool


class Differences:
    def __init__(self, live: Live) -> None:
        self._live = live
        self.join(None)

    def join(self, group: object) -> None:
        """Begins a run. Ranks are compared only if torch.distributed's are the run's group."""
        self._group = group if isinstance(group, Group) else None
        self._own: dict[str, set[str]] = {}
        """This rank's names that differed when they were last compared, by kind."""
        self._split: list[str] = []
        """Some of the weights of which no one rank has all."""
        self._has_split_shards = self._has_handed_out = False

    @property
    def has_own_training(self) -> bool:
        """Whether more than buffers differed on this rank."""
        return bool(self._own.get(_WEIGHTS) or self._own.get(_OPTIMIZERS))

    def has_other_layout(self) -> bool:
        """Whether this rank's weights have other names or shapes. Every rank must call it."""
        if self._group is None:
            return False
        weights = self._tensors()[_WEIGHTS].items()
        shapes = [(n, None if torch.nn.parameter.is_lazy(w) else w.shape) for n, w in weights]
        layouts = self._group.compare(_digest(shapes))
        return layouts is not None and layouts[self._group.rank] != layouts[0]

    def compare_weights(self) -> None:
        """Finds out whether rank 0 has the whole model. Every rank must call it."""
        if self._group is not None and not self._are_replicas(self._group):
            self._compare(self._group, [_WEIGHTS])

    def compare_all(self) -> None:
        """Call this on every rank, before `capture` for a checkpoint."""
        if self._group is not None:
            self._compare(self._group, [_WEIGHTS, _BUFFERS, _OPTIMIZERS])
        if self._has_split_shards:
            raise UsageError(SHARDED_STAGES)

    def check_whole(self) -> None:
        """Refuses to hand out, as the model, what is only rank 0's part of it."""
        if self._split:
            raise UsageError(
                f"the ranks hold different weights ({listing(self._split)}), so rank 0's are not "
                "the whole model; a plugin cannot run, save or hold it, though `backup` works"
            )
        self._has_handed_out = True

    def capture(self, *, with_training: bool = True) -> dict[str, Any]:
        """Copies of what differs. Without `with_training`, the caller saves all but the buffers."""
        saved: dict[str, Any] = {"split over": self._ranks() if self._split else None}
        if not any(self._own.values()):
            return saved
        live, kinds = self._tensors(), [_BUFFERS, _WEIGHTS] if with_training else [_BUFFERS]
        for kind in kinds:
            names = self._own.get(kind, set()) & live[kind].keys()
            saved[kind] = {name: live[kind][name].detach().to("cpu", copy=True) for name in names}
        places = {name.partition("/")[0] for name in self._own.get(_OPTIMIZERS, ())}
        saved[_OPTIMIZERS] = {
            place: {key: _stored(value) for key, value in optimizer.state.get(weight, {}).items()}
            for place, (optimizer, weight) in self._optimized().items()
            if with_training and place in places
        }
        return saved

    def check_ranks(self, saved: Mapping[str, Any]) -> None:
        """Refuses what `capture` gave, if it is a part of a model that had other ranks."""
        if saved.get("split over") not in (None, self._ranks()):
            raise ResumeError(
                f"each of the run's {saved['split over']} ranks has weights of its own, so it "
                f"cannot go on with {self._ranks()}"
            )

    def restore(self, saved: Mapping[str, Any]) -> None:
        if saved.keys() <= {"split over"}:
            return
        live, optimized = self._tensors(), self._optimized()
        for kind in (_WEIGHTS, _BUFFERS):
            self._own[kind] = saved.get(kind, {}).keys() & live[kind].keys()
            for name in self._own[kind]:
                live[kind][name].detach().copy_(saved[kind][name])
        self._own[_OPTIMIZERS] = set(saved.get(_OPTIMIZERS, ()))
        for place, state in saved.get(_OPTIMIZERS, {}).items():
            optimizer, weight = optimized[place]
            optimizer.state[weight] = {key: _placed(each, weight) for key, each in state.items()}

    def _compare(self, group: Group, kinds: list[str]) -> None:
        live = self._tensors()
        mine: Tables = {kind: _tensors.of_all(_unsharded(live[kind])) for kind in kinds}
        place, shards = _shards_in_place(live[_WEIGHTS], group.ranks)
        notes = group.compare(_Note(_digest(mine), place, shards, self._has_handed_out))
        if notes is None:
            return
        by_place = {note.place: note.shards for note in notes}
        self._has_split_shards = any(by_place[note.place] != note.shards for note in notes)
        self._split = ["their shards"] if self._has_split_shards else []
        self._own.update({kind: set() for kind in kinds})
        if len({note.tensors for note in notes}) > 1:
            for kind, leaders in group.leaders(mine).items():
                names = mine[kind].keys() | leaders.keys()
                self._own[kind] = {n for n in names if mine[kind].get(n) != leaders.get(n)}
            of_model = sorted(name for name in self._own[_WEIGHTS] if name.startswith("model."))
            every = group.compare([name.removeprefix("model.") for name in of_model[:4]])
            if not self._are_replicas(group):
                self._split += sorted({name for names in every or () for name in names})
        if any(note.has_handed_out for note in notes):
            # A plugin has saved rank 0's part before anything showed that it was only a part.
            self.check_whole()

    def _are_replicas(self, group: Group) -> bool:
        """Whether the script has said that each rank's plain weights are copies of one model.

        Copies may drift apart, under local SGD or by a GPU's rounding, and each is still whole.
        """
        module, wrapper = self._live.module, self._live.ddp
        if wrapper is not None:
            return wrapper.process_group.size() == group.ranks and not wrapper.parameters_to_ignore
        if fsdp_parts(module):
            return False
        meshes = [weight.device_mesh for weight in module.parameters() if _tensors.is_shard(weight)]
        return bool(meshes) and all(mesh.size() == group.ranks for mesh in meshes)

    def _tensors(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {_WEIGHTS: {}, _BUFFERS: {}, _OPTIMIZERS: {}}
        for owner, module in self._live.modules.items():
            for name, tensor in _tensors.live_tensors(module).items():
                kind = _WEIGHTS if isinstance(tensor, torch.nn.Parameter) else _BUFFERS
                found[kind][f"{owner}.{name}"] = tensor
        for place, (optimizer, weight) in self._optimized().items():
            for key, value in optimizer.state.get(weight, {}).items():
                if torch.is_tensor(value):
                    found[_OPTIMIZERS][f"{place}/{key}"] = value
        return found

    def _optimized(self) -> dict[str, tuple[Any, Any]]:
        """Each plain weight with its optimizer, by their places. ZeRO's state is saved in parts."""
        optimizers = (each for each in with_inner(self._live.optimizers) if not is_zero(each))
        return {
            f"{number}.{index}": (optimizer, weight)
            for number, optimizer in enumerate(optimizers)
            for index, weight in enumerate(weights_of(optimizer))
            if isinstance(getattr(optimizer, "state", None), Mapping)
            and not _tensors.is_shard(weight)
        }

    def _ranks(self) -> int:
        return self._group.ranks if self._group else 1


def own_state(local: Mapping[str, Any]) -> Mapping[str, Any]:
    """What `capture` gave, from a rank's saved state. 0.2.0 kept only a sharded model's buffers."""
    buffers = {f"model.{name}": each for name, each in local.get("buffers", {}).items()}
    return local.get("own") or ({_BUFFERS: buffers} if buffers else {})


def _shards_in_place(weights: Mapping[str, Any], ranks: int) -> tuple[object, int]:
    """This rank's place in the meshes that leave ranks out, and a digest of its shards on those.

    A distributed checkpoint keeps one copy of what ranks in the same place hold.
    """
    shards = {n: w for n, w in weights.items() if _tensors.is_shard(w)}
    shards = {n: w for n, w in shards.items() if w.device_mesh.size() < ranks}
    place = frozenset(
        (tuple(each.device_mesh.shape), tuple(each.device_mesh.get_coordinate() or ()))
        for each in shards.values()
    )
    return place, _digest(_tensors.of_all(shards))


def _unsharded(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in tensors.items() if not _tensors.is_shard(each)}


def _digest(value: object) -> int:
    return zlib.crc32(repr(value).encode())


def _stored(value: Any) -> tuple[Any, bool]:
    """A copy on the CPU, and whether it belongs beside its weight. A count of steps may not."""
    if not torch.is_tensor(value):
        return value, False
    return value.detach().to("cpu", copy=True), bool(value.dim() or not value.is_cpu)


def _placed(stored: tuple[Any, bool], weight: Any) -> Any:
    value, is_beside_weight = stored
    return value.to(weight.device, copy=True) if is_beside_weight else value
