"""Builds the wheels from which callbox installs without a compiler.

python scripts/build_wheels.py FOLDER [TARGET...]

The folder must hold NumPy for plugins already. A wheel is built for this machine, and for each Rust
target that is named.
"""

import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import tomllib
from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parent.parent
VERSION: str = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
MANYLINUX = "manylinux_2_28"
IS_LINUX = sys.platform == "linux"

INTERPRETERS_METADATA = f"""Metadata-Version: 2.4
Name: callbox-interpreters
Version: {VERSION}
Summary: The sandboxed Python interpreters of callbox's plugins, ready-made
"""


def main(out: Path, targets: list[str]) -> None:
    (numpy,) = out.glob("callbox_numpy-*.whl")
    needs = [f"callbox-interpreters=={VERSION}", f"callbox-numpy=={numpy.name.split('-')[1]}"]
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        own = build_host(output("rustc", "--print", "host-tuple"), work)
        entries = prebuild_interpreters(own, numpy, work)
        write_interpreters([it for it in entries if it.suffix == ".component"], "any", out)
        if IS_LINUX:
            write_interpreters(entries, f"{MANYLINUX}_{platform.machine()}", out)
        for wheel in [own, *(build_host(target, work) for target in targets)]:
            copy_with_extra(wheel, needs, out)


def run(*command: object, **environment: str) -> None:
    subprocess.run(list(map(str, command)), cwd=ROOT, env=os.environ | environment, check=True)


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def build_host(target: str, work: Path) -> Path:
    """zig links against an old glibc, whichever this machine has."""
    portable = ["--zig", "--compatibility", MANYLINUX] if "linux" in target else []
    maturin = ["maturin", "build", "--quiet", "--release", "--target", target, *portable]
    run(ROOT / "scripts/cross-toolchain", target, *maturin, "--out", work / target)
    (wheel,) = (work / target).glob("*.whl")
    return wheel


def prebuild_interpreters(host: Path, numpy: Path, work: Path) -> list[Path]:
    """The wheel's own command does it, since only the same build can load the native code."""
    tool = f"componentize-py=={metadata.version('componentize-py')}"
    run("uv", "venv", "--quiet", "--python", sys.executable, work / "venv")
    run("uv", "pip", "install", "--quiet", "--python", work / "venv", host, numpy, tool)
    run(work / "venv/bin/callbox", "prebuild", work / "made", CALLBOX_CACHE_DIR=f"{work}/cache")
    return sorted((work / "made").iterdir())


def write_interpreters(entries: list[Path], platform_tag: str, out: Path) -> None:
    """pip takes the wheel with native code where that fits, and the one for `any` elsewhere."""
    name, tag = f"callbox_interpreters-{VERSION}", f"py3-none-{platform_tag}"
    header = f"Wheel-Version: 1.0\nGenerator: callbox\nRoot-Is-Purelib: true\nTag: {tag}\n"
    with WheelFile(out / f"{name}-{tag}.whl", "w") as wheel:
        wheel.writestr(
            "callbox_interpreters/__init__.py", '"""Only callbox reads these files."""\n'
        )
        for entry in entries:
            wheel.writestr(f"callbox_interpreters/{entry.name}", entry.read_bytes())
        for owner, text in licences().items():
            wheel.writestr(f"{name}.dist-info/licenses/{owner}", text)
        wheel.writestr(f"{name}.dist-info/METADATA", INTERPRETERS_METADATA)
        wheel.writestr(f"{name}.dist-info/WHEEL", header)


def licences() -> dict[str, bytes]:
    """Those of the code in an interpreter. NumPy's are in its own wheel."""
    tool_files = metadata.files("componentize-py") or []
    return {
        "callbox": (ROOT / "LICENSE").read_bytes(),
        "CPython": Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_bytes(),
        **{
            f"componentize-py/{it.name}": it.read_binary()
            for it in tool_files
            if "LICENSE" in it.name
        },
    }


def copy_with_extra(source: Path, needs: list[str], out: Path) -> None:
    """Has the `python-plugins` extra bring `needs` in place of componentize-py.

    pyproject.toml cannot say so: a ready-made interpreter fits one build alone, and an install from
    source or from git must make its own.
    """
    required = "".join(f"Requires-Dist: {it} ; extra == 'python-plugins'\n" for it in needs)
    with WheelFile(source) as old, WheelFile(out / source.name, "w") as new:
        for member in old.infolist():
            contents = old.read(member)
            if member.filename.endswith(".dist-info/METADATA"):
                lines = contents.decode().splitlines(keepends=True)
                (tool,) = (it for it in lines if it.startswith("Requires-Dist: componentize-py"))
                contents = contents.replace(tool.encode(), required.encode())
            if not member.filename.endswith(".dist-info/RECORD"):
                new.writestr(member, contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
