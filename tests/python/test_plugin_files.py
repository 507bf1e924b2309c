"""Ordinary files in a plugin's folder, in the real sandbox."""

import json
import shutil
import subprocess
import sys
import textwrap

import pytest

import callbox
from toy import ROOT, Toy, cli, train, tree

IMPORTS = (
    "import csv, gzip, io, json, logging, os, shutil, tempfile, time\nfrom pathlib import Path\n"
)


def plugin(body):
    return IMPORTS + "class Mine(Plugin):\n" + textwrap.indent(textwrap.dedent(body), "    ")


def hook(body):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return plugin(f"def on_epoch_end(self, epoch, logs):\n{body}\n")


def denials(dir):
    lines = map(json.loads, (dir / ".callbox/audit.jsonl").read_text().splitlines())
    return [line["denied"] for line in lines if "denied" in line]


CHORES = """
    def attempt(work, *arguments):
        try:
            return work(*arguments)
        except OSError as error:
            return type(error).__name__

    seen = [attempt(os.mkdir, "a/b"), attempt(os.remove, "none"), sorted(os.listdir())]
    os.makedirs(f"a/b{epoch}/empty", exist_ok=True)
    with open("a/rows.csv", "a", newline="") as file:
        csv.writer(file).writerow([epoch, "x,y", "é"])
    Path("new.tmp").write_text(json.dumps(epoch))
    os.replace("new.tmp", "latest.json")
    shutil.copy2("a/rows.csv", f"a/b{epoch}")
    shutil.copytree(f"a/b{epoch}", f"copy{epoch}")
    shutil.move(f"copy{epoch}", "a/../moved" + str(epoch))
    shutil.rmtree(f"moved{epoch - 2}", ignore_errors=True)
    with open("patched", "r+b" if epoch else "w+b") as file:
        file.seek(3 * epoch)
        file.write(b"0123456789"[epoch:])
        file.truncate(12)
        file.seek(0)
        file.write(b"<"), file.seek(0, os.SEEK_END), file.write(b">")
        file.seek(1)
        seen.append(file.read().hex())
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(bytes(100_000) + b"end")
        file.seek(-3, os.SEEK_END)
        seen.append(file.read().decode())
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "x").touch()
    seen.append(gzip.decompress(gzip.compress(Path("a/rows.csv").read_bytes())).decode())
    if epoch == 1:
        os.remove("kind"), os.mkdir("kind"), Path("kind/inner").touch()
    else:
        shutil.rmtree("kind", ignore_errors=True), Path("kind").write_text("a file")
    seen += [attempt(os.rmdir, "a"), attempt(open, "a"), attempt(open, "latest.json", "x")]
    seen += [attempt(os.listdir, "latest.json"), attempt(os.rename, "a", "latest.json")]
    seen += [sorted(map(str, Path().rglob("*"))), os.path.getsize("a/rows.csv")]
    print(seen, file=open("seen", "a"))
    """


def test_files_behave_as_they_do_outside_and_roll_back(tmp_path, dir, script, monkeypatch):
    def everything(folder):
        return tree(folder), sorted(path.relative_to(folder) for path in folder.rglob("*"))

    (outside := tmp_path / "outside").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(outside)
        exec(hook(CHORES), names := {"Plugin": object})
        for epoch in range(4):
            names["Mine"]().on_epoch_end(epoch, {})

    plugins = {"mine": script(hook(CHORES)), "backup": {"use": "backup", "every": 2}}
    train(dir, plugins, [1] * 4, die_in=3)
    assert (dir / "mine/moved2").is_dir()
    with callbox.Run(dir, plugins, Toy()) as run:
        assert run.epoch == 2 and not (dir / "mine/moved2").exists()
        run.epoch_end(), run.epoch_end()
    assert everything(dir / "mine") == everything(outside)


