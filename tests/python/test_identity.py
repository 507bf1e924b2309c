"""What tells one fit from another: every setting, function and value, and nothing of the launch."""

import argparse
import collections
import dataclasses
import enum
import functools
import itertools
import logging
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy
import pandas
import pyarrow
import pytest
import scipy.sparse

import callbox
from callbox._identity import arrays
from callbox._identity.identity import identify
from callbox._identity.parts import Loose, steering

ROWS = numpy.arange(6000.0).reshape(2000, 3) / 7


def identity(value, **options):
    return identify({}, {"it": value}, **options)


def name(value, **options):
    return identity(value, **options).name()


def assert_all_differ(*values):
    assert len({name(each) for each in values}) == len(values)


def compiled(source, **variables):
    exec(source, variables)
    return variables["it"]


class Rows:
    def __init__(self, rows):
        self._rows = rows

    def __getitem__(self, index):
        raise AssertionError("a data set's own code may be slow or random")


FORMS = {
    "array": numpy.array,
    "columns first": numpy.asfortranarray,
    "objects": lambda rows: rows.astype(object),
    "sparse": scipy.sparse.csr_matrix,
    "frame": pandas.DataFrame,
    "nullable frame": lambda rows: pandas.DataFrame(rows).astype("Float64"),
    "texts": lambda rows: pandas.Series(map(str, rows.tolist())),
    "categories": lambda rows: pandas.Series(map(str, rows.tolist()), dtype="category"),
    "arrow": lambda rows: pyarrow.table({"x": [{"a": row} for row in rows.tolist()]}),
    "dicts": lambda rows: [{"x": row.tolist()} for row in rows],
    "dicts of arrays": lambda rows: [{"x": row} for row in rows],
    "sets": lambda rows: [set(map(str, row)) for row in rows],
    "column called device": lambda rows: {"device": rows},
    "class of the script": Rows,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_an_edit_to_any_one_value_is_other_data(form):
    edited = ROWS.copy()
    edited[1237, 1] += 1
    assert name(form(ROWS)) == name(form(ROWS.copy()))
    assert_all_differ(*map(form, (ROWS, edited, ROWS[::-1], ROWS[1:])))
    assert not identity(form(ROWS)).parts["it"].unreadable


def test_the_layout_of_data_in_memory_does_not_count():
    large = numpy.arange(3_000_000.0).reshape(2, -1)
    assert name(large) == name(numpy.asfortranarray(large)) != name(large.reshape(-1, 2))
    texts = ["a", None, "bc", ""] * 9000
    chunks = pyarrow.chunked_array([pyarrow.array(["x", *texts[:5]])[1:], texts[5:]])
    assert name(chunks) == name(pyarrow.array(texts)) != name(pyarrow.array(texts[::-1]))


def test_a_large_mapped_file_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_MAPPED_BYTES", 100)
    mapped = numpy.memmap(tmp_path / "tokens", "u1", "w+", shape=1 << 25)
    before = name(mapped)
    mapped[100_000] = 1
    assert name(mapped) == before != name(numpy.array(mapped))
    mapped[0] = 1
    assert name(mapped) != before


def test_a_function_counts_by_its_code_and_by_what_it_reads():
    def scaled(factor):
        return lambda x: x * factor

    reads_a_global = "def helper(x): return x * RATE\ndef it(x): return [helper(y) for y in x]"
    assert_all_differ(
        lambda x: x + 1,
        lambda x: x + 2,
        lambda x: x - 1,
        lambda x, power=2: x**power,
        lambda x, power=3: x**power,
        *(scaled(each) for each in (1, 2, ROWS, ROWS + 1)),
        *(functools.partial(max, key=each) for each in (abs, len)),
        *(compiled(reads_a_global, RATE=each) for each in (1, 2)),
        numpy.sin,
        numpy.cos,
    )


def test_a_function_s_place_and_comments_do_not_count():
    plain = compiled("def it(x):\n  if x: return 'a'\n  return x in {'b', 'c'}")
    edited = (
        "\n\ndef it(x):\n  'Says.'\n  if x:\n    # why\n    return 'a'\n  return x in {'c', 'b'}"
    )
    assert name(plain) == name(compiled(edited))


def test_a_function_is_not_known_by_what_it_leaves_unread_or_writes():
    source = "def it(x):\n  global calls\n  calls += 1\n  seen.append(x)\n  return x * args.scale"

    def made(scale, count):
        arguments = argparse.Namespace(scale=scale, attempt=count)
        return compiled(source, args=arguments, calls=count, seen=[1] * count)

    assert name(made(2, 0)) == name(made(2, 5)) != name(made(3, 0))


def test_the_code_of_a_class_names_the_fit_and_may_change_in_a_run():
    source = "class Net:\n  def forward(self, x): return x * {}\nit = Net()"
    one, other = (identity(compiled(source.format(n), __name__="__main__")) for n in (1, 2))
    assert one.name() != other.name() and one.settings() == other.settings()


def test_only_the_fractions_of_a_loose_value_are_settings():
    def settings(**values):
        return identity({"config": Loose(values)}).settings()

    assert settings(decay=0.1, tag="a", count=1) == settings(decay=0.1, tag="b", count=2)
    assert settings(decay=0.2)["it"] == {"it.config.decay": 0.2}
    assert_all_differ(Loose({"count": 1}), Loose({"count": 2}))


def test_only_exact_names_are_taken_not_to_shape_the_model():
    kept = ["model_id", "data_dir", "pretrained_ckpt_path", "log_std", "warmup_epochs", "gan_port"]
    others = ["output_dir", "logdir", "data.num_workers", "run-name", "epochs", "hf_token"]
    assert list(identify(dict.fromkeys([*others, *kept], "a"), {}).shaping) == kept


def test_the_length_of_training_counts_only_for_the_name():
    short, long = (identify({"epochs": n, "optim": {"max_steps": n}}, {}) for n in (1, 2))
    assert short.name() != long.name()
    assert (short.settings(), short.loose_settings()) == (long.settings(), long.loose_settings())


def test_a_rotated_token_is_the_same_fit_and_no_text_is_stored():
    def described(token):
        return identify({"hf_token": token}, {"it": {"api_key": token, "pw": "hunter2"}})

    assert described("old") == described("new")
    assert "hunter2" not in repr(described("old"))
    assert_all_differ({"pad_token": 0}, {"pad_token": 1})


def test_what_the_user_excludes_does_not_count():
    def described(tag, exclude):
        return identify({"tag": tag}, {"it": {"inner": Rows({"tag": tag})}}, exclude=exclude)

    for exclude in (["tag"], ["hyperparameters.tag", "it.*._rows"]):
        assert described("a", exclude).name() == described("b", exclude).name()
    assert described("a", ["it.inner"]).name() != described("b", ["it.inner"]).name()
    # The host then has nothing to compare that part with, so an exclusion is never refused.
    assert "it" not in described("a", ["tag"]).settings()


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d_%H-%M-%S", "%Y%m%d-%H%M", "%Y-%m-%d/%H-%M-%S", "%b%d_%H-%M-%S", "%s"]
)
def test_this_launch_s_time_does_not_count_and_an_earlier_one_does(form):
    def described(ago):
        path = f"out/{time.strftime(form, time.localtime(time.time() - ago))}/a"
        return identify({"folder": path}, {"it": [Path(path), time.time() - ago]})

    assert described(0) == described(5)
    assert len({described(ago).name() for ago in (0, 10**6, 2 * 10**6)}) == 3


