"""One run through Rust, Python, C and stdio."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import callbox
from toy import CALLBOX, RELEASE, ROOT, cli, finish, tree

pytestmark = pytest.mark.needs("compiler")
EXAMPLES = ROOT / "examples/embed"
PROGRAMS = Path(__file__).with_name("embedding")
RELEASED = ROOT / "tests/released"
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{CALLBOX.parent}:{os.environ['PATH']}",
    "CALLBOX_PYTHON": sys.executable,
}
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


def compile_c(source, program, header=ROOT / "host/c"):
    flags = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", "-ffp-contract=off"]
    flags += ["-Wno-unused-parameter", f"-I{header}", f"-I{EXAMPLES}"]
    library = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lcallbox"]
    subprocess.run(["cc", *flags, source, *library, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    built = tmp_path_factory.mktemp("c")
    commands = {
        "rust": [RELEASE / "curve"],
        "python": [sys.executable, EXAMPLES / "curve.py"],
        "c": [compile_c(EXAMPLES / "curve.c", built / "curve")],
        "c 0.2.0": [compile_c(EXAMPLES / "curve.c", built / "older", RELEASED / "0.2.0")],
        "c 0.3.0": [compile_c(RELEASED / "0.3.0/curve.c", built / "old", RELEASED / "0.3.0")],
        "node": ["node", EXAMPLES / "curve.mjs"],
        "node 0.2.0": ["node", RELEASED / "0.2.0/curve.mjs"],
        "node 0.3.0": ["node", RELEASED / "0.3.0/curve.mjs"],
    }

    def launch(language, folder, die_in=None, under=()):
        folder.mkdir(exist_ok=True)
        shutil.copy(EXAMPLES / "callbox.json", folder)
        command = [*under, *commands[language], "callbox.json", *([str(die_in)] if die_in else [])]
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode < 0 if die_in else done.returncode == 0, done.stderr
        return folder / "run"

    return launch


@pytest.fixture(scope="module")
def expected(launch, tmp_path_factory):
    run = launch("rust", tmp_path_factory.mktemp("rust"))
    assert callbox.read(run).epoch > 12 and callbox.read(run).state()["stop"]["best"] < 0.05
    return run


def outcome(run):
    # Each further rank has a run folder of its own, inside the first's.
    outputs = {path: data for path, data in tree(run).items() if ".callbox" not in path}
    return outputs, callbox.read(run).state()


def decisions(run):
    lines = map(json.loads, (run / ".callbox/audit.jsonl").read_text().splitlines())
    return [{**line, "time": None} for line in lines if line["event"] == "request"]


@pytest.mark.parametrize(
    "language", [*LANGUAGES[1:], "c 0.2.0", "node 0.2.0", "c 0.3.0", "node 0.3.0"]
)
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


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    """Runs the programs of embedding/scenario.py. Returns what each rank printed."""
    commands = {
        "rust": [RELEASE / "scenario"],
        "python": [sys.executable, "-u", PROGRAMS / "scenario.py"],
        "c": [compile_c(PROGRAMS / "scenario.c", tmp_path_factory.mktemp("c") / "scenario")],
        "node": ["node", PROGRAMS / "scenario.mjs"],
    }

    def scenario(language, folder, ranks, die_at=0, by=signal.SIGKILL):
        shutil.rmtree(folder / "meetings", ignore_errors=True)
        (folder / "meetings").mkdir(parents=True)
        for name in ("scenario.json", "watcher.py"):
            shutil.copy(PROGRAMS / name, folder)
        processes = [
            subprocess.Popen(
                [*commands[language], "scenario.json", *map(str, [rank, ranks, die_at, by.value])],
                cwd=folder,
                env=ENVIRONMENT,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            for rank in range(ranks)
        ]
        # Node's client exits as a shell reports a signal.
        code = 0 if not die_at else 143 if (language, by) == ("node", signal.SIGTERM) else -by
        try:
            return [finish(process, code) for process in processes]
        finally:
            for process in processes:
                process.kill()

    return scenario


@pytest.fixture(scope="module", params=[1, 2], ids=["alone", "two ranks"])
def straight(request, scenario, tmp_path_factory):
    """The number of ranks, what each printed under Rust, and the run's outcome."""
    folder = tmp_path_factory.mktemp("straight")
    printed = [out for out, _ in scenario("rust", folder, request.param)]
    lines = printed[0].splitlines()
    assert {"save_later", "snapshot", "write_held", "restore", "digit 9"} <= set(lines)
    # The rate halves after epochs 3, 4 and 5, so 25 steps come to 8 + 1 + 0.5 + 0.0625.
    assert lines[-1] == "ended 6 26 6 2 the pair was [9.5625, -25.0]"
    assert {"export/model-6/served", "rows/records.tfrecord"} <= set(tree(folder / "run"))
    assert '"feature_importance"' in (folder / "run/debug/tensors.jsonl").read_text()
    return request.param, printed, outcome(folder / "run")


@pytest.mark.parametrize("language", LANGUAGES[1:])
def test_every_host_is_asked_the_same_and_gives_the_same(scenario, straight, tmp_path, language):
    ranks, printed, expected = straight
    assert [out for out, _ in scenario(language, tmp_path, ranks)] == printed
    assert outcome(tmp_path / "run") == expected


@pytest.mark.parametrize("language", LANGUAGES)
def test_killed_and_preempted_it_ends_the_same(scenario, straight, tmp_path, language):
    ranks, printed, expected = straight
    scenario(language, tmp_path, ranks, die_at=11)
    (_, said), *_ = scenario(language, tmp_path, ranks, die_at=17, by=signal.SIGTERM)
    assert "SIGTERM: saved a checkpoint at epoch 4" in said and "no checkpoint" not in said
    ended = [out.splitlines() for out, _ in scenario(language, tmp_path, ranks)]
    assert {"resumed 1", "read_held"} <= set(ended[0])
    assert [lines[-2:] for lines in ended] == [out.splitlines()[-2:] for out in printed]
    assert outcome(tmp_path / "run") == expected


def test_a_c_host_logs_interrupts_and_says_why_it_failed(tmp_path, script):
    spinner = script("""
    class Spinner(Plugin):
        def on_epoch_end(self, epoch, logs):
            while True:
                pass
    """)
    program = compile_c(PROGRAMS / "host.c", tmp_path / "host")
    done = subprocess.run(
        [program, spinner["use"]], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, done.stdout) == (0, "", cli("--version").split(" ")[1])


def test_c_misuse_is_an_error(tmp_path):
    program = compile_c(PROGRAMS / "misuse.c", tmp_path / "misuse")
    done = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "all refused\n"), done.stderr


def test_a_c_trainer_answers_questions(tmp_path, asker):
    program = compile_c(PROGRAMS / "answers.c", tmp_path / "answers")
    config = json.dumps({"dir": "run", "plugins": {"asker": asker}})
    done = subprocess.run(
        [program, config], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[:4] == [
        'predict {"$array":"int64","shape":[1],"data":{"$bytes":"0700000000000000"}}',
        'call {"function":"judge","arguments":[],"keywords":{}}',
        "gradient_norms null",
        'add_metrics {"output":0.25}',
    ]
    assert "the judge is away" in done.stderr and "cannot give gradient norms" in done.stderr
    assert "this trainer cannot give predictions" in done.stdout
