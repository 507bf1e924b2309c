"""The settings that the script gave its optimizers and schedulers.

Loading a `state_dict` puts the earlier launch's settings in their place. So a checkpoint notes
what that launch's script gave, and whatever today's script gives otherwise is set again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._errors import ResumeError
from .._identity import code
from ._identity import group_settings
from ._optimizers import leaf_schedulers, set_rate_of

Settings = dict[str, Any]
_RATES = ("base_lrs", "max_lrs")


class ScriptSettings:
    """Make this before anything is loaded into the optimizers."""

    def __init__(self, optimizers: list[Any], schedulers: list[Any]) -> None:
        self._optimizers, self._schedulers = optimizers, list(leaf_schedulers(schedulers))
        self.notes: Settings = {
            "groups": [[_numbers(group_settings(it)) for it in o.param_groups] for o in optimizers],
            "schedulers": [_of_scheduler(each) for each in self._schedulers],
        }
        """Plain values, for a checkpoint."""

    def refuse_changes(self, earlier: Settings, folder: object) -> None:
        """For optimizers that did not exist yet when the launch was compared with the run."""
        for then, now, _ in self._groups(earlier):
            for name in _changed(then, now):
                if name != "lr" or self._schedulers:
                    owner = ", which a scheduler owns," if name == "lr" else ""
                    raise ResumeError(
                        f"{folder} holds an unfinished run of another fit (the optimizer's "
                        f"`{name}`{owner} from {then[name]} to {now[name]}); use a new folder, or "
                        'set `resume` to "anyway" to go on with the new value'
                    )

    def apply_to_groups(self, earlier: Settings) -> None:
        for then, now, group in self._groups(earlier):
            for name in _changed(then, now):
                if name != "lr":
                    group[name] = tuple(now[name]) if isinstance(now[name], list) else now[name]
                elif "initial_lr" in group and then[name]:
                    # The schedule goes on from where it was, at the new level.
                    set_rate_of(group, group["lr"] * (now[name] / then[name]))
                    group["initial_lr"] = now[name]
                else:
                    set_rate_of(group, now[name])
        self._update_schedulers(earlier, lambda name: name in _RATES)

    def apply_to_schedulers(self, earlier: Settings) -> None:
        """Their copies of the rates, which a plugin may move, are left to `apply_to_groups`."""
        self._update_schedulers(earlier, lambda name: name not in _RATES)

    def _update_schedulers(self, earlier: Settings, is_wanted: Callable[[str], bool]) -> None:
        pairs = zip(earlier["schedulers"], self.notes["schedulers"], strict=False)
        for (then, now), scheduler in zip(pairs, self._schedulers, strict=False):
            vars(scheduler).update(
                (name, now[name]) for name in _changed(then, now) if is_wanted(name)
            )

    def _groups(self, earlier: Settings) -> Iterable[tuple[Settings, Settings, Settings]]:
        """Each group's settings then and now, and the group itself."""
        live = (each.param_groups for each in self._optimizers)
        for groups in zip(earlier["groups"], self.notes["groups"], live, strict=False):
            yield from zip(*groups, strict=False)


def _of_scheduler(scheduler: object) -> Settings:
    names = {*code.constructor_defaults(type(scheduler)), *_RATES} - {"last_epoch"}
    return _numbers({name: value for name, value in vars(scheduler).items() if name in names})


def _numbers(values: Mapping[str, Any]) -> Settings:
    listed = {name: list(it) if isinstance(it, tuple) else it for name, it in values.items()}
    return {
        name: value
        for name, value in listed.items()
        if all(type(it) in (bool, int, float) for it in (value if type(value) is list else [value]))
    }


def _changed(then: Settings, now: Settings) -> list[str]:
    return [name for name in now if name in then and then[name] != now[name]]