def test_a_job_s_temporary_folder_does_not_count(monkeypatch):
    names = set()
    for folder in ("/scratch/7", "/scratch/1234"):
        monkeypatch.setenv("SLURM_TMPDIR", folder)
        names.add(name([f"{folder}/data", [(f"{folder}/{at}.png", at) for at in range(99)]]))
    assert len(names) == 1


def test_a_data_set_s_shuffled_order_does_not_count_and_its_choice_of_rows_does():
    orders = [numpy.random.default_rng(seed).permutation(99) for seed in (0, 1)]
    assert len({name({"indexes": each}) for each in (*orders, orders[0].tolist())}) == 1
    assert_all_differ(*({"indexes": each[:50]} for each in orders), *({"y": it} for it in orders))


def test_what_cannot_be_read_says_so():
    rows = (row for row in ROWS)
    with pytest.raises(callbox.ConfigError, match=r"`it\.x` is a generator.*`key`"):
        identity({"x": rows}).refuse_unreadable()
    assert len(list(rows)) == len(ROWS)
    quiet = [threading.Lock(), logging.getLogger(), sys.stderr, Loose(itertools.count())]
    assert not identity(quiet).parts["it"].unreadable


def test_cycles_depth_and_width_are_bounded():
    cycle, chain, shared = [1] * 40, [], [0]
    cycle.append(cycle)
    for _ in range(5000):
        chain = [chain]
    for _ in range(50):
        shared = [shared] * 8
    part = identity([cycle, chain, shared]).parts["it"]
    assert len(part.settings) < 100 and set(part.unreadable.values()) == {"nested too deeply"}


def test_a_callback_counts_if_it_sets_something():
    class Watches:
        def on_epoch_end(self, trainer):
            self.count += 1
            self.last = trainer.metrics.get("all", ())

    class Assigns:
        def on_epoch_end(self, trainer):
            trainer.model.rate = 0.1

    class Calls:
        def on_epoch_end(self, booster):
            booster.set_param("eta", 0.1)

    callbacks = Watches(), Assigns(), Calls()
    assert steering(callbacks) == list(callbacks[1:])


class Kind(enum.Enum):
    WIDE, DEEP = 1, 2


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    "holder",
    [
        Slotted,
        lambda it: Pair(it, 0),
        lambda it: collections.OrderedDict(a=it),
        lambda it: collections.defaultdict(list, {(0, 1): it}),
        lambda it: collections.UserDict(a=it),
        lambda it: argparse.Namespace(a=it),
        lambda it: type("Listed", (list,), {})([it]),
        lambda it: Rows(it).__getitem__,
        lambda it: functools.cache(lambda: it),
    ],
)
def test_a_value_counts_wherever_it_is_held(holder):
    text = type("Text", (str,), {})
    values = 1, 2, 1.5, *Kind, range(3), range(4), b"c", text("a"), text("b"), numpy.float32(3), 1j
    assert_all_differ(*map(holder, values))


def test_the_name_is_the_same_in_every_process():
    source = """if True:
        import random, time, numpy
        from callbox._identity.identity import identify
        class Data:
            def __init__(self):
                self.words, self.marker = {"a", "b", "c", "d"}, object()
                self.sizes = {word: len(word) for word in self.words}
                self.rows = [{"tags": frozenset(self.words)}] * 99
                self.sources = random.Random(), numpy.random.default_rng()
                self.started = time.time(), time.perf_counter(), f"out/{time.time()}"
            def is_word(self, text):
                return text in {"e", "f", "g", "h"}
        print(identify({"check": Data().is_word}, {"data": Data()}).name())
    """
    command = [sys.executable, "-c", source]
    seeds = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output(command, env=each) for each in seeds}) == 1
