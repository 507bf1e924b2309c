"""A growing booster's file, for which each tree is encoded only once.

XGBoost encodes every tree at every save, so the cost of saving often grows with the square of the
rounds. Its format is UBJSON, in which the trees lie one after another. So the new rounds are sliced
off and encoded by XGBoost, and their bytes are joined to those of the earlier ones.
"""

from __future__ import annotations

import re
import struct
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import xgboost

_INTEGERS = {b"i": ">b", b"I": ">h", b"l": ">i", b"L": ">q"}
_INTEGER = rb"i.|I..|l....|L........"


def _length(count: int) -> bytes:
    return b"L" + struct.pack(">q", count)


def _key(name: str) -> bytes:
    return _length(len(name)) + name.encode()


def _array(name: str, count: int) -> bytes:
    """What comes before an array's items."""
    return _key(name) + b"[#" + _length(count)


def _integer(number: int) -> bytes:
    """In the width that XGBoost chooses, so that the file is the very one that it would write."""
    marker = b"i" if number < 127 else b"I" if number < 32767 else b"l"
    return marker + struct.pack(_INTEGERS[marker], number)


_TREE_START, _ID = b"{" + _key("base_weights"), _key("id")
_TREES_END = b"}" + _key("name") + b"S" + _key("gbtree")
_LAYOUT = re.compile(
    rb"%bSL.{8}\d+}%b\[#L.{8}((?:%b)*?)%b\[#L.{8}((?:%b)*?)%b\[#L.{8}"
    % (
        re.escape(_key("num_trees")),
        re.escape(_key("iteration_indptr")),
        _INTEGER,
        re.escape(_key("tree_info")),
        _INTEGER,
        re.escape(_key("trees")),
    ),
    re.DOTALL,
)


class _Round(NamedTuple):
    end: int
    """The number of trees in it and in all the rounds before."""
    encoded_end: bytes
    groups: bytes
    """Which output each of its trees is for."""
    trees: bytes


class _Split(NamedTuple):
    head: bytes
    rounds: list[_Round]
    tail: bytes


class ModelFile:
    def __init__(self) -> None:
        self._rounds: list[_Round] = []
        self._categories = b""
        self._can_join: bool | None = None
        """The first file that is joined is compared with XGBoost's own, since a later release may
        lay it out in another way."""

    def forget(self) -> None:
        self._rounds = []

    def parts(self, booster: xgboost.Booster) -> list[bytes]:
        """What `save_model` would write now, in pieces that never change."""
        parts = self._join(booster) if self._can_join is not False else None
        if parts and self._can_join:
            return parts
        whole = _encode(booster)
        if parts:
            self._can_join = b"".join(parts) == whole
        elif self._can_join is not False:
            split = _split(whole, first_id=0)
            self._rounds, self._categories = split.rounds if split else [], _categories(whole)
        return [whole]

    def _join(self, booster: xgboost.Booster) -> list[bytes] | None:
        """None if the earlier rounds are not known."""
        known = self._rounds[: booster.num_boosted_rounds()]
        if len(known) < 2:
            return None
        # The last known round is encoded again, which shows whether this is still that model.
        kept = known[:-1]
        piece = booster[len(kept) :]
        # A slice drops those of early stopping.
        piece.set_attr(**booster.attributes())
        new = _split(_encode(piece), first_id=kept[-1].end)
        if not new or new.rounds[0] != known[-1]:
            return None
        rounds = self._rounds = kept + new.rounds
        count = rounds[-1].end
        return [
            _with_categories(new.head, self._categories),
            _key("num_trees") + b"S" + _key(str(count)) + b"}",
            _array("iteration_indptr", len(rounds) + 1) + _integer(0),
            *[each.encoded_end for each in rounds],
            _array("tree_info", count),
            *[each.groups for each in rounds],
            _array("trees", count),
            *[each.trees for each in rounds],
            new.tail,
        ]


def first_rounds(booster: xgboost.Booster, rounds: int) -> xgboost.Booster:
    """A slice that keeps the categories' names.

    XGBoost's own drops them, and then misreads a data frame that numbers them in another way.
    """
    earlier = booster[:rounds]
    if "c" in (booster.feature_types or ()) and (categories := _categories(_encode(booster))):
        load(earlier, bytearray(_with_categories(_encode(earlier), categories)))
    return earlier


def load(booster: xgboost.Booster, model: Path | bytearray) -> None:
    # Loading a model puts the training parameters back to their defaults.
    config = booster.save_config()
    booster.load_model(model)
    booster.load_config(config)


def _encode(booster: xgboost.Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))


def _categories(model: bytes) -> bytes:
    """The part that names them, which XGBoost has had since 3.1."""
    start, end = model.find(_key("cats") + b"{"), model.find(_key("gbtree_model_param") + b"{")
    return model[start:end] if 0 <= start < end else b""


def _with_categories(model: bytes, categories: bytes) -> bytes:
    own = _categories(model)
    return model.replace(own, categories, 1) if own else model


def _split(model: bytes, first_id: int) -> _Split | None:
    """A file's rounds, with the trees numbered from `first_id`. None if its layout is unknown."""
    layout, end = _LAYOUT.search(model), model.rfind(_TREES_END)
    if not layout or end < layout.end():
        return None
    bounds, groups = (re.findall(_INTEGER, each, re.DOTALL) for each in layout.groups())
    trees = model[layout.end() : end].split(_TREE_START)[1:]
    if len(trees) != len(groups):
        return None
    trees = [
        _TREE_START + tree.replace(_ID + _integer(at), _ID + _integer(first_id + at), 1)
        for at, tree in enumerate(trees)
    ]
    rounds = []
    for start, stop in pairwise(struct.unpack(_INTEGERS[each[:1]], each[1:])[0] for each in bounds):
        own_groups, own_trees = b"".join(groups[start:stop]), b"".join(trees[start:stop])
        rounds.append(_Round(first_id + stop, _integer(first_id + stop), own_groups, own_trees))
    return _Split(model[: layout.start()], rounds, model[end:])
