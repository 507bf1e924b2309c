"""A Trainer's training, as callbox's trainer."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from transformers.integrations import hp_params
from transformers.trainer_callback import ExportableState

from .. import _random, _stored
from .._description import Fit
from .._errors import ResumeError
from .._extra import by_class
from .._fingerprints import Fingerprints, listing
from .._trainer import Start
from ..torch import _group, _names, _optimizers, _shards, _tensors
from ..torch._differences import own_state
from ..torch._frozen import LEFT_OUT
from ..torch._identity import origin
from ..torch._live import Live
from ..torch._network import WEIGHTS, Network, RepeatedEpochStart, unsavable
from ..torch._private import bare_name
from ..torch._reader import Reader
from ..torch._saving import Files, Writer
from . import _identity, _private, _weights
from ._answers import TrainingAnswers

if TYPE_CHECKING:
    from .._attempt import Attempt

_HYPERPARAMETERS = """learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm
optim lr_scheduler_type warmup_steps per_device_train_batch_size gradient_accumulation_steps seed"""
_NOTES = "callbox.json"
_OPTIMIZER, _SCHEDULER, _SCALER = "optimizer.pt", "scheduler.pt", "scaler.pt"
_BASE, _LEFT_OUT = "frozen_base.pt", "left_out.json"
_PRETRAINED = "the files of `save_pretrained`"


class _TrainerObjects(Live):
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    @property
    def module(self) -> Any:
        return self._trainer.model

    @property
    def wrapped(self) -> Any:
        return self._trainer.model_wrapped

    @property
    def optimizers(self) -> list[Any]:
        return [self._trainer.optimizer] if self._trainer.optimizer else []

    @property
    def schedulers(self) -> list[Any]:
        return [self._trainer.lr_scheduler] if self._trainer.lr_scheduler else []


class Training(Network):
    def __init__(self, trainer: transformers.Trainer, trial: object) -> None:
        self._trainer, self._trial = trainer, trial
        super().__init__(_TrainerObjects(trainer))
        self._answers = TrainingAnswers(self._live, self._base, trainer)
        self.reader = Reader(self._workers)
        self._losses = _private.LossTotals(trainer)
        self.had_stopped_early = False
        self._local: dict[str, Any] = {}
        self._repeated: RepeatedEpochStart | None = None
        self._loaded: dict[str, str] = {}
        """The fingerprints of a sharded model as it was loaded, since no checkpoint has them."""
        self._write_weights: Callable[[Any], None] | None = None
        self._has_begun = False

    @contextlib.contextmanager
    def during_run(self, start: Start) -> Iterator[None]:
        with super().during_run(start):
            self.extra_state.postpone()
            yield

    def state_roots(self) -> dict[str, object]:
        trainer = self._trainer
        others = {"trainer": trainer, "loss": getattr(trainer, "compute_loss_func", None)}
        return {**super().state_roots(), **others, **by_class(trainer.callback_handler.callbacks)}

    def answerer(self) -> TrainingAnswers:
        return self._answers

    def describe_fit(self) -> Fit:
        trainer = self._trainer
        # Not all of the arguments: some are tokens.
        arguments = trainer.args.to_dict()
        trial = None if self._trial is None else hp_params(self._trial)
        return Fit(
            framework="transformers",
            structure=self.structure(),
            hyperparameters={name: arguments.get(name) for name in _HYPERPARAMETERS.split()},
            trained={"model": trainer.model, "optimizer": trainer.optimizer},
            details={**_identity.details(trainer), "trial": trial},
            # The Trainer sets its seed after the script has made the model.
            origin=origin(trainer.model, seed=None),
            extent=_identity.extent(trainer),
            rate_is_scheduled=True,
            first_epoch=0,
            declares_directions=True,
        )

    def saves_in_parts(self) -> bool:
        return bool(self._trainer.is_fsdp_enabled) or super().saves_in_parts()

    def why_unsavable(self) -> str | None:
        trainer = self._trainer
        plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
        is_first = trainer.is_fsdp_enabled and getattr(plugin, "fsdp_version", 1) != 2
        if is_first or trainer.is_fsdp_xla_enabled:
            return unsavable(["FullyShardedDataParallel"])
        return unsavable(["DeepSpeedEngine"] if trainer.is_deepspeed_enabled else [])

    def resume(self, run: Attempt) -> None:
        """Has the Trainer read of the checkpoint only what it can."""
        if self._must_copy_from(self.checkpoint):
            run.patch(self._trainer, _private.LOAD_MODEL, lambda *_: None)
            run.patch(self._trainer, _private.LOAD_OPTIMIZER, self._load_all_parts)
            return
        if _names.has_wrappers(self._live.module):
            # `load` has done this, and the Trainer would report every weight as missing.
            run.patch(self._trainer, _private.LOAD_MODEL, lambda *_: None)
        if str(self._trainer.args.device).startswith("cpu:"):
            _let_torch_load_onto_numbered_cpus()
        run.patch(self._trainer, _private.LOAD_OPTIMIZER, self._load_optimizer)

    def save(self, folder: Path) -> None:
        """Writes one of the Trainer's own checkpoints, without the barriers around it."""
        trainer, fingerprints = self._trainer, self._whole_fingerprints()
        if self.saves_in_parts():
            self._save_whole_model(folder)
            files = self._optimizer_files()
        else:
            _weights.save(trainer, folder, self._base.names)
            _private.save_optimizer(trainer, folder)
            files = {}
        self._save_progress(folder)
        self._save_now({**files, **self._own_files(fingerprints)}, folder)

    def save_part(self, folder: Path) -> None:
        self._save_progress(folder)
        super().save_part(folder)

    def save_later(self, folder: Path) -> Writer | None:  # type: ignore[override]
        trainer, write_weights = self._trainer, None
        if not self.saves_in_parts():
            if not _private.has_stock_optimizer_save(trainer):
                self.save(folder)
                return None
            if not (write_weights := _weights.save_later(trainer, folder)):
                _weights.save(trainer, folder, self._base.names)
        self._write_weights = write_weights
        self._save_progress(folder)
        return super().save_later(folder)

    def load(self, folder: Path) -> None:
        """Loads the weights and the optimizer. On a resume, the Trainer itself loads the latter."""
        if self._is_other_stage:
            return
        notes = _stored.read_json(folder / _NOTES) if (folder / _NOTES).exists() else {}
        if not self._must_copy_from(folder):
            _weights.load(self._trainer, folder)
        elif self._has_begun:
            # Before that, the Trainer may have yet to shard the model.
            _weights.copy_into(self._live.module, self._read_weights(folder))
        if self._has_begun and folder != self.checkpoint and (folder / _OPTIMIZER).exists():
            states = {self._bare_optimizer(): _read(folder / _OPTIMIZER)}
            self.load_optimizers(states, notes, folder)

    def export(self, folder: Path) -> None:
        if not self.saves_in_parts() or _weights.gathers_for_itself(self._trainer):
            _private.save_model(self._trainer, folder)
            return
        weights = _shards.gather(self._live.module.state_dict())
        if _group.is_leader():
            _private.save_weights(self._trainer, folder, weights)

    def write_held(self, weights: dict[str, Any], folder: Path) -> Writer | None:  # type: ignore[override]
        """In the files that `from_pretrained` takes, unless they are sharded."""
        if self.saves_in_parts():
            return super().write_held(weights, folder)
        if LEFT_OUT in weights:
            _stored.write_json(folder / _LEFT_OUT, {LEFT_OUT: weights[LEFT_OUT]})
        elif write := _weights.save_later(self._trainer, folder):
            return lambda: write(weights)
        live = self.snapshot()
        self.restore(weights)
        try:
            _weights.save(self._trainer, folder, weights.get(LEFT_OUT, ()))
        finally:
            self.restore(live)
        return None

    def read_held(self, folder: Path) -> Any:
        if (folder / WEIGHTS).exists():
            return super().read_held(folder)
        self.load(folder)
        weights = self._live.module.state_dict()
        if (folder / _LEFT_OUT).exists():
            notes = _stored.read_json(folder / _LEFT_OUT)
            # In release 0.2.0 the file held the fingerprints alone.
            weights[LEFT_OUT] = notes.get(LEFT_OUT, notes)
        return weights

    def save_local(self, folder: Path) -> None:
        trainer = self._trainer
        _random.save(
            folder,
            unlogged_loss=self._losses.unlogged,
            logged_loss=(self._losses.logged, self._first_step),
            operations=trainer.current_flos,
            has_evaluated=trainer.callback_handler.eval_dataloader is not None,
            reader=self.reader.capture(),
            workers=self._workers.capture(),
            switches=self.changed_switches(),
            own=self._capture_own(folder),
        )

    def load_local(self, folder: Path) -> None:
        self._local = _random.load(folder)
        self._find_own(folder, self._local)

    def set(self, name: str, value: Any) -> None:
        # Until there is an optimizer, the value is about to come back with it.
        if self._live.optimizers:
            super().set(name, value)

    def begin(self, run: Attempt) -> None:
        """Call this when the Trainer has restored its part, and the other callbacks have begun."""
        trainer, local = self._trainer, self._local
        self._first_step: int = trainer.state.global_step
        self._has_begun = True
        self.extra_state.begin([trainer.callback_handler.train_dataloader])
        if not run.resumed_from:
            self.note_script_settings()
            return
        if (self.checkpoint / _BASE).exists():
            self._load_base(_read(self.checkpoint / _BASE), self.checkpoint)
        if notes := self._read_notes():
            if (self._loaded or notes["fingerprints"]["model"]) != self.fingerprints()["model"]:
                # A callback may have changed them as training began, as in the first attempt.
                self.reload()
            self.check(notes, self.checkpoint)
            if self._script_settings and notes.get("settings"):
                self._script_settings.apply_to_groups(notes["settings"])
                self._script_settings.apply_to_schedulers(notes["settings"])
        self.differences.restore(own_state(local))
        self._restore_callbacks()
        self.extra_state.restore()
        if local.get("has_evaluated") and (data := trainer.eval_dataset) is not None:
            # From its first evaluation on, the Trainer gives every hook the loader that it used.
            last = [*data][-1] if isinstance(data, dict) else None
            trainer.callback_handler.eval_dataloader = trainer.get_eval_dataloader(last)
        self.reader.restore(local.get("reader"))
        self._workers.restore(local.get("workers", {}))
        if "switches" in local:
            self.set_switches(local["switches"])
            self._losses.logged, self._first_step = local["logged_loss"]
            trainer.current_flos = local["operations"]
        if local:
            self._losses.unlogged = local["unlogged_loss"]
            _random.restore(local["random"])
        if run.batch:
            self._repeated = RepeatedEpochStart(self, self._live, [])

    def enter_epoch(self) -> None:
        """Call this when the callbacks have had `on_epoch_begin`."""
        if self._repeated:
            self._repeated.undo()
            self._restore_callbacks()
            self._repeated = None

    def batches_read(self, steps: int) -> int:
        """In the current epoch, which has had so many steps."""
        saved = self._local.get("reader")
        if steps and saved:
            return int(saved["count"])
        return steps * int(self._trainer.args.gradient_accumulation_steps)

    def read_on(self, loader: Any, skip: int) -> Iterator[Any]:
        """The rest of the epoch that a checkpoint interrupted."""
        if self._local:
            _random.restore(self._local["random"])
        return self.reader.read(loader, skip)

    def log(
        self, log: Callable[..., None], logs: dict[str, Any], *others: Any, **more: Any
    ) -> None:
        """The Trainer would average its final loss over this attempt alone."""
        if "train_loss" in logs and "total_flos" in logs:
            steps = self._trainer.state.global_step - self._first_step
            logs["train_loss"] = self._losses.logged / max(steps, 0.001)
        log(logs, *others, **more)

    def _files(self, fingerprints: Fingerprints, weights: Callable[[Any], Any]) -> Files:
        files = {**self._optimizer_files(), **self._own_files(fingerprints)}
        if self.saves_in_parts():
            files[WEIGHTS] = weights(self._own_weights())
        elif self._write_weights:
            files[_PRETRAINED] = self._live.module.state_dict()
        return files

    def _write(self, files: Files, folder: Path) -> None:
        if _PRETRAINED in files and self._write_weights:
            self._write_weights(files.pop(_PRETRAINED))
        super()._write(files, folder)

    def _save_own(self, folder: Path) -> None:
        """The Trainer's own methods write nothing on a rank other than 0."""
        files = {WEIGHTS: self._own_weights(), **self._optimizer_files()}
        if scaler := self._trainer.accelerator.scaler:
            files[_SCALER] = scaler.state_dict()
        self._save_progress(folder)
        self._save_now({**files, **self._own_files(self._whole_fingerprints())}, folder)

    def _must_copy_from(self, folder: Path) -> bool:
        """The Trainer can read neither our shards nor a rank's own files, and cannot put whole
        tensors into shards of its own."""
        return self.saves_in_parts() or _shards.is_saved_in(folder) or (folder / WEIGHTS).exists()

    def _optimizer_files(self) -> Files:
        state = _shards.optimizer_state(self._bare_optimizer())
        return {_OPTIMIZER: state, _SCHEDULER: self._trainer.lr_scheduler.state_dict()}

    def _own_files(self, fingerprints: Fingerprints) -> Files:
        base = {_BASE: self._base.state_dict()} if self._base.is_in_use() else {}
        return {_NOTES: self.notes(fingerprints), **base}

    def _save_progress(self, folder: Path) -> None:
        trainer = self._trainer
        if self.saves_in_parts() and not _group.is_leader():
            return
        _private.save_scaler(trainer, folder)
        for name, callbacks in self._stateful_callbacks().items():
            states = [callback.state() for callback in callbacks]
            trainer.state.stateful_callbacks[name] = states if len(states) > 1 else states[0]
        trainer.state.save_to_json(str(folder / "trainer_state.json"))

    def _save_whole_model(self, folder: Path) -> None:
        trainer, model = self._trainer, self._live.module
        is_gathered = _weights.gathers_for_itself(trainer)
        is_needed = hasattr(model, "peft_config") or not is_gathered
        weights = _shards.gather(self._own_weights()) if is_needed else {}
        if _group.is_leader() or is_gathered:
            _weights.save(trainer, folder, self._base.names, weights)

    def _own_weights(self) -> dict[str, Any]:
        """As in the Trainer's own checkpoints of an adapter, the base is left out."""
        model = self._live.module
        base = self._base.names if hasattr(model, "peft_config") else ()
        return {n: each for n, each in model.state_dict().items() if bare_name(n) not in base}

    def _read_weights(self, folder: Path) -> Any:
        saved = _read(folder / WEIGHTS) if (folder / WEIGHTS).exists() else _weights.read(folder)
        saved = {bare_name(name): each for name, each in saved.items()}
        like = _weights.by_bare_name(self._live.module)
        lost = {id(each): n for n, each in like.items() if each.requires_grad}
        for name in saved.keys() & like.keys():
            lost.pop(id(like[name]), None)
        if lost:
            raise ResumeError(
                f"{folder} has nothing for these weights: {listing([*lost.values()])}"
            )
        return _shards.fill(saved, like, folder, self._mesh())

    def _load_all_parts(self, *_: object) -> None:
        folder, optimizer = self.checkpoint, self._bare_optimizer()
        _weights.copy_into(self._live.module, self._read_weights(folder))
        state = _shards.fill_optimizer(optimizer, _read(folder / _OPTIMIZER), folder, self._mesh())
        with self.keeping_types(self._read_notes()):
            _optimizers.load(optimizer, state)
        self._trainer.lr_scheduler.load_state_dict(_read(folder / _SCHEDULER))
        self._loaded = _tensors.of_module(self._live.module)

    def _bare_optimizer(self) -> Any:
        optimizer = self._trainer.optimizer
        is_wrapped = type(optimizer).__name__ == "AcceleratedOptimizer"
        return optimizer.optimizer if is_wrapped else optimizer

    def _read_notes(self) -> dict[str, Any]:
        path = self.checkpoint / _NOTES
        return _stored.read_json(path) if path.exists() else {}

    def _load_optimizer(self, load: Callable[..., None], *arguments: object) -> None:
        with self.keeping_types(self._read_notes()):
            load(*arguments)

    def _restore_callbacks(self) -> None:
        """Their state comes from the checkpoint, and their settings from today's script."""
        saved = json.loads((self.checkpoint / "trainer_state.json").read_text())
        for name, callbacks in self._stateful_callbacks().items():
            states = saved["stateful_callbacks"].get(name, [])
            states = states if isinstance(states, list) else [states]
            for callback, state in zip(callbacks, states[-len(callbacks) :], strict=False):
                for attribute, value in state.get("attributes", {}).items():
                    setattr(callback, attribute, value)
                if isinstance(callback, transformers.EarlyStoppingCallback):
                    waited = callback.early_stopping_patience_counter
                    self.had_stopped_early |= waited >= max(callback.early_stopping_patience, 1)

    def _stateful_callbacks(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                found.setdefault(type(callback).__name__, []).append(callback)
        return found


def _read(path: Path) -> Any:
    return torch.load(path, "cpu", weights_only=False)


@functools.cache
def _let_torch_load_onto_numbered_cpus() -> None:
    """Transformers 5.3 loads each rank's optimizer onto "cpu:0", which torch refuses."""
    # torch asks the lowest priority first, and needs each to be unique. Its own are below 30.
    torch.serialization.register_package(
        9_001,
        lambda storage: None,
        lambda storage, location: storage if location.startswith("cpu:") else None,
    )
