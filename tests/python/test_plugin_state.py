"""Containers that several attributes share. The harness runs the same code as the sandbox."""

import collections
import copy
import random

import pytest

from callbox_plugin import Plugin
from callbox_plugin.testing import Harness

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
