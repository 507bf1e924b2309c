"""Large state, weights and pictures pass the default limits, and come back exactly."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import callbox
from toy import ROOT, Killed, Toy, cli, train

BACKUP = {"backup": {"use": "backup"}}
ISOLATIONS = pytest.mark.parametrize(
    "sandbox",
    [{}, pytest.param({"isolate": False}, marks=pytest.mark.slow)],
    ids=["by default", "in process"],
)

LONG = """
    import collections, dataclasses, numpy, time, zlib

    @dataclasses.dataclass
    class Best:
        loss: float

    class Mine(Plugin):
        def on_train_begin(self, logs):
            self.rows, self.arrays = [], []

        def on_epoch_end(self, epoch, logs):
            if epoch == 0:
                self.fill()
            self.last["seen"].append(epoch)
            self.pair[1].append(epoch)
            self.arrays[1][epoch] = -1
            sums = [zlib.crc32(each.tobytes()) for each in self.arrays]
            assert self.rows[-1] is self.rows and self.arrays[0].flags.fnc
            kept = [self.rows[:-1], self.by_step, self.recent, sorted(self.seen), self.raw, sums]
            print(zlib.crc32(repr(kept).encode()))

        def fill(self):
            self.rows += ({"step": at, "loss": 1 / (at + 1), "at": (at, "é")} for at in range(3000))
            self.last, self.pair = {"seen": []}, (1, [])
            odd = [None, True, -2**63, 2**64 - 1, 2**70, -0.0, float("nan"), b"b", {"__x": 1}]
            scalars = [numpy.float32(0.1), numpy.int64(-3), numpy.bool(1), numpy.int8(2)]
            self.rows += [odd, scalars, Best(0.5), self.last, self.pair, self.pair, self.rows]
            self.by_step = {at: at / 7 for at in range(9000)}
            self.recent = collections.deque(([at / 3] for at in range(9000)), 8000)
            self.seen, self.raw = set(range(30_000)), bytearray(70_000)
            table = numpy.arange(40_000.0).reshape(2, -1)
            self.arrays = [table.T, numpy.arange(700_000), numpy.arange(9000).astype("M8[s]")[::2]]
    """


def printed(caplog):
    return [line.removeprefix("[mine] ") for line in caplog.messages if line.startswith("[mine]")]


@ISOLATIONS
def test_long_containers_and_arrays_resume_as_they_were(tmp_path, dir, script, caplog, sandbox):
    plugins = {"mine": script(LONG, sandbox=sandbox)} | BACKUP
    train(tmp_path / "straight", plugins, [0.5, 0.4, 0.3])
    for die_in in (1, 2, None):
        run, _ = train(dir, plugins, [0.5, 0.4, 0.3], die_in=die_in)
    assert printed(caplog)[:3] == printed(caplog)[3:] and len(set(printed(caplog))) == 3

    state = run.state()["mine"]
    assert state["rows"][1] == {"step": 1, "loss": 0.5, "at": {"__tuple__": [1, "é"]}}
    assert state["by_step"]["__dict__"][7] == [7, 1.0]
    assert np.frombuffer(state["arrays"][1]["__ndarray__"]["data"], "int64")[2:4].tolist() == [
        -1,
        3,
    ]

    newest = max((dir / ".callbox/checkpoints").iterdir())
    readable = json.loads((newest / "callbacks.json").read_text())["mine"]
    assert readable["last"] == {"seen": [0, 1, 2]} and "__large__" in readable["rows"]
    assert (newest / "callbacks.bin").read_bytes().startswith(b"callbox values 1\n")
    assert "rows = [{step: 0, loss: 1" in cli("status", dir)


def test_a_long_history_of_objects_is_packed_and_resumes_as_it_was(dir, script, caplog):
    source = """
    import collections, dataclasses, weakref, zlib

    Point = collections.namedtuple("Point", "x y")

    @dataclasses.dataclass(frozen=True)
    class Row:
        step: int
        at: object

    @dataclasses.dataclass(slots=True)
    class Slotted:
        step: int

    class Watcher:
        def __init__(self, row):
            self.row = weakref.ref(row)

        def __reduce__(self):
            return Watcher, (self.row(),)

    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            if epoch == 0:
                self.rows = [Row(at, Point(at / 7, [Row(-at, None)])) for at in range(3000)]
                self.rows += [Slotted(1), Watcher(self.rows[7].at.y[0]), Row(0, self.rows)]
                self.best, self.point = self.rows[5], self.rows[8].at
            rows = self.rows
            assert self.best is rows[5] and self.point.y is rows[8].at.y
            assert rows[-1].at is rows and rows[-2].row() is rows[7].at.y[0]
            print(zlib.crc32(repr(rows[:-2]).encode()))
    """
    for die_in in (1, None):
        run, _ = train(dir, {"mine": script(source)} | BACKUP, [0.5, 0.4], die_in=die_in)
    before, after = printed(caplog)
    assert before == after

    state = run.state()["mine"]
    packed, alone = state["rows"][1]["__object__"], state["best"]["__object__"]
    assert packed.keys() == alone.keys() and packed["class"] == alone["class"]
    assert packed["state"]["at"]["__object__"]["arguments"][0] == 1 / 7
    newest = max((dir / ".callbox/checkpoints").iterdir())
    assert (newest / "callbacks.bin").stat().st_size < 50 * 3000


def test_damage_to_large_state_goes_back_a_checkpoint(dir, script, caplog):
    source = """
    class Mine(Plugin):
        rows = ()

        def on_epoch_end(self, epoch, logs):
            print(len(self.rows))
            self.rows = [*self.rows, *[0.5] * 10_000]
    """
    plugins = {"mine": script(source)} | BACKUP
    train(dir, plugins, [0.5] * 3, die_in=2)
    assert "rows = [0.5, 0.5" in cli("status", dir)
    with open(max((dir / ".callbox/checkpoints").iterdir()) / "callbacks.bin", "r+b") as file:
        file.seek(1000)
        file.write(b"?")
    train(dir, plugins, [0.5] * 3)
    assert "callbacks.bin does not match its checksum" in caplog.text
    assert printed(caplog) == ["0", "10000", "10000", "20000"]


def test_a_reading_of_the_clock_in_a_long_list_knows_of_the_downtime(dir, script, caplog):
    source = """
    import time

    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            if epoch == 0:
                self.rows = [*[0.5] * 10_000, {"time": time.time()}]
            print(getattr(self.rows[-1]["time"], "downtime", 0))
    """
    for die_in in (1, 2, None):
        train(dir, {"mine": script(source)} | BACKUP, [0.5] * 3, die_in=die_in)
    first, second, third = map(float, printed(caplog))
    assert 0 == first < second < third


def test_a_long_setting_is_not_state(dir, script):
    source = """
    class Mine(Plugin):
        def __init__(self, table):
            self.table = list(table)
    """
    run, _ = train(dir, {"mine": script(source, table=[[0.5]] * 9000)} | BACKUP, [0.5])
    assert run.state()["mine"] == {}


class Wide(Toy):
    """As many bytes of weights as ResNet-18 has, in tensors of several sizes."""

    def __init__(self):
        super().__init__()
        shapes = [(), (0, 3), (64,), (64, 3, 7, 7), (1000, 512), *[(512, 512, 3, 3)] * 4]
        self.arrays = {f"w{at}": np.zeros(shape, "float32") for at, shape in enumerate(shapes)}
        self.arrays["turned"] = np.zeros((1200, 1024), "float32").T

    def get_weights(self):
        return self.arrays

    def set_weights(self, arrays):
        self.arrays.update(arrays)


@ISOLATIONS
def test_the_best_average_of_a_real_models_size_needs_no_setting(dir, sandbox):
    use = ROOT / "examples/plugins/best_average.py"
    entry = {"use": use, "k": 2, "sandbox": {"grant": ["data", "weights"], **sandbox}}
    for epochs in (2, 3):
        with callbox.Run(dir, {"average": entry} | BACKUP, trainer := Wide()) as run:
            for epoch in run.epochs(epochs):
                for each in trainer.arrays.values():
                    each[...] = np.arange(each.size).reshape(each.shape) % 1000 + epoch
                run.epoch_end({"val_loss": [0.1, 0.3, 0.2][epoch]})
    for each in trainer.arrays.values():
        assert each.flags.writeable and (each.ravel() == np.arange(each.size) % 1000 + 1).all()
    assert "best = <large>" in cli("status", dir)
    best = callbox.read(dir).state(arrays=True)["average"]["best"]
    assert [each["__tuple__"][2][2][5] for each in best] == [5, 7]


@pytest.mark.slow
def test_the_best_average_of_resnet_18_is_the_mean_of_its_best_epochs(dir):
    import torch
    from torchvision.models import resnet18

    from callbox.torch import State

    use = ROOT / "examples/plugins/best_average.py"
    plugins = {"average": {"use": use, "sandbox": {"grant": ["data", "weights"]}}} | BACKUP
    losses, weights = [0.1, 0.5, 0.3, 0.4, 0.2], []

    def attempt(die_in=None):
        torch.manual_seed(0)
        model = resnet18()
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        with callbox.Run(dir, plugins, State(model, optimizer)) as run:
            for epoch in run.epochs(len(losses)):
                if epoch == die_in:
                    raise Killed
                optimizer.zero_grad()
                model(torch.rand(2, 3, 32, 32)).square().mean().backward()
                optimizer.step()
                weights.append({name: each.clone() for name, each in model.state_dict().items()})
                run.epoch_end({"val_loss": losses[epoch]})
        return model

    with pytest.raises(Killed):
        attempt(die_in=4)
    for name, ended in attempt().state_dict().items():
        mean = torch.stack([weights[epoch][name] for epoch in (0, 2, 4)]).double().mean(0)
        torch.testing.assert_close(ended, mean.to(ended.dtype))
    assert len(weights) == len(losses)


def test_a_picture_has_the_same_pixels_from_an_array_and_from_lists(dir, script):
    source = """
    import numpy

    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            whole = numpy.arange(3 * 40 * 50).reshape(3, 40, 50).transpose(1, 2, 0) % 256
            forms = [whole, whole.astype("uint8"), (whole / 255).astype("float32")]
            for at, form in enumerate([*forms, *(form.tolist() for form in forms)]):
                self.media.image(str(at), form)
            for bad in [whole + 1, whole / 254, whole * numpy.nan, whole[..., :2], whole[:0]]:
                for form in (bad, bad.tolist()):
                    try:
                        self.media.image("bad", form)
                    except ValueError:
                        pass
    """
    train(dir, {"mine": script(source, ["metrics"])}, [0.5])
    pictures = [path.read_bytes() for path in (dir / "mine/media").rglob("*.png")]
    assert len(pictures) == 6 and len(set(pictures)) == 1
    expected = np.arange(6000).reshape(3, 40, 50).transpose(1, 2, 0) % 256
    assert np.array_equal(Image.open(io.BytesIO(pictures[0])), expected)


def test_a_large_picture_that_does_not_compress_keeps_its_pixels(dir, script):
    source = """
    import numpy

    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            noise = numpy.random.default_rng(0).integers(0, 256, (2048, 1023), "uint8")
            self.media.image("noise", noise)
    """
    train(dir, {"mine": script(source, ["metrics"])}, [0.5])
    expected = np.random.default_rng(0).integers(0, 256, (2048, 1023), "uint8")
    assert np.array_equal(Image.open(next((dir / "mine/media").rglob("*.png"))), expected)


@pytest.mark.parametrize("hook", ["on_epoch_end", "on_train_batch_end"])
def test_state_past_its_limit_fails_early_in_a_run_without_checkpoints(dir, script, hook):
    source = f"""
    class Mine(Plugin):
        def {hook}(self, count, logs):
            if self.step > 2:
                self.best = bytes(20_000_000)
    """
    trainer = Toy()
    with pytest.raises(callbox.PluginError, match="`state` limit of 16"):
        train(dir, {"mine": script(source, [], {"state": "16MiB"})}, [0.5] * 200, trainer=trainer)
    assert len(trainer.weights) == (3 if hook == "on_epoch_end" else 65)


def test_a_limit_that_the_run_is_going_to_pass_is_told_of_early(dir, script, caplog):
    source = """
    class Mine(Plugin):
        def on_epoch_end(self, epoch, logs):
            self.files.append("log", bytes(1000))
    """
    train(dir, {"mine": script(source, [], {"disk": "50kB"})}, [0.5] * 100, die_in=5)
    assert "`disk` limit of 48.8 KiB, and at this rate will pass it 50% of the way" in caplog.text


def test_an_open_file_is_read_rightly_after_other_writes_to_it(dir, script, caplog):
    source = """
    class Mine(Plugin):
        def on_train_begin(self, logs):
            self.log = open("log", "a")

        def on_epoch_end(self, epoch, logs):
            if epoch == 2:
                return self.files.append("log", "-")
            print(epoch, end="", file=self.log, flush=True)
            print(open("log").read())
    """
    train(dir, {"mine": script(source)}, [0.5] * 5)
    assert printed(caplog) == ["0", "01", "01-3", "01-34"]


def test_each_step_has_logs_of_its_own_whatever_the_last_did_with_them(dir, script, caplog):
    source = """
    class Mine(Plugin):
        kept = ()

        def on_train_batch_end(self, batch, logs):
            print(batch, self.step, logs, *self.kept)
            if batch == 1:
                self.kept = [logs]
            if batch == 2:
                logs.popitem()
            if batch == 3:
                logs["c"] = 0
    """
    steps = [{"a": at, "b": -at} for at in range(5)] + [{"b": 5}, {}]
    with callbox.Run(dir, {"mine": script(source, ["metrics"])}) as run:
        for metrics in steps:
            run.iteration_end(metrics)
    shown = [{name: float(value) for name, value in each.items()} for each in steps]
    expected = [
        f"{at} {at + 1} {each}" + f" {shown[1]}" * (at > 1) for at, each in enumerate(shown)
    ]
    assert printed(caplog) == expected
