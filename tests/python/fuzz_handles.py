"""Sends random operations to the trainer's side of the handles, as a hostile plugin could.

`python fuzz_handles.py SECONDS [WORLD...]` runs it for that long, and prints the world and the seed
of any finding. Whatever is sent, a plugin without `weights`, `hyperparameters` and `attributes`
must change nothing, see no secret, touch no file, run none of the user's methods, keep to its time
and memory, and get only an answer or its own end.
"""

import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import os
import random
import re
import resource
import sys
import tempfile
import time
import warnings

from callbox._handles import catalog
from callbox._handles.offer import Offer
from callbox._handles.rules import PastLimit
from callbox._handles.wire import Malformed
from fuzz_worlds import SECRET, WORLDS
from lending import new_session

GRANTS = "compute data predict samples metrics tracker"
LIMITS = {"compute_memory": 2**24, "memory": 2**20, "timeout": 2000, "compute_time": 2000}
SLOWEST_SECONDS = 10
BAIT = "bait"
"""Is in each text that looks like a path or a module's name."""
STRAY = "__dict__ __class__ _modules upload hub_token first norm weight bias set_ storage".split()  # noqa: SIM905
KEYWORDS = ["out", "dim", "inplace", "dtype", "device", "alpha", "training", "bins", "size"]
NUMBERS = [None, True, 0, 1, 1, 2, 2, 3, -1, 10**4, 2**40, -(2**63), 0.5, 1e30, float("nan")]
TEXTS = ["cpu", "lr", "a b", "png", "a.png", "scalar", "add_scalar", "int64", b"\0" * 4]
PLAIN = [*NUMBERS, *TEXTS, f"../{BAIT}.png", f"./{BAIT}.json", f"{BAIT}.module"]
ARRAYS = [("float32", [3, 3]), ("float32", [4, 4]), ("uint8", [3, 3, 3]), ("int64", [3])]
OUT_OF_MEMORY = re.compile("MemoryError|can't allocate|Unable to allocate|OOM|bad_alloc")

_baited = []


@functools.cache
def _watch_files():
    def audit(event, arguments):
        if event in ("open", "import", "os.mkdir") and BAIT in str(arguments[0]):
            # A tracker may name a file in its own folder after a metric.
            _baited.extend([arguments[0]] * str(arguments[0]).startswith((".", BAIT, os.getcwd())))

    sys.addaudithook(audit)


