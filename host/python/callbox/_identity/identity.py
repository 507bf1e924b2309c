"""A fit's identity: what the host compares with a stored run, and the name for `{fit}`."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping

from .._errors import ConfigError
from .._fit import Summary
from .._secrets import is_secret
from . import names, transient
from .walk import Findings, Node, Scalar, Walk

Entries = dict[str, Scalar]
_MOST_ENTRIES = 96
"""For each part. Every checkpoint holds them, so that an error can name what has changed."""


@dataclasses.dataclass(frozen=True)
class Part:
    """One object of a fit, such as the model or the training data, as values by their paths."""

    title: str
    """Its name, and what was excluded from it. Only parts with the same title can be compared."""
    settings: Entries
    """A launch that has changed one of these is refused."""
    loose: Entries
    """A launch that has changed one of these goes on, unless the run has finished."""
    lengths: Entries
    """These count only for the name."""
    unreadable: dict[str, str]

    @classmethod
    def of(cls, name: str, node: Node, found: Findings) -> Part:
        title = f"{name} without {', '.join(sorted(found.excluded))}" if found.excluded else name
        settings = {name + path: label for path, label in node.entries(_MOST_ENTRIES).items()}
        return cls(
            title, settings, _entries(found.loose), _entries(found.lengths), found.unreadable
        )


@dataclasses.dataclass(frozen=True)
class Identity:
    shaping: dict[str, object]
    """The plain hyperparameters that shape the model, which the host compares by their values."""
    parts: dict[str, Part]
    extent: str
    """A checksum of all that counts only for the name."""
    met: frozenset[int] = dataclasses.field(compare=False)
    """The ids of the objects set apart that the others led to."""

    def name(self) -> str:
        """What `{fit}` stands for."""
        parts = {name: [it.settings, it.loose, it.lengths] for name, it in self.parts.items()}
        text = json.dumps([self.shaping, parts, self.extent], sort_keys=True)
        return f"fit-{hashlib.sha256(text.encode()).hexdigest()[:12]}"

    def settings(self) -> dict[str, Entries]:
        return {part.title: part.settings for part in self.parts.values()}

    def loose_settings(self) -> dict[str, Entries]:
        return {part.title: part.loose for part in self.parts.values()}

    def refuse_unreadable(self) -> None:
        """Without a `key`, two fits that differ only in an unreadable value would share a name."""
        for part in self.parts.values():
            for path, what in part.unreadable.items():
                raise ConfigError(
                    f"`{{fit}}` cannot tell this fit from another, because `{path}` is {what}, "
                    "whose content callbox cannot see; pass a `key` that differs whenever it "
                    f"does, such as the fold, or `exclude=[{json.dumps(path)}]` if it never does"
                )


def identify(
    hyperparameters: Mapping[str, object],
    objects: Mapping[str, object],
    extent: object = None,
    *,
    exclude: Collection[str] = (),
    apart: Iterable[object] = (),
    rate_is_scheduled: bool = False,
) -> Identity:
    """Describes the live objects of a fit.

    Args:
        objects: By name, all that shapes the model.
        extent: What tells fits apart and may still change between the launches of one run.
        apart: Objects that others lead to, and that are not to be entered.
        rate_is_scheduled: Whether a learning rate is a setting like any other.
    """
    hyperparameters = {n: it for n, it in hyperparameters.items() if not isinstance(it, Summary)}
    shaping = {
        name: value
        for name, value in hyperparameters.items()
        if _is_plain(value) and _shapes(name, value, exclude)
    }
    rest = {name: value for name, value in hyperparameters.items() if name not in shaping}
    roots = {"hyperparameters": rest, **objects}
    walk = Walk(exclude, [*apart, *objects.values()], rate_is_scheduled=rate_is_scheduled)
    parts = {name: Part.of(name, *walk.describe(name, value)) for name, value in roots.items()}
    node, found = walk.describe("extent", extent)
    checksum = Node("", {"": node, **found.loose, **found.lengths}).checksum
    return Identity(shaping, parts, checksum, frozenset(walk.met))


def _is_plain(value: object) -> bool:
    """Whether the next launch will have the very same value, and the host can compare it."""
    if isinstance(value, str):
        return transient.steady_text(value) == value
    if isinstance(value, int | float):
        return abs(value) < 2**63 and not transient.is_clock_reading(value)
    return False


def _shapes(name: str, value: object, exclude: Collection[str]) -> bool:
    word = names.last_word(name)
    is_apart = word in names.INCIDENTAL | names.LENGTHS or is_secret(name, value)
    spellings = name, name.rpartition(".")[2], f"hyperparameters.{name}", "hyperparameters"
    return not is_apart and set(spellings).isdisjoint(exclude)


def _entries(nodes: Mapping[str, Node]) -> Entries:
    """The paths as they are, and as many of their parts as fit."""
    entries = Node("dict", nodes).entries(_MOST_ENTRIES)
    if len(entries) > 2 * _MOST_ENTRIES:
        return {f"one of {len(nodes)} values": Node("dict", nodes).checksum}
    return {path[1:]: label for path, label in entries.items()}