LOGGERS = {
    "a handle from on_train_begin": """
        def on_train_begin(self, logs):
            self.file = open("log", "w")
            self.file.write("header\\n")
        def on_train_batch_end(self, batch, logs):
            print("step", self.step, file=self.file)
        def on_train_end(self, logs):
            self.file.close()
        """,
    "a handle from __init__, never closed": """
        def __init__(self):
            os.mkdir("logs")
            self.writer = csv.writer(open("logs/log", "x", newline=""), delimiter=";")
            self.writer.writerow(["epoch", "loss"])
        def on_epoch_end(self, epoch, logs):
            self.writer.writerow([epoch, logs["val_loss"]])
        """,
    "a writer made at the first epoch": """
        writer = None
        def on_epoch_end(self, epoch, logs):
            if not self.writer:
                file = Path("log").open("w", newline="", encoding="utf-8-sig")
                self.writer = csv.DictWriter(file, ["epoch", *logs])
                self.writer.writeheader()
            self.writer.writerow({"epoch": epoch, **logs})
        """,
    "a handle that is no attribute": """
        def on_train_begin(self, logs):
            global file
            shutil.rmtree("out", ignore_errors=True)
            os.makedirs("out")
            file = open("out/log", "wb")
            file.write(b"header")
        def on_epoch_end(self, epoch, logs):
            file.write(bytes([epoch]))
        """,
    "a header, and then appends": """
        def on_train_begin(self, logs):
            with open("log", "a") as self.file:
                self.file.write("header\\n")
        def on_epoch_end(self, epoch, logs):
            with open("log", "a") as file:
                file.write(f"{epoch}\\n")
        """,
    "a file that is rewritten in place": """
        def on_train_begin(self, logs):
            self.file = open("status", "w+")
        def on_epoch_end(self, epoch, logs):
            earlier = self.file.read()
            self.file.seek(0)
            self.file.write(f"{epoch}{earlier}")
            self.file.seek(0)
        """,
    "logging": """
        def __init__(self):
            self.logger = logging.getLogger("mine")
            self.handler = logging.FileHandler("log", "w")
            self.logger.addHandler(self.handler)
            self.logger.info("set up")
        def on_epoch_end(self, epoch, logs):
            self.logger.info("epoch %d", epoch)
        """,
}


@pytest.mark.parametrize("logger", LOGGERS.values(), ids=LOGGERS)
def test_a_logger_ends_with_the_same_file_after_kills(tmp_path, script, caplog, logger):
    plugins = {"mine": script(plugin(logger)), "backup": {"use": "backup", "every": 2}}
    losses = [5, 4, 3, 2, 1, 0]
    train(tmp_path / "straight", plugins, losses)
    for die_in in [1, 3, 5, None]:
        train(tmp_path / "killed", plugins, losses, die_in=die_in)
    [straight] = tree(tmp_path / "straight/mine").values()
    assert len(straight) >= 6
    assert tree(tmp_path / "killed/mine") == tree(tmp_path / "straight/mine")
    assert "will not restore" not in caplog.text


@pytest.mark.needs("compiler")
def test_a_logger_in_c_goes_on_where_the_checkpoint_has_its_file(tmp_path, dir):
    source = ROOT / "tests/python/wasi_logger"
    shutil.copytree(ROOT / "wit", tmp_path / "wit/deps/callbox")
    shutil.copy(source / "world.wit", tmp_path / "wit")
    options = ["-target", "wasm32-freestanding", "-Os", "-nostdlib", "-Wl,--no-entry"]
    compiler = [sys.executable, "-m", "ziglang", "cc", *options]
    subprocess.run([*compiler, source / "logger.c", "-o", tmp_path / "c.wasm"], check=True)
    cli("build", "c.wasm", "--wit", "wit", "-o", "logger.wasm", cwd=tmp_path)
    plugins = {"mine": {"use": tmp_path / "logger.wasm"}, "backup": {"use": "backup", "every": 2}}
    for die_in in [3, 5, None]:
        train(dir, plugins, [1] * 6, die_in=die_in)
    assert tree(dir / "mine") == {"log": b"done:012345"}


def test_a_fork_and_a_rewind_have_the_files_of_their_checkpoint(tmp_path, dir, script):
    body = """
        os.makedirs(f"{epoch}/empty")
        with open("log", "a") as file:
            file.write(str(epoch))
        """
    plugins = {"mine": script(hook(body)), "backup": {"use": "backup", "max_to_keep": 9}}
    train(dir, plugins, [1] * 4)
    cli("fork", dir, tmp_path / "fork", "--from", 2)
    cli("rewind", dir, "--to", 2)
    for folder in [dir, tmp_path / "fork"]:
        train(folder, plugins, [1] * 3)
        assert tree(folder / "mine") == {"log": b"012"}
        assert (folder / "mine/2/empty").is_dir() and not (folder / "mine/3").exists()
        assert (folder / "mine/1/empty").is_dir()


def test_both_ways_to_write_keep_their_order(dir, script):
    body = """
        self.files.append("a/log", "1")
        with open("a/log", "a") as file:
            file.write("2")
        self.files.append("a/log", "3")
        self.read = Path("a/log").read_text()
        self.files.append("a/log", "4")
        """
    run, _ = train(dir, {"mine": script(hook(body))}, [1, 1])
    assert run.state()["mine"]["read"] == "1234123"
    assert tree(dir / "mine") == {"a/log": b"12341234"}


def test_the_writes_of_a_failed_hook_count_for_nothing(dir, script):
    body = """
        Path(f"{epoch}").write_text("x")
        if epoch:
            os.remove("0")
            raise ValueError
        """
    train(dir, {"mine": script(hook(body), sandbox={"on_error": "disable"})}, [1, 1, 1])
    assert tree(dir / "mine") == {"0": b"x"}


