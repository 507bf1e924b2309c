"""A trainer's methods, looked up once when its run opens. `_protocols.py` describes each."""

from __future__ import annotations

import itertools

from ._errors import ConfigError

# Importing `typing` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pathlib import Path
    from typing import Any

    from ._extra import ExtraState
    from ._protocols import Extra

    Method = Callable[..., Any] | None

# For each method that is useless alone, the methods of which it needs at least one.
_NEEDS = {
    "snapshot": ("restore",),
    "snapshot_mark": ("restore",),
    "restore": ("snapshot", "snapshot_mark"),
    "save_local": ("load_local",),
    "load_local": ("save_local",),
    "write_held": ("read_held",),
    "read_held": ("write_held",),
    "saved_parts": ("state_roots",),
    "save_part": ("saves_in_parts",),
    "compare_ranks": ("check_whole",),
    "check_whole": ("compare_ranks",),
}
_CHECKPOINT_FOLDER = "trainer"
"""In the stored format, the name of the folder that a checkpoint gives to `save`."""


class Start:
    """What a trainer's `during_run` is told."""

    def __init__(
        self,
        checkpoint: Path | None,
        wants_gradients: bool,
        wants_predictions: bool,
        group: object,
        is_anyway: bool,
        extra_state: ExtraState | None,
    ) -> None:
        self.checkpoint = checkpoint
        """The folder that `load` is about to get, if the run resumes."""
        self.wants_gradients = wants_gradients
        """Whether a plugin may ask for the gradients' norms."""
        self.wants_predictions = wants_predictions
        """Whether a plugin may have the model predict."""
        self.group = group
        """The processes that train together, or None."""
        self.is_anyway = is_anyway
        """Whether `resume` is "anyway", so that the run goes on with changed settings."""
        self.extra_state = extra_state
        """What is found from the trainer's `state_roots`, if it has any."""


class BoundTrainer:
    """What the run and the native module call. A method that the trainer lacks is None."""

    def __init__(self, trainer: object, extras: Sequence[Extra] = ()) -> None:
        """`trainer` may be None, which has no methods. `extras` save beside its `save_local`."""
        _check_groups(trainer)
        self._extras = list(extras)
        self._save_local = find_method(trainer, "save_local")
        self._load_local = find_method(trainer, "load_local")
        self._get = find_method(trainer, "get")
        # The host has no way to pass on an exception from this method, so it is called here. What
        # the host calls is a built-in, since a Python function would raise a pending Ctrl-C.
        why_unsavable = find_method(trainer, "why_unsavable")
        self.why_unsavable = itertools.repeat(why_unsavable and why_unsavable()).__next__

        self.compare_ranks = find_method(trainer, "compare_ranks")
        self.check_whole = find_method(trainer, "check_whole")
        self._save = find_method(trainer, "save")
        self.load = find_method(trainer, "load")
        self.export = self._if_whole(find_method(trainer, "export"))
        self.snapshot = self._if_whole(find_method(trainer, "snapshot"))
        self.snapshot_mark = find_method(trainer, "snapshot_mark")
        self.restore = find_method(trainer, "restore")
        self.write_held = find_method(trainer, "write_held")
        self.read_held = find_method(trainer, "read_held")
        self.save_later = find_method(trainer, "save_later")
        self.state_bytes = find_method(trainer, "state_bytes")
        self.saves_in_parts = find_method(trainer, "saves_in_parts")
        self.save_part = find_method(trainer, "save_part")
        self.set = find_method(trainer, "set")
        self.collect = find_method(trainer, "collect")

        self.describe_fit = find_method(trainer, "describe_fit")
        self.take_settings = find_method(trainer, "take_settings")
        self.state_roots = find_method(trainer, "state_roots")
        self.saved_parts = find_method(trainer, "saved_parts")
        self.during_run = find_method(trainer, "during_run")
        self.training_group = find_method(trainer, "training_group")
        self.answerer = find_method(trainer, "answerer")
        self.skip_batches = find_method(trainer, "skip_batches")
        self.note_epoch_start = find_method(trainer, "note_epoch_start")
        self.can_save_now = find_method(trainer, "can_save_now")
        self.is_accumulating = find_method(trainer, "is_accumulating")

    def save(self, folder: Path) -> None:
        # A checkpoint also gets each rank's own part, but a plugin's model is this folder alone.
        if self.check_whole and folder.name != _CHECKPOINT_FOLDER:
            self.check_whole()
        if self._save:
            self._save(folder)

    def get(self, name: str) -> object:
        """None if there is no such value. A `KeyError` for any other key is the trainer's fault."""
        try:
            return self._get(name) if self._get else None
        except KeyError as error:
            if error.args != (name,):
                raise
            return None

    def add_extras(self, extras: Sequence[Extra]) -> None:
        self._extras += extras

    @property
    def save_local(self) -> Method:
        """None while there is nothing to save, so that a checkpoint gets no empty folder."""
        has_state = self._save_local or any(extra.has_state() for extra in self._extras)
        return self._save_with_extras if has_state else None

    def load_local(self, folder: Path) -> None:
        # An extra's JSON file may have its arrays beside it.
        names = {path.name for path in folder.iterdir()} - {"extra_state.safetensors"}
        extras = [extra for extra in self._extras if extra.name in names]
        # The trainer of the attempt that wrote the checkpoint may have had no `save_local`.
        if self._load_local and not (extras and len(extras) == len(names)):
            self._load_local(folder)
        for extra in extras:
            extra.load(folder / extra.name)

    def _if_whole(self, method: Method) -> Method:
        check_whole = self.check_whole
        if method is None or check_whole is None:
            return method

        def checked(*arguments: object) -> object:
            check_whole()
            return method(*arguments)

        return checked

    def _save_with_extras(self, folder: Path) -> None:
        if self._save_local:
            self._save_local(folder)
        for extra in self._extras:
            if extra.has_state():
                extra.save(folder / extra.name)


def find_method(owner: object, name: str) -> Method:
    """The method, or None. An `AttributeError` from inside a property is the owner's own fault."""
    try:
        found = getattr(owner, name)
    except AttributeError as error:
        # A property may also raise one on purpose, for a method that does not apply.
        is_property = isinstance(getattr(type(owner), name, None), property)
        if is_property and error.name not in (name, None):
            raise
        return None
    return found if callable(found) else None


def _check_groups(trainer: object) -> None:
    def has(name: str) -> bool:
        return find_method(trainer, name) is not None

    kind = type(trainer).__name__
    if trainer is not None and not (has("save") and has("load")):
        raise ConfigError(f"the trainer, a {kind}, needs `save` and `load`")
    for name, needed in _NEEDS.items():
        if has(name) and not any(map(has, needed)):
            raise ConfigError(f"the trainer, a {kind}, has `{name}`, so it needs `{needed[0]}` too")
