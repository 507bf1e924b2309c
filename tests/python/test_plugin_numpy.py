"""The NumPy that `make numpy` builds, in the real sandbox."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import callbox
from toy import Toy, cli, train, tree

pytestmark = pytest.mark.needs("compiler")


@pytest.fixture(autouse=True)
def installed():
    assert importlib.util.find_spec("callbox_numpy"), "run `make numpy`"


def hook(body):
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    return (
        f"import numpy as np\nclass Mine(Plugin):\n    def on_epoch_end(self, epoch, logs):\n{body}"
    )


WORK = """
    random = np.random.default_rng(7)
    a, whole = random.normal(size=(20, 20)), random.integers(0, 9, 500)
    results = dict(
        random=a, whole=whole, legacy=np.random.RandomState(1).randn(5),
        shuffled=random.permutation(9), gamma=random.gamma(2.0, size=3),
        product=a @ a.T, solved=np.linalg.solve(a, a[0]), singular=np.linalg.svd(a)[1],
        eigen=np.linalg.eigvalsh(a + a.T), fit=np.polyfit(a[0], a[1], 2), det=np.linalg.det(a),
        fft=np.fft.fft2(a), rfft=np.fft.irfft(np.fft.rfft(a[0, :17].astype("f4"))),
        unique=np.unique(whole, return_counts=True), hashed=np.sort(np.unique_values(whole)),
        counts=np.bincount(whole), percentile=np.percentile(a, [5, 50]), order=a.argsort(1),
        half=a.astype("f2").sum(0), long=np.longdouble(a).sum().astype("f8"), roots=np.sqrt(a + 0j),
        functions=[np.exp(a), np.log1p(abs(a)), np.tanh(a), a**3, a // 0.3, np.arctan2(a, a.T)],
        missing=np.nanmean([1, np.nan]), masked=np.ma.masked_less(a, 0).mean(),
        big=np.int64(2) ** 40 * whole.astype("i8"), einsum=np.einsum("ij,kj->i", a, a),
        text=np.strings.str_len(np.array([repr(a[0, :3]), "é"])), histogram=np.histogram(a)[0],
        parsed=np.loadtxt(["1.5 2e3"]), objects=np.array([1, 2.5], object).sum(),
    )
    """


def test_it_gives_the_results_of_native_numpy(dir, script):
    train(dir, {"mine": script(hook(WORK + "np.savez_compressed('all', **results)"))}, [1])
    exec(textwrap.dedent(WORK), names := {"np": np})
    with np.load(dir / "mine/all.npz") as results:
        assert list(results) == list(names["results"])
        for name, expected in names["results"].items():
            tolerance = 1e-5 if name == "rfft" else 1e-10
            np.testing.assert_allclose(results[name], expected, tolerance, tolerance, err_msg=name)


KERNELS = """
    random, exact, close = np.random.default_rng(1), {}, {}
    special = [np.nan, np.inf, -np.inf, 0, 5e-324, 87.5, -100, 709.5, -745, 1e30]
    for kind in ("f4", "f8", "i4", "i8"):
        for size in (255, 256, 5000):
            wide = random.normal(size=size) * 1e8
            near = 2.0**30 + random.integers(0, [3, size // 9, 2**20], (size, 3)).T / 2**20
            ends = special if kind[0] == "f" else [np.iinfo(kind).min, np.iinfo(kind).max]
            for at, values in enumerate([wide, *near, np.ones(size), np.full(size, ends[0])]):
                mixed = random.permutation(np.append(values.astype(kind), np.array(ends, kind)))
                exact[f"sort {kind} {size} {at}"] = np.append(np.sort(mixed), np.sort(values))
    for kind, most in [("f4", 90), ("f8", 715)]:
        x = np.append(random.uniform(-1, 1, (2, 3001)) * [[most], [1]], special).astype(kind)
        close[kind] = x, np.exp(x), np.exp(x[::-1])[::-1], [np.exp(one) for one in x]
        for m, n, p in [(1, 9, 40), (7, 4, 5), (131, 259, 9), (40, 600, 1)]:
            a, b = (random.integers(-9, 9, shape).astype(kind) for shape in [(m, n), (n, p)])
            products = a @ b, np.dot(a, b), (b.T @ a.T).T, a[:, ::-1] @ b[::-1], (a[None] @ b)[0]
            exact[f"matmul {kind} {n}"] = products
    """


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_its_own_kernels_give_the_right_results(dir, script):
    train(dir, {"mine": script(hook(KERNELS + "np.savez('all', **exact, **close)"))}, [1])
    exec(textwrap.dedent(KERNELS), names := {"np": np})
    with np.load(dir / "mine/all.npz") as results:
        for name, expected in names["exact"].items():
            np.testing.assert_array_equal(results[name], expected, name)
        for kind in names["close"]:
            x, *ways = results[kind]
            np.testing.assert_array_equal(ways, [ways[0]] * 3)
            np.testing.assert_array_max_ulp(ways[0], np.exp(x.astype(np.longdouble)).astype(kind))


INTEGERS = """
    yes, few = np.arange(100_000) % 3 > 0, np.array([3, 1, 2, 1])
    table, old = np.array([[5, 1, 7], [2, 9, 0]]), np.random.RandomState(3)
    np.put(placed := np.zeros(4, int), few, few)
    np.add.at(placed, few, 1)
    results = dict(
        count=yes.sum() ** 3, nonzero=np.count_nonzero(yes) ** 3, bins=np.bincount(yes) ** 3,
        small=few.astype("i1").cumsum(), unsigned=few.astype("u4").prod(), trace=table.trace(),
        new=np.array(1), full=np.full(2, 7), typed=np.ones(2, int), named=np.ones(2, "int"),
        cast=yes[:3].astype(int), alias=np.int_(3), plus=yes[:3] + 1, chosen=np.where(yes, 1, 0),
        squares=[np.square(100_000), np.square(100_000)], product=np.multiply(100_000, 100_000),
        narrow=few.astype("i4") + 1, huge=few * 2**40, grid=np.indices((2, 2)), placed=placed,
        largest=table.argmax(1), smallest=table.argmin(), into=table.argmax(0, np.zeros(3, int)),
        order=few.argsort(), parts=np.argpartition(table[0], 1), lexical=np.lexsort(table),
        places=table.nonzero(), where=np.where(table), listed=np.argwhere(table),
        found=np.searchsorted(few, [2], sorter=few.argsort()), bucket=np.digitize(few, [2]),
        flat=np.ravel_multi_index(table.nonzero(), (2, 3)), split=np.unravel_index(4, (2, 3)),
        unique=np.concatenate(np.unique(few, True, True, True)), by_row=np.count_nonzero(table, 1),
        histogram=np.histogram(few)[0], wide=np.histogram(np.int32([-2e9, 0, 2e9]), 2)[0],
        repeated=few.repeat(few), tiled=np.tile(few, few[:2]), picked=np.choose([1, 0, 1], table),
        picked_by=np.choose(table[0] % 2, table), runs=np.add.reduceat(few, few[1:3]),
        taken=np.take_along_axis(table, table.argsort(1), 1), member=np.isin(few, few[:2]),
        inserted=np.insert(few, few[:2], 0), deleted=np.delete(few, few[:2]), padded=np.pad(few, 1),
        median=np.quantile(few, 0.5, method="lower"), masked=np.ma.masked_less(table, 2).count(0),
        corner=np.triu_indices(3), scaled=np.ldexp(1.0, few), text=np.strings.slice("abc", 1, None),
        drawn=old.randint(0, 2**40, 3), some=old.choice(9, 3, False), shuffled=old.permutation(5),
        weighted=old.choice(2, 3, p=[1, 0]), coins=old.binomial(few, 0.5),
        dice=old.multinomial(9, [0.5] * 2),
        events=old.poisson(3, 2), flips=old.binomial(9, 0.5, 2),
        modern=np.random.default_rng(1).choice(9, 3, p=[1 / 9] * 9),
    )
    """


def test_its_integers_are_as_wide_as_native_ones(dir, script):
    train(dir, {"mine": script(hook(INTEGERS + "np.savez('all', **results)"))}, [1])
    exec(textwrap.dedent(INTEGERS), names := {"np": np})
    with np.load(dir / "mine/all.npz") as results:
        for name, expected in names["results"].items():
            np.testing.assert_array_equal(results[name], np.array(expected), name, strict=True)


def test_its_errors_can_be_caught(dir, script):
    body = """
        self.caught = []
        for work in [
            lambda: np.linalg.inv(np.zeros((2, 2))), lambda: np.ones(2) + np.ones(3),
            lambda: np.fft.fft([]), lambda: np.ones(2)[5], lambda: np.linalg.cholesky([[-1]]),
        ]:
            try:
                work()
            except Exception as error:
                self.caught.append(type(error).__name__)
        """
    caught = train(dir, {"mine": script(hook(body))}, [1])[0].state()["mine"]["caught"]
    assert caught == ["LinAlgError", "ValueError", "ValueError", "IndexError", "LinAlgError"]


def test_arrays_in_attributes_and_files_survive_a_kill(tmp_path, dir, script, caplog):
    body = """
        if epoch == 0:
            self.random, self.mean = np.random.default_rng(1), np.zeros(3, "f4")
            self.first, self.best = self.mean[:1], np.float32(0.1)
            np.save("rows", np.zeros((0, 3)))
        self.mean += self.random.random(3)
        self.best = self.best * 3
        np.save("rows", np.vstack([np.load("rows.npy"), self.mean]))
        with open("both", "ab") as file:
            np.save(file, self.first), np.save(file, self.best)
        self.mean.tofile("raw")
        np.savetxt("text", np.fromfile("raw", "f4"))
        """
    plugins = {"mine": script(hook(body)), "backup": {"use": "backup"}}
    train(tmp_path / "straight", plugins, [1] * 3)
    train(dir, plugins, [1] * 3, die_in=2)
    run, _ = train(dir, plugins, [1] * 3)
    assert tree(dir / "mine") == tree(tmp_path / "straight/mine")
    expected = np.random.default_rng(1).random((3, 3)).cumsum(0)
    np.testing.assert_allclose(np.load(dir / "mine/rows.npy"), expected, 1e-6)
    np.testing.assert_allclose(np.loadtxt(dir / "mine/text"), expected[-1], 1e-6)
    with open(dir / "mine/both", "rb") as file:
        firsts = [np.load(file) for _ in range(6)][::2]
    np.testing.assert_allclose(firsts, expected[:, :1], 1e-6)
    assert run.state()["mine"]["best"] == pytest.approx(2.7) and "restore" not in caplog.text
    assert "first = <float32 array [1]>" in cli("status", dir)


def test_tensors_arrive_as_arrays_only_where_it_is_wanted(dir, script):
    source = """
        import sys
        class Mine(Plugin):
            def on_tensors(self, tensors):
                self.seen = "numpy" in sys.modules, repr(tensors["w"])
        """
    plugins = {"plain": script(source, ["data"])}
    plugins["named"] = script(source, ["data"], {"packages": ["numpy"]})
    with callbox.Run(dir, plugins, Toy()) as run:
        run.write_tensors({"w": np.ones((1, 2), "f4")})
    assert {name: state["seen"]["__tuple__"] for name, state in run.state().items()} == {
        "plain": [False, "Tensor(shape=(1, 2), values=[1.0, 1.0])"],
        "named": [True, "array([[1., 1.]], dtype=float32)"],
    }


def test_each_plugin_draws_its_own_unseeded_numbers(dir, script):
    plugin = script(hook("self.drawn = np.random.rand()"))
    states = train(dir, {"a": plugin, "b": plugin}, [1])[0].state()
    assert states["a"] != states["b"]


def test_an_array_obeys_the_memory_limit(dir, script):
    with pytest.raises(callbox.PluginError, match="`memory` limit"):
        train(dir, {"mine": script(hook("np.ones(1 << 27)"), [], {"memory": "256MiB"})}, [1])


def test_without_it_the_error_gives_the_command(tmp_path, dir, script, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    builder = shutil.which("componentize-py", path=os.path.dirname(sys.executable))
    (tmp_path / "bare/bin/componentize-py").symlink_to(builder)
    monkeypatch.setenv("CALLBOX_PYTHON", str(tmp_path / "bare/bin/python"))
    for sandbox in [{}, {"packages": ["numpy"]}]:
        with pytest.raises(callbox.ConfigError, match="run `make numpy`"):
            callbox.Run(dir, {"mine": script(hook("pass"), sandbox=sandbox)})


def test_the_script_can_have_arrays_back_as_arrays(dir, script):
    source = """
    import numpy as np

    class Keeper(Plugin):
        def on_train_end(self, logs):
            whole = np.arange(6, dtype="float32").reshape(2, 3)
            self.kept = {"whole": whole, "column": whole[:, 1]}
            self.other = self.same = np.asfortranarray(whole)
    """
    with callbox.Run(dir, {"mine": script(source)}) as run:
        pass
    for source in (run, callbox.read(dir)):
        state = source.state(arrays=True)["mine"]
        assert state["kept"]["column"].tolist() == [1, 4]
        for array in (state["kept"]["whole"], state["other"], state["same"]):
            assert array.dtype == "float32" and array.tolist() == [[0, 1, 2], [3, 4, 5]]
