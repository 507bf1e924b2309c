"""Describes the fit that is being launched, in the light of those that came before it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import history, names
from .identity import Identity, Part, identify

if TYPE_CHECKING:
    from .._description import Fit

_ORIGIN, _EARLIER = "origin", "earlier fit"


class DescribedFit:
    """A fit's identity, from before its run opens until that closes.

    Args:
        hyperparameters: The fit's own and the script's, as live values.
        place: The run folder or config file, as the script gave it.
        is_named: Whether the run folder has `{fit}` in it.
        apart: Objects that are not to be entered.
    """

    def __init__(
        self,
        fit: Fit,
        hyperparameters: Mapping[str, object],
        *,
        place: str,
        is_named: bool,
        key: object = None,
        structure: str | None = None,
        exclude: Collection[str] = (),
        apart: Iterable[object] = (),
    ) -> None:
        self._fit, self._place, self._exclude = fit, place, exclude
        self._apart = list(apart)
        self._stage = 0
        self.was_cut_off_in_training = False
        """Whether an unfinished run of this process has changed the model, in the same folder."""
        self._identity = self._describe(hyperparameters, [structure, key, fit.extent])
        self._follow_earlier_fits(is_named)
        if is_named and key is None:
            self._identity.refuse_unreadable()

    def facts(self, can_change_rate: bool) -> dict[str, Any]:
        """For the host, which compares them with those of a stored run."""
        identity, fit = self._identity, self._fit
        rates = list(self.rates())
        return {
            "shaping": list(identity.shaping),
            "adjustable": rates if can_change_rate and not fit.rate_is_scheduled else [],
            "details": identity.settings(),
            "loose_details": identity.loose_settings(),
            "fit": history.OF_THIS_PROCESS.folder_name(self._place, identity.name()),
            "stage": None if fit.first_epoch is None else self._stage,
            # The run of a booster counts only its own rounds.
            "first_epoch": 0 if fit.boosting else fit.first_epoch,
        }

    def rates(self) -> dict[str, object]:
        """The learning rates among the hyperparameters, as the script gave them."""
        shaping = self._identity.shaping.items()
        return {n: it for n, it in shaping if isinstance(it, int | float) and self._is_rate(n)}

    def changes_optimizer(self, changed: Iterable[str]) -> bool:
        """Whether one of these paths is that of a learning rate or an optimizer's setting."""
        return any(self._is_rate(path) or path.startswith("optimizer") for path in changed)

    def leads_to(self, apart: object) -> bool:
        """Whether the fit holds one of the objects that were not to be entered."""
        return id(apart) in self._identity.met

    def close(self, position: tuple[int, int], has_finished: bool) -> None:
        """`position` is the epoch and step that training has reached."""
        identity = self._identity
        ended = history.Ended(
            place=self._place,
            name=identity.name(),
            identity=identity,
            stage=self._stage,
            trained=self._trained_parts(),
            unmade=[name for name, each in self._fit.trained.items() if each is None],
            position=position if has_finished else None,
            has_trained=any(position) or self.was_cut_off_in_training,
        )
        history.OF_THIS_PROCESS.add(ended, self._fit.trained.get("model"))

    def _describe(self, hyperparameters: Mapping[str, object], extent: object) -> Identity:
        fit = self._fit
        objects = {**fit.details, _ORIGIN: fit.origin}
        identity = self._identify(hyperparameters, objects, extent)
        return _with_parts(identity, self._trained_parts())

    def _trained_parts(self) -> dict[str, Part]:
        parts = self._identify({}, self._fit.trained).parts
        return {name: parts[name] for name in self._fit.trained}

    def _identify(
        self,
        hyperparameters: Mapping[str, object],
        objects: Mapping[str, object],
        extent: Any = None,
    ) -> Identity:
        return identify(
            hyperparameters,
            objects,
            extent,
            exclude=self._exclude,
            apart=[*self._apart, *self._fit.trained.values(), *self._fit.details.values()],
            rate_is_scheduled=self._fit.rate_is_scheduled,
        )

    def _follow_earlier_fits(self, is_named: bool) -> None:
        """A model that this process has trained is no longer as the script made it."""
        process, first_epoch = history.OF_THIS_PROCESS, self._fit.first_epoch
        earlier = process.last_of(self._fit.trained.get("model"))
        if first_epoch and not earlier and not is_named:
            # The script has made a new object, such as a booster, to go on from the last fit.
            earlier = process.last_in(self._place)
            earlier = earlier if earlier and earlier.position else None
        if not earlier:
            return
        is_here = earlier.place == self._place
        self.was_cut_off_in_training = is_here and earlier.has_trained and not earlier.position
        if not earlier.position or (is_here and not is_named):
            identity = self._as_first_seen(earlier)
            may_go_on = earlier.position and first_epoch is not None
            if not may_go_on or self._is_same_training(identity, earlier.identity):
                self._identity = identity
                self._stage = earlier.stage if is_here else 0
                return
            self._stage = earlier.stage + 1
        # On a GPU, the earlier fit would not give the very same weights again.
        origin = Part(_ORIGIN, {}, {_EARLIER: earlier.name}, {}, {})
        ended_at = f"epoch and step {earlier.position}"
        position = Part(_EARLIER, {f"the end of the {_EARLIER}": ended_at}, {}, {}, {})
        self._identity = _with_parts(self._identity, {_ORIGIN: origin, _EARLIER: position})

    def _as_first_seen(self, earlier: history.Ended) -> Identity:
        """Takes back what training did to the objects that the script has not changed since."""
        now, then = self._identity, earlier.identity
        untouched = [name for name, part in earlier.trained.items() if now.parts.get(name) == part]
        if not earlier.position:
            untouched += earlier.unmade
        kept = (name for name in (*untouched, _ORIGIN, _EARLIER) if name in then.parts)
        identity = _with_parts(now, {name: then.parts[name] for name in kept})
        if "optimizer" not in untouched:
            return identity
        own = self._fit.hyperparameters.keys() & identity.shaping.keys() & then.shaping.keys()
        rates = {name: then.shaping[name] for name in own if self._is_rate(name)}
        return dataclasses.replace(identity, shaping={**identity.shaping, **rates})

    def _is_same_training(self, now: Identity, then: Identity) -> bool:
        optimizers = [each.parts.get("optimizer") for each in (now, then)]
        has_same_settings = (now.shaping, now.settings()) == (then.shaping, then.settings())
        return has_same_settings and optimizers[0] == optimizers[1]

    def _is_rate(self, name: str) -> bool:
        word = names.last_word(name)
        return word in names.RATES or (self._fit.boosting and word in names.BOOSTING_RATES)


def _with_parts(identity: Identity, parts: Mapping[str, Part]) -> Identity:
    return dataclasses.replace(identity, parts={**identity.parts, **parts})
