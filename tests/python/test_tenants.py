"""What an operator can rely on when a plugin and its settings come from a stranger."""

import json
import os

import pytest

import callbox
from toy import cli, train

ECHO = """
    class Echo(Plugin):
        def __init__(self, **settings):
            print(sorted(settings.items()))
    """
READER = """
    class Reader(Plugin):
        def __init__(self, file):
            self.text = self.read_input("file").decode()

        def on_epoch_end(self, epoch, logs):
            self.stop(self.text)
    """


@pytest.fixture
def policy(tmp_path, monkeypatch):
    """Puts a policy in force. Its paths are relative to `tmp_path`."""

    def put_in_force(text):
        (tmp_path / "policy.toml").write_text(text)
        monkeypatch.setenv("CALLBOX_POLICY", str(tmp_path / "policy.toml"))

    return put_in_force


def audited(dir, event, *keys):
    lines = map(json.loads, (dir / ".callbox/audit.jsonl").read_text().splitlines())
    return [tuple(line.get(key) for key in keys) for line in lines if line["event"] == event]


def test_everything_under_with_goes_to_the_plugin(dir, tmp_path, script, caplog):
    theirs = {"output_dir": str(tmp_path / "out"), "sandbox": {"isolate": False}, "use": "log"}
    train(dir, {"p": script(ECHO) | {"with": theirs}}, [1.0])
    assert f"[p] {sorted(theirs.items())}" in caplog.messages
    assert audited(dir, "load", "grants", "isolated") == [(["stop", "files"], True)]
    with pytest.raises(callbox.ConfigError, match="give a function beside `use`"):
        callbox.Run(dir, {"p": script(ECHO) | {"with": {"notify": print}}})


def test_an_input_under_with_is_read_only_within_the_policy_s_roots(dir, tmp_path, script, policy):
    (tmp_path / "open").mkdir()
    (tmp_path / "open/words").write_text("for all")
    (tmp_path / "private").write_text("for nobody")
    (tmp_path / "open/link").symlink_to(tmp_path / "private")

    def read(name):
        plugin = script(READER, ["inputs"]) | {"with": {"file": tmp_path / name}}
        return train(dir, {"p": plugin}, [1.0])[0].stop_reason

    with pytest.raises(callbox.ConfigError, match="only within a policy's `input_roots`"):
        read("open/words")
    policy('input_roots = ["open"]')
    for name in ("open/link", "open/../private", "absent"):
        with pytest.raises(callbox.ConfigError, match="outside the `input_roots` of the policy"):
            read(name)
    assert read("open/words") == "for all"
    assert audited(dir, "read", "kind", "path") == [
        ("code", str(tmp_path / "mine.py")),
        ("input", str(tmp_path / "open/words")),
    ]


def test_code_and_packages_come_only_from_the_policy_s_roots(dir, tmp_path, policy):
    (uploads := tmp_path / "uploads").mkdir()
    (uploads / "p.py").write_text("import callbox_plugin\nclass P(callbox_plugin.Plugin): pass")
    (uploads / "helper.py").touch()
    (tmp_path / "private.py").touch()
    (uploads / "link.py").symlink_to(tmp_path / "private.py")
    policy('code_roots = ["uploads"]')

    def plugins(name, *packages):
        return {"p": {"use": uploads / name, "sandbox": {"packages": list(packages)}}}

    for refused in [("link.py",), ("../absent.py",), ("p.py", "link"), ("p.py", "pluggy")]:
        with pytest.raises(callbox.ConfigError, match="outside the `code_roots` of the policy"):
            callbox.Run(dir, plugins(*refused))
    train(dir, plugins("p.py", "helper"), [1.0])
    assert ("package", str(uploads / "helper.py")) in audited(dir, "read", "kind", "path")


def test_a_tracker_reaches_only_the_policy_s_servers_and_keys(tmp_path, policy):
    policy('trackers = ["http://127.0.0.1:1"]\ninput_roots = ["keys"]')

    def check(code=0, **entry):
        (file := tmp_path / "c.json").write_text(json.dumps({"plugins": {"p": entry}}))
        ours = os.environ | {"MLFLOW_TRACKING_URI": "http://127.0.0.1:1"}
        return cli("check", file, code=code, env=ours)

    theirs = {"tracking_uri": "http://127.0.0.1:12", "key_path": "private"}
    check(use="mlflow", key_path="keys")
    check(use="mlflow", **{"with": theirs})
    assert "127.0.0.1:12 is outside the `trackers`" in check(1, use="mlflow", **theirs)
    assert "key.json is outside the `input_roots`" in check(1, use="wandb", key_path="private")


def test_a_policy_s_plugins_join_every_run(dir, tmp_path, policy):
    policy('[plugins.budget]\nuse = "early-stop"\npatience = 1')
    # The same file, named a second time, adds nothing more.
    run, _ = train(dir, {}, [1.0] * 5, policy=tmp_path / "policy.toml")
    assert run.epoch == 2
    with pytest.raises(callbox.ConfigError, match="adds a plugin `budget` to every run"):
        callbox.Run(dir, {"Budget": {"use": "log"}})


def test_check_gives_an_error_and_the_missing_grants_as_json(tmp_path, script, policy):
    policy('output_roots = ["jobs"]\ncustom.grants = ["stop"]')

    def check(source, code):
        config = {"plugins": {"ours": {"use": "backup"}, "theirs": script(source)}}
        (file := tmp_path / "c.json").write_text(json.dumps(config, default=str))
        return json.JSONDecoder().raw_decode(cli("check", file, "--json", code=code))[0]

    fine = check("class P(Plugin): pass", 0)
    assert [plugin["grants"] for plugin in fine] == [["checkpoints"], ["stop"]]
    error = check("class P(Plugin): grants = ['models', 'weights']", 1)["error"]
    assert (error["plugin"], error["needs"]) == ("theirs", ["models", "weights"])
    assert "`[custom]` in the policy" in error["message"]
    error = check("class P(Plugin) pass", 1)["error"]
    assert (error["kind"], error["needs"]) == ("config", []) and "SyntaxError" in error["message"]
    said = cli("inspect", tmp_path / "mine.py", "--json", code=1)
    assert "SyntaxError" in json.JSONDecoder().raw_decode(said)[0]["error"]["message"]
    assert not (tmp_path / "jobs").exists()
