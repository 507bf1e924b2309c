"""Runs and outputs in object storage."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket

import pytest

import callbox
from stores import CopyLimit, MockGcs, Seaweed, wait_for
from toy import ROOT, Toy, cli, finish, start, train, tree

pytestmark = pytest.mark.needs("server")
LOSSES = [5, 4, 3, 4, 4, 4, 4, 4]
PLUGINS = {
    "stop": {"use": "early-stop", "patience": 4, "restore_best": True},
    "backup": {"use": "backup"},
    "export": {"use": "export", "max_to_keep": 2},
    "log": {"use": "log", "file": "metrics.csv", "print": False},
}
# Each save is three chunks that no other save has. It trains an epoch for each line that it reads.
BIG = """
    import random, callbox

    class Big:
        epoch = -1
        def save(self, folder):
            noise = random.Random(self.epoch).randbytes(20 << 20)
            (folder / "big").write_bytes(bytes([self.epoch]) + noise)
        def load(self, folder):
            data = (folder / "big").read_bytes()
            self.epoch = data[0]
            assert data[1:] == random.Random(self.epoch).randbytes(20 << 20)

    plugins = {"backup": {"use": "backup"}, "latest": {"use": "latest-model"}}
    keys = {"work_dir": sys.argv[2], "store_timeout": sys.argv[3]}
    with callbox.Run(sys.argv[1], plugins, big := Big(), **keys) as run:
        print(run.epoch, big.epoch, flush=True)
        for big.epoch in run.epochs(8):
            sys.stdin.readline()
            run.epoch_end()
            print("trained", flush=True)
    """


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    store = Seaweed(tmp_path_factory.mktemp("weed"))
    store.start()
    yield store
    store.kill()


@pytest.fixture
def gcs():
    store = MockGcs()
    yield store
    store.shutdown()
    store.server_close()


@pytest.fixture(params=["s3", "gs"])
def store(request, monkeypatch, tmp_path):
    store = request.getfixturevalue("seaweed" if request.param == "s3" else "gcs")
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    store.folder = f"{tmp_path.name}/run"
    store.url = f"{request.param}://bucket/{store.folder}"
    return store


only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)
only_gs = pytest.mark.parametrize("store", ["gs"], indirect=True)


def published(store):
    names = (name for name in store.names(store.folder) if ".callbox" not in name)
    return {name: store.read(f"{store.folder}/{name}") for name in names}


def hidden(store, kind):
    return store.names(f"{store.folder}/.callbox/{kind}")


def epochs(process, count):
    for _ in range(count):
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "trained\n"


def test_each_attempt_on_a_new_machine(store, tmp_path):
    straight, model = train(tmp_path / "straight", PLUGINS, LOSSES)
    for machine, die_in in enumerate([2, 5, None]):
        run, trainer = train(
            store.url, PLUGINS, LOSSES, die_in=die_in, work_dir=tmp_path / str(machine)
        )
    assert run.resumed_from == (5, 5)
    assert (trainer.weights, run.state()) == (model.weights, straight.state())
    assert published(store) == tree(run.dir) == tree(tmp_path / "straight")
    assert not any(Seaweed.SECRET.encode() in data for data in tree(run.dir, skip=None).values())

    # The first machine comes back, with its stale copy.
    run, trainer = train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "0")
    assert (run.resumed_from, trainer.weights) == ((7, 7), model.weights)


@pytest.mark.parametrize(
    "bucket", sorted(ROOT.glob("tests/released/*/bucket")), ids=lambda path: path.parent.name
)
@pytest.mark.parametrize(("name", "epoch"), [("killed", 5), ("finished", 7)])
def test_a_released_run_resumes(store, tmp_path, bucket, name, epoch):
    """These are the objects that `train` left with PLUGINS and LOSSES, once with `die_in=5`."""
    for path, data in tree(bucket / name, skip=None).items():
        store.write(f"{store.folder}/{path}", data)
    assert callbox.read(store.url).epoch == epoch

    straight, model = train(tmp_path / "straight", PLUGINS, LOSSES)
    run, trainer = train(store.url, PLUGINS, LOSSES, resume="must", work_dir=tmp_path / "work")
    assert run.resumed_from == (epoch, epoch)
    assert (trainer.weights, run.stop_reason) == (model.weights, straight.stop_reason)
    assert published(store) == tree(tmp_path / "straight")


@only_gs
def test_only_what_changed_is_uploaded(store, tmp_path):
    train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "a")
    store.puts.clear()
    train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "b")
    assert [name for name in store.puts if ".callbox" not in name] == []
    assert len([name for name in store.puts if "chunks" in name]) <= 3, "the audit log and summary"


def test_exports_and_records_go_to_urls(store, dir, tmp_path):
    plugins = {
        "backup": {"use": "backup"},
        "export": {**PLUGINS["export"], "output_dir": store.url},
    }
    train(dir, plugins, LOSSES, die_in=3)
    train(dir, plugins, LOSSES)
    assert list(published(store)) == ["model-6/weights.json", "model-7/weights.json"]
    with pytest.raises(callbox.ResumeError, match="outputs of another run"):
        train(tmp_path / "other", plugins, LOSSES)

    data = {"id": [1, 2, 3]}
    (local,) = callbox.write_tfrecord(data, tmp_path / "rows.tfrecord")
    assert callbox.write_tfrecord(data, f"{store.url}/rows.tfrecord") == [
        f"{store.url}/rows.tfrecord"
    ]
    assert published(store)["rows.tfrecord"] == local.read_bytes()


@only_gs
def test_every_model_url_that_is_reported_exists(store, tmp_path):
    best = {"use": "best-model", "output_dir": f"{store.url}-models"}
    train(store.url, PLUGINS | {"best": best}, LOSSES[:3], work_dir=tmp_path / "a")
    plugins = json.loads(cli("status", store.url, "--json"))["plugins"]
    urls = [model["path"] for plugin in plugins for model in plugin["models"]]
    assert len(urls) == 4 and f"{store.url}-models/best" in urls
    assert all(store.names(url.removeprefix("gs://bucket/")) == ["weights.json"] for url in urls)

    # A kill after the commit and before the outputs' upload leaves this.
    for name in store.names(store.folder):
        if not name.startswith((".callbox/chunks", ".callbox/commits")):
            del store.objects[f"{store.folder}/{name}"]
    assert callbox.read(store.url).exports == []


@only_gs
def test_a_relaunch_without_backup_deletes_no_export_at_a_url(store, dir):
    for _ in range(2):
        train(dir, {"export": {"use": "export", "output_dir": store.url}}, LOSSES[:1])
    assert list(published(store)) == ["model-0/weights.json", "model-1/weights.json"]


@only_gs
def test_a_run_in_a_bucket_has_its_logs_and_takes_no_other_run_s_outputs(store, tmp_path):
    train(store.url, PLUGINS | {"said": {"use": "log"}}, LOSSES[:1], work_dir=tmp_path / "a")
    assert "val_loss" in cli("logs", store.url, "said")
    inside = {"export": {"use": "export", "output_dir": f"{store.url}/export/more"}}
    with pytest.raises(callbox.ConfigError, match=f"lies inside another run, {store.url};"):
        train(tmp_path / "b", inside, LOSSES[:1])


def test_of_two_writers_the_first_loses(store, tmp_path):
    first = callbox.Run(store.url, PLUGINS, Toy(), work_dir=tmp_path / "a")
    _, trainer = train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "b")
    before = published(store)
    with pytest.raises(callbox.InUseError, match=f"taken over by process {os.getpid()}"), first:
        first.epoch_end({"val_loss": 0})
    assert published(store) == before
    assert train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "c")[1].weights == trainer.weights


@only_s3
def test_a_store_that_refuses_is_never_a_fresh_run(store, tmp_path, monkeypatch):
    with pytest.raises(callbox.StorageError, match="cannot reach s3://missing/run"):
        train("s3://missing/run", PLUGINS, LOSSES, work_dir=tmp_path / "a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(callbox.StorageError, match="cannot reach"):
        train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "b")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(callbox.StorageError, match="cannot reach"):
            train(store.url, PLUGINS, LOSSES, work_dir=tmp_path / "b")


@only_gs
def test_a_damaged_remote_checkpoint_falls_back(store, tmp_path, caplog):
    train(store.url, {"backup": {"use": "backup"}}, LOSSES, die_in=4, work_dir=tmp_path / "a")
    commit = json.loads(
        store.read(f"{store.folder}/.callbox/commits/{hidden(store, 'commits')[-1]}")
    )
    (chunk,) = commit["files"][max(name for name in commit["files"] if "weights" in name)]
    store.objects[f"{store.folder}/.callbox/chunks/{chunk}"] = b"rot"
    run, trainer = train(store.url, {"backup": {"use": "backup"}}, LOSSES, work_dir=tmp_path / "b")
    assert (run.resumed_from, trainer.weights) == ((3, 3), list(range(8)))
    assert "damaged" in caplog.text


@only_s3
def test_the_run_is_killed_during_an_upload(store, tmp_path):
    process = start(BIG, store.url, tmp_path / "a", "60s")
    process.stdout.readline()
    epochs(process, 1)
    wait_for(lambda: "latest/latest/big" in store.names(store.folder))
    commits, chunks = hidden(store, "commits"), hidden(store, "chunks")
    epochs(process, 3)
    wait_for(lambda: hidden(store, "chunks") != chunks)
    process.kill()
    finish(process, -signal.SIGKILL)

    first_line = finish(start(BIG, store.url, tmp_path / "b", "60s"))[0].splitlines()[0]
    epoch, loaded = map(int, first_line.split())
    assert 1 <= epoch <= 4 and loaded == epoch - 1
    assert hidden(store, "commits") > commits
    assert published(store)["latest/latest/big"][0] == 7
    assert len(hidden(store, "chunks")) < 30, "what the killed upload left is gone"


@only_s3
def test_the_server_is_killed_during_an_upload(store, tmp_path):
    process = start(BIG, store.url, tmp_path / "a", "120s")
    impatient = start(BIG, f"{store.url}2", tmp_path / "impatient", "2s")
    process.stdout.readline(), impatient.stdout.readline()
    epochs(process, 2)
    wait_for(lambda: hidden(store, "chunks"))
    store.kill()
    try:
        epochs(process, 5)
        assert "uploads are delayed" in next(line for line in process.stderr if "warning" in line)
        files = {path.stat().st_ino: path.stat().st_size for path in (tmp_path / "a").rglob("big")}
        assert len(files) <= 10
        assert "starting it again on this machine uploads it" in finish(impatient, 1)[1]
    finally:
        store.start()
    finish(process)
    again = finish(start(BIG, f"{store.url}2", tmp_path / "impatient", "120s"))[0]
    assert again == "8 7\n", "what was trained during the outage is kept"
    for url in (store.url, f"{store.url}2"):
        assert finish(start(BIG, url, tmp_path / "b", "60s"))[0] == "8 7\n"
        shutil.rmtree(tmp_path / "b")


def test_runs_are_seen_in_the_bucket_without_being_touched(store, tmp_path):
    plugins = {"best": {"use": "best-model"}, "backup": {"use": "backup"}}
    train(f"{store.url}/a", plugins, [3, 1, 2], work_dir=tmp_path / "a", hyperparameters={"d": 1})
    source = """
        import callbox
        options = {"work_dir": sys.argv[2], "hyperparameters": {"d": 2}}
        with callbox.Run(sys.argv[1], {"backup": {"use": "backup"}}, **options) as run:
            run.epoch_end({"val_loss": 0.5})
            input()
        """
    with start(source, f"{store.url}/deep/b", tmp_path / "b") as live:
        wait_for(lambda: "0.5" in cli("status", store.url))
        assert callbox.read(f"{store.url}/deep/b").condition == "running"
        live.kill()
    before = store.names(store.folder)
    assert [line.split() for line in cli("status", store.url).splitlines()[1:]] == [
        ["deep/b", "interrupted", "1", "0.5", "0", "2"],
        ["a", "finished", "3", "1", "1", "1"],
    ]
    remote, local = callbox.read(f"{store.url}/a"), callbox.read(tmp_path / "a")
    assert (remote.metrics, remote.state()) == (local.metrics, local.state())
    assert remote.best_model == f"{store.url}/a/best/best"
    assert "best model: best/best\n" in cli("status", f"{store.url}/a")
    assert cli("report", store.url, cwd=tmp_path) == "wrote report.html\n"
    assert "is not a run folder" in cli("status", f"{store.url}/c", code=1)
    assert store.names(store.folder) == before


def test_a_refused_launch_does_not_displace_the_live_run(store, tmp_path):
    def has_a_checkpoint():
        with contextlib.suppress(callbox.UsageError):
            return callbox.read(store.url).checkpoints

    plugins = {"backup": {"use": "backup"}}
    with callbox.Run(store.url, plugins, Toy(), work_dir=tmp_path / "a", key="one") as run:
        run.epoch_end()
        wait_for(has_a_checkpoint)
        with pytest.raises(callbox.ResumeError, match="another run"):
            callbox.Run(store.url, plugins, Toy(), work_dir=tmp_path / "b", key="two")
        run.epoch_end()
    assert (callbox.read(store.url).condition, callbox.read(store.url).epoch) == ("finished", 2)


@only_gs
def test_a_store_that_has_lost_the_run_gets_it_back_from_the_work_dir(store, tmp_path):
    train(store.url, PLUGINS, LOSSES[:4], work_dir=tmp_path / "a")
    store.objects.clear()
    assert train(store.url, PLUGINS, LOSSES[:5], work_dir=tmp_path / "a")[0].resumed_from == (4, 4)
    assert train(store.url, PLUGINS, LOSSES[:6], work_dir=tmp_path / "b")[0].resumed_from == (5, 5)


@only_s3
def test_exports_that_were_in_the_bucket_stay(store, dir):
    for number in range(3):
        store.write(f"{store.folder}/model-{number}/w", b"precious")
    export = {"use": "export", "max_to_keep": 1, "output_dir": store.url}
    train(dir, {"backup": {"use": "backup"}, "export": export}, LOSSES[:2])
    earlier = {f"model-{number}/w": b"precious" for number in range(3)}
    assert published(store) == earlier | {"model-4/weights.json": b"[0, 1]"}


@only_s3
def test_an_object_that_the_store_will_not_copy_is_moved_aside_in_parts(store, dir, monkeypatch):
    earlier = {"weights.json": random.Random(0).randbytes(17 << 20), "notes": b"precious"}
    for name, data in earlier.items():
        store.write(f"{store.folder}/best/{name}", data)
    with CopyLimit(store, most_bytes=1 << 20) as front:
        monkeypatch.setenv("AWS_ENDPOINT", front.endpoint)
        train(dir, {"best": {"use": "best-model", "output_dir": store.url}}, LOSSES[:1])
        front.shutdown()
    kept = {f"kept.1/best/{name}": data for name, data in earlier.items()}
    assert published(store) == {"best/weights.json": b"[0]", **kept}

    # Before its first part, the upload is on record, so that the next launch could abort it.
    parts = [at for at, (_, path, _) in enumerate(front.requests) if "partNumber" in path]
    before = b"".join(body for _, _, body in front.requests[: parts[0]])
    assert len(parts) == 3 and b'"upload":["kept.' in b"".join(before.split())


@only_s3
def test_a_link_in_a_saved_model_comes_back_on_another_machine(store, tmp_path):
    class Linked(Toy):
        def save(self, folder):
            (folder / "real.json").write_text(json.dumps(self.weights))
            (folder / "weights.json").symlink_to("real.json")

    plugins = {"backup": {"use": "backup"}}
    train(store.url, plugins, LOSSES[:3], trainer=Linked(), work_dir=tmp_path / "a")
    run, trainer = train(store.url, plugins, LOSSES[:4], trainer=Linked(), work_dir=tmp_path / "b")
    assert (run.resumed_from, trainer.weights) == ((3, 3), [0, 1, 2, 3])


@only_gs
@pytest.mark.parametrize("first", [4, 0], ids=["counts on", "counts anew"])
def test_a_second_fit_resumes_on_a_new_machine(store, tmp_path, monkeypatch, first):
    from test_changed_launch import fine_tune

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "old"))
    fine_tune(store.url, first, monkeypatch, die_in=f"b{first + 3}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "new"))
    models, updates = fine_tune(store.url, first, monkeypatch)
    assert (models[1], updates) == (f"a0 a1 b{first} b{first + 1}", f"b{first + 3}")
