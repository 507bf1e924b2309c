"""What the trainers of every PyTorch framework share."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from .. import _fingerprints, _stored
from .._errors import ResumeError, UsageError
from .._fit import network_structure
from .._log import warn
from .._tensors import weight_collection
from .._trainer import Start
from . import _group, _loading, _names, _optimizers, _private, _shards, _tensors
from ._answers import evaluating
from ._copies import copy_weights
from ._differences import SHARDED_STAGES, Differences, own_state
from ._frozen import FrozenBase
from ._live import Live
from ._saving import Saving, Writer
from ._settings import ScriptSettings
from ._workers import Workers

WEIGHTS = "model.pt"
_OWN = "own"
"""In a rank's part of a checkpoint, the folder of a rank that trains weights of its own."""
_UNSAVABLE = {
    "FullyShardedDataParallel": "FSDP1",
    "FSDPStrategy": "FSDP1",
    "DeepSpeedEngine": "DeepSpeed",
    "DeepSpeedStrategy": "DeepSpeed",
}
Switches = dict[tuple[str, str, str], bool]


class Network(Saving):
    """A subclass adds `_files`, `load` and `answerer`, and `describe_fit`."""

    checkpoint = Path()
    """The trainer's folder in the checkpoint that this attempt resumes from, if it does."""
    _script_settings: ScriptSettings | None = None
    _has_warned_of_export = False
    _is_other_stage = False
    """Whether rank 0's files do not fit this rank, until it has found its own."""

    def __init__(self, live: Live) -> None:
        _private.check()
        self._live = live
        self._switches_at_start = self.switches()
        self._base = FrozenBase(live)
        self._workers = Workers()
        self.differences = Differences(live)

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        assert start.extra_state
        self.checkpoint, self.extra_state = start.checkpoint or Path(), start.extra_state
        self.differences.join(start.group)
        self._is_other_stage = bool(start.checkpoint) and self.differences.has_other_layout()
        with self._workers.watching(), self._base.watching_optimizers():
            yield

    def compare_ranks(self) -> None:
        self.differences.compare_weights()

    def check_whole(self) -> None:
        self.differences.check_whole()

    def state_roots(self) -> dict[str, object]:
        return dict(self._live.modules)

    def saved_parts(self) -> dict[str, object]:
        parts: dict[str, object] = {}
        for owner, module in self._live.modules.items():
            found = {**dict(module.named_modules()), **_tensors.live_tensors(module)}
            for name, part in found.items():
                # A wrapper and the module inside it have one name, and the inner one counts.
                parts[_private.bare_name(f"{owner}.{name}.").rstrip(".")] = part
        for kind, each in (
            ("optimizer", self._live.optimizers),
            ("scheduler", self._live.schedulers),
        ):
            parts.update({f"{kind}.{number}": part for number, part in enumerate(each)})
        return parts

    def training_group(self) -> _group.Group | None:
        return _group.current_group()

    def load(self, folder: Path) -> None:
        raise NotImplementedError

    def _example_inputs(self) -> Any:
        return None

    def reload(self) -> None:
        self.load(self.checkpoint)

    def saves_in_parts(self) -> bool:
        optimizers = _optimizers.with_inner(self._live.optimizers)
        return self._mesh() is not None or any(map(_optimizers.is_zero, optimizers))

    def why_unsavable(self) -> str | None:
        kinds = {type(part).__name__ for part in self._live.module.modules()}
        return unsavable(kinds)

    def structure(self) -> str | None:
        weights = list(self._live.module.parameters())
        is_lazy = any(torch.nn.parameter.is_lazy(weight) for weight in weights)
        return None if is_lazy else network_structure(each.shape for each in weights)

    def note_script_settings(self) -> ScriptSettings:
        """Call this when the optimizers exist, and before anything is loaded into them."""
        self._script_settings = ScriptSettings(self._live.optimizers, self._live.schedulers)
        return self._script_settings

    def export(self, folder: Path) -> None:
        module, inputs = self._live.module, self._example_inputs()
        if inputs is not None and self._mesh() is not None:
            inputs = None
            if _group.is_leader() and not self._has_warned_of_export:
                self._has_warned_of_export = True
                warn("torch.export cannot take a sharded model, so its exports are state dicts")
        weights = _shards.gather(module.state_dict()) if self._mesh() else module.state_dict()
        if self.saves_in_parts() and not _group.is_leader():
            return
        if inputs is None:
            torch.save(_names.to_plain(module, weights), folder / WEIGHTS)
            return
        inputs = _tensors.on_device_of(module, inputs)
        keywords = dict(inputs) if isinstance(inputs, Mapping) else {}
        arguments = () if keywords else inputs if isinstance(inputs, tuple) else (inputs,)
        sizes = torch.export.ShapesCollection()
        for tensor in (*arguments, *keywords.values()):
            if torch.is_tensor(tensor) and tensor.dim():
                sizes[tensor] = {0: torch.export.Dim.AUTO}
        with evaluating(module):
            program = torch.export.export(module, arguments, keywords, dynamic_shapes=sizes)
        torch.export.save(program, folder / "model.pt2")

    def snapshot(self) -> dict[str, Any]:
        return copy_weights(self._base.leave_out(self._live.module.state_dict()))

    def restore(self, weights: dict[str, Any]) -> None:
        module = self._live.module
        with passing_over_own_keys(module):
            module.load_state_dict(self._base.put_back(weights, module.state_dict))

    def write_held(self, weights: dict[str, Any], folder: Path) -> Writer:
        return self._writer({WEIGHTS: _shards.mark_weights(weights)}, folder, _group.for_writing)

    def read_held(self, folder: Path) -> Any:
        return self._fill_weights(_loading.read(folder / WEIGHTS), folder)

    def get(self, name: str) -> object:
        return _optimizers.get(self._live.optimizers, name)

    def set(self, name: str, value: Any) -> None:
        _optimizers.set(self._live.optimizers, self._live.schedulers, name, value)

    def collect(self, name: str, rows: int) -> Mapping[str, Any] | None:
        if name not in ("weights", "weight_statistics"):
            return None
        weights = dict(_tensors.resharded(self._live.module).named_parameters())
        return weight_collection(name, _shards.gather(weights) if self._mesh() else weights)

    def notes(self, fingerprints: _fingerprints.Fingerprints) -> dict[str, Any]:
        """What `save` adds to the framework's own checkpoint, as plain data."""
        names = {id(weight): name for name, weight in self._weights().items()}
        groups = [
            [[names.get(id(weight)) for weight in group["params"]] for group in each.param_groups]
            for each in self._live.optimizers
        ]
        settings = self._script_settings and self._script_settings.notes
        return {
            "format": _stored.FORMAT,
            "fingerprints": fingerprints,
            "groups": groups,
            "settings": settings,
        }

    def add_late_groups(self, notes: Mapping[str, Any]) -> None:
        for optimizer, groups in zip(self._live.optimizers, notes.get("groups", ()), strict=False):
            _optimizers.add_late_groups(optimizer, groups, self._weights())

    def keeping_types(self, notes: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
        """A context in which to load the optimizers of the checkpoint that has these notes."""
        saved, live = (
            notes.get("fingerprints", {}).get("model", {}),
            self._checked_tensors()["model"],
        )
        # If today's script trains in another precision, the optimizers' state must follow it.
        is_converted = any(
            f"torch.{saved[name].split()[0]}" != str(live[name].dtype)
            for name in saved.keys() & live.keys()
        )
        return _optimizers.keeping_types([] if is_converted else self._live.optimizers)

    def load_optimizers(
        self, states: Mapping[Any, Any], notes: Mapping[str, Any], folder: Path
    ) -> None:
        """Gives each optimizer its state from a model that a plugin saved. Schedules go on."""
        with self.keeping_types(notes), _optimizers.keeping_rates(self._live.optimizers):
            for optimizer, state in states.items():
                state = _shards.fill_optimizer(optimizer, state, folder, self._mesh())
                _optimizers.load_earlier(optimizer, state)

    def check(self, notes: Mapping[str, Any], folder: Path) -> None:
        live = self.fingerprints()
        saved = {}
        for owner, then in notes.get("fingerprints", {}).items():
            now = live.get(owner, {})
            # A tensor that was whole may now be in parts, which cannot be compared with it.
            parts = now.keys() - _tensors.whole(now).keys()
            saved[owner] = {name: each for name, each in then.items() if name not in parts}
        _fingerprints.check(saved, live, folder)

    def fingerprints(self) -> dict[str, dict[str, str]]:
        return {owner: _tensors.of_all(each) for owner, each in self._checked_tensors().items()}

    def on_any_rank(self, is_true: bool) -> bool:
        """For a choice that the ranks of a sharded model must make alike."""
        return any(_group.all_gather(is_true)) if self.saves_in_parts() else is_true

    def group_counts(self) -> list[int]:
        return [len(optimizer.param_groups) for optimizer in self._live.optimizers]

    def switches(self) -> Switches:
        """What freezing and thawing change, and no `state_dict` holds."""
        found = {}
        for owner, module in self._live.modules.items():
            for name, weight in _tensors.resharded(module).named_parameters():
                found[owner, name, "requires_grad"] = weight.requires_grad
            for name, part in module.named_modules():
                for key in vars(part).keys() & {"training", "track_running_stats"}:
                    found[owner, name, key] = getattr(part, key)
        return found

    def changed_switches(self) -> Switches:
        """Only those that training has changed, so that the others follow today's script."""
        at_start = self._switches_at_start
        return {key: is_on for key, is_on in self.switches().items() if at_start.get(key) != is_on}

    def set_switches(self, changed: Switches) -> None:
        switches = {**self._switches_at_start, **changed}
        for owner, module in self._live.modules.items():
            _tensors.resharded(module)
            parts = {**dict(module.named_modules()), **dict(module.named_parameters())}
            for (whose, name, key), is_on in switches.items():
                if whose == owner and name in parts:
                    setattr(parts[name], key, is_on)

    def _capture_own(self, folder: Path) -> dict[str, Any]:
        """For `save_local`: what this rank has that rank 0's files do not.

        A rank that trains weights of its own saves all that rank 0 does, for itself.
        """
        is_sharded = self.saves_in_parts()
        if is_sharded and self.differences.has_other_layout():
            raise UsageError(SHARDED_STAGES)
        self.differences.compare_all()
        if self.differences.has_own_training and not is_sharded:
            (folder / _OWN).mkdir()
            self._save_own(folder / _OWN)
        return self.differences.capture(with_training=is_sharded)

    def _save_own(self, folder: Path) -> None:
        self.save(folder)

    def _find_own(self, folder: Path, local: Mapping[str, Any]) -> bool:
        """For `load_local`. If this rank saved files of its own, they become its `checkpoint`."""
        self.differences.check_ranks(own_state(local))
        if (folder / _OWN).exists():
            self._is_other_stage, self.checkpoint = False, folder / _OWN
            return True
        if self._is_other_stage:
            raise ResumeError("the checkpoint has only rank 0's layers, and this rank has others")
        return False

    def _checked_tensors(self) -> dict[str, dict[str, Any]]:
        found = {name: _tensors.live_tensors(module) for name, module in self._live.modules.items()}
        for number, optimizer in enumerate(self._live.optimizers):
            if not any(map(_optimizers.is_zero, _optimizers.with_inner([optimizer]))):
                found[f"optimizer {number}"] = _tensors.optimizer_tensors(optimizer)
        return found

    def _mesh(self) -> Any:
        """The device mesh of the model's sharded weights, if it has any."""
        return _shards.mesh_of(_tensors.resharded(self._live.module))

    def _fill_weights(self, weights: Any, folder: Path) -> Any:
        """This rank's part of a state dict that was saved in `folder`."""
        mesh = self._mesh()
        return _shards.fill(weights, mesh and self._live.module.state_dict(), folder, mesh)

    def _load_base(self, state: Mapping[str, Any], folder: Path) -> None:
        mesh = self._mesh()
        self._base.load_state_dict(state, lambda each, like: _shards.fill(each, like, folder, mesh))

    def _weights(self) -> dict[str, Any]:
        modules = [(owner, _tensors.resharded(each)) for owner, each in self._live.modules.items()]
        return {
            f"{owner}.{name}": w for owner, each in modules for name, w in each.named_parameters()
        }


class RepeatedEpochStart:
    """Keeps the code at the start of an epoch from acting twice, after a resume inside that epoch.

    That code must run again, since it may set up things that no checkpoint holds. But it may also
    step a scheduler, add a group to an optimizer or prune the weights. Make this before it runs.
    """

    def __init__(self, network: Network, live: Live, group_counts: list[int]) -> None:
        self._network = network
        self._fingerprints, self._switches = network.fingerprints(), network.switches()
        self._own = network.differences.capture()
        self._schedulers = [(each, _copy(each.state_dict())) for each in live.schedulers]
        self._groups = [
            (optimizer, [(group, _copy(group)) for group in optimizer.param_groups])
            for optimizer in live.optimizers
        ]
        for optimizer, count in zip(live.optimizers, group_counts, strict=False):
            del optimizer.param_groups[count:]

    def undo(self) -> None:
        for optimizer, groups in self._groups:
            optimizer.param_groups[:] = [group for group, _ in groups]
            for group, values in groups:
                group.update(values)
        for scheduler, state in self._schedulers:
            scheduler.load_state_dict(state)
        self._network.set_switches(self._switches)
        if self._network.fingerprints() != self._fingerprints:
            self._network.reload()
            self._network.differences.restore(self._own)
        self._network.extra_state.restore()


@contextlib.contextmanager
def passing_over_own_keys(module: Any) -> Iterator[None]:
    """Lets a module load its own state dict. bitsandbytes' layers save keys that they refuse."""

    def forgive(_: object, keys: Any) -> None:
        if keys.unexpected_keys:
            own = module.state_dict()
            keys.unexpected_keys[:] = [key for key in keys.unexpected_keys if key not in own]

    with module.register_load_state_dict_post_hook(forgive):
        yield


def unsavable(kinds: Iterable[str]) -> str | None:
    """Why a trainer with classes of these names cannot be saved, if it cannot."""
    name = next((_UNSAVABLE[kind] for kind in kinds if kind in _UNSAVABLE), None)
    return name and f"callbox cannot save one that {name} has sharded; use FSDP2 (`fully_shard`)"


def _copy(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: copy.deepcopy(value) for name, value in state.items() if name != "params"}
