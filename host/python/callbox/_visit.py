"""A run that is open only for a framework's hooks outside training, such as those of a test."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._answers import Answers
from ._attempt import Attempt
from ._framework import Framework
from ._run import config

if TYPE_CHECKING:
    from ._run import Plugins, StrPath

_ONLY_FOR_TRAINING = """boosting exclude group handle_signals hyperparameters key policy resume
structure validation_data"""


class Visit(Attempt):
    """It has the plugins that watch events, with the state in which `earlier` left them.

    Nothing is resumed or rolled back, and the run stands afterwards as it stood before.
    """

    def __init__(
        self,
        framework: Framework,
        dir: StrPath | None,
        plugins: Plugins,
        answerer: object,
        earlier: Attempt | None,
        options: Mapping[str, Any],
        rank_and_ranks: tuple[int, int],
    ) -> None:
        self._framework, self._held, self.has_finished = framework, None, False
        self._answers = Answers(answerer, None)
        if not isinstance(plugins, str | os.PathLike):
            plugins = self._answers.hand_over(plugins)
        self._fit_name = earlier and earlier._fit_name
        facts: dict[str, object] = {
            "answers": self._answers,
            "fit": self._fit_name,
            "framework": framework.name,
            "hyperparameters": options.get("hyperparameters") or {},
            "offer": weakref.ref(self._answers.offer),
            "policy": options.get("policy"),
            "visit": earlier.state() if earlier else {},
            "visiting_rank": rank_and_ranks,
        }
        keys = {key: each for key, each in options.items() if key not in _ONLY_FOR_TRAINING.split()}
        self._choose(*config(dir, plugins, **keys), facts, None, None)
        self._load()
        if earlier:
            self.move_to(earlier.epoch, earlier.step)

    def train_end(self) -> None:
        _native.Run.train_end(self)

    def _release_if_closed(self) -> None:
        """It holds nothing."""
