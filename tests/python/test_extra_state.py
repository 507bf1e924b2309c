"""The rules by which extra state is found, saved and put back, without a framework."""

import collections
import dataclasses
import datetime
import enum
import gc
import itertools
import json
import logging
import random
import signal
import threading
import time
import types
import weakref
from decimal import Decimal
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
import tqdm

import callbox
from callbox._extra import ExtraState, by_class, clocks, store


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Phase(enum.Enum):
    WARM, COOL = 1, 2


@dataclasses.dataclass(frozen=True)
class Frozen:
    total: float


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def attempt(tmp_path, caplog):
    """Runs one attempt on a root: its first hook, a resume if there was an attempt before, its
    training, and a checkpoint. What it says is in `attempt.said`."""
    folders = []

    def run(root, train=None, begin=None, **options):
        caplog.clear()
        state = ExtraState(lambda: {"it": root}, **options)
        if folders:
            state.expect(store.read(folders[-1], "extra_state"))
        if begin:
            begin(root)
        state.begin()
        state.restore()
        if train:
            train(root)
        run.folder = tmp_path / str(len(folders))
        run.folder.mkdir()
        folders.append(run.folder)
        if record := state.capture():
            store.write(run.folder, "extra_state", record)
        run.said = caplog.text
        return root

    return run


