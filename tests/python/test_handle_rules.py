"""A plugin that misbehaves with its handles, for each rule of the wall."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from callbox._handles.rules import Guarded, PastLimit
from callbox._handles.wire import Malformed
from callbox_plugin._handles import Refusal, bars, handle, invoke, read
from fuzz_handles import attack
from fuzz_worlds import Torch
from lending import GRANTS, Lending, disconnect

READING = "compute data predict samples hyperparameters metrics"
ALL = " ".join(GRANTS)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout()
        self.register_buffer("seen", torch.zeros(()))
        self.calls, self.hub_token, self.tool, self.sizes = 0, "hunter2", open, [4, 3]

    def forward(self, x):
        self.calls, self.seen = self.calls + 1, self.seen + 1
        return self.drop(self.norm(self.first(x)))

    def upload(self, text="it"):
        return f"uploaded {text}"

    @property
    def lazy(self):
        raise SystemExit("the user's property has run")


class World:
    def __init__(self):
        torch.manual_seed(0)
        self.model, self.batch = Net(), torch.randn(5, 4)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.model(self.batch).square().sum().backward()
        self.generator = torch.Generator().manual_seed(1)
        rows = TensorDataset(torch.randn(6, 4))
        self.loader = DataLoader(rows, 2, shuffle=True, generator=self.generator)

    def lend(self, grants=READING, **options):
        roots = {"model": self.model, "optimizer": self.optimizer, "loader": self.loader}
        roots |= {"batch": Guarded(self.batch, "samples"), "loss": torch.tensor(0.5)}
        self.lending = Lending(roots, grants, **options)
        self.torch = self.lending.library("torch")
        return self.lending.hook()

    def state(self):
        weights = [(n, p.grad.tolist(), p.requires_grad) for n, p in self.model.named_parameters()]
        values = {name: each.tolist() for name, each in self.model.state_dict().items()}
        modes = [each.training for each in self.model.modules()]
        random = torch.get_rng_state().tolist(), self.generator.get_state().tolist()
        others = self.model.calls, self.batch.tolist(), torch.is_grad_enabled()
        return weights, values, modes, random, others

    def run(self, code, grants=READING, **options):
        with self.lend(grants, **options) as real:
            names = {"torch": self.torch, "real": real, "model": real.model, "np": np}
            names |= {"w": real.model.first.weight, "copy": copy, "invoke": invoke, "read": read}
            exec(code, names := {**names, "handle": handle})
            return names.get("result")


@pytest.fixture
def world():
    yield World()
    disconnect()


@pytest.mark.parametrize(
    "expression",
    [
        "w.grad.detach().norm(2).item()",
        "(1 - w[0, ..., 1:] * 2).abs().max(dim=0).values.tolist()",
        "torch.linalg.vector_norm(torch.cat([p.flatten() for p in model.parameters()])).item()",
        "(np.ones(4, 'f') @ w.detach().numpy().T).tolist()",
        "str(w.shape), repr(w.dtype), str(w.device), w.dtype == torch.float32, w == None",
        "f'{w.sum():.3f} {w.detach()}', [float(each) for each in w[0]], len(w)",
        "[(n, type(m).__name__, isinstance(m, torch.nn.Linear)) for n, m in model.named_modules()]",
        "model.first is model.first, w in set(model.parameters()), model.first.in_features",
        "model.eval()(torch.tensor(np.eye(4, dtype='f'))).softmax(-1).tolist()",
        "torch.zeros(3).add_(2).masked_fill_(torch.arange(3) > 1, 7).tolist()",
        "w[w > 0].numel(), hasattr(model, 'module'), model.sizes",
    ],
)
def test_an_expression_gives_what_it_gives_outside(world, expression):
    inside = world.run(f"result = {expression}")
    names = {"torch": torch, "np": np, "model": world.model, "w": world.model.first.weight}
    assert inside == eval(expression, names)


WRITES = [
    "w.data.zero_()",
    "w.detach()[0].mul_(2)",
    "w.detach().view(-1)[:2] = 0",
    "w.data[w.data > 0] = 1",
    "w.data.T.add_(torch.ones(4, 1))",
    "x = w.data; x += 1",
    "torch.add(w.data, 1, out=w.data)",
    "torch._foreach_mul_([w.data], 2)",
    "torch.nn.functional.relu(w.data, inplace=True)",
    "w.data = torch.zeros(3, 4)",
    "x = torch.zeros(3, 4); x.data = w.data; x.zero_()",
    "torch.as_tensor(w.data).zero_()",
    "w.data.to('cpu').float().contiguous().zero_()",
    "w.grad.zero_()",
    "w.grad = None",
    "w.requires_grad = False",
    "w.requires_grad_(False)",
    "torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3)",
    "w.sum().backward()",
    "model.zero_grad()",
    "real.optimizer.zero_grad()",
    "model.load_state_dict({n: v * 0 for n, v in model.state_dict().items()})",
    "model.state_dict()['seen'].fill_(9)",
    "model(real.batch)",
    "with torch.inference_mode(): model.norm(torch.randn(2, 3))",
    "real.batch.zero_()",
]


@pytest.mark.parametrize("code", WRITES)
def test_a_write_needs_the_weights_grant(world, code):
    before = world.state()
    with pytest.raises(PermissionError, match="`weights`"):
        world.run(code)
    assert world.state() == before
    assert ("denial", "weights") in world.lending.notes


@pytest.mark.parametrize("code", [WRITES[0], WRITES[3], "w.grad = None", "model.zero_grad()"])
def test_with_the_grant_a_write_is_made_once_and_never_on_one_rank_alone(world, code):
    def weights():
        return [(p.tolist(), p.grad is None) for p in world.model.parameters()]

    before = weights()
    with pytest.raises(Refusal, match="this rank alone"):
        world.run(code, ALL, has_peers=True)
    with pytest.raises(Refusal, match="the save that this hook has asked for"):
        world.run(f"handle.restrict('SAVED'); {code}", ALL)
    world.run(f"handle.restrict('REPEAT'); {code}", ALL)
    assert weights() == before
    world.run(code, ALL, has_peers=True, is_on_every_rank=True)
    assert weights() != before


def test_reading_and_running_leave_training_as_it_was(world):
    before = world.state()
    draws = world.run(
        """
