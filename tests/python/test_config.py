"""Each mistake beside the exact message that it gets."""

import pytest

import callbox
from toy import Toy

CORE_MODULE = b"\0asm\1\0\0\0"
EMPTY_COMPONENT = b"\0asm\r\0\1\0"
# (component (import "evil" (func)))
IMPORTING_COMPONENT = EMPTY_COMPONENT + b"\7\5\1\x40\0\1\0" + b"\n\t\1\0\4evil\1\0"

MISTAKES = [
    (
        {"use": "gone.wasm"},
        "plugin `p`: cannot use gone.wasm: there is no file HERE/gone.wasm; "
        "correct the path in `use`",
    ),
    (
        {"use": "text.wasm"},
        "plugin `p`: cannot use text.wasm: it is not a WebAssembly component; `use` takes a "
        "standard plugin's name, a .py file, or a .wasm file from `callbox build`",
    ),
    (
        {"use": "core.wasm"},
        "plugin `p`: cannot use core.wasm: it is a core module, not a component; turn it into one "
        "with `callbox build`",
    ),
    (
        {"use": "empty.wasm"},
        "plugin `p`: it does not export `describe` of `callbox:plugin/lifecycle@0.1.1`; build it "
        "against callbox's WIT",
    ),
    (
        {"use": "early_stop"},
        "plugin `p`: cannot use early_stop: it is neither a .wasm or .py file nor a standard "
        "plugin; did you mean `early-stop`?",
    ),
    (
        {"monitor": "loss"},
        "`plugins.p.use` is missing; set it to a standard plugin's name, or a .wasm or .py file",
    ),
    (
        {"use": "early-stop", "patiance": 3},
        "plugin `p`: there is no setting `patiance`; did you mean `patience`?",
    ),
    (
        {"use": "early-stop", "patience": "3"},
        'plugin `p`: `patience` must be a whole number, 0 or more, not "3"',
    ),
    (
        {"use": "early-stop", "patience": 2.5},
        "plugin `p`: `patience` must be a whole number, 0 or more, not 2.5",
    ),
    (
        {"use": "early-stop", "mode": "lowest"},
        'plugin `p`: `mode` must be one of "auto", "min", "max", not "lowest"',
    ),
    (
        {"use": "export", "max_to_keep": 0},
        "plugin `p`: `max_to_keep` cannot be 0; use -1 to keep everything",
    ),
    (
        {"use": "export", "base_name": "../model"},
        "plugin `p`: `base_name` must stay inside the plugin's folder; set `output_dir` to export "
        "elsewhere",
    ),
    (
        {"use": "backup", "every": 0},
        "plugin `p`: `every` must be a whole number, 1 or more, not 0",
    ),
    (
        {"use": "backup", "sandbox": {"memroy": 1}},
        "there is no key `plugins.p.sandbox.memroy`; did you mean `memory`?",
    ),
    (
        {"use": "backup", "sandbox": {"timeout": "soon"}},
        '`plugins.p.sandbox.timeout` must be a time from 1 ms to a year, such as "2s", not "soon"',
    ),
    (
        {"use": "backup", "sandbox": {"grant": ["model"]}},
        "`plugins.p.sandbox.grant`: there is no grant `model`; did you mean `models`?",
    ),
    (
        {"use": "backup", "sandbox": {"deny": ["checkpoints"]}},
        "plugin `p`: it needs the `checkpoints` grant, so take it out of `sandbox.deny`",
    ),
    (
        {"use": "backup", "every": object()},
        "`plugins.p.every` is a object; use numbers, text, lists and dicts",
    ),
    (
        {"use": "export", "output_dir": "run/.callbox/x"},
        "plugin `p`: its folder HERE/run/.callbox/x overlaps the host's own files; give it an "
        "`output_dir` of its own",
    ),
    (
        {"use": "export", "output_dir": "ftp://bucket/x"},
        "`plugins.p.output_dir`: a URL must start with s3:// or gs://",
    ),
]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"text": b"hello", "core": CORE_MODULE, "empty": EMPTY_COMPONENT}
    for name, contents in {**files, "evil": IMPORTING_COMPONENT}.items():
        (tmp_path / f"{name}.wasm").write_bytes(contents)
    return tmp_path


@pytest.mark.parametrize(("plugin", "message"), MISTAKES)
def test_a_mistake_is_named_before_anything_is_written(here, plugin, message):
    with pytest.raises(callbox.ConfigError) as info:
        callbox.Run("run", {"p": plugin}, Toy())
    assert str(info.value).replace(str(here), "HERE") == message
    assert not (here / "run").exists()


def test_an_unknown_import_is_named(here):
    with pytest.raises(callbox.ConfigError, match=r"`evil`.*can import only WASI 0\.2 and"):
        callbox.Run("run", {"p": {"use": "evil.wasm"}})


def test_folders_may_not_overlap(here):
    plugins = {"a": {"use": "export"}, "b": {"use": "tfrecord", "output_dir": "run/a/b"}}
    with pytest.raises(callbox.ConfigError, match="overlaps the folder of plugin `a`"):
        callbox.Run("run", plugins, Toy())


def test_a_writer_may_not_have_the_working_directory(here, monkeypatch):
    (here / "code").mkdir()
    monkeypatch.chdir(here / "code")
    with pytest.raises(callbox.ConfigError, match="holds the working directory"):
        callbox.Run(here / "run", {"p": {"use": "tfrecord", "output_dir": "."}})


@pytest.mark.parametrize("name", ["", "a/b", "..", "é"])
def test_a_name_is_a_plain_word(dir, name):
    with pytest.raises(callbox.ConfigError, match="cannot name a plugin"):
        callbox.Run(dir, {name: {"use": "backup"}})


def test_models_need_a_trainer(dir):
    with pytest.raises(
        callbox.ConfigError, match="`p` works with models, so the run needs a trainer"
    ):
        callbox.Run(dir, {"p": {"use": "export"}})


def test_a_count_may_be_written_as_a_float(dir):
    guard = {"use": "guard", "max_steps": 1e1, "sandbox": {"memory": 1e8}}
    with callbox.Run(dir, {"guard": guard}) as run:
        assert len(list(run.steps(100))) == 10


def test_an_empty_file_is_refused(here):
    (here / "callbox.toml").touch()
    with pytest.raises(callbox.ConfigError, match=r"callbox\.toml: it is empty"):
        callbox.Run("run", "callbox.toml")


def test_paths_in_a_file_are_relative_to_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    config = tmp_path / "conf/callbox.toml"
    config.parent.mkdir()
    text = 'dir = "runs/a"\n[plugins.p]\nuse = "tfrecord"\noutput_dir = "~/records"\n'
    config.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with callbox.Run(None, config) as run:
        run.epoch_end({"loss": 1})
    assert run.dir == tmp_path / "conf/runs/a"
    assert (tmp_path / "home/records/metrics.tfrecord").exists()
