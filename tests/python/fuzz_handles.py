"""Sends random operations to the trainer's side of the handles, as a hostile plugin could.

`python fuzz_handles.py SECONDS` runs it for that long, and prints the seed of any finding. Whatever
is sent, a plugin without `weights`, `hyperparameters` and `attributes` must change nothing, see no
secret, run none of the user's methods, and get only an answer or its own end.
"""

import contextlib
import itertools
import random
import sys
import time
import warnings

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from callbox._handles.offer import Offer
from callbox._handles.rules import PastLimit
from callbox._handles.tables.torch import TABLE
from callbox._handles.wire import Malformed
from lending import new_session

SECRET = "hunter2"
FUNCTIONS = [f"{row.owner}.{name}" for row in TABLE.names for name in row.members.split()]
MEMBERS = {name for kind in TABLE.kinds for row in kind.rows for name in row.members.split()}
STRAY = "__dict__ __class__ _modules upload hub_token first norm weight bias set_ storage"
NAMES = sorted({*MEMBERS, *STRAY.split()})
KEYWORDS = ["out", "dim", "inplace", "dtype", "device", "alpha", "training", "bins", "size"]
PLAIN = [None, True, 0, 1, 2, 3, -1, 2**40, -(2**63), 0.5, 1e30, "cpu", "lr", "../x", b"\0" * 4]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.hub_token = nn.Linear(3, 3), nn.BatchNorm1d(3), SECRET

    def forward(self, x):
        return nn.functional.dropout(self.norm(self.first(x)))

    def upload(self):
        raise SystemExit("the user's method has run")


class Attack:
    def __init__(self, seed):
        self.random = random.Random(seed)
        torch.manual_seed(0)
        model, batch = Net(), torch.randn(3, 3)
        model(batch).square().sum().backward()
        self.roots = {
            "model": model,
            "batch": batch,
            "weight": model.first.weight,
            "values": model.first.weight.data,
            "gradient": model.first.weight.grad,
            "optimizer": torch.optim.SGD(model.parameters(), 0.1),
            "loader": DataLoader(TensorDataset(batch), 2, shuffle=True),
        }
        limits = {"compute_memory": 2**24, "memory": 2**20}
        self.session = new_session(
            Offer(lambda: self.roots), "compute data predict samples", **limits
        )
        self.handles = []

    def state(self):
        model = self.roots["model"]
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters())]
        flags = [p.requires_grad for p in model.parameters()], [m.training for m in model.modules()]
        values = [each.tolist() for each in (*tensors, self.roots["batch"], torch.get_rng_state())]
        return values, flags, repr(self.roots["optimizer"]), torch.is_grad_enabled()

    def run(self, count):
        """Returns how many of the operations were carried out."""
        before, done = self.state(), 0
        for name in self.roots:
            self.send("root", name)
        for _ in range(count):
            done += self.send(*self.operation())
        with contextlib.suppress(PastLimit):
            self.session.end_call()
        assert self.state() == before
        return done

    def send(self, *operation):
        try:
            items = self.session.operate(*operation)
        except (Malformed, PastLimit):
            return False
        assert SECRET not in repr(items), operation
        self.handles += [it[1] for it in items if type(it) is tuple and it[0] == "object"]
        return items[0] not in [("special", each) for each in ("raised", "refused", "denied")]

    def operation(self):
        pick, chance = self.random.choice, self.random.random()
        target, name = pick(pick([self.handles, self.handles[1:5]])), pick(NAMES)
        if chance < 0.1:
            return "get", target, pick([name, "data", "grad", "T", "first", "weight"])
        if chance < 0.14:
            return "set", target, name, self.value()
        if chance < 0.16:
            return pick([("save", target), ("load", self.value()), (name, self.value(), target)])
        if chance < 0.45 and self.send("library", pick(FUNCTIONS)):
            target, name = self.handles.pop(), "__call__"
        keywords = self.random.sample(KEYWORDS, pick([0] * 7 + [1]))
        values = [self.value() for _ in range(pick([0, 0, 1, 1, 1, 1, 2, 2, 3]) + len(keywords))]
        return "call", target, name, list(itertools.chain(*values)), keywords, []

    def value(self):
        pick, chance = self.random.choice, self.random.random()
        if chance < 0.55:
            return [["object", pick(self.handles[1:5] if chance < 0.45 else self.handles)]]
        if chance < 0.88:
            return [pick(PLAIN)]
        if chance < 0.98:
            return [[pick(["sequence", "tuple"]), 2], *self.value(), *self.value()]
        return [[pick(["special", "mapping", "object", "?"]), pick([*PLAIN, "array", "slice"])]]


def attack(seed, count=200):
    with warnings.catch_warnings(action="ignore"):
        return Attack(seed).run(count)


if __name__ == "__main__":
    end, total = time.monotonic() + float(sys.argv[1]), 0
    for seed in itertools.count(random.randrange(2**32)):
        if time.monotonic() > end:
            break
        print(f"\rseed {seed}", end="", flush=True)
        total += attack(seed)
    print(f"\n{total} operations were carried out")
