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
from .._extra import by_class, read_model
from .._fingerprints import Fingerprints
from .._log import warn_inexact
from .._trainer import Start
from ..torch import _group, _pruning, _shards, _tensors
from ..torch._copies import saved_tensors
from ..torch._differences import own_state
from ..torch._frozen import LEFT_OUT
from ..torch._identity import origin, script_seed
from ..torch._live import Live
from ..torch._network import Network, RepeatedEpochStart, unsavable
from ..torch._optimizers import Gradients
from ..torch._saving import Files, Writer
from . import _file, _identity, _private
from ._answers import TrainingAnswers
from ._file import FILE, NOTES, Weights
from ._position import Position
from ._private import is_a
from ._records import Records
from ._restoring import Restoring

if TYPE_CHECKING:
    from .._attempt import Attempt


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
        self._local: dict[str, Any] = {}
        self._group_counts: list[int] = []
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
        """Begins a resume. `read` is Lightning's own way to read a checkpoint."""
        self._restoring = Restoring(self, self.trainer, run, read)
        self._is_inside_epoch = run.batch > 0
        self._records.go_on(run.dir, _private.loaded_checkpoint(self.trainer).get("callbacks", {}))
        self._load_base(self._restoring.notes.get("base", {}), self.checkpoint)
        connector = _private.checkpoint_connector(self.trainer)
        run.patch(connector, "restore_training_state", self._restore_training)

    def why_unsavable(self) -> str | None:
        strategy = type(self.trainer.strategy)
        return unsavable(kind.__name__ for kind in strategy.__mro__) or super().why_unsavable()

    def follow(self, run: Attempt) -> None:
        """Hooks into the fit, once Lightning has read any checkpoint."""
        trainer, self._run, self._run_dir = self.trainer, run, run.dir
        if run.resumable:
            self.position.track(run)
        run.patch(trainer.fit_loop, "on_run_start", self._start_training)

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
        _file.refuse_what_cannot_load(self.trainer, is_sharded=self.saves_in_parts())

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
        self.load_optimizers(by_optimizer, checkpoint[NOTES], folder)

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
        if "training" in _file.read(folder, self._live.module)[NOTES]:
            self.restore(self.read_held(folder))
        else:
            self._load_file(folder)
        self.extra_state.restore_model(read_model(folder))

    def _load_file(self, folder: Path) -> dict[str, Any]:
        """Loads the weights of a checkpoint, and returns all of it."""
        checkpoint = _file.read(folder, self._live.module)
        notes, self.validated = checkpoint.get(NOTES, {}), None
        # WeightAveraging saves its average as the `state_dict`.
        training = checkpoint.get("current_model_state", notes.get("state_dict"))
        _file.load_weights(self._live.module, checkpoint, checkpoint["state_dict"])
        if self._is_ending:
            self._restored = super().snapshot()
        elif training is not None:
            self.validated = super().snapshot() if notes.get("is validated") else None
            _file.load_weights(self._live.module, checkpoint, training)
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
        checkpoint[NOTES] = notes
        if self.saves_in_parts():
            checkpoint["state_dict"] = _shards.mark_weights(shown)
        else:
            # `on_save_checkpoint` may have changed the others. A tensor in both is written once.
            notes["shown"] = shown
        return self._writer({FILE: checkpoint}, folder, _group.for_writing)

    def read_held(self, folder: Path) -> Any:
        checkpoint = _file.read(folder, self._live.module)
        notes = checkpoint[NOTES]
        shown = notes.get("shown", checkpoint["state_dict"])
        if LEFT_OUT in notes:
            shown[LEFT_OUT] = notes[LEFT_OUT]
        training = notes["training"] and self._fill_weights(notes["training"], folder)
        return (training, shown) if training else (shown, None)

    def can_save_now(self) -> bool:
        """A module that optimizes by hand may have FSDP2 accumulate across any batch or epoch."""
        return not self._gradients.are_unreduced()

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
        self._find_own(folder, self._local)
        self._records.load(folder)
        self.position.saved = self._local.get("position", {})

    def set(self, name: str, value: Any) -> None:
        # Until there are optimizers, the value is about to come back with them.
        if self._live.optimizers:
            super().set(name, value)

    def _files(self, fingerprints: Fingerprints, weights: Callable[[Any], Any]) -> Files:
        # `save_checkpoint` has a barrier, and rank 0 may be here alone.
        checkpoint = self._dump(weights_only=False)
        notes = checkpoint[NOTES] = self.notes(fingerprints)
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
        options = {"is_sharded": self.saves_in_parts(), "weights_only": weights_only}
        return _file.dump(self.trainer, weights=weights, **options)

    def _validate(self, validate: Callable[[], object]) -> object:
        if not self.trainer.sanity_checking:
            self._before_validation = _tensors.of_module(self._live.module)
        return validate()

    def _restore_training(self, restore: Callable[[], None]) -> None:
        self._restoring.restore_training(restore, self._script_settings, self._is_anyway)
        self.position.settle_loops(self._is_inside_epoch)

    def _start_training(self, start_training: Callable[[], None]) -> None:
        start_training()
        self.extra_state.begin(self.position.loaders())
        if self._run.resumed_from:
            self._resume()

    def _resume(self) -> None:
        self._restoring.check_weights()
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
