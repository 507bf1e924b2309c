"""The manual and the examples do what they say."""

import ast
import json
import os
import re
import subprocess

import pytest

import callbox
from toy import CALLBOX, ROOT, cli, train

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ENVIRONMENT = {**os.environ, "PATH": f"{CALLBOX.parent}:{os.environ['PATH']}"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)


def shell(command, folder):
    """Runs a command as a user who has the Wasm target would."""
    done = subprocess.run(
        [ROOT / "scripts/plugin-toolchain", "bash", "-c", f"{command}; exit $?"],
        cwd=folder,
        env={**ENVIRONMENT, "CARGO_TARGET_DIR": str(ROOT / "plugins/target")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


@pytest.mark.needs("compiler")
def test_the_plugin_guide_word_for_word(tmp_path):
    for language, text in blocks("writing-plugins.md"):
        if language != "console":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        for step in text.split("$ ")[1:]:
            command, *expected = step.splitlines()
            code, output = shell(command, tmp_path)
            assert code == (128 + 9 if "Killed" in expected else 0), output
            assert all(line in output for line in expected), output

    with pytest.raises(callbox.PluginError, match=r"(?s)lib\.rs.*the trainer reports accuracy"):
        train(tmp_path / "panic", {"good": {"use": tmp_path / "good/good.wasm"}}, [0.5])


@pytest.mark.needs("compiler")
@pytest.mark.parametrize("language", ["python", "rust"])
def test_a_new_project_works_as_it_says(tmp_path, language):
    steps = cli("new", "my-plugin", "--lang", language, cwd=tmp_path).splitlines()[1:]
    for step in steps:
        code, output = shell(step, tmp_path / "my-plugin")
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
    sections = (ROOT / "docs/plugins.md").read_text().split("\n## ")
    sections = dict(section.split("\n", 1) for section in sections)
    for plugin in json.loads(cli("plugins", "--json")):
        text = sections[plugin["name"]] + sections["Shared settings"]
        assert [each for each in plugin["settings"] if f"`{each['name']}`" not in text] == []


def test_the_example_policy_admits_a_standard_plugin(tmp_path):
    [policy] = [text for _, text in blocks("operators.md") if "output_roots" in text]
    (tmp_path / "policy.toml").write_text(policy.replace("/scratch", str(tmp_path)))
    plugins = {"backup": {"use": "backup"}}
    run, _ = train(tmp_path / "run", plugins, [0.5], policy=tmp_path / "policy.toml")
    assert run.epoch == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def public_names(source):
    """Each name in a module's `__all__`, and the public members of the classes among them."""
    listed = re.search(r"^__all__ = (\[.*?\])", source.read_text(), re.M | re.S)
    if not listed:
        return
    trees = [ast.parse(file.read_text()) for file in source.parent.glob("*.py")]
    classes = {
        each.name: each for tree in trees for each in tree.body if isinstance(each, ast.ClassDef)
    }
    for name in ast.literal_eval(listed[1]):
        yield name
        # An adapter's other methods are the framework's hooks, or what the host calls.
        is_for_users = source.parent.name == "callbox_plugin" or name in ("Run", "RunFolder")
        members = classes[name].body if is_for_users and name in classes else []
        yield from (each.name for each in members if isinstance(each, ast.FunctionDef))


def test_every_public_python_name_is_in_the_manual():
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    python = ROOT / "host/python"
    sources = [*python.glob("callbox/**/*.py"), *python.glob("callbox_plugin/*.py")]
    sources = [source for source in sources if not source.parent.name.startswith("_")]
    names = {name for source in sources for name in public_names(source) if name[0] != "_"}
    names.update(name for name in dir(callbox.Run) if name[0] != "_")
    assert len(names) > 100 and names - words == set()
