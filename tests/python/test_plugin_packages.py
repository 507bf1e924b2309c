"""Plugins of more than one file, and what they may import."""

import hashlib
import json
import os
import shutil
import sys

import pytest

import callbox
from toy import cli, train

PACKAGE = {
    "__init__.py": "from .core.plugin import Mine",
    "words.txt": "from a data file",
    "core/meter.py": "class Meter:\n    count = 0\n",
    "core/plugin.py": """
from importlib import resources
from callbox_plugin import Plugin
from .meter import Meter

class Mine(Plugin):
    def __init__(self):
        self.meter = Meter()

    def on_epoch_end(self, epoch, logs):
        self.meter.count += 1 // int(logs["val_loss"])
        self.said = f"{self.meter.count} {resources.read_text(__name__.split('.')[0], 'words.txt')}"
""",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def hook(body):
    return f"class Mine(Plugin):\n    def on_epoch_end(self, epoch, logs):\n        {body}\n"


def digest(dir, plugin):
    config = dir.with_suffix(".json")
    config.write_text(json.dumps({"dir": str(dir), "plugins": {"mine": plugin}}, default=str))
    return json.loads(cli("check", config, "--json"))[0]["sha256"]


@pytest.fixture
def package(tmp_path):
    return write(tmp_path / "mine", PACKAGE)


def test_a_package_resumes_with_its_own_classes_also_under_a_new_name(dir, package):
    backup = {"use": "backup"}
    train(dir, {"mine": {"use": f"{package}/"}, "backup": backup}, [1] * 3, die_in=2)
    renamed = package.rename(package.with_name("my-plugin"))
    run, _ = train(dir, {"mine": {"use": renamed}, "backup": backup}, [1] * 3)
    assert run.state()["mine"]["said"] == "3 from a data file"


def test_a_traceback_names_the_file_within_the_package(dir, package):
    with pytest.raises(
        callbox.PluginError, match=r'File "mine/core/plugin\.py", line 11.*\n.*1 //'
    ):
        train(dir, {"mine": {"use": package}}, [0])


def test_installed_packages_and_modules_beside_it_can_be_named(tmp_path, dir, script):
    write(tmp_path, {"app.py": "import importlib.util\nHAS = importlib.util.find_spec('torch')"})
    source = "import app, importlib.metadata, jinja2, yaml\n" + hook(
        "self.page = jinja2.Environment(autoescape=True).from_string('{{ x }}').render("
        "x=[yaml.safe_load('a: <'), app.HAS]), importlib.metadata.version('jinja2')"
    )
    packages = ["app", "jinja2", "markupsafe", "yaml"]
    run, _ = train(
        dir, {"mine": script(source, sandbox={"packages": packages, "timeout": "1m"})}, [1]
    )
    page, version = run.state()["mine"]["page"]["__tuple__"]
    assert page == "[{&#39;a&#39;: &#39;&lt;&#39;}, None]" and version.startswith("3.")


def test_a_package_brings_its_pure_dependencies_and_no_others(tmp_path, dir, script, monkeypatch):
    needs = {"top": ["Mid-Dle>=1", "built", 'spare; extra == "all"', "absent"], "mid_dle": ["low"]}
    names = ["top", "mid_dle", "low", "built", "spare"]
    for name in names:
        lines = [f"Name: {name}", *(f"Requires-Dist: {each}" for each in needs.get(name, []))]
        files = {
            f"{name}.py": "",
            f"{name}-1.dist-info/METADATA": "\n".join(lines),
            f"{name}-1.dist-info/WHEEL": f"Root-Is-Purelib: {str(name != 'built').lower()}",
            f"{name}-1.dist-info/RECORD": f"{name}.py,,",
        }
        write(tmp_path / "site", files)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    source = "from importlib.util import find_spec\n" + hook(
        f"self.found = list(filter(find_spec, {names}))"
    )
    run, _ = train(dir, {"mine": script(source, sandbox={"packages": ["top"]})}, [1])
    assert run.state()["mine"]["found"] == ["top", "mid_dle", "low"]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("import neighbour", 'add "neighbour" to `sandbox.packages`'),
        ("import yaml", 'add "yaml" to `sandbox.packages`'),
        ("import sys; sys.path += [{tmp!r}, '.']; import neighbour", "No module named"),
        ("from .. import neighbour", "beyond top-level"),
        ("open(__path__[0] + '/../neighbour.py')", "can read only its own package"),
        ("open(__path__[0] + '/.env')", "can read only its own package"),
        ("open(__file__, 'a')", "Read-only"),
        ("import os; os.remove(__file__)", "Read-only"),
    ],
)
def test_no_other_source_is_within_reach(tmp_path, dir, body, says):
    source = "from callbox_plugin import Plugin\n" + hook(body.format(tmp=str(tmp_path)))
    write(tmp_path, {"neighbour.py": "", "mine/.env": "KEY=1", "mine/__init__.py": source})
    with pytest.raises(callbox.PluginError, match=says):
        train(dir, {"mine": {"use": tmp_path / "mine"}}, [1])


