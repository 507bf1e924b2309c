"""Writes this release's plugins and runs into tests/released/. It runs only when it is named:

    pytest tests/python/store_release.py

The release's folder must already hold the programs: `keeper.py` and `adapters/programs.py`. Each
step fails if what it would write is there, since a stored run must never be made again.
"""

import shutil
import signal
import subprocess

import pytest

import callbox
import test_released
import test_sharded
import test_stores
import toy
from stores import MockGcs
from toy import ROOT, Line, cli
from trainers.launcher import Launcher

RELEASE = ROOT / "tests/released" / callbox.__version__
# Late enough for a best model and a lowered rate, and inside an epoch where a framework has steps.
KILLED_AT_TICK = {
    "keras": 8,
    "lightning": 27,
    "transformers": 35,
    "torch": 27,
    "xgboost": 7,
    "lightgbm": 6,
}


def new(name):
    path = RELEASE / name
    assert not path.exists(), f"{path} has been stored already"
    return path


def test_the_plugins_and_their_runs(monkeypatch, tmp_path):
    subprocess.run([ROOT / "scripts/build-plugins", "--check"], check=True)
    shutil.copy(ROOT / "host/callbox/components/early-stop.wasm", new("rust.wasm"))
    shrink = ROOT / "plugins/target/wasm32-unknown-unknown/release/shrink.wasm"
    cli("build", shrink, "--output", new("shrink.wasm"))
    in_c = shutil.copytree(ROOT / "examples/plugins/c", tmp_path / "c")
    subprocess.run([in_c / "build"], check=True)
    shutil.copy(in_c / "divergence.wasm", new("c.wasm"))

    monkeypatch.chdir(RELEASE)
    losses = test_released.LOSSES
    toy.train(new("run").name, test_released.PLUGINS, losses, die_in=4)
    toy.train(new("asking").name, test_released.ASKING, losses, die_in=4, trainer=Line())


def test_the_programs_that_embed():
    for path in ("host/c/callbox.h", "examples/embed/curve.c", "examples/embed/arrow.h"):
        shutil.copy(ROOT / path, new((ROOT / path).name))
    for name in ("curve.mjs", "callbox.mjs"):
        shutil.copy(ROOT / "examples/embed" / name, new(name))


@pytest.mark.parametrize("name", KILLED_AT_TICK)
def test_a_framework_s_runs(name, tmp_path):
    launcher, folder = Launcher(name, tmp_path), new(f"adapters/{name}")
    programs = RELEASE / "adapters/programs.py"
    launcher(tmp_path / "runs/finished", None, programs=programs)
    kill = {"exit": -signal.SIGKILL, "die_at_tick": KILLED_AT_TICK[name]}
    launcher(tmp_path / "runs/killed", None, programs=programs, **kill)
    launcher.close()
    shutil.copytree(tmp_path / "runs", folder)
    with (folder.parent / "empty-folders.txt").open("a") as listed:
        for path in sorted(folder.rglob("*")):
            if path.is_dir() and not any(path.iterdir()):
                print(path.relative_to(folder.parent), file=listed)


def test_a_sharded_run(tmp_path):
    launcher = Launcher("shards", tmp_path)
    job = {
        "setup": "loop",
        "variant": "fsdp",
        "width": 4,
        "ranks": 2,
        "epochs": test_sharded.EPOCHS,
    }
    outcomes = launcher.ranks(tmp_path / "run", test_sharded.PLUGINS, die_at_tick=11, **job)
    launcher.close()
    assert -signal.SIGKILL in [each["exit"] for each in outcomes]
    shutil.copytree(tmp_path / "run", new("sharded"))


@pytest.mark.parametrize(("name", "die_in"), [("killed", 5), ("finished", None)])
def test_a_run_in_a_bucket(name, die_in, monkeypatch, tmp_path):
    store, folder = MockGcs(), new(f"bucket/{name}")
    for variable, value in store.environment.items():
        monkeypatch.setenv(variable, value)
    plugins, losses = test_stores.PLUGINS, test_stores.LOSSES
    toy.train("gs://bucket/run", plugins, losses, die_in=die_in, work_dir=tmp_path)
    for path in store.names("run"):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(store.read(f"run/{path}"))
    store.shutdown()
