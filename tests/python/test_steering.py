"""Real jobs of one and two ranks, steered and taken back with the command, from another process."""

import contextlib
import json
import re
import socket

import pytest

import callbox
from stores import wait_for
from toy import ROOT, Toy, cli, finish, start, train, tree, weights_in

# It trains for as many epochs as it is told, of 25 steps each, and prints where it ended.
JOB = """
    import json, time, callbox
    from multiprocessing.connection import Connection
    from toy import Toy

    dir, config, epochs, rank, ranks, peer = *sys.argv[1:3], *map(int, sys.argv[3:])

    class Pair:
        rank, ranks, link = rank, 2, Connection(peer)
        def all_gather(self, message):
            self.link.send_bytes(message)
            return [message, self.link.recv_bytes()][:: -1 if rank else 1]

    toy = Toy()
    with callbox.Run(dir, config, toy, group=ranks > 1 and Pair()) as run:
        run.train_begin(epochs)
        print("training", flush=True)
        for epoch in run.epochs(epochs):
            for batch in run.batches(range(25)):
                toy.weights = [(31 * sum(toy.weights) + batch + epoch) % 10007]
                time.sleep(0.004 * (epochs > 10**5))
                run.iteration_end({"loss": 1})
            run.epoch_end({"val_loss": toy.weights[0]})
    print(json.dumps([run.epoch, run.step, toy.weights, run.stop_reason]))
    """
ENDLESS = 10**6
RARE_BACKUP = 'backup = { use = "backup", every = 1000000 }'
OUTPUTS = """
    best = { use = "best-model" }
    export = { use = "export", max_to_keep = 2 }
    log = { use = "log", file = "m.csv", print = false }
    rows = { use = "tfrecord", metrics_file = "m.tfrecord.gz" }
    own = { use = "log", file = "m.jsonl", print = false, sandbox = { every_rank = true } }
    """
COUNTER = """
from callbox_plugin import Plugin

class Counter(Plugin):
    def __init__(self, limit):
        self.limit, self.seen = limit, 0

    def on_epoch_end(self, epoch, logs):
        self.seen += 1
        if self.seen >= self.limit:
            self.stop(f"saw {self.seen}")
"""
any_ranks = pytest.mark.parametrize("ranks", [1, 2])


@pytest.fixture
def config(tmp_path):
    def write(*plugins):
        (tmp_path / "callbox.toml").write_text("\n".join(["[plugins]", *plugins]))
        return tmp_path / "callbox.toml"

    return write


@contextlib.contextmanager
def job(dir, config, ranks, epochs=ENDLESS):
    """Gives a function that waits for the job's end, and returns what all ranks agree it was."""
    links = socket.socketpair()
    processes = [
        start(JOB, dir, config, epochs, rank, ranks, link.fileno(), pass_fds=[link.fileno()])
        for rank, link in zip(range(ranks), links, strict=False)
    ]

    def ending():
        first, *others = [json.loads(finish(process)[0]) for process in processes]
        assert all(other == first for other in others)
        return first

    try:
        for link in links:
            link.close()
        for process in processes:
            assert process.stdout.buffer.raw.readline() == b"training\n", process.stderr.read()
        yield ending
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_through(dir, config, ranks, epochs):
    with job(dir, config, ranks, epochs) as ending:
        return ending()


def outputs(dir):
    """The plugins' files, on every rank."""
    files = tree(dir).items()
    return {name: data for name, data in files if not re.search(r"\.callbox|^rewound", name)}


def assert_alike(dir, straight):
    ours, theirs = callbox.read(dir), callbox.read(straight)
    assert (ours.metrics, ours.state()) == (theirs.metrics, theirs.state())
    assert outputs(dir) == outputs(straight)


def steer(command, dir, code=0):
    return cli(command, dir, "--timeout", 120, code=code)


@any_ranks
def test_checkpoint_goes_on_and_a_stopped_job_relaunches_as_a_straight_one(
    dir, tmp_path, config, ranks, monkeypatch
):
    # A compressed file has a new member after each checkpoint, so only the plain ones compare.
    file = config(RARE_BACKUP, OUTPUTS.replace(".gz", ""))
    monkeypatch.setenv("USER", "ada")
    with job(dir, file, ranks) as ending:
        saved = re.fullmatch(r"saved checkpoint 1 at .* step (\d+)\n", steer("checkpoint", dir))
        [checkpoint] = json.loads(cli("status", dir, "--json"))["checkpoints"]
        assert checkpoint["position"]["step"] == int(saved[1])
        assert callbox.read(dir).condition == "running"
        stopped = re.match(r"saved checkpoint 2 at .* step (\d+);", steer("stop", dir))
        epoch, step, _, reason = ending()
    assert int(saved[1]) < int(stopped[1]) == step and reason.startswith("ada@")
    lines = map(json.loads, (dir / ".callbox/audit.jsonl").read_text().splitlines())
    asked = [(line["command"], line["user"][:4]) for line in lines if line["event"] == "command"]
    assert asked == [("checkpoint", "ada@"), ("stop", "ada@")]
    assert "no job is live" in steer("stop", dir, code=1)
    assert callbox.read(dir).condition == "stopped"

    straight = run_through(tmp_path / "straight", file, ranks, epoch + 3)
    assert run_through(dir, file, ranks, epoch + 3) == straight
    assert_alike(dir, tmp_path / "straight")


