"""Builds NumPy for the sandbox's CPython, from its sdist, into a wheel.

python plugins/numpy/build.py FOLDER_FOR_THE_WHEEL
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomllib
import ziglang
from wheel.wheelfile import WheelFile

import edits
import int64
import kernels

VERSION = "2.4.6"
SDIST_SHA256 = "f3a3570c4a2a16746ac2c31a7c7c7b0c186b95ce902e33db6f28094ed7387dda"
PYTHON = "3.14"
"""The CPython inside componentize-py."""
SUFFIX = ".cpython-314-wasm32-wasi.so"

HERE = Path(__file__).resolve().parent
CALLBOX = tomllib.loads((HERE / "../../Cargo.toml").read_text())["workspace"]["package"]["version"]
WHEEL_VERSION = f"{VERSION}.{CALLBOX}"
"""Each callbox builds it differently, and a ready-made interpreter fits one build alone."""
ZIG = Path(ziglang.__file__).with_name("zig")

OPTIONS = [
    *("--buildtype=plain", "-Db_ndebug=true", "-Dblas=none", "-Dlapack=none"),
    *(f"-Ddisable-{part}=true" for part in ["optimization", "highway", "svml", "intel-sort"]),
    "-Ddisable-threading=true",
]
CROSS_FILE = """
[binaries]
c = ['{here}/compiler', 'cc']
cpp = ['{here}/compiler', 'c++']
ar = ['{zig}', 'ar']
python = '{python}'

[host_machine]
system = 'wasi'
cpu_family = 'wasm32'
cpu = 'wasm32'
endian = 'little'

[properties]
longdouble_format = 'IEEE_QUAD_LE'
skip_sanity_check = true
"""
# These serve only NumPy's own tests, and the programs that build extensions.
UNUSED_MODULES = ("_tests", "_simd", "lapack_lite")
UNUSED_FOLDERS = {"tests", "f2py", "distutils", "_build_utils", "_pyinstaller", "_examples"}
WHEEL_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: callbox-numpy\nVersion: {WHEEL_VERSION}\n"
    "Summary: NumPy for callbox's Python plugins, built for WebAssembly\n",
    "WHEEL": "Wheel-Version: 1.0\nGenerator: callbox\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        os.environ.update(ZIG=str(ZIG), WORK=str(work), ZIG_GLOBAL_CACHE_DIR=str(work / "zig"))
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        print(f"building NumPy {VERSION} for plugins (about 2 CPU-minutes)", file=sys.stderr)
        gather_headers(work)
        source = fetch_source(work)
        int64.apply(source / "numpy")
        edits.make(kernels.EDITS, source / "numpy")
        build_runtime(work)
        files = build(source, work)
        write_wheel(files, source, out)


def run(*command: object) -> str:
    """Keeps a step's long output to itself unless it fails."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout[-8000:]}{done.stderr[-8000:]}\n{command[0]} failed")
    return done.stdout


def gather_headers(work: Path) -> None:
    """Takes them from any CPython of the right version: this machine's, or conda-forge's."""
    python = shutil.which(f"python{PYTHON}")
    where = "import sysconfig; print(sysconfig.get_path('include'), end='')"
    found = python and subprocess.run([python, "-c", where], capture_output=True, text=True).stdout
    if found and Path(found, "Python.h").is_file():
        headers = Path(found)
    elif shutil.which("micromamba"):
        options = "--yes --quiet --no-deps --override-channels --channel conda-forge"
        run("micromamba", "create", *options.split(), "-p", work / "python", f"python={PYTHON}")
        headers = work / f"python/include/python{PYTHON}"
    else:
        sys.exit(f"Python {PYTHON}'s headers are needed: run `uv python install {PYTHON}`")
    shutil.copytree(headers, work / "include")
    shutil.copy(HERE / "pyconfig.h", work / "include")
    shutil.copy(HERE / "prelude.h", work)


