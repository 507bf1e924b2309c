"""`callbox.jax.State`, for a pytree and for Flax nnx."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy
import optax
import pytest
import safetensors.numpy
from flax import nnx

import callbox
import callbox.jax
from toy import finish, start

X = numpy.linspace(-1, 1, 24, dtype="float32").reshape(12, 2)
BACKUP = {"backup": {"use": "backup", "every_steps": 1}}
PLATEAU = {"use": "plateau", "patience": 1, "factor": 0.5, "min_delta": 99}
ADAM = optax.inject_hyperparams(optax.adam, hyperparam_dtype=jnp.float32)(0.1)


class KilledError(Exception):
    pass


def described(tree):
    """Each leaf's type and value."""

    def describe(leaf):
        if not isinstance(leaf, jax.Array):
            return repr(leaf)
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return (
            str(jax.typeof(leaf)),
            leaf.weak_type if not is_key else None,
            (jax.random.key_data(leaf) if is_key else leaf).tolist(),
        )

    return [describe(leaf) for leaf in jax.tree.leaves(tree)]


@functools.partial(jax.jit, donate_argnums=0)
def step(tree, x):
    key, noise = jax.random.split(tree["key"])
    gradient = jax.grad(lambda w: jnp.square(x @ w + jax.random.normal(noise)).mean())(tree["w"])
    updates, moments = ADAM.update(gradient, tree["moments"])
    w = optax.apply_updates(tree["w"], updates)
    return {"w": w, "moments": moments, "key": key, "heat": tree["heat"] * 0.9}


def train_tree(dir, plugins, die_at=None):
    w = jnp.ones(2, jnp.bfloat16)
    inner = {"w": w, "moments": ADAM.init(w), "key": jax.random.key(0, impl="rbg"), "heat": 1.0}
    order = {"key": jax.random.PRNGKey(1), "rng": numpy.random.default_rng(0)}
    state = callbox.jax.State({"inner": inner, "order": order, "losses": [], "first": None})
    with contextlib.suppress(KilledError), callbox.Run(dir, plugins, state) as run:
        for _ in run.epochs(4):
            order = state.tree["order"]
            order["key"], key = jax.random.split(order["key"])
            rows = X[jax.random.permutation(key, 12)] + order["rng"].random()
            for x in run.batches(rows.reshape(3, 4, 2)):
                if run.step == die_at:
                    raise KilledError
                state.tree["inner"] = step(state.tree["inner"], x)
                state.tree["losses"].append(run.step)
                state.tree["first"] = state.tree["first"] or {"x": x}
                run.iteration_end({})
            run.epoch_end({"val_loss": [3, 1, 2, 4][run.epoch]})
    state.tree["order"]["rng"] = state.tree["order"]["rng"].random()
    return state.tree


@pytest.mark.parametrize("background", [False, True])
def test_a_tree_resumes_exactly_with_its_types_and_its_rate(tmp_path, background):
    plugins = {"backup": {**BACKUP["backup"], "background": background}, "plateau": PLATEAU}
    straight = train_tree(tmp_path / "straight", plugins)
    assert straight["inner"]["moments"].hyperparams["learning_rate"] < 0.03
    for die_at in (4, 8, None):
        resumed = train_tree(tmp_path / "killed", plugins, die_at)
    assert described(resumed) == described(straight)


def test_the_best_weights_come_back_and_load_without_callbox(dir):
    stop = {"use": "early-stop", "patience": 9, "restore_best": True}
    plugins = {**BACKUP, "stop": stop, "export": {"use": "export", "every": 1, "max_to_keep": 9}}
    train_tree(dir, plugins, die_at=10)
    tree = train_tree(dir, plugins)
    exported = safetensors.numpy.load_file(callbox.read(dir).exports[1] / "tree.safetensors")
    assert exported["inner.w"].tolist() == tree["inner"]["w"].tolist()
    assert not any("moments" in name or "key" in name for name in exported)
    assert tree["inner"]["moments"].count == 12


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear, self.norm = nnx.Linear(2, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.dropout, self.epochs_seen = nnx.Dropout(0.5, rngs=rngs), 0

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x))).sum(1)