@any_ranks
def test_reload_swaps_plugins_with_their_state_and_survives_bad_edits(
    dir, tmp_path, config, ranks, monkeypatch
):
    def counter(limit, sandbox="every_rank = true"):
        return f'mine = {{ use = "mine.py", limit = {limit}, sandbox = {{ {sandbox} }} }}'

    (source := tmp_path / "mine.py").write_text(COUNTER)
    (policy := tmp_path / "policy.toml").write_text('grants = ["stop", "files", "checkpoints"]')
    monkeypatch.setenv("CALLBOX_POLICY", str(policy))
    with job(dir, config(RARE_BACKUP, counter(ENDLESS)), ranks) as ending:
        wait_for(lambda: len(callbox.read(dir).metrics["epoch"]) > 1)
        assert steer("reload", dir) == "no plugin has changed\n"
        for plugins, says in [
            ([RARE_BACKUP, "mine = {"], "invalid TOML"),
            ([RARE_BACKUP, counter(1).replace("limit", "limmit")], "limmit"),
            ([RARE_BACKUP, counter(1), 'best = { use = "best-model" }'], "policy"),
            ([counter(1)], "needs a relaunch"),
        ]:
            config(*plugins)
            refusal = steer("reload", dir, code=1)
            assert says in refusal and "The job goes on as it was" in refusal
        config(RARE_BACKUP, counter(ENDLESS))
        source.write_text(COUNTER + "oops(")
        assert "SyntaxError" in steer("reload", dir, code=1)

        source.write_text(COUNTER.replace("saw", "counted"))
        config(RARE_BACKUP, counter(ENDLESS), 'log = { use = "log", file = "m.csv" }')
        assert steer("reload", dir) == "reloaded `mine`, added `log`\n"
        config(RARE_BACKUP, counter(1), 'log = { use = "log", file = "m.csv" }')
        assert steer("reload", dir) == "reloaded `mine`\n"
        epoch, _, _, reason = ending()
    assert reason == f"counted {epoch}" and epoch > 2
    assert (dir / "log/m.csv").read_text().splitlines()[-1].startswith(f"{epoch - 1},")


@pytest.mark.parametrize(
    ("rule", "edit", "says"),
    [
        ('digests = ["standard"]', "", "not among the `digests`"),
        ('digests = ["standard"]', "oops = {", "not among the `digests`"),
        ("code_roots = []", "", "outside the `code_roots`"),
        ('custom.grants = ["files"]', "", "needs the `stop` grant"),
        ('limits.timeout = "1s"', "oops = {", "its `timeout` limit is"),
    ],
)
def test_a_plugin_that_the_policy_no_longer_allows_stops_at_a_reload(
    dir, tmp_path, config, monkeypatch, rule, edit, says
):
    def state():
        steer("checkpoint", dir)
        return callbox.read(dir).state()["theirs"]

    component = ROOT / "host/callbox/components/early-stop.wasm"
    theirs = f'theirs = {{ use = "{component}", patience = 1000000 }}'
    (policy := tmp_path / "policy.toml").write_text('limits.timeout = "1h"')
    monkeypatch.setenv("CALLBOX_POLICY", str(policy))
    with job(dir, config(RARE_BACKUP, theirs), 1):
        policy.write_text("half written")
        assert "The job goes on as it was" in steer("reload", dir, code=1)

        policy.write_text(rule)
        config(RARE_BACKUP, theirs, edit)
        answer = steer("reload", dir, code=1 if edit else 0)
        assert re.search(f"no longer allows plugin `theirs`: .*{says}.* has been stopped", answer)
        assert "`backup`" not in answer
        last, epochs = state(), len(callbox.read(dir).metrics["epoch"])
        wait_for(lambda: len(callbox.read(dir).metrics["epoch"]) > epochs + 1)
        assert state() == last


def test_a_tighter_policy_narrows_a_plugin_and_leaves_its_own_running(
    dir, tmp_path, config, monkeypatch
):
    entry = f'{{ use = "{ROOT}/host/callbox/components/early-stop.wasm", patience = 1000000 }}'
    (policy := tmp_path / "policy.toml").write_text(f"plugins.budget = {entry}\n")
    monkeypatch.setenv("CALLBOX_POLICY", str(policy))
    with job(dir, config(RARE_BACKUP, f"theirs = {entry}"), 1):
        policy.write_text(policy.read_text() + 'limits.memory = "20MiB"')
        assert steer("reload", dir) == "reloaded `backup`, reloaded `theirs`\n"


