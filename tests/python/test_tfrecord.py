import gzip
import io
import itertools
import os
import random
import struct
import threading
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

import callbox
from toy import CASES, Killed, cases, cli, finish, start

ERRORS = {
    "extra_feature": "column `.*` is not in the schema",
    "type_mismatch": "column `.*` holds .*, but the schema says",
    "untyped_null": "column `.*` has only nulls",
    "int_overflow": r"column `.*`, row \d+: a uint64 is too large",
    "null_in_list": r"column `.*`, row \d+: a list holds a null",
}


def records(paths, compression=""):
    paths = [str(path) for path in (paths if isinstance(paths, list) else [paths])]
    return list(tf.data.TFRecordDataset(paths, compression.upper()).as_numpy_iterator())


def examples(paths, compression=""):
    """What real TensorFlow reads: for each row, each feature's kind and values."""
    rows = [tf.train.Example.FromString(r).features.feature for r in records(paths, compression)]
    return [
        {
            name: (kind := f.WhichOneof("kind"), list(getattr(f, kind).value))
            for name, f in r.items()
        }
        for r in rows
    ]


def column(paths, name, compression=""):
    return [value for row in examples(paths, compression) for value in row[name][1]]


def comparable(rows):
    """NaN equals itself, and 0.0 differs from -0.0."""
    return [sorted((name, repr(feature)) for name, feature in row.items()) for row in rows]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tfrecord"


@pytest.mark.parametrize("case", cases("tfrecord/cases.jsonl"), ids=lambda case: case["id"])
def test_conformance(path, case):
    table = pa.ipc.open_file(CASES / "tfrecord" / case["input"]).read_all()
    table = table.slice(*case.get("slice", [0]))
    schema = case["schema"] and CASES / "tfrecord" / case["schema"]
    if "error" in case:
        with pytest.raises(callbox.DataError, match=ERRORS[case["error"]]):
            callbox.write_tfrecord(table, path, schema)
        assert os.listdir(path.parent) == []
        return
    parse = {"bytes_list": bytes.fromhex, "float_list": float, "int64_list": int}
    expected = [
        {name: (f["kind"], list(map(parse[f["kind"]], f["values"]))) for name, f in row.items()}
        for row in case["expect"]
    ]
    assert comparable(examples(callbox.write_tfrecord(table, path, schema))) == comparable(expected)


def random_column(rng, rows):
    """An Arrow column in some spelling, its rows as lists, and TensorFlow's kind for them."""
    bits, size = rng.choice([8, 16, 32, 64]), rng.choice([3, 200])
    kind, type, item = rng.choice(
        [
            (
                "int64_list",
                getattr(pa, f"int{bits}")(),
                lambda: rng.getrandbits(bits) - 2 ** (bits - 1) >> rng.randrange(bits),
            ),
            (
                "int64_list",
                getattr(pa, f"uint{bits}")(),
                lambda: rng.getrandbits(rng.randrange(1, bits)),
            ),
            ("int64_list", pa.bool_(), lambda: rng.random() < 0.5),
            ("float_list", rng.choice([pa.float32(), pa.float64()]), lambda: rng.gauss(0, 1e3)),
            (
                "bytes_list",
                rng.choice([pa.binary(), pa.large_binary(), pa.binary_view()]),
                lambda: rng.randbytes(rng.randrange(size)),
            ),
            (
                "bytes_list",
                rng.choice([pa.string(), pa.large_string(), pa.string_view()]),
                lambda: "é" * rng.randrange(size),
            ),
        ]
    )
    nulls = rng.choice([0, 0.3])
    shape = rng.choice(
        [None, None, pa.list_, pa.large_list, pa.list_view, "fixed", "dictionary", "runs"]
    )
    is_list = callable(shape) or shape == "fixed"
    length = (lambda: 2) if shape == "fixed" else (lambda: rng.randrange(rng.choice([3, 70])))
    cells = [
        None if rng.random() < nulls else [item() for _ in range(length())] if is_list else item()
        for _ in range(rows)
    ]
    array = pa.array(
        cells, pa.list_(type, 2) if shape == "fixed" else shape(type) if is_list else type
    )
    if shape == "dictionary":
        array = pa.DictionaryArray.from_arrays(pa.array(range(rows), pa.int32()), array)
    elif shape == "runs":
        array = pa.RunEndEncodedArray.from_arrays(pa.array(range(1, rows + 1), pa.int32()), array)
    return array, [cell if is_list or cell is None else [cell] for cell in cells], kind