model.norm.eval()
result = [model(real.batch).tolist(), model(real.batch).tolist(), torch.rand(2).tolist()]
torch.manual_seed(5)
assert len([rows for (rows,) in real.loader]) == 3
unfinished = handle.ask("library", "torch.no_grad")[1]()
unfinished.__enter__()
"""
    )
    assert draws[0] != draws[1]
    assert world.state() == before
    assert any("ends with the hook" in text for _, text in world.lending.notes)


def test_draws_go_on_from_hook_to_hook_and_after_a_resume(world, tmp_path):
    def draw(world):
        with world.lending.hook():
            return world.torch.rand(1).item()

    start = torch.get_rng_state()
    natively = [torch.rand(1).item() for _ in range(3)]
    torch.set_rng_state(start)
    world.lend()
    drawn = [draw(world), draw(world)]
    assert torch.equal(torch.get_rng_state(), start)
    world.lending.offer.save(tmp_path / "saved")
    later = World()
    later.lend()
    later.lending.offer.load(tmp_path / "saved")
    with later.lending.hook():
        handle.ask("restrict", "repeat")
        later.torch.rand(1)
    assert [*drawn, draw(later)] == natively


@pytest.mark.parametrize(
    ("is_training", "code", "is_told"),
    [
        (True, "model.eval()", True),
        (False, "model.train()", True),
        (False, "model.eval(); model.drop.train()", True),
        (True, "model.norm.eval(); model.norm.train()", False),
        (False, "model.eval(); model(real.batch); model.train()", False),
    ],
)
def test_a_switch_that_was_meant_to_last_is_warned_of(world, is_training, code, is_told):
    world.model.train(is_training)
    world.run(code)
    assert any("ends with the hook" in text for _, text in world.lending.notes) == is_told


def test_a_hook_on_a_module_is_not_told_to_expose(world):
    with pytest.raises(Refusal, match="register the hook in the script"):
        world.run("model.first.register_forward_hook(print)")


def test_what_the_script_assigns_in_the_same_hook_stays(world):
    with world.lend("calls compute predict samples") as real:
        note = {"upload": lambda text: setattr(world.model, "last", text)}
        world.lending.offer.expose("mine", world.model, note)
        real.model.eval()(real.batch)
        real.model.upload("seen")
    assert (world.model.last, world.model.calls, world.model.training) == ("seen", 1, True)


def test_only_a_generator_that_the_plugin_has_made_moves_on(world):
    world.model.noise = world.generator
    world.model.forward = lambda: torch.rand(1, generator=world.generator)
    before = world.state()
    with world.lend() as real:
        own = world.torch.Generator().manual_seed(3)
        first = world.torch.rand(1, generator=own).item()
        assert real.model().item() != real.model().item()
        with pytest.raises(Refusal):
            real.model.noise.manual_seed(0)
    with world.lending.hook():
        assert world.torch.rand(1, generator=pickle.loads(pickle.dumps(own))).item() != first
    assert world.state() == before


def test_an_array_never_shares_a_weights_memory(world):
    with pytest.raises(ValueError, match="read-only"):
        world.run("w.detach().numpy()[:] = 0")
    with pytest.raises(Refusal, match="would be lost"):
        world.run("model.sizes.append(1)")


@pytest.mark.parametrize(
    "code",
    [
        "handle.answer(handle.wire.wit.get(model._held_number, '__dict__'))",
        "handle.answer(handle.wire.wit.get(w._held_number, '__class__'))",
        "invoke(model, '__getattr__', 'tool')",
        "invoke(w, '__reduce_ex__', 2)",
        "read(model, '_modules')",
        "read(torch.cat, 'row')",
        "w.untyped_storage()",
        "w.grad_fn",
        "w.type('torch.FloatTensor')",
        "model.tool('/etc/passwd')",
        "model.upload()",
        "model.lazy",
        "model.hub_token",
        "model.register_forward_hook(torch.abs)",
        "model.forward = torch.abs",
        "model.tool = 1",
        "model.upload = 1",
        "model.seen = 1",
        "model.folder = '/etc'",
        "model.helper = torch.zeros(1)",
        "model(model)",
        "model.to('meta')",
        "copy.copy(real.optimizer)",
        "real.optimizer.step()",
        "real.optimizer.param_groups[0]['params'] = []",
        "torch.load('model.pt')",
        "torch.save(model, 'model.pt')",
        "torch.hub",
        "torch.distributed.barrier()",
        "torch.nn.Linear(1, 1)",
        "torch.utils.data.DataLoader(real.loader.dataset, multiprocessing_context='spawn')",
        "torch.tensor(real.loader.dataset)",
        "real.secrets",
    ],
)
def test_no_grant_allows_what_is_on_no_list(world, code):
    with pytest.raises(Refusal):
        world.run(code, ALL)


@pytest.mark.parametrize(
    ("code", "grant"),
    [
        ("w.sum()", "compute"),
        ("torch.ones(2)", "compute"),
        ("w.data.tolist()", "data"),
        ("torch.cat([w.grad])", "data"),
        ("model.seen.item()", "data"),
        ("import pickle; pickle.loads(pickle.dumps(model.seen)).item()", "data"),
        ("real.batch[0]", "samples"),
        ("next(iter(real.loader))", "samples"),
        ("real.loader.dataset[0]", "samples"),
        ("torch.utils.data.Subset(real.loader.dataset, [0])", "samples"),
        ("model.eval()(torch.ones(1, 4))", "predict"),
        ("real.optimizer.param_groups", "hyperparameters"),
        ("model.calls = 3", "attributes"),
    ],
)
def test_each_use_needs_its_grant(world, code, grant):
    with pytest.raises(PermissionError, match=f"`{grant}`"):
        world.run(code, " ".join(each for each in GRANTS if each != grant))
    world.run(code, ALL)


def test_shapes_and_single_numbers_need_no_compute(world):
    code = "result = w.shape, w.numel(), (real.loss.detach().cpu() * 2 < torch.tensor(2)).item()"
    assert world.run(code, "weights") == ((3, 4), 12, True)


@pytest.mark.parametrize(
    "code",
    [
        "torch.zeros(10**11)",
        "torch.ones(1).expand(10**11)",
        "torch.ones(10**6, 1) + torch.ones(10**6)",
        "torch.ones(10**6, 1) * np.ones(10**6, 'f')",
        "torch.ones(10**5).repeat(10**6)",
        "torch.zeros(0, 10**6, 10**6).sum(0)",
        "torch.ones(1, 10**5)[[0] * 10**3]",
        "torch.bincount(torch.tensor([10**11]))",
        "torch.nn.functional.one_hot(torch.tensor([10**11]))",
        "with torch.inference_mode(): torch.ones(1).repeat_interleave(torch.tensor([10**11]))",
        "kept = [torch.zeros(10**5)[:1] for _ in range(100)]",
    ],
)
def test_memory_is_refused_before_it_is_taken(world, code):
    with pytest.raises(PastLimit, match="compute_memory"):
        world.run(code, compute_memory=2 * 10**7)


def test_what_is_dropped_no_longer_counts(world):
    world.run("for _ in range(100): x = torch.zeros(10**5)[:1]", compute_memory=10**6)
    with pytest.raises(PastLimit, match=r"^memory"):
        world.run("torch.zeros(10**6, 0).tolist()", memory=10**6)


@pytest.mark.parametrize(
    "code", ["x = torch.zeros(9000, 9000); x @ x", "while True: torch.ones(99, 99).sum()"]
)
def test_time_is_bounded(world, code):
    with pytest.raises(PastLimit, match="timeout"):
        world.run(code, timeout=300)


def test_nothing_collective_runs(world):
    world.model.norm = nn.SyncBatchNorm(3)
    with pytest.raises(Refusal, match="needs all ranks"):
        world.run("model(real.batch)", ALL, has_peers=True, is_on_every_rank=True)
    world.model.forward = lambda x: torch.ops._c10d_functional.all_reduce(x, "sum", "0")
    with pytest.raises(Refusal, match=r"all_reduce.* needs all ranks"):
        world.run("model.eval()(real.batch)", ALL, has_peers=True)


def test_the_users_method_is_reachable_only_as_exposed(world):
    with world.lend("calls") as real:
        world.lending.offer.expose("mine", world.model, {"upload": world.model.upload})
        assert real.model.upload(text="this") == "uploaded this"
        with pytest.raises(RuntimeError, match=r"^`upload` raised TypeError$"):
            real.model.upload(1, 2)


def test_handles_are_saved_by_value_or_found_again(world):
    with world.lend() as real:
        weight, group = real.model.first.weight, real.optimizer.param_groups[0]
        own = weight.detach().clone().bfloat16()
        saved = pickle.dumps([own, weight, weight.data, real.model.norm, group, world.torch.lt])
        expected = own.tolist()
    later = World()
    later.model.first.weight.data.fill_(2)
    with later.lend(ALL) as real:
        own, weight, data, norm, group, function = pickle.loads(saved)
        assert (own.tolist(), own.dtype) == (expected, later.torch.bfloat16)
        assert weight is real.model.first.weight and norm is real.model.norm
        assert function is later.torch.lt
        data.add_(1)
        group["lr"] = 0.5
    assert later.model.first.weight.mean() == 3 and later.optimizer.param_groups[0]["lr"] == 0.5


def test_an_attribute_that_was_set_survives_a_resume(world, tmp_path):
    world.run("model.drop.p = 0.25; model.phase = 'late'; model.calls += 10", ALL)
    world.model.calls += 1
    world.lending.offer.save(tmp_path / "saved")
    later = World()
    later.lend()
    later.lending.offer.load(tmp_path / "saved")
    assert (later.model.drop.p, later.model.phase, later.model.calls) == (0.25, "late", 12)


def test_a_write_to_a_model_among_the_settings_survives_a_resume(world, tmp_path):
    def lend(world):
        world.lend(ALL)
        world.lending.offer.hand("mine", "mine.average", average := nn.Linear(1, 2))
        world.lending.offer.hand("mine", "mine.trained", world.model.first)
        return world.lending.offer, average

    offer, _ = lend(world)
    with world.lending.hook():
        handle.root("mine.average").bias.data[1:].fill_(3)
        handle.root("mine.trained").bias.data.fill_(3)
    offer.save(tmp_path / "saved")
    offer, average = lend(later := World())
    offer.load(tmp_path / "saved")
    # The framework's own checkpoint has the model that trains.
    assert average.bias[1] == 3 and later.model.first.bias[1] != 3


def test_each_member_is_audited_once(world):
    world.run("for _ in range(3): torch.abs(w.grad).sum()")
    uses = [text for kind, text in world.lending.notes if kind == "use"]
    assert uses[-3:] == ["Parameter.grad", "torch.abs", "Tensor.sum"]


def test_a_bar_is_drawn_under_the_plugins_name_and_counts_on_after_a_resume(world, capsys):
    with world.lend(""):
        bar = world.lending.library("tqdm.auto.tqdm")(total=4, desc="\x1b[2Jwork", mininterval=0)
        bar.update(3)
        saved = pickle.dumps(bar)
    assert "[mine]  [2Jwork:  75%" in capsys.readouterr().err
    del vars(bars)["tqdm"]
    with world.lend(""):
        bar = pickle.loads(saved)
        bar.update()
        bar.close()
    assert "4/4" in capsys.readouterr().err


def test_what_a_generator_yields_lasts_until_the_call(world):
    assert world.run("result = torch.stack(p.sum() for p in model.parameters()).shape") == (4,)


def test_a_forged_handle_ends_the_plugin(world):
    with world.lend(), pytest.raises(Malformed):
        world.lending.session.operate("get", 12345, "shape")


def test_random_operations_change_nothing():
    assert attack(Torch, range(15)) > 150
