"""What a run tells the host of the fit that it is opened for, and what follows from the answer."""

from __future__ import annotations

import os
import sys

from ._errors import ConfigError
from ._fit import plain
from ._log import warn

# Importing `typing` would take longer than opening a run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from ._description import Fit
    from ._identity.lineage import DescribedFit
    from ._protocols import Extra
    from ._run import Run
    from ._trainer import BoundTrainer


class Launch:
    """Lasts from before a run opens until it closes.

    Args:
        config: The run's `dir`, its plugins or config file, and its other keys.
        hyperparameters: The script's own, which go on top of the fit's.
    """

    def __init__(
        self,
        trainer: BoundTrainer,
        fit: Fit,
        config: tuple[Any, Any, Mapping[str, object]],
        *,
        key: object,
        hyperparameters: Mapping[str, object],
        structure: str | None,
        exclude: Iterable[str],
    ) -> None:
        self._trainer = trainer
        self._described: DescribedFit | None = None
        self._recorded = {**plain(fit.hyperparameters), **hyperparameters}
        self._script_rate: object = None
        self.extras: list[Extra] = []
        """What a checkpoint must hold for a later launch to be the same fit."""
        self.is_named = _has_mark(*config)
        """Whether a folder has `{fit}` in it."""
        exclude = self.exclude = _paths(exclude)
        self._place = _place(*config[:2])
        # Python's prompt and IPython set `ps1`. The fits of a search may be open side by side.
        self._is_interactive = hasattr(sys, "ps1") and not self.is_named
        if self._is_interactive:
            from ._interactive import abandon_earlier

            abandon_earlier(self._place)
        # Describing a fit takes longer than opening a run that has nothing to describe.
        if not (self.is_named or self._recorded or trainer.describe_fit):
            return
        from ._identity.lineage import DescribedFit

        splits = _unseeded_splits() if fit.details else None
        described = self._described = DescribedFit(
            fit,
            {**fit.hyperparameters, **hyperparameters},
            place=self._place,
            is_named=self.is_named,
            key=key,
            structure=structure,
            exclude=exclude,
            apart=splits.indices() if splits else (),
        )
        self._recorded.update(described.rates())
        if splits:
            splits.keep(described.leads_to)
            self.extras.append(splits)
        if trainer.set and not trainer.take_settings and described.rates():
            self._script_rate = _rate(trainer)

    def facts(self) -> dict[str, Any]:
        """For the host, which compares them with those of a stored run."""
        trainer = self._trainer
        can_change_rate = not trainer.load or trainer.take_settings or self._script_rate is not None
        facts = self._described.facts(bool(can_change_rate)) if self._described else {}
        return {**facts, "hyperparameters": self._recorded}

    def note_opened(self, run: Run) -> None:
        if self._is_interactive:
            from ._interactive import remember

            remember(self._place, run)
        was_cut_off = self._described and self._described.was_cut_off_in_training
        if was_cut_off and run.resumable and not run.resumed_from:
            warn(
                "this process has trained this model before and was interrupted, and there is no "
                "checkpoint to go back to, so step 0 starts from the weights as they are now; for "
                "a run that equals an uninterrupted one, make the model again"
            )

    def take_settings(self, changed: list[str]) -> None:
        """After a resume. `changed` names what differs from the checkpoint's launch."""
        trainer, described = self._trainer, self._described
        if trainer.take_settings:
            trainer.take_settings(bool(described and described.changes_optimizer(changed)))
        elif self._script_rate is not None and described and described.rates().keys() & changed:
            assert trainer.set
            trainer.set("learning_rate", self._script_rate)

    def close(self, position: tuple[int, int], has_finished: bool) -> None:
        """`position` is the epoch and step that training has reached."""
        described, self._described = self._described, None
        if described:
            described.close(position, has_finished)


def _has_mark(dir: object, plugins: Any, keys: Mapping[str, object]) -> bool:
    if not isinstance(plugins, str | os.PathLike):
        entries = plugins.values() if hasattr(plugins, "values") else ()
        folders = [each.get("output_dir") for each in entries if isinstance(each, dict)]
        return "{fit}" in f"{dir}{keys}{folders}"
    try:
        with open(os.path.expanduser(plugins), "rb") as file:
            lines = [line for line in file if not line.lstrip().startswith(b"#")]
    except (OSError, ValueError):
        return False  # The host says what is wrong with it.
    # A config file may be in UTF-16.
    return "{fit}" in f"{dir}{keys}" or b"{fit}" in b"".join(lines).replace(b"\0", b"")


def _place(dir: Any, plugins: Any) -> str:
    """The same for each run that this process opens in one folder."""
    place = dir or plugins
    if not isinstance(place, str | os.PathLike) or "://" in str(place):
        return str(place)
    return os.path.abspath(os.path.expanduser(place))


def _paths(exclude: Any) -> tuple[str, ...]:
    paths = tuple(exclude) if isinstance(exclude, list | tuple | set | frozenset) else (exclude,)
    if not all(isinstance(path, str) for path in paths):
        raise ConfigError(
            f'`exclude` must be a list of paths such as "model.cache", not {exclude!r}'
        )
    return paths


def _rate(trainer: BoundTrainer) -> object:
    try:
        return trainer.get("learning_rate") if trainer.get is not None else None
    except KeyError:
        return None


def _unseeded_splits() -> Any:
    if "torch" not in sys.modules:
        return None
    from .torch._splits import UnseededSplits

    return UnseededSplits()
