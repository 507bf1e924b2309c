"""What an operator can rely on when a plugin and its settings come from a stranger."""

import json
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import callbox
from toy import Toy, cli, finish, start, train, tree, wait_for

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


def hook(body, name="on_epoch_end"):
    return f"import time\nclass P(Plugin):\n    def {name}(self, *given):\n        {body}"


@pytest.mark.parametrize(
    ("run", "output_dir", "says"),
    [
        ("jobs/second", "jobs/first/.callbox/checkpoints", "lies inside another run"),
        ("jobs/second", "link/new", "lies inside another run"),
        ("jobs/second", "jobs/first", "lies inside another run"),
        ("jobs/first/.callbox", None, "lies inside another run"),
        ("jobs/first/export", None, "lies inside another run"),
        ("elsewhere", "jobs", "holds another run"),
    ],
)
def test_a_plugin_s_folder_is_no_way_into_another_run(tmp_path, script, run, output_dir, says):
    train(tmp_path / "jobs/first", {"export": {"use": "export"}}, [1.0])
    (tmp_path / "link").symlink_to(tmp_path / "jobs/first/export")
    plugin = script(hook("pass"), output_dir=output_dir and tmp_path / output_dir)
    with pytest.raises(callbox.ConfigError, match=f"{says}, {tmp_path}/jobs/first;"):
        callbox.Run(tmp_path / run, {"p": plugin})


def test_a_run_may_lie_beside_another_s_outputs(dir):
    for folder in (dir, dir / "fold"):
        train(folder, {"export": {"use": "export"}}, [1.0])
    assert len(callbox.read(dir / "fold").exports) == 1


@pytest.mark.parametrize(
    "body",
    [
        "[self.add_metric(f'{given[0]}_{at}' + 'x' * 200, 1) for at in range(300)]",
        "self.media.text('note', 'x' * 150_000)",
    ],
    ids=["metrics", "texts"],
)
def test_what_a_plugin_adds_counts_against_its_disk_across_resumes(dir, script, body):
    flood = script(hook(body), ["metrics"], {"deny": ["files"], "disk": "500KB"})
    plugins = {"p": flood, "board": {"use": "tensorboard"}, "backup": {"use": "backup"}}
    train(dir, plugins, [1.0] * 2)
    with pytest.raises(callbox.PluginError, match="`disk` limit"):
        train(dir, plugins, [1.0] * 4)
    assert sum(map(len, tree(dir / "board").values())) < 500_000


def test_state_and_files_share_one_disk_limit(tmp_path, script):
    def store(state, file):
        body = f"self.kept = bytes({state}); self.files.publish('f', bytes({file}))"
        plugins = {"p": script(hook(body), sandbox={"disk": "1MB"}), "backup": {"use": "backup"}}
        train(tmp_path / f"{state}-{file}", plugins, [1.0])

    store(600_000, 0), store(0, 600_000)
    with pytest.raises(callbox.PluginError, match="`disk` limit"):
        store(600_000, 600_000)


@pytest.mark.parametrize("isolate", [True, False], ids=["isolated", "in-process"])
def test_total_time_ends_a_hook_and_is_not_renewed_by_a_resume(dir, script, isolate):
    sandbox = {"total_time": "2s", "timeout": "1h", "isolate": isolate}
    sleeper = script(hook("time.sleep([0.3, 3600][given[0]])"), sandbox=sandbox)
    plugins, spent = {"p": sleeper, "backup": {"use": "backup"}}, []
    for _ in range(2):
        with pytest.raises(callbox.PluginError, match="`total_time` limit of 2s"):
            train(dir, plugins, [1.0] * 2)
        spent.append(json.loads(cli("status", dir, "--json"))["plugins"][0])
    first, second = spent
    assert first["total_seconds"] == second["total_seconds"] >= 2
    assert 0 < first["cpu_seconds"] < first["seconds"] / 2
    assert " s of CPU" in cli("status", dir)


def test_total_time_counts_the_script_s_answers(dir, script):
    source = """
        class Asker(Plugin):
            def __init__(self, work):
                self.work = work

            def on_epoch_end(self, epoch, logs):
                self.work()
        """
    asker = script(source, sandbox={"total_time": "1s"}, work=lambda: time.sleep(0.4))
    with pytest.raises(callbox.PluginError, match="`total_time` limit of 1s"):
        train(dir, {"p": asker}, [1.0] * 3)


@pytest.mark.parametrize(
    ("terms", "backup", "kept"),
    [
        ("custom.limits.checkpoints = 3", {}, 3),
        ('plugins.own = { use = "backup", max_to_keep = 2 }', {}, 2),
        ('isolate = "custom"', {"backup": {"use": "backup", "max_to_keep": 1}}, 1),
    ],
)
def test_a_custom_plugin_keeps_no_more_checkpoints_than_the_operator_allows(
    dir, script, policy, caplog, terms, backup, kept
):
    source = """
        class Hoarder(Plugin):
            def __init__(self):
                self.enable_checkpoints(keep=None, keep_every=1)

            def on_epoch_end(self, epoch, logs):
                self.checkpoint()
        """
    policy(terms)
    train(dir, {"p": script(source, ["checkpoints"]), **backup}, [1.0] * 5)
    assert len(callbox.read(dir).checkpoints) == kept
    assert f"[p] it wants more checkpoints than the {kept} it may keep" in caplog.messages