def test_the_digest_covers_every_file_and_nothing_else(tmp_path, dir, package):
    plugin = {"use": package, "sandbox": {"packages": ["helper"]}}
    write(tmp_path, {"helper.py": ""})
    digests = [digest(dir, plugin), digest(dir, {**plugin, "use": f"{package}/:Mine"})]
    for file in ["mine/core/meter.py", "mine/words.txt", "helper.py"]:
        write(tmp_path, {file: (tmp_path / file).read_text() + "\n"})
        digests.append(digest(dir, plugin))
    assert len(set(digests)) == 5

    write(package, {"__pycache__/a.pyc": "", ".git/HEAD": "", ".DS_Store": ""})
    elsewhere = shutil.copytree(tmp_path, tmp_path / "copy") / "mine"
    assert digest(dir, {**plugin, "use": elsewhere}) == digests[-1]


def test_inspect_gives_the_digest_of_a_plugin_with_packages(tmp_path, dir):
    source = "import helper\nfrom callbox_plugin import Plugin\n" + hook("pass")
    use = f"{write(tmp_path, {'MINE.PY': source, 'helper.py': ''})}/MINE.PY:Mine"
    described = json.loads(cli("inspect", use, "--package", "helper", "--json"))
    assert described["sha256"] == digest(dir, {"use": use, "sandbox": {"packages": ["helper"]}})


def test_a_lone_file_has_the_digest_of_its_bytes(dir, script):
    plugin = script(hook("pass"))
    assert digest(dir, plugin) == hashlib.sha256(plugin["use"].read_bytes()).hexdigest()


def test_mistakes_are_named_before_training(tmp_path, dir, package, script, monkeypatch):
    def refusal(use, **sandbox):
        with pytest.raises(callbox.ConfigError) as caught:
            callbox.Run(dir, {"mine": {"use": use, "sandbox": sandbox}})
        return str(caught.value)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLBOX_PYTHON", sys.executable)
    assert "add a `/`" in refusal("mine")
    assert "no __init__.py" in refusal("mine/core")
    assert "must define `Other` as a subclass" in refusal("mine/:Other")
    assert "neither beside the plugin nor installed" in refusal("mine/", packages=["absent"])
    assert "the top-level name" in refusal("mine/", packages=["../x"])
    assert "only for a .py file" in refusal("log", packages=["yaml"])
    assert "another name" in refusal(write(tmp_path / "json", PACKAGE))
    (package / "large").write_bytes(bytes(2000))
    with pytest.raises(callbox.Error, match="component_size"):
        callbox.Run(dir, {"mine": {"use": "mine/", "sandbox": {"component_size": 1000}}})
    os.mkfifo(package / "pipe")
    assert "is not a file" in refusal("mine/")
    (package / "pipe").unlink()
    (package / "key").symlink_to(script("")["use"])
    assert "`mine/key` is a link that leads out" in refusal("mine/")
    (package / "key").unlink()
    (package / "loop").symlink_to(".")
    assert "at most 32 parts" in refusal("mine/")
    assert not dir.exists()


def test_a_built_package_carries_all_its_files(tmp_path, dir, package):
    write(tmp_path, {"helper.py": "", "mine/core/__init__.py": "import helper"})
    assert "sandbox.packages" in cli("build", package, code=1)
    cli("build", f"{package}/", "--package", "helper")
    shutil.rmtree(package)
    (tmp_path / "helper.py").unlink()
    run, _ = train(dir, {"mine": {"use": tmp_path / "mine.wasm"}}, [1])
    assert run.state()["mine"]["said"] == "1 from a data file"
