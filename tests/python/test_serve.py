"""The stdio protocol, off its happy path."""

import json
import signal
import subprocess

import pytest

import callbox
from toy import CALLBOX, cli, tree

OPEN = {"call": "open", "protocol": 1}


def array(shape, data, dtype="uint8"):
    return {"$array": dtype, "shape": shape, "data": {"$bytes": data}}


@pytest.fixture
def serve(tmp_path, dir):
    def serve(*lines, **plugins):
        config = tmp_path / "config.json"
        config.write_text(
            json.dumps({"dir": str(dir), "plugins": {"backup": {"use": "backup"}, **plugins}})
        )
        text = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
        return [json.loads(line) for line in cli("serve", config, input=text).splitlines()]

    return serve


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("{", "protocol", "cannot read the line"),
        ("[" * 100_000, "protocol", "cannot read the line"),
        ("x" * (65 << 20), "protocol", "at most 64 MiB"),
        ({"call": "epoch_ned"}, "protocol", "epoch_end"),
        ({"call": "epoch_end", "metric": {}}, "protocol", "unknown field `metric`"),
        ({"call": "epoch_end", "metrics": {"loss": "low"}}, "protocol", "is not a number"),
        ({"call": "iteration_end", "step": 2}, "usage", "cannot go back"),
        (
            {"call": "write_records", "columns": {"a": {"integers": [1]}, "b": {"text": []}}},
            "data",
            "columns",
        ),
        ({"call": "write_tensors", "tensors": {"w": {"shape": [2], "floats": [1]}}}, "data", "`w`"),
        (OPEN, "usage", "opened already"),
        ({"call": "wants", "hook": "record"}, "usage", "did you mean `records`"),
        ({"call": "wants"}, "usage", "one of `hook`"),
        ({"written": "/nowhere"}, "protocol", "no write in /nowhere"),
        ('{"bytes": 3}\n{\n}{', "protocol", "cannot read the line"),
        ({"call": "write_tensors", "tensors": {"w": array([1], 0)}}, "data", "were not sent"),
        ({"call": "write_records", "columns": {"w": array([2], "00")}}, "data", "fills its"),
        ({"call": "write_records", "columns": {"w": array([], "00")}}, "data", "needs an axis"),
        ({"call": "announce", "name": "a", "values": {"w": array([2], "00")}}, "data", "fills its"),
    ],
    ids=range(18),
)
def test_a_bad_line_gets_an_error_and_the_run_carries_on(serve, line, kind, words):
    *_, refusal, last = serve(
        OPEN, {"call": "iteration_end", "step": 3}, line, "", {"call": "epoch_end"}
    )
    assert (refusal["error"]["kind"], refusal["error"]["closed"]) == (kind, False)
    assert words in refusal["error"]["message"]
    assert (last["ok"]["epoch"], last["ok"]["step"]) == (1, 3)


def test_the_protocol_is_versioned(serve):
    early, newer, opened = serve({"call": "epoch_end"}, {**OPEN, "protocol": 2}, OPEN)
    assert "must be `open`" in early["error"]["message"]
    assert "speaks protocol 1, not 2" in newer["error"]["message"]
    assert opened["ok"]["resumed"] is False


def test_a_pipe_that_closes_during_a_save_leaves_the_run_resumable(serve, dir):
    opening, end = {**OPEN, "trainer": ["save", "load"]}, {"call": "epoch_end"}
    _, request, nudge, saved, second, _ = serve(opening, end, "?", {"ok": None}, end)
    assert request["request"] == second["request"] == "save"
    assert "waiting for its answer" in nudge["error"]["message"]
    assert saved["ok"]["decisions"][0]["request"] == "take a checkpoint"
    assert callbox.read(dir).condition == "interrupted"

    load, opened, _, failed = serve(opening, {"ok": None}, end, {"error": "no room"})
    assert (load["request"], opened["ok"]["epoch"], opened["ok"]["resumed"]) == ("load", 1, True)
    assert failed["error"] == {
        "kind": "trainer",
        "message": "the trainer's `save` failed: no room",
        "closed": True,
    }