@pytest.mark.parametrize(
    ("body", "sandbox", "limit"),
    [
        ("open('a', 'ab').write(bytes(600_000))", {"disk": "1MB"}, "disk"),
        ("for n in range(9): os.mkdir(f'{epoch}-{n}')", {"files": 10}, "files"),
        ("f = open('a', 'wb'); f.seek(1 << 50); f.write(b'x')", {}, "memory"),
        ("open('a', 'wb').truncate(1 << 62)", {}, "memory"),
        ("for n in range(999): Path(str(n)).touch()", {"requests": 50}, "requests"),
        ("self.x = [open('a', 'w') for _ in range(999)]", {}, "handles"),
    ],
)
def test_limits_hold(dir, script, body, sandbox, limit):
    with pytest.raises(callbox.PluginError) as caught:
        train(dir, {"mine": script(hook(body), sandbox=sandbox)}, [1, 1])
    assert caught.value.limit == limit
    assert sum(map(len, tree(dir / "mine").values())) <= 1_000_000
    assert len(list(dir.glob("mine/*"))) <= 10


def test_nothing_else_is_within_reach(tmp_path, dir, script):
    (secret := tmp_path / "secret").write_text("secret")
    body = f"""
        if not epoch:
            self.models.save("one")
            return Path("own").touch()
        self.listed, self.reached = sorted(os.listdir()), []
        ways = [open, os.listdir, os.remove, os.rmdir, shutil.rmtree, lambda path: open(path, "w")]
        ways += [lambda path: os.rename(path, "taken"), lambda path: os.rename("own", path)]
        ways += [lambda path: os.link(path, "taken"), lambda path: os.symlink(path, "taken")]
        for path in [
            "models", "models/one/weights.json", "MODELS/x", "x/../models/one", "..", "../other",
            "../.callbox/run.json", ".callbox-x", "folder/secret", "/", {str(secret)!r},
        ]:
            for way in ways:
                try:
                    way(path)
                    self.reached.append(path)
                except OSError:
                    pass
        self.reached += [Path("link").is_file() or Path("folder").is_dir()]
        """
    with callbox.Run(dir, {"mine": script(hook(body), ["models"])}, Toy()) as run:
        run.epoch_end()
        (dir / "mine/link").symlink_to(secret)
        (dir / "mine/folder").symlink_to(tmp_path)
        before = tree(dir / "mine")
        run.epoch_end()
    assert run.state()["mine"] == {"listed": ["folder", "link", "own"], "reached": [False]}
    assert tree(dir / "mine") == before and secret.read_text() == "secret"
    assert {"a forbidden path", "a file among its models"} <= set(denials(dir))


@pytest.mark.parametrize(
    ("body", "sandbox", "says"),
    [
        ("open('a', 'w')", {"deny": ["files"]}, "the `files` grant"),
        ("os.listdir()", {"deny": ["files"]}, "the `files` grant"),
        ("os.makedirs('models/a'); open('models/a/b', 'w')", {}, "use another name"),
        ("open('/elsewhere/a', 'w')", {}, "only its own folder"),
        ("open('data.csv')", {}, "self.read_input"),
        ("open('/code/a.py', 'w')", {}, "can read only"),
    ],
)
def test_a_refusal_says_why(dir, script, body, sandbox, says):
    with pytest.raises(callbox.PluginError, match=says):
        train(dir, {"mine": script(hook(body), sandbox=sandbox)}, [1])


def test_files_are_dated_for_a_plugin_that_keeps_the_newest(dir, script):
    body = """
        time.sleep(0.02)
        Path("zyxw"[epoch]).touch()
        for path in sorted(os.listdir(), key=os.path.getmtime)[:-2]:
            os.remove(path)
        """
    train(dir, {"mine": script(hook(body))}, [1] * 4)
    assert list(tree(dir / "mine")) == ["w", "x"]


def test_logging_and_unfinished_lines(dir, script, caplog):
    source = """
        def on_train_batch_end(self, batch, logs):
            print(".", end="")
        def on_epoch_end(self, epoch, logs):
            if epoch == 1:
                print(" done")
                print("10%\\r100%")
                logging.getLogger(__name__).info("plain")
                logging.getLogger(__name__).warning("odd")
        """
    train(dir, {"mine": script(plugin(source))}, [1] * 3)
    said = [(each.levelname, each.message) for each in caplog.records if "[mine]" in each.message]
    lines = [("INFO", ".. done"), ("INFO", "100%"), ("INFO", "plain"), ("WARNING", "odd")]
    assert said == [(level, f"[mine] {line}") for level, line in [*lines, ("INFO", ".")]]