@nnx.jit
def learn(model, optimizer, x):
    optimizer.update(model, nnx.grad(lambda model: jnp.square(model(x) - 1).mean())(model))


def train_nnx(dir, die_at=None):
    model = Net()
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)
    state = callbox.jax.State(model, optimizer)
    numpy.random.seed(0)
    plugins = {**BACKUP, "plateau": PLATEAU}
    with contextlib.suppress(KilledError), callbox.Run(dir, plugins, state) as run:
        for _ in run.epochs(3):
            model.epochs_seen += 1
            for x in run.batches(numpy.random.permutation(X).reshape(3, 4, 2)):
                if run.step == die_at:
                    raise KilledError
                learn(model, optimizer, x)
                run.iteration_end({})
            run.epoch_end({"val_loss": 1})
    return described(nnx.state((model, optimizer))), model.epochs_seen, state.get("learning_rate")


def test_an_nnx_model_and_its_optimizer_resume_in_place(tmp_path, caplog):
    straight = train_nnx(tmp_path / "straight")
    assert straight[1:] == (3, pytest.approx(0.025))
    train_nnx(tmp_path / "killed", die_at=7)
    assert train_nnx(tmp_path / "killed") == straight
    assert "WARNING" not in caplog.text


def test_sharded_arrays_come_back_on_their_devices_and_on_fewer(tmp_path):
    source = """
    import os
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    import callbox.jax, jax, jax.numpy as jnp, numpy
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    def launch(devices, steps):
        rows = NamedSharding(Mesh(jax.devices()[:devices], "rows"), PartitionSpec("rows"))
        keys = jax.device_put(jax.random.split(jax.random.key(0), 4), rows)
        w = jax.device_put(jnp.arange(8, dtype=jnp.bfloat16), rows)
        state = callbox.jax.State({"w": w, "sum": jnp.zeros(8), "keys": keys})
        with callbox.Run(sys.argv[1], {"backup": {"use": "backup"}}, state) as run:
            print([len(leaf.devices()) for leaf in jax.tree.leaves(state.tree)])
            for _ in run.steps(steps):
                tree = state.tree
                state.tree = {**tree, "w": tree["w"] * 2, "sum": tree["sum"] + tree["w"]}
        return state.tree

    launch(4, 1), launch(4, 2)
    print(numpy.asarray(launch(2, 3)["sum"]).tolist())
    """
    said = finish(start(source, tmp_path / "run"))[0].splitlines()
    assert said == ["[4, 1, 4]", "[4, 4, 4]", "[2, 1, 2]", str([7.0 * n for n in range(8)])]


def steps(dir, tree, plugins=BACKUP, change=lambda tree: tree):
    state = callbox.jax.State(tree)
    with callbox.Run(dir, plugins, state) as run:
        for _ in run.epochs(3):
            state.tree = change(state.tree)
            run.epoch_end({"val_loss": 1})


def test_mistakes_are_named(tmp_path):
    with pytest.raises(callbox.Error, match="is still as `State` was given it"):
        steps(tmp_path / "a", {"w": jnp.ones(2)})
    steps(tmp_path / "a", {"w": jnp.ones(2)}, change=lambda tree: {"w": tree["w"] + 1})
    with pytest.raises(callbox.ResumeError, match="nothing for these leaves: weights"):
        steps(tmp_path / "a", {"weights": jnp.ones(2)})
    with pytest.raises(callbox.Error, match="no place for these new leaves: late"):
        steps(tmp_path / "b", {"w": 1}, change=lambda tree: {**tree, "late": 1})
    with pytest.raises(callbox.Error, match=r"`w` in `state\.tree` was donated"):
        steps(tmp_path / "c", {"w": jnp.ones(2)}, change=lambda tree: tree["w"].delete() or tree)


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        (optax.sgd(0.1), "inject_hyperparams"),
        (optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(1, 0, 9)), "follows a schedule"),
    ],
)
def test_a_rate_that_cannot_be_set_is_refused(optimizer, cause):
    with pytest.raises(KeyError, match=cause):
        callbox.jax.State(optimizer.init(jnp.ones(2))).set("learning_rate", 0.01)