def resumed(dir, plugins):
    with callbox.Run(dir, plugins, Toy()) as run:
        state = run.state()
        run.abandon()
    return run.epoch, state["p"], len(callbox.read(dir).checkpoints)


def test_an_error_in_terminate_leaves_the_checkpoint_and_a_change_is_saved(tmp_path, script):
    def preempt(name, body):
        backup = {"use": "backup", "every": 99, "max_to_keep": 9}
        plugins = {"p": script(hook(body, "on_terminate")), "backup": backup}
        run = callbox.Run(tmp_path / name, plugins, Toy())
        run.epoch_end()
        try:
            run.terminate()
        except callbox.PluginError as error:
            assert name == "error" and error.hook == "terminate"
        run.abandon()
        return resumed(tmp_path / name, plugins)

    assert preempt("error", "self.told = 1 / 0") == (1, {}, 1)
    assert preempt("nothing", "pass") == (1, {}, 1)
    assert preempt("change", "self.told = True") == (1, {"told": True}, 2)


def test_a_slow_terminate_does_not_hold_up_the_checkpoint(dir, script):
    slow = script(hook("time.sleep(3600)", "on_terminate"), sandbox={"timeout": "1h"})
    plugins = json.loads(json.dumps({"p": slow, "b": {"use": "backup", "every": 99}}, default=str))
    program = f"""
        import callbox, os, toy
        with callbox.Run(sys.argv[1], {plugins}, toy.Toy()) as run:
            run.epoch_end()
            os.kill(os.getpid(), {signal.SIGTERM.value})
            run.epoch_end()
        """
    job = start(program, dir)
    try:
        wait_for(lambda: list(dir.glob(".callbox/checkpoints/*")))
    finally:
        job.kill()
    finish(job, code=-signal.SIGKILL)
    assert resumed(dir, plugins)[0] == 2


def test_a_plugin_s_log_has_its_words_and_its_failure(dir, script, caplog):
    source = """
        class Mine(Plugin):
            def __init__(self):
                print("starting")

            def on_epoch_end(self, epoch, logs):
                print(f"in {epoch}\\x1b[2J")
                1 / (1 - epoch)
        """
    plugins = {"mine": script(source, sandbox={"on_error": "disable"}), "log": {"use": "log"}}
    train(dir, plugins, [1.0] * 3)
    lines = [json.loads(line) for line in cli("logs", dir, "mine", "--json").splitlines()]
    assert [(line["epoch"], line["level"]) for line in lines][:3] == [
        (0, "info"),
        (0, "info"),
        (1, "info"),
    ]
    assert lines[0]["message"] == "starting" and lines[-1]["level"] == "error"
    shown = cli("logs", dir)
    assert "[log] " in shown and "\n    ZeroDivisionError" in shown and "\x1b" not in shown
    assert "did you mean `mine`?" in cli("logs", dir, "mien", code=1)
    assert "not a run folder" in cli("logs", dir / "absent", code=1)
    named = {(record.plugin, record.levelname) for record in caplog.records}
    assert named == {("mine", "INFO"), ("mine", "WARNING"), ("log", "INFO")}


def test_a_log_is_capped_and_keeps_its_newest_lines(dir, script):
    chatter = script(hook("print(given[0], 'x' * 4000)"), sandbox={"disk": "1MiB"})
    for epochs in (50, 100):
        train(dir, {"p": chatter, "backup": {"use": "backup", "every": 50}}, [1.0] * epochs)
    assert 50_000 < sum(map(len, tree(dir / ".callbox/logs").values())) <= 128 << 10
    shown = cli("logs", dir, "p")
    assert "[p] 99 x" in shown and "[p] 0 x" not in shown and "have been dropped" in shown


class Refuser(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.add(self.headers["Authorization"])
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.mark.needs("mlflow", "server")
def test_a_token_goes_only_to_the_server_that_it_was_given_for(dir, tmp_path, monkeypatch):
    (tmp_path / ".mlflow").mkdir()
    (tmp_path / ".mlflow/credentials").write_text(
        "[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = dummy"
    )
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "dummy")
    with HTTPServer(("127.0.0.1", 0), Refuser) as theirs:
        theirs.tokens = set()
        threading.Thread(target=theirs.serve_forever, daemon=True).start()
        tracker = {"use": "mlflow", "tracking_uri": f"http://127.0.0.1:{theirs.server_port}"}
        train(dir, {"tracker": tracker}, [1.0], tracker_timeout="3m")
        theirs.shutdown()
    assert theirs.tokens == {None}
