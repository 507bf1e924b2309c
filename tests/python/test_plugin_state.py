"""Attributes come back as they were. The harness runs the same code as the sandbox."""

import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import pathlib
import random
import re
import threading
import types

import numpy as np
import pytest

import callbox
from callbox_plugin import Plugin, Tensor
from callbox_plugin.testing import Harness
from toy import cli, train

LAYOUTS = {
    "two attributes": lambda rows: (rows, rows),
    "in a dict": lambda rows: ({"n": 0, "val_loss": rows}, rows),
    "in a tuple": lambda rows: (rows, (1, (2, rows))),
    "twice in a list": lambda rows: ([rows, rows], None),
    "under number keys": lambda rows: (collections.defaultdict(list, {3: rows}), {4: rows}),
    "in a deque": lambda rows: (collections.deque([rows], 2), [rows]),
}


def lists_in(value):
    """Each innermost list, in order."""
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(value, list | tuple | dict | collections.deque):
        return []
    return [inner for item in items for inner in lists_in(item)] or [value] * (type(value) is list)


@pytest.mark.parametrize("is_from_init", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_shared_list_is_shared_after_a_resume(layout, is_from_init):
    class Mine(Plugin):
        def __init__(self):
            self.a, self.b = layout([]) if is_from_init else (None, None)

        def on_epoch_end(self, epoch, logs):
            if self.a is None:
                self.a, self.b = layout([])
            lists_in([self.a, self.b])[0].append(epoch)

    harness = Harness(Mine)
    for _ in range(3):
        harness.epoch_end()
        harness.resume()
    assert lists_in([harness.plugin.a, harness.plugin.b]) == [[0, 1, 2]] * 2


@pytest.mark.parametrize("ends_shared", [True, False])
def test_sharing_counts_as_a_change_though_no_value_changed(ends_shared):
    class Mine(Plugin):
        def __init__(self):
            self.a = random.Random(1)
            self.b = copy.copy(self.a) if ends_shared else self.a

        def on_epoch_end(self, epoch, logs):
            self.b = self.a if ends_shared else copy.copy(self.a)

    harness = Harness(Mine)
    harness.epoch_end()
    harness.resume()
    assert (harness.plugin.a is harness.plugin.b) == ends_shared


@dataclasses.dataclass
class Best:
    loss: float
    seen: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    epoch: int


class Stage(enum.IntEnum):
    WARM = 1


class Loss(float):
    pass


class History(dict):
    pass


class Meter:
    def __init__(self, owner=None):
        self.owner, self.values = owner, []

    def add(self, value):
        self.values.append(value)


Pair = collections.namedtuple("Pair", "low high")


def resumed_with(change, start=lambda self: None):
    class Mine(Plugin):
        __init__ = start

        def on_epoch_end(self, epoch, logs):
            change(self)

    harness = Harness(Mine)
    harness.epoch_end()
    for _ in range(2):
        harness.resume()
    return harness.plugin, harness.warnings


VALUES = [
    Best(0.5, [Frozen(1), Pair(1, (2,))]),
    {Frozen(1): {Stage.WARM}, "__x": frozenset([2**70])},
    History(a=Loss(0.5), b=[1, 1.0, True, Loss("nan")]),
    types.SimpleNamespace(at=datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)),
    [pathlib.Path("a/b"), decimal.Decimal("1.10"), 1j, range(3), re.compile("a"), Meter, min, json],
    Tensor((2,), [1.0, 2.0]),
    [np.less, np.mean, np.float32, np.dtype("i2")],
    collections.deque([np.float32(0.1), np.int64(3), np.bool_(True), 0.1], 9),
    {np.uint8(1): np.float64("inf"), "day": np.datetime64("2020-01-01"), "word": np.str_("a")},
    [np.arange(6.0).reshape(2, 3).T, np.arange(9)[::2], np.array(1, ">i2"), np.zeros((0, 2))],
    [
        np.array(["a", "bc"]),
        np.array([None, 1]),
        np.zeros(2, "i4,f4"),
        np.ma.masked_less([1, 2], 2),
    ],
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_with_its_types(value):
    plugin, warnings = resumed_with(lambda self: setattr(self, "value", value))
    assert plugin.value is not value and not warnings
    assert (type(plugin.value), repr(plugin.value)) == (type(value), repr(value))


def test_objects_that_point_at_one_another_still_do():
    def change(self):
        self.meter = Meter(self)
        self.add, self.append = self.meter.add, self.meter.values.append
        self.by_meter = {self.meter: functools.partial(self.meter.add, 3)}
        self.loop = collections.deque()
        self.loop.append((Meter(self.loop),))

    plugin, warnings = resumed_with(change)
    plugin.add(1), plugin.append(2), plugin.by_meter[plugin.meter]()
    assert plugin.meter.values == [1, 2, 3] and plugin.meter.owner is plugin
    assert plugin.loop[0][0].owner is plugin.loop and not warnings


def test_what_init_made_without_a_name_is_found_again():
    def start(self):
        Row = collections.namedtuple("Row", "loss")
        self.row, self.rule = Row, Meter(lambda: "first")
        self.counts = collections.defaultdict(lambda: 7)

    def change(self):
        self.rule.add(self.row(self.counts["a"]))

    plugin, warnings = resumed_with(change, start)
    assert type(plugin.rule.values[0]) is plugin.row and plugin.rule.owner() == "first"
    assert (dict(plugin.counts), plugin.counts["b"], warnings) == ({"a": 7}, 7, [])


def test_views_of_one_array_stay_views_and_generators_go_on():
    def change(self):
        self.table = np.zeros((3, 2), order="F")
        self.column, self.backwards = self.table[:, 1], self.table[::-1]
        self.random = np.random.default_rng(1)
        self.random.random()

    plugin, _ = resumed_with(change)
    plugin.column[0], plugin.backwards[0, 0] = 1, 2
    assert plugin.table.tolist() == [[0, 1], [0, 0], [2, 0]]
    assert plugin.random.random() == np.random.default_rng(1).random(2)[1]


def test_random_graphs_keep_their_shape():
    def shape(value, met):
        if id(value) in met:
            return met[id(value)]
        met[id(value)] = len(met)
        inside = vars(value) if isinstance(value, Meter) else value
        items = inside.values() if isinstance(inside, dict) else inside
        return type(value).__name__, [item and shape(item, met) for item in items]

    def change(self, seed):
        choose = random.Random(seed).choice
        nodes = [choose([list, dict, collections.OrderedDict, Meter])() for _ in range(6)]
        for key in range(8):
            node = choose(nodes)
            if isinstance(node, dict):
                node[choose([key, str(key)])] = choose(nodes)
            else:
                (node.values if isinstance(node, Meter) else node).append(choose(nodes))
        self.z, self.a, self.m = choose(nodes), choose(nodes), choose(nodes)

    for seed in range(200):
        change(expected := Meter(), seed)
        plugin, warnings = resumed_with(functools.partial(change, seed=seed))
        graphs = [shape([each.z, each.a, each.m], {}) for each in (plugin, expected)]
        assert graphs[0] == graphs[1] and not warnings, seed


@pytest.mark.parametrize(
    "value", [threading.Lock(), (n for n in [1]), lambda: 1, "\ud800"], ids=type
)
def test_what_cannot_be_saved_is_named_and_spares_the_rest(value):
    def change(self):
        self.rows = [1]
        self.odd = Meter([self.rows, value])

    plugin, warnings = resumed_with(change)
    assert vars(plugin) == {"rows": [1]}
    assert [warning[:17] for warning in warnings] == ["`self.odd` holds "]


OWN_CLASSES = """
    import dataclasses, enum, struct

    @dataclasses.dataclass
    class Best:
        loss: float
        epoch: int

    class Stage(enum.Enum):
        WARM = 1

    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            if epoch == 0:
                self.best = Best(logs["val_loss"], epoch)
                self.top, self.stage = [self.best], Stage.WARM
                self.odd = {"$bytes": b"\\0", "$$": ['"$', -float("nan"), -0.0, 2**64 - 1, 5e-324]}
            self.best.epoch = epoch
            print(self.top, self.stage, self.odd, struct.pack("d", self.odd["$$"][1]))
    """


def test_own_classes_resume_in_the_sandbox_and_are_shown_plainly(tmp_path, dir, script, caplog):
    plugins = {"mine": script(OWN_CLASSES), "backup": {"use": "backup"}}
    train(tmp_path / "straight", plugins, [0.5, 0.4])
    train(dir, plugins, [0.5, 0.4], die_in=1)
    run, _ = train(dir, plugins, [0.5, 0.4])
    printed = [message for message in caplog.messages if message.startswith("[mine]")]
    assert printed[:2] == printed[2:] and "[Best(loss=0.5, epoch=1)] Stage.WARM" in printed[-1]

    cli("report", dir, "-o", tmp_path / "report.html")
    for shown in (cli("status", dir), (tmp_path / "report.html").read_text()):
        assert "best = Best(loss = 0.5, epoch = 1)" in shown and "stage = Stage.WARM" in shown
        assert not re.search("__(shared|object|same)__", shown)
    assert "__shared__" in run.state()["mine"] and "__shared__" in cli("status", dir, "--json")

    plugins["mine"] = script(OWN_CLASSES.replace("Best", "Top"))
    with pytest.raises(callbox.PluginError, match=r"restore `self\.best`: there is no `Best`"):
        train(dir, plugins, [0.5, 0.4, 0.3])