def test_a_command_that_cannot_be_carried_out_says_why_and_is_not_left_behind(dir):
    with callbox.Run(dir, {"backup": {"use": "backup"}}) as run:
        run.epoch_end({"loss": 1})
        assert "withdrawn" in cli("stop", dir, "--timeout", 0, code=1)
        run.epoch_end({"loss": 1})
        assert not run.should_stop
    for command in ("checkpoint", "stop", "reload"):
        assert "no job is live" in steer(command, dir, code=1)
        assert "is not a run folder" in steer(command, dir.parent, code=1)


def test_without_backup_only_stop_works(dir, config):
    with job(dir, config(), 1) as ending:
        assert "no `backup` plugin" in steer("checkpoint", dir, code=1)
        assert "training is ending, but checkpoints are off" in steer("stop", dir)
        assert ending()[0] < ENDLESS


@any_ranks
def test_a_forked_or_rewound_run_trains_on_as_a_straight_one(dir, tmp_path, config, ranks):
    file = config('backup = { use = "backup", every_steps = 40, max_to_keep = -1 }', OUTPUTS)
    straight = run_through(tmp_path / "straight", file, ranks, 6)
    run_through(dir, file, ranks, 9)
    before = tree(dir, None)

    cli("fork", dir, tmp_path / "fork", "--from", 2)
    assert callbox.read(tmp_path / "fork").step == 80
    assert run_through(tmp_path / "fork", file, ranks, 6) == straight
    assert_alike(tmp_path / "fork", tmp_path / "straight")
    assert tree(dir, None) == before

    assert "rewound.1" in cli("rewind", dir, "--to", 2)
    rewound = callbox.read(dir)
    assert (rewound.step, rewound.metrics["epoch"], len(rewound.checkpoints)) == (80, [0, 1, 2], 2)
    assert [path.name for path in rewound.exports] == ["model-1", "model-2"]
    aside = tree(dir / "rewound.1", None)
    assert all(aside[name] == before[name] for name in ("log/m.csv", "export/model-8/weights.json"))
    assert run_through(dir, file, ranks, 6) == straight
    assert_alike(dir, tmp_path / "straight")


def test_outputs_outside_the_folder_are_rewound_and_a_fork_leaves_them_alone(dir, tmp_path):
    def plugins(**outside):
        keep = {"use": "backup", "max_to_keep": -1}
        return {"backup": keep, "best": {"use": "best-model", **outside}}

    original = plugins(output_dir=tmp_path / "models")
    train(dir, original, [3, 2, 1])
    before = tree(tmp_path / "models", None)
    cli("fork", dir, fork := tmp_path / "fork", "--from", 1)
    assert weights_in(callbox.read(fork).best_model) == [0]
    with pytest.raises(callbox.ResumeError, match="holds that run's outputs"):
        train(fork, original, [3, 0])
    train(fork, plugins(), [3, 0])
    assert weights_in(fork / "best/best") == [0, 1] and tree(tmp_path / "models", None) == before

    cli("rewind", dir, "--to", 1)
    assert weights_in(tmp_path / "models/best") == [0]
    assert weights_in(dir / "rewound.1/best/best") == [0, 1, 2]


def test_going_back_refuses_what_it_cannot_do_whole(dir, tmp_path):
    def refusals(number):
        before = tree(tmp_path, None)
        said = [
            cli("rewind", dir, "--to", number, code=1),
            cli("fork", dir, tmp_path / "fork", "--from", number, code=1),
        ]
        assert tree(tmp_path, None) == before and not (tmp_path / "fork").exists()
        return said

    plugins = {
        "backup": {"use": "backup", "max_to_keep": 3},
        "log": {"use": "log", "file": "m.csv"},
    }
    train(dir, plugins, [4, 3, 2, 1])
    assert all("it keeps: 2, 3, 4" in said for said in refusals(1))
    (dir / ".callbox/checkpoints/00000002/trainer/weights.json").write_text("[]")
    assert all("weights.json" in said for said in refusals(2))
    assert "is not empty" in cli("fork", dir, tmp_path, "--from", 3, code=1)
    assert "leaves untouched" in cli("fork", dir, dir / "new", "--from", 3, code=1)
    with callbox.Run(dir, plugins, Toy()):
        assert "is in use by" in cli("rewind", dir, "--to", 3, code=1)
        cli("fork", dir, tmp_path / "of-a-live-run", "--from", 3)
    assert callbox.read(tmp_path / "of-a-live-run").metrics["val_loss"] == [4, 3, 2]
    (dir / "log/m.csv").unlink()
    assert all("m.csv" in said for said in refusals(3))


def test_status_follows_a_job_between_its_checkpoints(dir):
    with callbox.Run(dir, {}) as run:

        def shows_progress():
            run.iteration_end()
            run.resume_point()
            return callbox.read(dir).step > 1

        wait_for(shows_progress)