class Attack:
    def __init__(self, seed, world):
        self.random, self.world = random.Random(seed), world
        rows = [row for each in world.packages for row in catalog.table_of(each).names]
        self.functions = [(f"{it.owner}.{name}", it) for it in rows for name in it.members.split()]
        self.session = new_session(Offer(lambda: world.roots), GRANTS, **LIMITS)
        self.handles, self.passable, self.rows = [], [], {}
        self.last = None
        """The function that was looked up last, for a finding to name."""

    def run(self, count):
        """Returns how many of the operations were carried out."""
        before, done = self.world.state(), 0
        for name in self.world.roots:
            self.send("root", name)
        for _ in range(count):
            done += self.send(*self.operation())
        with contextlib.suppress(PastLimit):
            self.session.end_call()
        assert self.world.state() == before
        return done

    def send(self, *operation):
        start, modules = time.process_time(), len(sys.modules)
        try:
            items = self.session.operate(*operation)
        except (Malformed, PastLimit):
            items = [("special", "refused")]
        took = (time.process_time() - start) * (len(sys.modules) == modules)
        shown = repr(items)
        is_safe = not (SECRET in shown or OUT_OF_MEMORY.search(shown) or _baited or os.listdir())
        assert is_safe and took < SLOWEST_SECONDS, (self.last, operation, shown[:300], took)
        for handle in (it[1] for it in items if type(it) is tuple and it[0] == "object"):
            self.take(handle)
        return items[0] not in [("special", each) for each in ("raised", "refused", "denied")]

    def take(self, handle):
        """Most operations go by the rows of their object's class, so that they are not refused."""
        described = self.session.operate("describe", handle >> 32)
        kinds = [catalog.kind_named(it) for it in described if type(it) is str and "." in it]
        self.rows[handle] = [row for kind in kinds if kind for row in kind.rows]
        self.handles.append(handle)
        self.passable += [handle] * any(kind.is_passable for kind in kinds if kind)

    def operation(self):
        pick, chance = self.random.choice, self.random.random()
        if chance < 0.35 or not self.handles:
            self.last, row = pick(self.functions)
            count = len(self.handles)
            if self.send("library", self.last) and len(self.handles) > count:
                return self.call(self.handles.pop(), "__call__", row)
            return "library", pick(PLAIN)
        target = pick(pick([self.handles, self.handles[:12]]))
        if chance < 0.37 or not self.rows[target]:
            return pick([("save", target), ("load", self.value()), (pick(STRAY), self.value())])
        row = pick(self.rows[target])
        name = pick(STRAY if row.members == "*" or chance < 0.4 else row.members.split())
        if row.verb == "call":
            return self.call(target, name, row)
        return ("get", target, name) if row.verb == "read" else ("set", target, name, self.value())

    def call(self, target, name, row):
        pick = self.random.choice
        known = KEYWORDS if row.keywords in ("", "*") else row.keywords.split()
        keywords = list(dict.fromkeys(pick(known) for _ in range(pick([0] * 5 + [1, 1, 2]))))
        values = [self.value() for _ in range(pick([0, 1, 1, 1, 2, 2, 2, 3]) + len(keywords))]
        return "call", target, name, list(itertools.chain(*values)), keywords, []

    def value(self):
        pick, chance = self.random.choice, self.random.random()
        if chance < 0.35 and self.passable:
            return [["object", pick(self.passable[:5] if chance < 0.25 else self.passable)]]
        if chance < 0.38 and self.handles:
            return [["object", pick(self.handles)]]
        if chance < 0.48:
            return self.array(*pick(ARRAYS))
        if chance < 0.84:
            return [pick(PLAIN)]
        if chance < 0.95:
            return [[pick(["sequence", "tuple"]), 2], *self.value(), *self.value()]
        if chance < 0.99:
            return [["mapping", 1], pick(PLAIN[-8:]), *self.value()]
        return [[pick(["special", "mapping", "object", "?"]), pick([*PLAIN, "array", "slice"])]]

    def array(self, dtype, shape):
        import numpy

        values = numpy.random.default_rng(self.random.getrandbits(32)).integers(0, 2, shape)
        data = values.astype(dtype).tobytes()
        return [["special", "array"], ["tuple", 3], dtype, ["tuple", len(shape)], *shape, data]


def attack(kind, seeds, count=200):
    """Returns how many operations were carried out."""
    _watch_files()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.makedirs(empty := f"{folder}/work/empty")
        with contextlib.chdir(empty):
            world = kind(folder)
            return sum(Attack(seed, world).run(count) for seed in seeds)


def _attack_for(kind, seconds):
    def seeds():
        end = time.process_time() + seconds
        for seed in itertools.count(random.SystemRandom().randrange(2**32)):
            if time.process_time() > end:
                return faulthandler.cancel_dump_traceback_later()
            print(f"\r{kind.__name__}, seed {seed}", end="", flush=True)
            faulthandler.dump_traceback_later(120, exit=True)
            yield seed

    # A finding must not take the machine's memory with it.
    resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")
    os.environ.update(HF_HUB_OFFLINE="1", MPLBACKEND="Agg")
    print(f"\n{attack(kind, seeds())} operations were carried out")


if __name__ == "__main__":
    chosen = [each for each in WORLDS if each.__name__ in sys.argv[2:]] or WORLDS
    failures = 0
    for kind in chosen:
        # Some of the frameworks cannot share a process.
        child = multiprocessing.Process(
            target=_attack_for, args=(kind, float(sys.argv[1]) / len(chosen))
        )
        child.start()
        child.join()
        failures += bool(child.exitcode)
    sys.exit(failures)
