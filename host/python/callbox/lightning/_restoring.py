"""Lightning restores a checkpoint in its own order, and these are callbox's steps in between."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _stored
from ..torch import _optimizers, _pruning, _shards, _tensors
from ..torch._network import Network, passing_over_own_keys
from ..torch._settings import ScriptSettings
from . import _file, _private
from ._file import FILE, NOTES

if TYPE_CHECKING:
    from .._attempt import Attempt


class Restoring:
    """Has Lightning read the checkpoint that the run resumes from, by its own `read`."""

    def __init__(
        self, network: Network, trainer: Any, run: Attempt, read: Callable[..., None]
    ) -> None:
        self._network, self._trainer, self._run = network, trainer, run
        self._module, self._folder = trainer.lightning_module, network.checkpoint
        self._loaded: dict[str, str] = {}
        """The fingerprints of a sharded model as it was loaded, since no checkpoint has them."""
        self._loaded_groups: list[tuple[dict[str, Any], dict[str, bool]]] = []
        strategy = trainer.strategy
        # A strategy can read neither our shards, nor our whole tensors into shards of its own.
        self._reads_alone = (
            _shards.is_saved_in(self._folder) or strategy.restore_checkpoint_after_setup
        )
        if self._reads_alone:
            run.patch(strategy, "load_checkpoint", self._read)
            run.patch(strategy, "load_model_state_dict", self._load_model)
        read(self._folder / FILE, weights_only=False)

        checkpoint = _private.loaded_checkpoint(trainer)
        self.notes: dict[str, Any] = checkpoint.pop(NOTES, {})
        _stored.check_format(self.notes, self._folder / FILE)
        checkpoint["state_dict"] = self.notes.pop("state_dict", checkpoint["state_dict"])
        _file.prune_to_fit(self._module, self.notes, checkpoint["state_dict"])
        run.patch(_private.checkpoint_connector(trainer), "restore_model", self._restore_model)

    def restore_training(
        self, restore: Callable[[], None], settings: ScriptSettings | None, is_anyway: bool
    ) -> None:
        """Goes around `restore`, in which Lightning restores the optimizers and the loops."""
        network, earlier = self._network, self.notes.get("settings")
        if settings and earlier and not is_anyway:
            settings.refuse_changes(earlier, self._run.dir)
        _pruning.restore(self._module, self.notes.get("pruned", {}))
        network.add_late_groups(self.notes)
        mesh = _shards.mesh_of(_tensors.resharded(self._module))
        with network.keeping_types(self.notes):
            if self._reads_alone or network.saves_in_parts():
                self._restore_optimizers(mesh)
            restore()
        if settings and earlier:
            settings.apply_to_groups(earlier)
            settings.apply_to_schedulers(earlier)
        self._loaded_groups = [
            (group, {name: value for name, value in group.items() if isinstance(value, bool)})
            for optimizer in self._trainer.optimizers
            for group in optimizer.param_groups
        ]
        if mesh:
            self._loaded = _tensors.of_module(self._module)

    def check_weights(self) -> None:
        """Call this after the hooks at the start of training, which may have changed them again."""
        saved = self._loaded or self.notes.get("fingerprints", {}).get("model")
        if saved and saved != _tensors.of_module(self._module):
            self._network.reload()
            # A schedule-free optimizer notes in its groups which weights are in the model.
            for group, loaded in self._loaded_groups:
                group.update(loaded)
        self._network.check(self.notes, self._folder)

    def _read(self, *_: object, **__: object) -> dict[str, Any]:
        return _file.read(self._folder, self._module)

    def _load_model(self, _: object, checkpoint: dict[str, Any], strict: bool = True) -> None:
        self._module.load_state_dict(checkpoint["state_dict"], strict=strict)

    def _restore_model(self, restore: Callable[[], None]) -> None:
        with passing_over_own_keys(self._module):
            restore()

    def _restore_optimizers(self, mesh: Any) -> None:
        states = _private.loaded_checkpoint(self._trainer)["optimizer_states"]
        for optimizer, state in zip(self._trainer.optimizers, states, strict=False):
            state = _shards.fill_optimizer(optimizer, state, self._folder, mesh)
            _optimizers.load(optimizer, state)
        connector = _private.checkpoint_connector(self._trainer)
        self._run.patch(connector, "restore_optimizers", lambda _: None)
