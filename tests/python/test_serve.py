"""The stdio protocol, off its happy path."""

import json

import pytest

import callbox
from toy import cli

OPEN = {"call": "open", "protocol": 1}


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
    ],
    ids=range(10),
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
