"""`callbox build` gives the same bytes for the same input."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from toy import CALLBOX, ROOT, cli, train

pytestmark = pytest.mark.needs("compiler")

PACKAGE = {
    "__init__.py": "from .plugin import Mine\n",
    "plugin.py": (
        "from callbox_plugin import Plugin\n"
        "from .words import WHY\n"
        "class Mine(Plugin):\n"
        "    def on_epoch_end(self, epoch, logs): self.stop(WHY)\n"
    ),
    "words.py": "WHY = 'built'\n",
}


@pytest.mark.parametrize("flags", [[], ["--no-interpreter"]])
def test_a_python_plugin_wherever_and_whenever_it_is_built(tmp_path, dir, flags):
    first, second = tmp_path / "mine", tmp_path / "some where/else/mine"
    for folder, names in [(first, list(PACKAGE)), (second, list(PACKAGE)[::-1])]:
        folder.mkdir(parents=True)
        for name in names:
            (folder / name).write_text(PACKAGE[name])
    os.utime(second / "words.py", (0, 0))
    (second / "__pycache__").mkdir()
    (second / "__pycache__/words.cpython-311.pyc").write_text("left by a test run")
    cli("build", first, *flags)
    cli("build", *flags, cwd=second)

    built = first.with_suffix(".wasm").read_bytes()
    assert built == second.with_suffix(".wasm").read_bytes()
    assert (len(built) < 1000) == bool(flags)
    shutil.rmtree(first)
    run, _ = train(dir, {"mine": {"use": first.with_suffix(".wasm")}}, [1, 2])
    assert (run.epoch, run.stop_reason) == (1, "built")


def new_project(folder):
    cli("new", folder, "--lang", "rust")


def project_with_a_dependency(folder):
    """The dependency can panic, so the path of its source is in the module."""
    (folder / "src").mkdir(parents=True)
    (folder / "Cargo.toml").write_text(
        'package = { name = "mine", edition = "2021" }\n'
        'lib.crate-type = ["cdylib"]\n'
        'dependencies.fastrand = { version = "2", default-features = false }\n'
    )
    (folder / "src/lib.rs").write_text(
        "#[no_mangle] fn roll(n: u32) -> u32 { fastrand::Rng::with_seed(1).u32(0..n) }"
    )


@pytest.mark.parametrize(
    "make", [project_with_a_dependency, pytest.param(new_project, marks=pytest.mark.slow)]
)
def test_a_rust_project_on_two_machines(tmp_path, make):
    """Each has the project, Cargo's home and the target folder somewhere else."""
    home, built = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")), []
    for machine, variables in [("a", {}), ("b c", {"RUSTFLAGS": ""})]:
        (folder := tmp_path / machine).mkdir()
        (folder / "cargo").symlink_to(home)
        make(folder / "mine")
        variables |= {"CARGO_HOME": f"{folder}/cargo", "CARGO_TARGET_DIR": f"{folder}/target"}
        command = [ROOT / "scripts/plugin-toolchain", CALLBOX, "build", folder / "mine"]
        subprocess.run(command, env=os.environ | variables, check=True)
        built.append((folder / "mine/mine.wasm").read_bytes())
    assert built[0] == built[1] and bytes(tmp_path) not in built[0]
