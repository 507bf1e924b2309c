"""A fit in progress, as callbox's trainer."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .. import _random, _stored
from .._description import Fit
from .._errors import ConfigError
from .._extra import by_class, read_model
from .._fingerprints import Fingerprints, listing
from .._log import warn_inexact
from .._trainer import Start
from ..torch import _group, _optimizers, _pruning, _shards, _tensors
from ..torch._copies import saved_tensors
from ..torch._differences import own_state
from ..torch._frozen import LEFT_OUT
from ..torch._identity import origin, script_seed
from ..torch._live import Live
from ..torch._network import Network, RepeatedEpochStart, passing_over_own_keys, unsavable
from ..torch._optimizers import Gradients
from ..torch._saving import Files, Writer
from . import _identity, _private
from ._answers import TrainingAnswers
from ._position import Position
from ._private import LIGHTNING, is_a
from ._records import Records

if TYPE_CHECKING:
    from .._attempt import Attempt

FILE = "model.ckpt"
_NOTES = "callbox"
Weights = dict[str, Any]


class _TrainerObjects(Live):
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    @property
    def module(self) -> Any:
        return self._trainer.lightning_module

    @property
    def wrapped(self) -> Any:
        return self._trainer.strategy.model

    @property
    def optimizers(self) -> list[Any]:
        return list(self._trainer.optimizers)

    @property
    def schedulers(self) -> list[Any]:
        return [config.scheduler for config in self._trainer.lr_scheduler_configs]


class Training(Network):
    def __init__(self, trainer: Any) -> None:
        super().__init__(_TrainerObjects(trainer))
        self.trainer = trainer
        self.position = Position(trainer, self._workers)
        self._records = Records(trainer)
        self._answers = TrainingAnswers(
            self._live, self._base, trainer, self.position, self._forget_validated
        )
        self.validated: Weights | None = None
        """The weights that this step's validation saw, if a callback swapped in other ones."""
        self._restored: Weights | None = None
        """The weights that a plugin has put back at the end, in place of any average."""
        self._is_ending = self._is_resuming_epoch = False
        self._gradients = Gradients([])
        self._notes: dict[str, Any] = {}
        self._local: dict[str, Any] = {}
        self._group_counts: list[int] = []
        self._loaded: dict[str, str] = {}
        """The fingerprints of a sharded model as it was loaded, since no checkpoint has them."""
        self._finds_rate = any(is_a(each, "LearningRateFinder") for each in trainer.callbacks)
        self._patiences = [(each, each.patience) for each in self._early_stoppers()]

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        self._is_anyway = start.is_anyway
        with super().during_run(start):
            self.extra_state.postpone()
            try:
                yield
            finally:
                self._gradients.close()
                self.position.untrack()

    def state_roots(self) -> dict[str, object]:
        trainer = self.trainer
        others = {"datamodule": trainer.datamodule, "trainer": trainer}
        return {**super().state_roots(), **others, **by_class(trainer.callbacks)}

    def saved_parts(self) -> dict[str, object]:
        parts = super().saved_parts()
        for path, callback in by_class(self.trainer.callbacks).items():
            parts.update(saved_tensors(path, callback))
        return parts

    def answerer(self) -> TrainingAnswers:
        return self._answers

    def describe_fit(self) -> Fit:
        trainer, module = self.trainer, self._live.module
        sources = _private.training_source(trainer), _private.validation_source(trainer)
        return Fit(
            framework="lightning",
            structure=self.structure(),
            hyperparameters=module.hparams,
            trained={"model": module},
            details=_identity.details(trainer, *(each.instance for each in sources)),
            origin=origin(module, script_seed()),
            extent=_identity.extent(trainer),
            first_epoch=trainer.current_epoch,
            declares_directions=True,
        )

    def take_settings(self, has_changes: bool) -> None:
        """There are no optimizers yet, so `_restore_training` does this."""

    def read_checkpoint(self, run: Attempt, read: Callable[..., None]) -> None:
        """Has Lightning read the checkpoint that the run resumes from, by its own `read`."""
        strategy = self.trainer.strategy
        # A strategy can read neither our shards, nor our whole tensors into shards of its own.
        self._reads_alone = (
            _shards.is_saved_in(self.checkpoint) or strategy.restore_checkpoint_after_setup
        )
        if self._reads_alone:
            run.patch(strategy, "load_checkpoint", lambda *_, **__: self._read(self.checkpoint))
            run.patch(strategy, "load_model_state_dict", self._load_model)
        read(self.checkpoint / FILE, weights_only=False)

    def why_unsavable(self) -> str | None:
        strategy = type(self.trainer.strategy)
        return unsavable(kind.__name__ for kind in strategy.__mro__) or super().why_unsavable()

    def follow(self, run: Attempt) -> None:
        """Hooks into the fit, once Lightning has read any checkpoint."""
        trainer, self._run, self._run_dir = self.trainer, run, run.dir
        if run.resumable:
            self.position.track(run)
        run.patch(trainer.fit_loop, "on_run_start", self._start_training)
        if not run.resumed_from:
            return
        self._is_inside_epoch = run.batch > 0
        checkpoint = _private.loaded_checkpoint(trainer)
        self._notes = checkpoint.pop(_NOTES, {})
        _stored.check_format(self._notes, self.checkpoint / FILE)
        checkpoint["state_dict"] = self._notes.pop("state_dict", checkpoint["state_dict"])
        self._records.go_on(run.dir, checkpoint.get("callbacks", {}))
        self._prune_to_fit(self._notes, checkpoint["state_dict"])
        self._load_base(self._notes.get("base", {}), self.checkpoint)
        connector = _private.checkpoint_connector(trainer)
        run.patch(connector, "restore_training_state", self._restore_training)
        run.patch(connector, "restore_model", self._restore_model)

    def start(self) -> None:
        """Call this when the optimizers exist."""
        loop = self.trainer.fit_loop
        self._gradients = Gradients(self._live.optimizers, self._live.modules.values())
        # The finder has chosen the rate by now, and a resume does not run it again.
        if not self._finds_rate:
            self.note_script_settings()
        self._run.patch(loop, "on_advance_start", self._start_epoch)
        self._run.patch(loop.epoch_loop.val_loop, "run", self._validate)

    def refuse_what_cannot_resume(self) -> None:
        """A module may leave weights out of its checkpoints, if it can then load them."""
        module = self._live.module
        if not _overrides(module, "on_save_checkpoint") or _overrides(module, "on_load_checkpoint"):
            return
        saved = self._dump(weights_only=True)["state_dict"]
        optimizers, own = self._live.optimizers, module.state_dict(keep_vars=True)
        trained = {id(w) for o in optimizers for g in o.param_groups for w in g["params"]}
        lost = [name for name in own if name not in saved]
        if not module.strict_loading:
            lost = [name for name in lost if id(own[name]) in trained and own[name].requires_grad]
        if lost:
            raise ConfigError(
                f"`on_save_checkpoint` leaves out {listing(lost)}, so a checkpoint could never be "
                "resumed; save all that trains, and for the rest set `strict_loading = False`"
            )

    def end(self) -> None:
        """From here on, restoring a snapshot gives the weights that were validated."""
        self._is_ending, self.validated = True, None

    def had_stopped_early(self) -> bool:
        """Lightning's own early stop stands, until the script gives it more patience."""
        stands = False
        for stopper, patience in self._patiences if self._local else ():
            if patience > stopper.patience:
                stopper.stopping_reason = type(stopper.stopping_reason)(0)
            stopper.patience = patience
            stands |= stopper.stopping_reason.value != 0
        return stands

    def note_validated_weights(self) -> None:
        is_swapped = _tensors.of_module(self._live.module) != self._before_validation
        is_swapped = self.on_any_rank(is_swapped)
        self.validated = super().snapshot() if is_swapped else None

    def load(self, folder: Path) -> None:
        """Loads the weights and the optimizers, unless Lightning is about to restore them."""
        self.validated = None
        if folder == self.checkpoint:
            return
        checkpoint = self._load_file(folder)
        # The optimizers would otherwise keep the mapped file.
        states = copy.deepcopy(checkpoint.get("optimizer_states", []))
        by_optimizer = dict(zip(self._live.optimizers, states, strict=False))
        self.load_optimizers(by_optimizer, checkpoint[_NOTES], folder)

    def reload(self) -> None:
        self._load_file(self.checkpoint)

    def has_restored_weights(self) -> bool:
        """Whether a plugin has put back earlier weights at the end of training."""
        return self._restored is not None

    def load_best(self, folder: Path | None) -> None:
        """After training, loads a saved model or held weights, or else those that were put back."""
        if folder is None:
            assert self._restored is not None
            super().restore(self._restored)
            return
        if "training" in self._read(folder)[_NOTES]:
            self.restore(self.read_held(folder))
        else:
            self._load_file(folder)
        self.extra_state.restore_model(read_model(folder))

    def _load_file(self, folder: Path) -> dict[str, Any]:
        """Loads the weights of a checkpoint, and returns all of it."""
        checkpoint = self._read(folder)
        notes, self.validated = checkpoint.get(_NOTES, {}), None
        # WeightAveraging saves its average as the `state_dict`.
        training = checkpoint.get("current_model_state", notes.get("state_dict"))
        self._load_weights(checkpoint, checkpoint["state_dict"])
        if self._is_ending:
            self._restored = super().snapshot()
        elif training is not None:
            self.validated = super().snapshot() if notes.get("is validated") else None
            self._load_weights(checkpoint, training)
        return checkpoint

    def export(self, folder: Path) -> None:
        if self.validated is None or self._is_ending:
            super().export(folder)
            return
        training = super().snapshot()
        super().restore(self.validated)
        try:
            super().export(folder)
        finally:
            super().restore(training)

    def snapshot(self) -> Any:
        return super().snapshot(), self.validated

    def restore(self, snapshot: Any) -> None:
        training, self.validated = snapshot
        if self._is_ending:
            training = self._restored = self.validated or training
        super().restore(training)

    def write_held(self, snapshot: Any, folder: Path) -> Writer:
        """The file is one that `load_from_checkpoint` takes."""
        training, validated = snapshot
        shown = copy.copy(validated or training)
        left_out = {LEFT_OUT: shown.pop(LEFT_OUT)} if LEFT_OUT in shown else {}
        checkpoint = self._dump(weights_only=True, weights=lambda: copy.copy(shown))
        notes = {"format": _stored.FORMAT, **left_out, "training": validated and training}
        checkpoint[_NOTES] = notes
        if self.saves_in_parts():
            checkpoint["state_dict"] = _shards.mark_weights(shown)
        else:
            # `on_save_checkpoint` may have changed the others. A tensor in both is written once.
            notes["shown"] = shown
        return self._writer({FILE: checkpoint}, folder, _group.for_writing)

    def read_held(self, folder: Path) -> Any:
        checkpoint = self._read(folder)
        notes = checkpoint[_NOTES]
        shown = notes.get("shown", checkpoint["state_dict"])
        if LEFT_OUT in notes:
            shown[LEFT_OUT] = notes[LEFT_OUT]
        training = notes["training"] and self._fill_weights(notes["training"], folder)
        return (training, shown) if training else (shown, None)

    def save_local(self, folder: Path) -> None:
        _random.save(
            folder,
            position=self.position.capture(),
            groups=self._group_counts,
            gradients=self._gradients.capture(),
            switches=self.changed_switches(),
            own=self._capture_own(folder),
        )
        self._records.save(folder, self._run_dir)

    def load_local(self, folder: Path) -> None:
        self._local = _random.load(folder)
        self._records.load(folder)
        self.position.saved = self._local.get("position", {})

    def set(self, name: str, value: Any) -> None:
        # Until there are optimizers, the value is about to come back with them.
        if self._live.optimizers:
            super().set(name, value)

    def _files(self, fingerprints: Fingerprints, weights: Callable[[Any], Any]) -> Files:
        # `save_checkpoint` has a barrier, and rank 0 may be here alone.
        checkpoint = self._dump(weights_only=False)
        notes = checkpoint[_NOTES] = self.notes(fingerprints)
        notes.update(pruned=_pruning.capture(self._live.module), base=self._base.state_dict())
        validated = self._restored if self._is_ending else self.validated
        if validated is not None:
            # `load_from_checkpoint` must give the model that earned the metrics.
            own, notes["is validated"] = checkpoint["state_dict"], True
            validated = self._base.put_back(validated, self._live.module.state_dict)
            shown = {name: validated.get(name, value) for name, value in own.items()}
            if self.on_any_rank(any(_differ(value, shown[name]) for name, value in own.items())):
                checkpoint["state_dict"], notes["state_dict"] = shown, own
        checkpoint["state_dict"] = weights(checkpoint["state_dict"])
        return {FILE: checkpoint}

    def _dump(self, weights_only: bool, weights: Callable[[], Any] | None = None) -> dict[str, Any]:
        """Lightning's checkpoint. A sharding strategy would gather or copy the tensors for it."""
        strategy = self.trainer.strategy
        with contextlib.ExitStack() as patches:

            def replace(name: str, stand_in: Callable[..., Any]) -> None:
                patches.enter_context(LIGHTNING.patch(strategy, name, stand_in))

            if self.saves_in_parts():
                weights = weights or self._live.module.state_dict
                replace("optimizer_state", lambda _, each: _shards.optimizer_state(each))
            if weights:
                replace("lightning_module_state_dict", lambda _: weights())
            return dict(_private.checkpoint_connector(self.trainer).dump_checkpoint(weights_only))

    def _read(self, folder: Path) -> dict[str, Any]:
        """A checkpoint with this rank's part of every tensor, but for those of the optimizers."""
        checkpoint = torch.load(folder / FILE, "cpu", weights_only=False, mmap=True)
        mesh, notes = self._mesh(), checkpoint.pop(_NOTES, {})
        _stored.check_format(notes, folder / FILE)
        optimizers = {key: checkpoint.pop(key) for key in checkpoint.keys() & {"optimizer_states"}}
        weights = mesh and self._live.module.state_dict()
        like = {"state_dict": weights, "current_model_state": weights}
        if "state_dict" in notes:
            notes["state_dict"] = self._fill_weights(notes["state_dict"], folder)
        return {**_shards.fill(checkpoint, like, folder, mesh), **optimizers, _NOTES: notes}

    def _load_model(self, _: object, checkpoint: dict[str, Any], strict: bool = True) -> None:
        self._live.module.load_state_dict(checkpoint["state_dict"], strict=strict)

    def _restore_optimizers(self) -> None:
        connector, mesh = _private.checkpoint_connector(self.trainer), self._mesh()
        states = _private.loaded_checkpoint(self.trainer)["optimizer_states"]
        for optimizer, state in zip(self._live.optimizers, states, strict=False):
            state = _shards.fill_optimizer(optimizer, state, self.checkpoint, mesh)
            _optimizers.load(optimizer, state)
        self._run.patch(connector, "restore_optimizers", lambda _: None)

    def _load_weights(self, checkpoint: dict[str, Any], weights: Weights) -> None:
        module, checkpoint = self._live.module, {**checkpoint, "state_dict": dict(weights)}
        self._prune_to_fit(checkpoint.get(_NOTES, {}), weights)
        module.on_load_checkpoint(checkpoint)
        with passing_over_own_keys(module):
            module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)

    def _prune_to_fit(self, notes: dict[str, Any], weights: Weights) -> None:
        """ModelPruning saves the products, which load before pruning. Other weights load after."""
        pruned = notes.get("pruned", {}).items()
        _pruning.restore(
            self._live.module, {n: each for n, each in pruned if f"{n}_orig" in weights}
        )

    def _validate(self, validate: Callable[[], object]) -> object:
        if not self.trainer.sanity_checking:
            self._before_validation = _tensors.of_module(self._live.module)
        return validate()

    def _restore_model(self, restore: Callable[[], None]) -> None:
        with passing_over_own_keys(self._live.module):
            restore()

    def _restore_training(self, restore: Callable[[], None]) -> None:
        settings, earlier = self._script_settings, self._notes.get("settings")
        if settings and earlier and not self._is_anyway:
            settings.refuse_changes(earlier, self._run.dir)
        _pruning.restore(self._live.module, self._notes.get("pruned", {}))
        self.add_late_groups(self._notes)
        with self.keeping_types(self._notes):
            if self._reads_alone or self.saves_in_parts():
                self._restore_optimizers()
            restore()
        if settings and earlier:
            settings.apply_to_groups(earlier)
            settings.apply_to_schedulers(earlier)
        self._loaded_groups = [
            (group, {name: value for name, value in group.items() if isinstance(value, bool)})
            for optimizer in self._live.optimizers
            for group in optimizer.param_groups
        ]
        if self._mesh():
            self._loaded = _tensors.of_module(self._live.module)
        self.position.settle_loops(self._is_inside_epoch)

    def _start_training(self, start_training: Callable[[], None]) -> None:
        start_training()
        self.extra_state.begin(self.position.loaders())
        if self._run.resumed_from:
            self._resume()

    def _resume(self) -> None:
        saved = self._loaded or self._notes.get("fingerprints", {}).get("model")
        if saved and saved != _tensors.of_module(self._live.module):
            # A hook at the start of training has changed them, as it did in the first attempt.
            self.reload()
            # A schedule-free optimizer notes in its groups which weights are in the model.
            for group, loaded in self._loaded_groups:
                group.update(loaded)
        self.check(self._notes, self.checkpoint)
        self.differences.restore(own_state(self._local))
        if "switches" in self._local:
            self.set_switches(self._local["switches"])
        self.extra_state.restore()
        self._gradients.restore(self._local.get("gradients", {}))
        self.position.restore(self._is_inside_epoch)
        if _private.resets_to_lottery_ticket(self.trainer):
            warn_inexact(
                "no checkpoint holds the weights that ModelPruning's lottery ticket resets to"
            )
        if self._local:
            _random.restore(self._local["random"])
        self._is_resuming_epoch = self._is_inside_epoch

    def _start_epoch(self, start_epoch: Callable[[], None]) -> None:
        if not self._is_resuming_epoch:
            self._group_counts = self.group_counts()
            start_epoch()
            return
        self._is_resuming_epoch, self._group_counts = False, self._local.get("groups", [])
        random = _random.capture()
        states = [(each, copy.deepcopy(each.state_dict())) for each in self.trainer.callbacks]
        repeated = RepeatedEpochStart(self, self._live, self._group_counts)
        start_epoch()
        repeated.undo()
        for callback, state in states:
            if state:
                callback.load_state_dict(state)
        _random.restore(random)
        self.position.enter_epoch(self._run)

    def _early_stoppers(self) -> list[Any]:
        return [each for each in self.trainer.callbacks if is_a(each, "EarlyStopping")]

    def _forget_validated(self) -> None:
        self.validated = self._restored = None

    def _example_inputs(self) -> Any:
        module = self._live.module
        inputs = module.example_input_array
        return None if inputs is None else _private.to_device(module, inputs)


def _differ(one: Any, other: Any) -> bool:
    return torch.is_tensor(one) and not _tensors.local(one).cpu().equal(_tensors.local(other).cpu())


def _overrides(module: object, hook: str) -> bool:
    return bool(getattr(type(module), hook).__qualname__ != f"CheckpointHooks.{hook}")
