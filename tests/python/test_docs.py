"""The manual and the examples do what they say."""

import ast
import functools
import json
import os
import re
import subprocess
import sys

import pytest

import callbox
from toy import CALLBOX, ROOT, cli, train, weights_in

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ENVIRONMENT = {**os.environ, "PATH": f"{CALLBOX.parent}:{os.environ['PATH']}"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)


def shell(command, folder, *wrapper):
    done = subprocess.run(
        [*wrapper, "bash", "-c", f"{command}; exit $?"],
        cwd=folder,
        env={**ENVIRONMENT, "CARGO_TARGET_DIR": str(ROOT / "plugins/target")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def shell_with_rust(command, folder):
    """Runs a command as a user who has the Wasm target would."""
    return shell(command, folder, ROOT / "scripts/plugin-toolchain")


def follow(page, folder, run=shell):
    """Does what a page tells its reader to, and checks what they are told that they will see.

    A block that starts with a comment such as `# train.py` is a file. In a `console` block, each
    line of output must appear in its order, and `...` stands for anything.
    """
    for language, text in blocks(page):
        if file := re.match(r"(?:#|//) (the end of )?(\S+\.\w+)\n", text):
            with open(folder / file[2], "a" if file[1] else "w") as opened:
                opened.write(text)
        for step in re.split(r"^\$ ", text, flags=re.M)[1:] if language == "console" else []:
            command, *expected = step.splitlines()
            code, output = run(command, folder)
            assert code == (128 + 9 if "Killed" in expected else 0), output
            parts = [part.strip() for line in expected for part in line.split("...")]
            assert is_in_order(parts, output), f"$ {command}\n{output}"


def is_in_order(parts, text):
    for part in parts:
        _, found, text = text.partition(part) if part else ("", True, text)
        if not found:
            return False
    return True


@pytest.mark.needs("xgboost")
def test_the_tutorial_word_for_word(tmp_path):
    follow("tutorial.md", tmp_path)


def test_the_plugin_guide_word_for_word(tmp_path):
    follow("guides/write-a-plugin.md", tmp_path)
    sent = []
    plugins = {
        "progress": {"use": tmp_path / "progress.py"},
        "keep": {"use": tmp_path / "keep_best.py", "sandbox": {"grant": ["models"]}},
        "halve": {"use": tmp_path / "halve.py", "sandbox": {"grant": ["hyperparameters"]}},
        "alert": {"use": tmp_path / "alert.py", "send": sent.append},
    }
    run, toy = train(tmp_path / "run", plugins, [0.9, 0.5, 0.6])
    assert (tmp_path / "run/progress/best.txt").read_text() == "0 0.9\n1 0.5\n"
    assert len(toy.weights) == len(weights_in(tmp_path / "run/keep/models/best")) == 2
    assert (toy.learning_rate, sent) == (0.05, [f"training ended at step {run.step}"])


@pytest.mark.needs("compiler")
def test_the_rust_guide_word_for_word(tmp_path):
    follow("guides/write-a-compiled-plugin.md", tmp_path, shell_with_rust)
    with pytest.raises(callbox.PluginError, match=r"(?s)lib\.rs.*the trainer reports accuracy"):
        train(tmp_path / "panic", {"good": {"use": tmp_path / "good/good.wasm"}}, [0.5])


@pytest.mark.needs("compiler")
@pytest.mark.parametrize("language", ["python", "rust"])
def test_a_new_project_works_as_it_says(tmp_path, language):
    steps = cli("new", "my-plugin", "--lang", language, cwd=tmp_path).splitlines()[1:]
    for step in steps:
        code, output = shell_with_rust(step, tmp_path / "my-plugin")
        assert code == 0, output
    assert "good enough" in output


@pytest.mark.needs("compiler")
@pytest.mark.parametrize("language", ["c", pytest.param("js", marks=pytest.mark.slow)])
def test_plugins_in_other_languages_build_and_resume(dir, language):
    folder = ROOT / "examples/plugins" / language
    subprocess.run([folder / "build"], env=ENVIRONMENT, check=True)
    plugins = {"mine": {"use": folder / "divergence.wasm"}, "backup": {"use": "backup"}}
    losses = [0.5, 0.4, 0.5, 0.6, 0.7, 0.8]
    train(dir, plugins, losses, die_in=4)
    run, _ = train(dir, plugins, losses)
    assert (run.resumed_from, run.epoch, run.stop_reason) == ((4, 4), 5, "the loss is diverging")


def test_every_setting_is_in_the_manual():
    sections = (ROOT / "docs/reference/standard-plugins.md").read_text().split("\n## ")
    sections = dict(section.split("\n", 1) for section in sections)
    for plugin in json.loads(cli("plugins", "--json")):
        text = sections[plugin["name"]] + sections["Shared settings"]
        assert [each for each in plugin["settings"] if f"`{each['name']}`" not in text] == []


@pytest.mark.parametrize("page", ["guides/run-untrusted-plugins.md", "reference/policy.md"])
def test_the_example_policy_admits_a_standard_plugin(tmp_path, page):
    policy = dict(blocks(page))["toml"]
    (tmp_path / "policy.toml").write_text(policy.replace("/scratch", str(tmp_path)))
    plugins = {"backup": {"use": "backup"}}
    run, _ = train(tmp_path / "run", plugins, [0.5], policy=tmp_path / "policy.toml")
    assert run.epoch == 1


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.M)
    return [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_index_has_every_page():
    linked = set(re.findall(r"\]\((.*?\.md)\)", (ROOT / "docs/README.md").read_text()))
    pages = {str(page.relative_to(ROOT / "docs")) for page in PAGES if page.name != "README.md"}
    assert linked == pages


@functools.cache
def sources():
    """The text of each source file, with the strings that span several lines joined."""
    patterns = ["host/*/src/**/*.rs", "host/python/callbox*/**/*.py", "plugins/sdk/src/*.rs"]
    patterns += ["plugins/interpreter/*.py", "examples/*.py", "bench/*.py"]
    texts = (file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    return [re.sub(r"""\\\n *|["']\n *f?["']""", "", text) for text in texts]


def test_the_pages_that_the_code_names_exist():
    named = {path for text in sources() for path in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and [path for path in named if not (ROOT / path).is_file()] == []


def test_troubleshooting_quotes_messages_that_are_in_the_code():
    quotes = re.findall(r"^> (.*)", (ROOT / "docs/troubleshooting.md").read_text(), re.M)

    def is_in_the_code(quote):
        return any(is_in_order(map(str.strip, quote.split("...")), text) for text in sources())

    assert len(quotes) > 20 and [quote for quote in quotes if not is_in_the_code(quote)] == []


def test_the_generated_reference_is_up_to_date():
    command = [sys.executable, ROOT / "scripts/build_docs.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_command_is_in_the_reference():
    commands = set(re.findall(r"^  ([a-z]+) ", cli("--help"), re.M)) - {"help"}
    page = (ROOT / "docs/reference/commands.md").read_text()
    assert commands == set(re.findall(r"<!-- command: (\w+)", page))


def test_every_public_python_name_is_in_the_reference():
    """The members of a class are then there too, since the reference is generated."""
    text = " ".join(page.read_text() for page in PAGES)
    described = {word.removesuffix(".*") for word in " ".join(re.findall("<!--.*", text)).split()}
    python, names = ROOT / "host/python", set()
    for source in python.glob("callbox*/**/*.py"):
        module = ".".join(source.relative_to(python).with_suffix("").parts)
        module = module.removesuffix(".__init__")
        listed = re.search(r"^__all__ = (\[.*?\])", source.read_text(), re.M | re.S)
        # Only the interpreter imports `native`, to load a framework's callback.
        if listed and "._" not in module and module != "callbox_plugin.native":
            names.update(f"{module}.{name}" for name in ast.literal_eval(listed[1]))
    # `callbox.mlflow.Job` is the same class as `callbox.wandb.Job`.
    assert len(names) > 40 and names - described == {"callbox.mlflow.Job"}