@pytest.mark.parametrize("value", [None, "NaN", "-Infinity", {"$float": "Infinity"}])
def test_numbers_that_json_lacks(serve, value):
    step = {"call": "iteration_end", "metrics": {"loss": value}}
    assert (
        serve(OPEN, step, guard={"use": "guard", "non_finite": "loss"})[1]["ok"]["stop"]["plugin"]
        == "guard"
    )


def test_the_client_answers_questions(serve, asker, dir):
    answers = {"ok": [[0.25]]}, {"error": "away"}, {"ok": None}, {"ok": None}
    opening = OPEN | {"trainer": ["answer", "add_metrics"]}
    _, *requests, reply = serve(opening, {"call": "epoch_end"}, *answers, asker=asker)
    assert [each.get("topic") for each in requests] == ["predict", "call", "gradient_norms", None]
    assert requests[-1] == {"request": "add_metrics", "metrics": {"output": 0.25}}
    assert reply["ok"]["epoch"] == 1 and callbox.read(dir).metrics["output"] == [0.25]


@pytest.mark.parametrize(
    ("opening", "words"),
    [
        ({"trainer": ["snapshot", "restore"]}, "with `snapshot` needs `release`"),
        ({"trainer": ["save_local"]}, "needs `load_local`"),
        ({"trainer": ["save", "load"], "why_unsavable": "it is a mock"}, "but it is a mock"),
        ({"group": {"rank": 2, "ranks": 2}}, "no rank 2 among 2"),
    ],
)
def test_a_trainer_that_cannot_work_is_refused(serve, opening, words):
    assert words in serve(OPEN | opening)[0]["error"]["message"]


def test_marks_and_parts(serve):
    opening = OPEN | {"trainer": ["save", "load", "save_part", "snapshot_mark", "restore"]}
    lines = {"call": "epoch_end", "metrics": {"val_loss": 1}}, {"ok": 7}, {"ok": None}
    ending = {"call": "train_end"}, {"ok": None}, {"ok": None}
    stop = {"use": "early-stop", "restore_best": True}
    requests = [each for each in serve(opening, *lines, *ending, stop=stop) if "request" in each]
    assert [each["request"] for each in requests[:2]] == ["snapshot_mark", "save_part"]
    assert requests[2] == {"request": "restore", "mark": 7}


class Server:
    """A live `callbox serve`, which takes and gives raw bytes."""

    def __init__(self, config):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen([CALLBOX, "serve", config], **pipes)

    def tell(self, message, *attached):
        for data in attached:
            self.process.stdin.write(b'{"bytes": %d}\n' % len(data) + data)
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, message, *attached):
        """Returns the next message, and keeps the bytes that came before it."""
        self.tell(message, *attached)
        self.attached = []
        while "bytes" in (message := json.loads(self.process.stdout.readline())):
            self.attached.append(self.process.stdout.read(message["bytes"]))
        return message

    def end(self):
        said = self.process.communicate(timeout=120)[1].decode()
        return self.process.returncode, said


@pytest.fixture
def start(tmp_path, dir):
    servers = []

    def start(plugins, **opening):
        (tmp_path / "config.json").write_text(json.dumps({"dir": str(dir), "plugins": plugins}))
        servers.append(Server(tmp_path / "config.json"))
        assert "ok" in servers[-1].send(OPEN | opening)
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()