def fetch_source(work: Path) -> Path:
    """`pip download` would build the sdist, to read its metadata."""
    index = ["--index-url", url] if (url := os.environ.get("PIP_INDEX_URL")) else []
    run("unearth", f"numpy=={VERSION}", "--no-binary", *index, "--download", work)
    sdist = work / f"numpy-{VERSION}.tar.gz"
    if hashlib.sha256(sdist.read_bytes()).hexdigest() != SDIST_SHA256:
        sys.exit(f"{sdist.name} does not have the digest that is pinned")
    shutil.unpack_archive(sdist, work)
    return work / f"numpy-{VERSION}"


def build_runtime(work: Path) -> None:
    """What each module needs that componentize-py does not link in, and our kernels."""
    builtins, ours = work / "compiler_rt.o", work / "runtime.o"
    options = "-target wasm32-wasi -fPIC -OReleaseFast -fstrip -fno-builtin -fno-compiler-rt -lc"
    source = ZIG.parent / "lib/compiler_rt.zig"
    run(ZIG, "build-obj", source, *options.split(), f"-femit-bin={builtins}")
    run(HERE / "compiler", "cc", "-c", HERE / "runtime.c", "-o", ours)
    objects = [work / f"{name}.o" for name in kernels.SOURCES]
    for name, made in zip(kernels.SOURCES, objects, strict=True):
        run(HERE / "compiler", "c++", "-std=c++17", "-c", HERE / name, "-o", made)
    run(ZIG, "ar", "rcs", work / "runtime.a", builtins, ours, *objects)


def build(source: Path, work: Path) -> dict[str, Path]:
    """Returns the files of the `numpy` package, by their paths when installed."""
    folder, cross = work / "build", work / "cross.ini"
    cross.write_text(CROSS_FILE.format(here=HERE, zig=ZIG, python=sys.executable))
    meson = source / "vendored-meson/meson/meson.py"
    run(sys.executable, meson, "setup", folder, source, "--cross-file", cross, *OPTIONS)
    plan = json.loads((folder / "meson-info/intro-install_plan.json").read_text())
    files = dict(wanted_files(plan))
    modules = [path.relative_to(folder) for name, path in files.items() if name.endswith(SUFFIX)]
    run("ninja", "-C", folder, *modules)
    return files


def wanted_files(plan: dict[str, dict[str, Any]]) -> Iterator[tuple[str, Path]]:
    for origin, entry in (item for section in plan.values() for item in section.items()):
        top = Path(entry["destination"].removeprefix("{py_platlib}/"))
        for path in Path(origin).rglob("*.py") if Path(origin).is_dir() else [Path(origin)]:
            name = top / path.relative_to(origin)
            module = name.name.partition(".")[0]
            if UNUSED_FOLDERS.intersection(name.parts) or module.endswith(UNUSED_MODULES):
                continue
            if name.suffix == ".py":
                yield str(name), path
            elif name.suffix == ".so":
                yield str(name.with_name(module + SUFFIX)), path


def write_wheel(files: dict[str, Path], source: Path, out: Path) -> None:
    """The host finds `callbox_numpy`, and keys its interpreter by the `digest` in it."""
    out.mkdir(parents=True, exist_ok=True)
    info, digest = f"callbox_numpy-{WHEEL_VERSION}.dist-info", hashlib.sha256()
    with WheelFile(out / f"callbox_numpy-{WHEEL_VERSION}-py3-none-any.whl", "w") as wheel:
        for name, path in sorted(files.items()):
            digest.update(name.encode() + path.read_bytes())
            wheel.writestr(f"callbox_numpy/site/{name}", path.read_bytes())
        wheel.writestr("callbox_numpy/digest", digest.hexdigest())
        wheel.writestr("callbox_numpy/__init__.py", '"""NumPy for the sandbox, in `site`."""\n')
        for path in [source / "LICENSE.txt", *sorted(source.glob("numpy/**/LICENSE*"))]:
            wheel.writestr(f"{info}/licenses/{path.relative_to(source)}", path.read_bytes())
        for name, text in WHEEL_FILES.items():
            wheel.writestr(f"{info}/{name}", text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