@pytest.mark.parametrize("seed", range(60))
def test_random_tables_agree_with_tensorflow(path, seed):
    rng = random.Random(seed)
    rows, omit = rng.choice([1, 10, 40, 700]), rng.random() < 0.3
    names = [
        f"{index}{'n' * rng.choice([0, 18, 19, 20, 130])}" for index in range(rng.randint(1, 6))
    ]
    columns = {name: random_column(rng, rows) for name in names}
    table = pa.table({name: array for name, (array, _, _) in columns.items()})
    first, cut = sorted(rng.choices(range(rows), k=2))
    table = pa.concat_tables([table.slice(first, cut - first), table.slice(cut)])

    expected = []
    for row in range(first, rows):
        example = tf.train.Example(features={})
        for name, (_, cells, kind) in columns.items():
            if cells[row] is not None or not omit:
                convert = {str: str.encode, bool: int}
                values = [convert.get(type(v), lambda v: v)(v) for v in cells[row] or []]
                example.features.feature[name].CopyFrom(
                    tf.train.Feature(**{kind: {"value": values}})
                )
        expected.append(example)
    callbox.write_tfrecord(table, path, nulls="omit" if omit else "empty")
    written = records(path)
    assert [tf.train.Example.FromString(record) for record in written] == expected
    assert [len(record) for record in written] == [example.ByteSize() for example in expected]


