"""One run through Rust, Python, C and stdio."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import callbox
from toy import CALLBOX, RELEASE, ROOT, tree

pytestmark = pytest.mark.needs("compiler")
EXAMPLES = ROOT / "examples/embed"
LANGUAGES = ["rust", "python", "c", "node"]
VALGRIND = [
    "valgrind",
    "-q",
    "--error-exitcode=9",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect",
    "--show-leak-kinds=definite,indirect",
    "--undef-value-errors=no",
]


def compile_c(source, program):
    flags = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", "-ffp-contract=off"]
    library = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lcallbox"]
    subprocess.run(["cc", *flags, f"-I{ROOT}/host/c", source, *library, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    commands = {
        "rust": [RELEASE / "curve"],
        "python": [sys.executable, EXAMPLES / "curve.py"],
        "c": [compile_c(EXAMPLES / "curve.c", tmp_path_factory.mktemp("c") / "curve")],
        "node": ["node", EXAMPLES / "curve.mjs"],
    }
    environment = {**os.environ, "PATH": f"{CALLBOX.parent}:{os.environ['PATH']}"}

    def launch(language, folder, die_in=None, under=()):
        folder.mkdir(exist_ok=True)
        shutil.copy(EXAMPLES / "callbox.json", folder)
        command = [*under, *commands[language], "callbox.json", *([str(die_in)] if die_in else [])]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode < 0 if die_in else done.returncode == 0, done.stderr
        return folder / "run"

    return launch


@pytest.fixture(scope="module")
def expected(launch, tmp_path_factory):
    run = launch("rust", tmp_path_factory.mktemp("rust"))
    assert callbox.read(run).epoch > 12 and callbox.read(run).state()["stop"]["best"] < 0.05
    return run


def outcome(run):
    return tree(run), callbox.read(run).state()


def decisions(run):
    lines = map(json.loads, (run / ".callbox/audit.jsonl").read_text().splitlines())
    return [{**line, "time": None} for line in lines if line["event"] == "request"]


@pytest.mark.parametrize("language", LANGUAGES[1:])
def test_the_same_decisions_and_outputs(launch, expected, tmp_path, language):
    run = launch(language, tmp_path)
    assert outcome(run) == outcome(expected)
    assert decisions(run) == decisions(expected) != []


@pytest.mark.parametrize("first", range(4))
def test_each_resumes_what_another_began(launch, expected, tmp_path, first):
    for language, die_in in zip((LANGUAGES * 2)[first:], [3, 7, 12, None], strict=False):
        run = launch(language, tmp_path, die_in)
    assert outcome(run) == outcome(expected)


def test_c_resumes_without_leaks(launch, expected, tmp_path):
    launch("c", tmp_path, die_in=10)
    assert outcome(launch("c", tmp_path, under=VALGRIND)) == outcome(expected)


def test_c_misuse_is_an_error(tmp_path):
    program = compile_c(Path(__file__).with_name("misuse.c"), tmp_path / "misuse")
    done = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "all refused\n"), done.stderr


def test_a_c_trainer_answers_questions(tmp_path, asker):
    program = compile_c(Path(__file__).with_name("answers.c"), tmp_path / "answers")
    config = json.dumps({"dir": "run", "plugins": {"asker": asker}})
    environment = {**os.environ, "CALLBOX_PYTHON": sys.executable}
    done = subprocess.run(
        [program, config], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[:4] == [
        'predict {"$array":"int64","shape":[1],"data":{"$bytes":"0700000000000000"}}',
        'call {"function":"judge","arguments":[],"keywords":{}}',
        "gradient_norms null",
        'add_metrics {"output":0.25}',
    ]
    assert "the judge is away" in done.stderr and "cannot give gradient norms" in done.stderr
    assert "this trainer cannot give predictions" in done.stdout