def test_arrays_cross_both_ways_as_bytes_beyond_the_limit_of_a_line(start, script):
    source = """
    class Echo(Plugin):
        def __init__(self, judge):
            self.judge = judge

        def on_epoch_end(self, epoch, logs):
            self.judge(self.judge(b"{\\n"))
    """
    echo = script(source, sandbox={"memory": "1GiB", "timeout": 120}, judge={"$function": "judge"})
    server = start({"echo": echo | {"use": str(echo["use"])}}, binary=True, trainer=["answer"])
    request = server.send({"call": "epoch_end"})
    assert (request["argument"]["arguments"], server.attached) == ([{"$bytes": 0}], [b"{\n"])
    large = bytes(range(256)) * (65 << 12)
    server.send({"ok": {"$bytes": 0}}, large)
    is_same = server.attached == [large]
    assert is_same and server.send({"ok": None})["ok"]["epoch"] == 1


def test_arrays_make_the_records_that_numpy_arrays_make(start, dir, tmp_path):
    import numpy

    columns = {
        "flag": numpy.array([True, False]),
        "half": numpy.array([[0.5, 1, 2], [3, 4, 5]], "float16"),
        "picture": numpy.arange(8, dtype="int16").reshape(2, 2, 2),
    }
    plugins = {"rows": {"use": "tfrecord"}}
    with callbox.Run(tmp_path / "python", plugins) as run:
        run.write_records(columns)
    server = start(plugins)
    described = {
        name: array(values.shape, number, values.dtype.name)
        for number, (name, values) in enumerate(columns.items())
    }
    data = [values.tobytes() for values in columns.values()]
    assert "ok" in server.send({"call": "write_records", "columns": described}, *data)
    server.send({"call": "train_end"})
    assert tree(dir) == tree(tmp_path / "python") != {}


@pytest.mark.parametrize("ending", ["written", "failed", "gone", "misspelt"])
def test_a_background_checkpoint_counts_only_once_it_is_written(start, dir, ending):
    backup = {"use": "backup", "background": True}
    server = start({"backup": backup}, trainer=["save", "load", "save_later"])
    folder = server.send({"call": "epoch_end"})["folder"]
    reply = server.send({"ok": "later" if ending == "misspelt" else "writing"})
    if ending == "misspelt":
        assert 'must be null or "writing"' in reply["error"]["message"]
    else:
        assert server.send({"call": "iteration_end"})["ok"]["step"] == 1
        assert callbox.read(dir).checkpoints == []
    if ending in ("written", "failed"):
        server.tell({"written": folder, "error": "no room" if ending == "failed" else None})
    code, said = server.end()
    assert (code, "no room" in said) == (0, ending == "failed")
    assert len(callbox.read(dir).checkpoints) == (ending == "written")


@pytest.fixture
def training(start):
    """A server that has trained since its last checkpoint."""
    server = start({"backup": {"use": "backup", "every": 100}})
    server.send({"call": "iteration_end"})
    return server


@pytest.mark.parametrize(
    ("call", "epoch"), [("terminate", 0), ("resume_point", 0), ("epoch_end", 1)]
)
def test_a_signalled_server_saves_and_replies_before_it_ends(training, dir, call, epoch):
    training.process.terminate()
    assert "signal" not in training.send({"call": "iteration_end"})["ok"]
    assert training.send({"call": call})["ok"]["signal"] == "SIGTERM"
    training.process.wait(timeout=10)
    code, said = training.end()
    assert (code, len(callbox.read(dir).checkpoints)) == (-signal.SIGTERM, 1)
    assert said.splitlines()[-1].endswith(f"saved a checkpoint at epoch {epoch}, step 2")


def test_a_signal_after_terminate_does_not_wait_for_grace(training):
    training.send({"call": "terminate"})
    training.process.terminate()
    assert training.process.wait(timeout=10) == -signal.SIGTERM
    assert "no checkpoint was taken" not in training.end()[1]


def test_a_client_that_dies_of_the_signal_leaves_a_true_message(training, dir):
    training.process.terminate()
    code, said = training.end()
    assert (code, callbox.read(dir).checkpoints) == (-signal.SIGTERM, [])
    assert "no checkpoint was taken, because training broke off" in said