EDGES = [value for bit in range(63) for value in (2**bit - 1, 2**bit, 2**bit + 2 ** (bit // 2))]


@pytest.mark.parametrize("name_len", [1, 5, 6, 21, 22, 53, 54])
def test_single_values_of_every_length(path, name_len):
    """Short entries take a quicker way, whose limits depend on the lengths of name and value."""
    rows, longest = range(len(EDGES)), 119 - name_len
    columns = {
        "a": ("int64_list", EDGES),
        "b": ("bytes_list", [b"b" * (row % (longest + 1)) for row in rows]),
        "c": ("bytes_list", [b"c" * (row % (longest + 2)) for row in rows]),
        "d": ("float_list", [row / 4 for row in rows]),
        "e": ("int64_list", [None if row % 50 == 0 else 90 - row for row in rows]),
        "f": ("int64_list", random.Random(0).sample(EDGES[:168] * 2, len(rows))),
    }
    callbox.write_tfrecord({name * name_len: cells for name, (_, cells) in columns.items()}, path)
    for row, record in zip(rows, records(path), strict=True):
        features = {
            name * name_len: {kind: {"value": [] if cells[row] is None else [cells[row]]}}
            for name, (kind, cells) in columns.items()
        }
        example = tf.train.Example(features={"feature": features})
        assert record == example.SerializeToString(deterministic=True)


def test_a_wide_table(path):
    table = {f"column {n}": range(n, 140 * n + n, n) for n in range(1, 300)}
    expected = [{name: ("int64_list", [table[name][row]]) for name in table} for row in range(140)]
    assert examples(callbox.write_tfrecord(table, path)) == expected


def test_every_mix_of_short_varints(path):
    edges = [0, 127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21, 2**28 - 1]
    ids = [value for four in itertools.product(edges, repeat=4) for value in four]
    short = [value for four in itertools.product(edges[:6], repeat=4) for value in four]
    rows = [ids, short, [*short[:21], 2**28, *ids[-20:], -1, *short[:50]], EDGES, EDGES[::-1]]
    callbox.write_tfrecord({"ids": rows}, path)
    features = [{"ids": tf.train.Feature(int64_list={"value": row})} for row in rows]
    expected = [tf.train.Example(features={"feature": each}) for each in features]
    assert records(path) == [example.SerializeToString() for example in expected]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int32", "uint64"])
def test_tensors_are_what_tensorflow_serializes(path, dtype):
    tensors = np.arange(3 * 200 * 2).reshape(3, 200, 2).astype(dtype)
    callbox.write_tfrecord({"x": tensors}, path)
    assert column(path, "x") == [tf.io.serialize_tensor(tensor).numpy() for tensor in tensors]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.record_batch, dict])
def test_any_table(path, frame):
    callbox.write_tfrecord(frame({"n": [1, 2], "s": ["a", "b"]}), path)
    assert examples(path)[1] == {"n": ("int64_list", [2]), "s": ("bytes_list", [b"b"])}


def test_a_schema_as_a_message_or_a_binary_file(tmp_path, path):
    text = 'feature { name: "x" type: FLOAT shape { dim { size: 1 } } } string_domain { name: "d" }'
    message = text_format.Parse(text, schema_pb2.Schema())
    (tmp_path / "schema.pb").write_bytes(message.SerializeToString())
    for schema in (message, tmp_path / "schema.pb"):
        callbox.write_tfrecord({"x": [None]}, path, schema)
        assert examples(path) == [{"x": ("float_list", [])}]


def test_a_duplicate_column(path):
    with pytest.raises(callbox.DataError, match="column `x` appears twice"):
        callbox.write_tfrecord(pa.table([[1], [2]], names=["x", "x"]), path)


def test_a_failed_write_leaves_the_existing_files(tmp_path, path):
    shards = callbox.write_tfrecord({"x": [7, 8]}, path, shard_rows=1)
    late = pa.chunked_array([[1] * 5, [2, 2**63]], pa.uint64())
    with pytest.raises(callbox.DataError, match="column `x`, row 6: a uint64"):
        callbox.write_tfrecord(pa.table({"x": late}), path, shard_rows=1)
    assert (sorted(tmp_path.iterdir()), column(shards, "x")) == (shards, [7, 8])


@pytest.mark.parametrize(("compression", "suffix"), [("gzip", "gz"), ("zlib", "zlib")])
@pytest.mark.parametrize("rows", [0, 30_000])
def test_compression_gives_the_same_bytes_each_time(tmp_path, compression, suffix, rows):
    table = pa.table({"x": np.arange(rows)})
    [path] = callbox.write_tfrecord(table, tmp_path / f"a.tfrecord.{suffix}")
    assert column(path, "x", compression) == list(range(rows))
    again = io.BytesIO()
    chunked = pa.Table.from_batches(table.to_batches(777), table.schema)
    callbox.write_tfrecord(chunked, again, compression=compression)
    assert again.getvalue() == path.read_bytes()
    assert f"ok, {rows} records" in cli("tfrecord", "verify", path)


@pytest.mark.parametrize(("compression", "bits"), [("gzip", 31), ("zlib", 15)])
def test_any_number_of_threads_gives_the_same_bytes(tmp_path, path, compression, bits):
    rng = np.random.default_rng(0)
    noise = [rng.bytes(50_000) for _ in range(20)]
    floats = [rng.standard_normal(1000, np.float32).tobytes() for _ in range(200)]
    text = [f"line {n} of {n * n}\n".encode() * 50 for n in range(1000)]
    blobs = [*noise, *text, *floats, *[noise[0][:20_000]] * 50, *noise]
    pq.write_table(table := pa.table({"x": blobs}), tmp_path / "in")
    cli("tfrecord", "write", tmp_path / "in", path, "--compression", compression, "--threads", 3)
    assert column(path, "x", compression) == blobs
    written = path.read_bytes()
    for threads in (None, 1, 2, 99):
        callbox.write_tfrecord(
            table, again := io.BytesIO(), compression=compression, threads=threads
        )
        assert again.getvalue() == written
    assert len(written) < 1.05 * len(zlib.compress(zlib.decompress(written, bits), 6))


@pytest.mark.parametrize(("threads", "expected"), [(1, 0), (3, 3)])
def test_threads_are_as_many_as_asked_for(threads, expected):
    program = """
        import callbox, contextlib, pathlib

        TASKS = pathlib.Path("/proc/self/task")

        class Counter:
            most = 0
            def write(self, data):
                # Some other thread may end while they are being counted.
                with contextlib.suppress(OSError):
                    names = [task.read_text() for task in TASKS.glob("*/comm")]
                    self.most = max(self.most, sum("deflate" in name for name in names))

        rows, sink = {"x": [bytes(100_000)] * 300}, Counter()
        callbox.write_tfrecord(rows, sink, compression="gzip", threads=int(sys.argv[1]))
        print(sink.most)
    """
    assert int(finish(start(program, threads))[0]) == expected


@pytest.mark.parametrize("shard_rows", [None, 7_000])
def test_a_second_thread_writes_the_same_files(path, shard_rows):
    table = pa.table({"ids": list(np.arange(20_000 * 16).reshape(-1, 16))})

    def write(threads):
        files = callbox.write_tfrecord(table, path, shard_rows=shard_rows, threads=threads)
        return [file.read_bytes() for file in files]

    assert write(2) == write(1)


def test_a_reader_may_refill_its_buffer_for_the_next_batch(path):
    buffer, size = np.zeros(4_000_000, "uint8"), 100_000
    ends = pa.py_buffer(np.arange(0, len(buffer) + 1, size, "int32"))
    values = pa.Array.from_buffers(pa.binary(), 40, [None, ends, pa.py_buffer(buffer)])
    batch = pa.record_batch({"x": values})

    def refilled():
        for number in range(4):
            buffer[:] = number
            yield batch

    reader = pa.RecordBatchReader.from_batches(batch.schema, refilled())
    callbox.write_tfrecord(reader, path, threads=2)
    assert column(path, "x") == [bytes([number]) * size for number in range(4) for _ in range(40)]


def test_a_full_disk_is_reported_from_the_second_thread(tmp_path, path):
    program = """
        import resource, callbox
        callbox.write_tfrecord({"x": [1]}, sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, -1))
        callbox.write_tfrecord({"x": list(range(300_000))}, sys.argv[1], threads=2)
        """
    assert f"{path}: File too large" in finish(start(program, path), 1)[1]
    assert (list(tmp_path.iterdir()), column(path, "x")) == ([path], [1])


def test_no_threads(path):
    with pytest.raises(callbox.UsageError, match="`threads` must be a whole number from 1 up"):
        callbox.write_tfrecord({"x": [1]}, path, threads=0)


def test_shards(tmp_path, path):
    table = {"x": [b"." * 100] * 10}
    shards = callbox.write_tfrecord(table, path, shard_bytes=300)
    assert [len(records(shard)) for shard in shards] == [2] * 5
    shards = callbox.write_tfrecord(table, path, shard_rows=4)
    assert [len(records(shard)) for shard in shards] == [4, 4, 2]
    assert sorted(os.listdir(tmp_path)) == [f"out-0000{n}.tfrecord" for n in range(3)]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
@pytest.mark.parametrize("seed", range(4))
def test_long_values_among_short_ones(path, compression, seed):
    rng = random.Random(seed)

    def value():
        return rng.randbytes(rng.choice([0, 5, 8191, 8192, 8193, 16_400, 70_000]))

    lists = [[value() for _ in range(rng.randrange(4))] for _ in range(40)]
    singles = [value() for _ in lists]
    tensors = np.random.default_rng(seed).random((40, 32, 40))
    table = {"lists": lists, "n": range(40), "one": singles, "t": tensors}
    shards = callbox.write_tfrecord(
        table, path, compression=compression, shard_rows=rng.choice([1, 3, 99])
    )
    written = records(shards, compression.replace("none", "").upper())
    rows = [tf.train.Example.FromString(record).features.feature for record in written]
    assert [list(row["lists"].bytes_list.value) for row in rows] == lists
    assert [row["one"].bytes_list.value[0] for row in rows] == singles
    parsed = [tf.io.parse_tensor(row["t"].bytes_list.value[0], tf.float64) for row in rows]
    assert np.array_equal(parsed, tensors)


def test_one_huge_record(path):
    blob = random.Random(0).randbytes(100_000_000)
    callbox.write_tfrecord({"x": [b"small", blob, b"small"]}, path)
    assert column(path, "x") == [b"small", blob, b"small"]


@pytest.mark.parametrize(("compression", "gigabytes"), [("none", 10), ("gzip", 1)])
def test_memory_stays_flat(compression, gigabytes):
    program = """
        import callbox, itertools, pyarrow as pa, random, resource

        class Counter:
            total = 0
            def write(self, data):
                self.total += len(data)

        batch = pa.record_batch({"image": [random.randbytes(100_000)] * 100, "label": range(100)})
        batches = itertools.repeat(batch, 100 * int(sys.argv[2]))
        stream = pa.RecordBatchReader.from_batches(batch.schema, batches)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        callbox.write_tfrecord(stream, sink := Counter(), compression=sys.argv[1])
        print(sink.total, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024)
    """
    written, extra = map(int, finish(start(program, compression, gigabytes))[0].split())
    assert written > gigabytes * 1e9
    assert extra < 200e6


def test_other_threads_run_during_a_write(tmp_path, path):
    table = pa.table({"x": np.arange(5_000_000)})
    writer = threading.Thread(target=callbox.write_tfrecord, args=[table, path])
    writer.start()
    sizes = set()
    while writer.is_alive():
        try:
            sizes.update(draft.stat().st_size for draft in tmp_path.glob(".callbox-draft*"))
        except FileNotFoundError:
            break
    writer.join()
    assert len(sizes) > 2


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_records_during_training_survive_resumes(dir, compression):
    plugins = {
        "out": {"use": "tfrecord", "compression": compression, "shard_rows": 8},
        "backup": {"use": "backup", "every": 2},
    }
    for die_in in (1, 3, 5, None):
        try:
            with callbox.Run(dir, plugins) as run:
                for epoch in run.epochs(7):
                    ids = np.arange(3) + 3 * epoch
                    run.write_records({"id": ids, "embedding": np.ones((3, 4), np.float32)})
                    if epoch == die_in:
                        raise Killed
                    run.epoch_end({"loss": epoch / 2})
        except Killed:
            assert not list(dir.glob("out/metrics*")), "a file has its name only when it is whole"
    shards, compression = sorted(dir.glob("out/records-*")), compression.replace("none", "")
    assert column(shards, "id", compression) == list(range(21))
    assert examples(shards, compression)[0]["embedding"] == ("float_list", [1] * 4)
    assert column(dir / "out/metrics-00000.tfrecord", "loss", compression) == [
        e / 2 for e in range(7)
    ]


def test_the_command_converts_and_shows(tmp_path, path):
    table = pa.table({"n": [1, -2], "f": [0.1, float("nan")], "b": [b"\x1b[2J", "é".encode()]})
    pq.write_table(table, tmp_path / "parquet", compression="zstd")
    for name, writer in [("file", pa.ipc.new_file), ("stream", pa.ipc.new_stream)]:
        with writer(str(tmp_path / name), table.schema) as sink:
            sink.write_table(table)
    for name in ("parquet", "file", "stream"):
        assert cli("tfrecord", "write", tmp_path / name, path) == "wrote 2 records to 1 file\n"
        assert cli("tfrecord", "show", path).splitlines() == [
            '{"n":[1],"f":[0.1],"b":[{"$bytes":"1b5b324a"}]}',
            '{"n":[-2],"f":[{"$float":"NaN"}],"b":["é"]}',
        ]
    (tmp_path / "cut").write_bytes((tmp_path / "parquet").read_bytes()[:-9])
    assert "cannot read" in cli("tfrecord", "write", tmp_path / "cut", path, code=1)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:25], "record 1, at offset 20, is cut inside its header, at offset 25"),
        (lambda data: data[:34], "record 1, at offset 20, is cut inside its payload, at offset 34"),
        (lambda data: data[:-1], "record 1, at offset 20, is cut inside its checksum"),
        (lambda data: flipped(data, 20), "at offset 20, has a bad checksum on its length"),
        (lambda data: flipped(data, 33), "at offset 20, has a bad checksum on its payload"),
        (lambda data: gzip.compress(data)[:-3], "is where the gzip stream is cut"),
        (lambda data: zlib.compress(data)[:-3], "is where the zlib stream is cut"),
        (lambda data: zlib.compress(data) + b"junk", "more bytes follow its end"),
        (lambda data: zlib.compress(data) * 2, "more bytes follow its end"),
        (lambda data: gzip.compress(data) + b"junk" * 9, "is where the gzip stream is damaged"),
        (lambda data: struct.pack("<Q", 2**60) + data, "is this a TFRecord file?"),
    ],
)
def test_verify_finds_damage(path, damage, message):
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(b"abcd")
        writer.write(b"efgh")
    assert "ok, 2 records, 8 bytes" in cli("tfrecord", "verify", path)
    path.write_bytes(damage(path.read_bytes()))
    assert message in cli("tfrecord", "verify", path, code=1)
