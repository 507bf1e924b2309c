"""The objects that one run offers its plugins."""

from __future__ import annotations

import os

# Every run imports this, and importing `typing` would take longer than opening one.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from pathlib import Path
    from typing import Any

    from .originals import Originals


class Offer:
    """It is also the part of a checkpoint that holds the plugins' attributes and draws."""

    name = "attributes.pickle"

    def __init__(
        self,
        real_objects: Callable[[], Mapping[str, object]] | None = None,
        note_write: Callable[[object], object] | None = None,
    ) -> None:
        """`note_write` is told of a weight before a plugin changes it in place."""
        self._real_objects, self.note_write = real_objects or dict, note_write
        self._handed: dict[str, dict[str, object]] = {}
        self._exposed: dict[tuple[str, int, str], Callable[..., object]] = {}
        self._attributes: dict[tuple[str, str], object] = {}
        """The owner of each attribute that has been set, by the owner's place and its name."""
        self._variables: dict[str, Any] = {}
        """The script's variables and tensors that plugins have written to, by their places."""
        self.kept_variables: dict[int, tuple[Any, object]] = {}
        """The variables of a model that a plugin has run, by id, with their values before that."""
        self.draws: dict[str, dict[str, Any]] = {}
        """For each plugin, the states that its draws have left the trainer's generators in."""
        self.copied: dict[str, dict[str, Originals]] = {}
        """For each plugin, the script's variables that it has copies of."""
        self._additions: dict[str, Callable[[str], object]] = {}

    def hand(self, plugin: str, place: str, thing: object) -> None:
        """Lends one plugin an object that is among its settings."""
        self._handed.setdefault(plugin, {})[place] = thing

    def handed_to(self, plugin: str) -> Mapping[str, object]:
        return self._handed.get(plugin, {})

    def expose(self, plugin: str, owner: object, methods: Mapping[str, Any]) -> None:
        """Lets one plugin call the user's own methods through a handle on their object."""
        self._exposed.update({(plugin, id(owner), name): each for name, each in methods.items()})

    def exposed(self, plugin: str, owner: object, name: str) -> Callable[..., object] | None:
        return self._exposed.get((plugin, id(owner), name))

    def has_exposed(self, plugin: str, owner: object) -> bool:
        return any(key[:2] == (plugin, id(owner)) for key in self._exposed)

    def roots(self, plugin: str) -> dict[str, object]:
        return {**self._real_objects(), **self.handed_to(plugin)}

    def places(self, plugin: str) -> dict[str, object]:
        """The roots and their parts, under names that mean the same in every attempt."""
        from .catalog import rules_of

        found = list(self.roots(plugin).items())
        seen = set()
        for place, thing in found:
            if type(thing) is list and "/" not in place:
                found += [(f"{place}/{at}", each) for at, each in enumerate(thing)]
            elif id(thing) not in seen:
                seen.add(id(thing))
                for kind in rules_of(thing).kinds.values():
                    parts = kind.parts(thing) if kind.parts else ()
                    found += [(f"{place}/{name}", part) for name, part in parts]
        return {place: thing for place, thing in found if thing is not None}

    def put_back_variables(self) -> None:
        """Call this before the script's own code runs in a hook, as what that assigns must stay."""
        while self.kept_variables:
            _, (variable, value) = self.kept_variables.popitem()
            variable.assign(value)

    def add_to_save(self, name: str, write: Callable[[str], object]) -> None:
        """Has more files written into the next saved model whose folder has this name."""
        if len(self._additions) < 100:
            self._additions[name] = write

    def finish_save(self, path: str) -> None:
        if write := self._additions.pop(os.path.basename(path), None):
            write(path)

    def note_attribute(self, place: str, owner: object, name: str) -> None:
        self._attributes[place, name] = owner

    def note_variable(self, place: str, variable: object) -> None:
        self._variables[place] = variable

    def has_set(self, owner: object, name: str) -> bool:
        return any(each is owner and key[1] == name for key, each in self._attributes.items())

    def has_state(self) -> bool:
        return bool(self._attributes or self._variables or any(self.draws.values()))

    def save(self, path: Path) -> None:
        from .._stored import write_pickle

        # Training may have changed one since, so this takes the values of the moment.
        owners = self._attributes.items()
        values = {key: getattr(owner, key[1]) for key, owner in owners if hasattr(owner, key[1])}
        variables = {place: _value_of(each) for place, each in self._variables.items()}
        write_pickle(path, {"values": values, "variables": variables, "draws": self.draws})

    def load(self, path: Path) -> None:
        from .._stored import read_pickle

        places: dict[str, object] = {}
        for plugin in ["", *self._handed]:
            places |= self.places(plugin)
        saved = read_pickle(path)
        self.draws = saved["draws"]
        for place, value in saved["variables"].items():
            if place in places:
                self.note_variable(place, places[place])
                _assign(places[place], value)
        for (place, name), value in saved["values"].items():
            if place in places:
                setattr(places[place], name, value)
                self.note_attribute(place, places[place], name)


def _value_of(variable: Any) -> object:
    """`variable` is one of Keras or TensorFlow, or a tensor of torch."""
    return variable.numpy() if hasattr(variable, "assign") else variable.detach().cpu().clone()


def _assign(variable: Any, value: object) -> None:
    if hasattr(variable, "assign"):
        variable.assign(value)
    else:
        variable.detach().copy_(value)