def assign(**values):
    return lambda root: vars(root).update(values)


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 1.0, 2**80, float("inf"), 1 + 2j, "é\ud800", b"\xff", range(3)),
        *(numpy.float32(0.1), numpy.int8(3), numpy.bool_(True), numpy.datetime64("2020-01-02")),
        *((1, [2.5]), {1: "a", (2, 3): {"at": "b"}}, {1, 2}, frozenset("a"), bytearray(b"ab")),
        *(collections.deque([1], 4), collections.Counter("aab"), collections.OrderedDict(b=1, a=2)),
        *(collections.defaultdict(list, a=[1]), Pair(1, 2), Frozen(2.0), Slotted(3), Phase.COOL),
        *(Path("a/b"), Decimal("0.10"), datetime.date(2020, 1, 2), types.SimpleNamespace(a=1)),
        *(numpy.minimum, random.Random, json.dumps),
        *(numpy.arange(6.0).reshape(2, 3).T, numpy.array(["ab", "c"]), numpy.zeros((0, 2))),
        *(numpy.array([1j]), numpy.array(2, ">i4"), numpy.array([None, "a"])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_with_its_own_type(attempt, value):
    attempt(Thing(value=1), assign(value=value))
    for _ in range(2):
        restored = attempt(Thing(value=1)).value
        assert (type(restored), repr(restored), attempt.said) == (type(value), repr(value), "")


def test_nothing_is_written_if_nothing_has_changed(attempt):
    attempt(Thing(rate=float("nan"), sizes=(1, 2), inner=Thing(names={"a": [1.0]}), log=print))
    assert not any(attempt.folder.iterdir())


def test_settings_come_from_today_s_script(attempt):
    def make(limit):
        return Thing(limit=limit, count=0, both={"limit": limit, "count": 0, "old": 1})

    def train(thing):
        thing.count = thing.both["count"] = 5
        del thing.both["old"]

    attempt(make(1), train)
    assert vars(attempt(make(2))) == {"limit": 2, "count": 5, "both": {"limit": 2, "count": 5}}


class Annealed:
    def __init__(self, heat):
        self.heat = heat


def test_a_setting_that_training_changes_comes_back_unless_the_script_has_another(attempt):
    attempt(Annealed(4.0), assign(heat=1.0))
    assert attempt(Annealed(4.0)).heat == 1.0
    assert attempt(Annealed(9.0)).heat == 9.0
    assert "come from the script: it.heat" in attempt.said


def test_a_float_that_a_first_hook_reads_comes_back_and_its_counts_and_names_do_not(attempt):
    def begin(rate, number):
        return assign(rates=[rate], copy=numpy.full(2, rate), pid=number, path=f"/tmp/{number}")

    attempt(Annealed(1), begin=begin(0.1, 1), extent=5)
    for rate in (0.01, 0.001):
        thing = attempt(Annealed(1), begin=begin(rate, 2), extent=5)
        assert (thing.rates, thing.copy[0], thing.pid, thing.path) == ([0.1], 0.1, 2, "/tmp/2")
    assert attempt(Annealed(1), begin=begin(0.5, 2), extent=9).rates == [0.5]
    assert "come from the script: it.rates" in attempt.said


def test_a_value_stays_saved_when_it_equals_what_a_first_hook_set(attempt):
    attempt(Thing(), assign(last=7), begin=assign(last=0))
    attempt(Thing(), begin=assign(last=7))
    assert attempt(Thing(), begin=assign(last=9)).last == 7


def test_what_training_changed_in_place_is_restored_in_place(attempt):
    def make():
        parts = [], numpy.zeros(3), random.Random(0), numpy.random.default_rng(0), Slotted(), set()
        return Thing(parts=list(parts)), parts

    def train(thing):
        rows, array, python, generator, slotted, seen = thing.parts
        rows.append(python.random())
        array += generator.random(3)
        slotted.count += 1
        seen.add(slotted.count)

    straight, (resumed, parts) = make()[0], make()
    attempt(straight, train)
    train(straight)
    attempt(resumed, train)
    assert all(one is other for one, other in zip(resumed.parts[1:5], parts[1:5], strict=True))
    assert [repr(resumed.parts[at]) for at in (0, 1, 4, 5)] == [
        repr(straight.parts[at]) for at in (0, 1, 4, 5)
    ]


def test_a_list_that_the_script_holds_too_is_filled(attempt):
    attempt(Thing(losses=[]), lambda thing: thing.losses.append(1))
    attempt(Thing(losses=(mine := [])))
    assert mine == [1]


def test_what_was_shared_at_the_start_is_not_written_over(attempt):
    def make():
        order, weights = [1, 2], numpy.ones(2)
        return Thing(order=order, first_order=order, weights=weights, first_weights=weights)

    attempt(make(), assign(order=[2, 1], weights=numpy.zeros(2)))
    thing = attempt(make())
    assert (thing.order, thing.first_order) == ([2, 1], [1, 2])
    assert (thing.weights.sum(), thing.first_weights.sum()) == (0, 2)


def test_shared_objects_and_cycles_come_back(attempt):
    def make():
        thing = Thing(heads=[Thing(uses=0), Thing(uses=0)], loop=[])
        thing.current, thing.heads[0].owner = thing.heads[0], thing
        thing.loop.append(thing.loop)
        return thing

    def train(thing):
        thing.current = thing.heads[1]
        thing.current.uses += 1
        thing.meter = thing.same_meter = Thing(owner=thing, values=[])
        thing.meter.values.append(thing.meter)

    attempt(make(), train)
    thing = attempt(make())
    assert thing.current is thing.heads[1] and [each.uses for each in thing.heads] == [0, 1]
    assert thing.meter is thing.same_meter is thing.meter.values[0] and thing.meter.owner is thing


def test_an_object_of_a_class_made_in_a_function_comes_back(attempt):
    class Local:
        count = 0

    def train(thing):
        thing.local = Local()
        thing.local.count = 3

    attempt(Thing(), train)
    assert attempt(Thing()).local.count == 3


def test_the_walk_keeps_no_replaced_array_alive():
    thing = Thing(average={"weight": numpy.ones(3)})
    state, first = ExtraState(lambda: {"it": thing}), weakref.ref(thing.average["weight"])
    state.begin()
    thing.average = {"weight": numpy.zeros(3)}
    gc.collect()
    assert first() is None


def test_files_bars_loggers_and_threads_are_left_to_the_script_without_a_word(attempt, tmp_path):
    def make():
        return Thing(count=0, bar=None, log=logging.getLogger("x"), lock=threading.Lock())

    def train(thing):
        thing.count += 1
        thing.bar, thing.threads = tqdm.tqdm(disable=True), [threading.Thread()]
        with (tmp_path / "log").open("w") as thing.file:
            pass

    attempt(make(), train)
    assert attempt.said == ""
    thing = attempt(make())
    assert (thing.count, thing.bar, hasattr(thing, "file"), attempt.said) == (1, None, False, "")


def test_a_flag_does_not_claim_that_a_missing_attribute_is_there(attempt):
    attempt(Thing(is_open=False, count=0), assign(is_open=True, count=1, lock=threading.Lock()))
    assert vars(attempt(Thing(is_open=False, count=0))) == {"is_open": False, "count": 1}
    assert "it.is_open (it may depend on `lock`" in attempt.said


class Flags:
    def __init__(self):
        self.is_hooked = self.is_signalled = self.is_thawed = False

    def on_step(self, model):
        self.hook(model)
        self.is_hooked = True

    def hook(self, model):
        model.register_forward_hook(print)

    def handle(self, signum, frame):
        self.is_signalled = signum == signal.SIGUSR1


def test_flags_about_this_process_and_secrets_are_not_saved(attempt):
    flags = dict.fromkeys(["is_hooked", "is_signalled", "is_thawed", "_patched_by_another"], True)
    attempt(Flags(), assign(**flags, access_token="hunter2", eos_token="</s>"))
    assert "hunter2" not in (attempt.folder / "extra_state.json").read_text()
    assert {name for name, each in vars(attempt(Flags())).items() if each} == {
        "is_thawed",
        "eos_token",
    }


def test_what_cannot_be_saved_is_named_once_and_can_be_excluded(caplog):
    def checkpoints(**options):
        caplog.clear()
        thing = Thing(rows=itertools.count(), cache={}, count=0)
        state = ExtraState(lambda: by_class([Slotted(), Thing(), thing]), **options)
        state.begin()
        thing.count, thing.rule, thing.cache["all"] = 1, lambda: 0, list(range(1_000_001))
        state.capture()
        assert "'count'" in str(state.capture().values)
        return caplog.messages

    (said,) = checkpoints()
    for part in ("Thing#2.rows (a `count`)", "Thing#2.rule (a `function`)", "cache.all (over 1,0"):
        assert part in said
    assert checkpoints(exclude=["cache", "callbacks.*.r*"]) == []


def test_an_object_that_fights_the_walk_ends_nothing(attempt):
    class Hostile(dict):
        def __len__(self):
            raise RuntimeError

    class Lazy:
        def __getattr__(self, name):
            raise AssertionError(name)

    def make():
        return Thing(count=0, lazy=Lazy(), inner=Thing(hostile=Hostile()))

    attempt(make(), assign(count=1))
    assert "it.inner (unreadable)" in attempt.said
    assert attempt(make()).count == 1


def test_rows_of_data_are_not_walked_and_a_shuffle_of_them_is_found(attempt):
    class Row(dict):
        entered = 0

        def items(self):
            Row.entered += 1
            return super().items()

    def make():
        return Thing(rows=[Row(id=index) for index in range(20_000)], order=list(range(20_000)))

    def swap(thing):
        thing.order[777], thing.order[778] = 778, 777

    attempt(make(), swap)
    assert Row.entered < 100
    assert attempt(make()).order[776:779] == [776, 778, 777]


def test_an_array_that_the_script_does_not_make_alike_is_named(attempt):
    attempt(Thing(projection=numpy.ones(2), queue=numpy.ones(2)), lambda it: it.queue.fill(2))
    thing = attempt(Thing(projection=numpy.zeros(2), queue=numpy.ones(3)))
    assert "it.projection (it has other values)" in attempt.said
    assert "it.queue (it had the shape [2])" in attempt.said and thing.queue.sum() == 3


class Throughput:
    def begin(self):
        self.start, self.best = time.monotonic(), 0.0
        self.since, self.rows = datetime.datetime.now(), 0

    def step(self):
        now = time.monotonic()
        self.last = now
        self.elapsed = now - self.start
        self.rows += 1


class TimeLimit(Throughput):
    def check(self, trainer):
        trainer.should_stop = time.monotonic() - self.start > 60


@pytest.fixture
def clock(monkeypatch):
    """The monotonic clock, which a test sets."""
    clock = types.SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(clocks, "_CLOCKS", ("time", "monotonic", "perf_counter"))
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    return clock


@pytest.mark.parametrize(("kind", "elapsed"), [(Throughput, 50), (TimeLimit, 0)])
def test_a_rate_leaves_out_the_pause_and_a_time_limit_starts_again(attempt, clock, kind, elapsed):
    def train(callback):
        clock.now += 50
        callback.step()

    attempt(kind(), train, kind.begin)
    clock.now = 300.0
    callback = attempt(kind(), begin=kind.begin)
    assert (clock.now - callback.start, callback.last) == (elapsed, clock.now)
    assert (callback.rows, callback.elapsed) == (1, 50)


def test_a_number_that_looks_like_a_reading_is_left_as_it_is(attempt, clock):
    attempt(Throughput(), assign(best=1000.0), Throughput.begin)
    clock.now = 300.0
    assert attempt(Throughput(), begin=Throughput.begin).best == 1000.0


class Model:
    def __init__(self):
        self.heat, self.scale, self.centre, self.history, self.seen = (
            1,
            numpy.ones(1),
            numpy.ones(1),
            [],
            0,
        )

    def forward(self, x):
        return self.shift(x) * self.scale / self.heat

    def shift(self, x):
        return x - self.centre

    def train(self):
        self.heat, self.scale, self.seen = self.heat * 2, self.scale * 3, self.seen + 1
        self.centre += 1
        self.history.append(self.seen)


@pytest.mark.parametrize("steps", [0, 1])
def test_a_held_model_has_what_it_predicts_with_and_no_records(steps):
    model = Model()
    state = ExtraState(lambda: {"model": model})
    state.begin()
    for _ in range(steps):
        model.train()
    output = model.forward(7)
    held = state.capture_model()
    model.train()
    state.restore_model(held)
    assert (model.forward(7), model.seen, len(model.history)) == (output, steps + 1, steps + 1)


def test_the_arrays_load_with_safetensors_under_their_paths(attempt):
    attempt(Thing(), assign(odd=numpy.ones(3, "int8"), means={"a": numpy.full((1, 2), 0.5)}))
    saved = safetensors.numpy.load_file(attempt.folder / "extra_state.safetensors")
    assert {name: each.tolist() for name, each in saved.items()} == {
        "it.odd": [1, 1, 1],
        "it.means.a": [[0.5, 0.5]],
    }


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "upgrade callbox"),
        ("json", lambda data: data[:-5], "extra_state.json"),
        ("safetensors", lambda data: data[:-1], "cut short"),
    ],
)
def test_a_damaged_or_later_file_is_refused(attempt, name, damage, cause):
    attempt(Thing(), assign(array=numpy.ones(2)))
    path = attempt.folder / f"extra_state.{name}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(callbox.ResumeError, match=cause):
        attempt(Thing())
