"""The columns of warehouse tables, and Hugging Face datasets."""

import datetime as dt
import io
import itertools
import random
from decimal import Decimal

import datasets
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
from test_tfrecord import column, examples, records
from toy import cli

NOON = dt.datetime(2024, 6, 1, 12, 0, 5)
NOON_MICROSECONDS = 1_717_243_205_000_000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tfrecord"


def values(paths):
    return [{name: each for name, (_, each) in row.items()} for row in examples(paths)]


def schema(**types):
    return schema_pb2.Schema(feature=[{"name": name, "type": type} for name, type in types.items()])


@pytest.mark.parametrize(
    ("value", "types", "expected"),
    [
        (NOON, [pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")], NOON_MICROSECONDS),
        (NOON.replace(tzinfo=dt.timezone.utc), [pa.timestamp("ms", "+09:00")], NOON_MICROSECONDS),
        (dt.datetime(9999, 12, 31), [pa.timestamp("s")], 253_402_214_400_000_000),
        (dt.date(1969, 12, 30), [pa.date32(), pa.date64()], -2),
        (dt.time(0, 1, 5), [pa.time32("s"), pa.time32("ms"), pa.time64("ns")], 65_000_000),
        (dt.timedelta(seconds=-3), [pa.duration("s"), pa.duration("ns")], -3_000_000),
        (Decimal(2**63 - 1), [pa.decimal128(38, 0), pa.decimal256(50, 0)], 2**63 - 1),
        (
            Decimal("-12.25"),
            [pa.decimal32(5, 2), pa.decimal64(9, 4), pa.decimal256(70, 60)],
            -12.25,
        ),
        (Decimal("19.99"), [pa.decimal128(38, 9)], float(np.float32(19.99))),
    ],
)
def test_times_and_decimals(path, value, types, expected):
    kind = "int64_list" if isinstance(expected, int) else "float_list"
    for type in types:
        singles = pa.array([None, None, value], type)
        table = pa.table({"x": singles, "xs": pa.array([[value], [], [value]], pa.list_(type))})
        assert examples(callbox.write_tfrecord(table.slice(1), path)) == [
            {"x": (kind, []), "xs": (kind, [])},
            {"x": (kind, [expected]), "xs": (kind, [expected])},
        ]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_a_warehouse_table(path, frame):
    row = {"at": NOON, "took": dt.timedelta(seconds=1), "price": Decimal("1.5"), "user": {"id": 7}}
    callbox.write_tfrecord(frame({name: [value, None] for name, value in row.items()}), path)
    assert values(path) == [
        {"at": [NOON_MICROSECONDS], "took": [1_000_000], "price": [1.5], "user.id": [7]},
        {"at": [], "took": [], "price": [], "user.id": []},
    ]


def test_spark_timestamps_beyond_the_range_of_nanoseconds(tmp_path, path):
    last = dt.datetime(9999, 12, 31)
    table = pa.table({"n": [1], "to": [last], "s": [{"n": 2, "times": [NOON, last]}]})
    pq.write_table(table, tmp_path / "in", flavor="spark", store_schema=False)
    assert pq.read_metadata(tmp_path / "in").schema.column(1).physical_type == "INT96"
    cli("tfrecord", "write", tmp_path / "in", path)
    end = 253_402_214_400_000_000
    assert values(path) == [
        {"n": [1], "to": [end], "s.n": [2], "s.times": [NOON_MICROSECONDS, end]}
    ]


def test_structs_and_maps(path):
    users = [{"id": 0}, {"id": 1, "home": {"city": "Oslo"}}, None, {"id": None, "home": None}]
    carts = [[], [{"sku": "a", "count": 2}, {"sku": "b", "count": 3}], None, []]
    tags = pa.array([{"z": 0}, {"x": 1, "y": 2}, None, {}], pa.map_(pa.string(), pa.int8()))
    table = pa.table({"user": users, "cart": carts, "tags": tags}).slice(1)
    lists = {"cart.sku": [b"a", b"b"], "cart.count": [2, 3]}
    lists |= {"tags.key": [b"x", b"y"], "tags.value": [1, 2]}
    assert values(callbox.write_tfrecord(table, path, nulls="omit")) == [
        {"user.id": [1], "user.home.city": [b"Oslo"], **lists},
        {},
        {name: [] for name in lists},
    ]


def test_a_null_struct_hides_its_fields(path):
    fields = [pa.array([1, 2]), pa.array([[3], [None]])]
    hidden = pa.StructArray.from_arrays(fields, ["n", "xs"], mask=pa.array([False, True]))
    assert values(callbox.write_tfrecord({"s": hidden}, path)) == [
        {"s.n": [1], "s.xs": [3]},
        {"s.n": [], "s.xs": []},
    ]


@pytest.mark.parametrize("seed", range(6))
def test_lists_of_lists_parse_as_ragged(path, seed):
    rng = random.Random(seed)
    depth, type = rng.choice([2, 3, 4]), pa.int32()
    for _ in range(depth):
        type = rng.choice([pa.list_, pa.large_list, pa.list_view])(type)

    def nested(depth):
        return [nested(depth - 1) for _ in range(rng.randrange(4))] if depth else rng.randrange(999)

    rows = [None if rng.random() < 0.1 else nested(depth) for _ in range(300)]
    table = pa.table({"x": pa.array(rows, type)}).slice(5)
    callbox.write_tfrecord(table, path, rng.choice([None, schema(x="INT")]))
    names = ["x.row_lengths", "x.row_lengths_2", "x.row_lengths_3"][: depth - 1]
    partitions = [tf.io.RaggedFeature.RowLengths(name) for name in names]
    feature = tf.io.RaggedFeature(tf.int64, partitions=partitions)
    parsed = tf.io.parse_example(records(path), {"x": feature})["x"]
    # `to_list` runs an op for each list, which takes seconds.
    lists = parsed.flat_values.numpy().tolist()
    for splits in reversed(parsed.nested_row_splits):
        lists = [lists[start:end] for start, end in itertools.pairwise(splits.numpy())]
    assert lists == [row or [] for row in rows[5:]]


def test_a_schema_with_a_struct_domain(tmp_path, path):
    text = """feature { name: "user" type: STRUCT struct_domain {
        feature { name: "id" type: INT } feature { name: "note" type: BYTES } } }"""
    (tmp_path / "schema.pbtxt").write_text(text)
    for form in (tmp_path / "schema.pbtxt", text_format.Parse(text, schema_pb2.Schema())):
        callbox.write_tfrecord({"user": [{"id": 3.0, "note": None}]}, path, form)
        assert examples(path) == [{"user.id": ("int64_list", [3]), "user.note": ("bytes_list", [])}]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": [[[1]], [[2], None]]}, "column `x`, row 1: a list holds a null"),
        ({"x": [[], [[]], [[1, None]]]}, "column `x`, row 2: a list holds a null"),
        ({"x": [[{"a": 1}], [{"a": None}]]}, "column `x.a`, row 1: a list holds a null"),
        ({"x": [{"a": 1}], "x.a": [2]}, "column `x.a` appears twice"),
        ({"x": [[[1]]], "x.row_lengths": [2]}, "column `x.row_lengths` appears twice"),
        ({"x": [Decimal(1), Decimal(2**63)]}, "column `x`, row 1: a Decimal.* is too large"),
        ({"x": pa.array([2**62], pa.duration("s"))}, "row 0: a Duration.* is too large"),
        ({"x": [{"a": pa.MonthDayNano([1, 2, 3])}]}, "column `x.a` has the unsupported type"),
    ],
)
def test_what_a_record_cannot_hold(path, table, message):
    with pytest.raises(callbox.DataError, match=message):
        callbox.write_tfrecord(table, path)


def test_integers_with_gaps_under_an_int_schema(path):
    frame = pd.read_csv(io.StringIO("tract,fare\n" + "17031081201,1.5\n,2.5\n-3,0\n" * 9))
    for table in (frame, {"tract": frame["tract"].to_numpy()}):
        callbox.write_tfrecord(table, path, schema(tract="INT", fare="FLOAT"))
        expected = [("int64_list", each) for each in ([17031081201], [], [-3])]
        assert [row["tract"] for row in examples(path)] == expected * 9
    callbox.write_tfrecord({"x": [[1.0, 2.0], None]}, path, schema(x="INT"))
    assert examples(path) == [{"x": ("int64_list", [1, 2])}, {"x": ("int64_list", [])}]


def test_ids_that_have_become_floats_are_not_rounded(path):
    ids = pd.DataFrame({"id": [7, None, 123456789]})
    for table in (ids, {"id": ids["id"].to_numpy()}, {"id": [[7.0], None, [123456789.0]]}):
        with pytest.raises(callbox.DataError, match=r"`id` .* 123456789 into 123456792; .* Int64"):
            callbox.write_tfrecord(table, path)
    for table, given, expected in [
        (ids.astype("Int64"), None, 123456789),
        (ids, schema(id="INT"), 123456789),
        (ids.astype("float32"), None, 123456792),
        (ids, schema(id="FLOAT"), 123456792),
        (ids.fillna(0.5), None, 123456792),
        (ids.clip(upper=2**24), None, 2**24),
    ]:
        assert values(callbox.write_tfrecord(table, path, given))[2] == {"id": [expected]}


@pytest.mark.parametrize("frame", [pd.DataFrame, dict])
def test_a_matrix_in_each_cell(path, frame):
    images = np.arange(12, dtype="float32").reshape(2, 2, 3)
    whole = values(callbox.write_tfrecord({"x": images, "y": [0, 2]}, path))
    for cells in ([images[0], None, images[1]], [tf.constant(images[0]), np.nan, images[1]]):
        rows = values(callbox.write_tfrecord(frame({"x": cells, "y": [0, 1, 2]}), path))
        assert rows == [whole[0], {"x": [], "y": [1]}, whole[1]]
    ragged = values(callbox.write_tfrecord(frame({"x": [images[0], images[1, :1]]}), path))
    assert ragged[1] == {"x": [6, 7, 8], "x.row_lengths": [3]}


@pytest.mark.parametrize(
    ("floats", "message"),
    [
        ([1.0, 2.5], "holds 2.5, but the schema says INT"),
        ([float("inf")], "holds inf, but"),
        ([[float("nan")]], "holds NaN, but"),
        ([float(2**53 + 1)], "too large to be an exact integer"),
        (np.float32([2**24 + 1]), "too large to be an exact integer"),
    ],
)
def test_other_floats_under_an_int_schema(path, floats, message):
    with pytest.raises(callbox.DataError, match=f"column `x` .*{message}"):
        callbox.write_tfrecord({"x": floats}, path, schema(x="INT"))


@pytest.mark.parametrize("given", [None, schema(gap="INT", blank="INT", absent="INT")])
def test_omitted_nulls_take_their_defaults(path, given):
    callbox.write_tfrecord({"gap": [4, None], "blank": [None, None]}, path, given, nulls="omit")
    spec = dict.fromkeys(["gap", "blank", "absent"], tf.io.FixedLenFeature([], tf.int64, -1))
    parsed = tf.io.parse_example(records(path), spec)
    assert [parsed[name].numpy().tolist() for name in spec] == [[4, -1], [-1, -1], [-1, -1]]


@pytest.fixture
def dataset():
    rows = {"n": range(1300), "ids": [[n] * (n % 3) for n in range(1300)]}
    return datasets.Dataset.from_dict(rows).shuffle(seed=0).filter(lambda row: row["n"] % 7)


def test_a_dataset_in_its_current_order(path, dataset):
    expected = [{"n": [row["n"]], "ids": row["ids"]} for row in dataset]
    for form in (dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset()):
        assert values(callbox.write_tfrecord(form, path)) == expected
    callbox.write_tfrecord(dataset.with_format("numpy", columns=["n"]), path)
    assert values(path) == [{"n": row["n"]} for row in expected]
    assert records(callbox.write_tfrecord(dataset.select([]), path)) == []


def test_a_stream_of_rows_with_a_lazy_map(path, dataset):
    doubled = dataset.to_iterable_dataset().map(lambda row: {"n": 2 * row["n"]})
    assert column(callbox.write_tfrecord(doubled, path), "n") == [2 * n for n in dataset["n"]]


def test_datasets_that_need_a_choice(path, dataset):
    with pytest.raises(callbox.UsageError, match="choose one of train, test"):
        callbox.write_tfrecord(dataset.train_test_split(), path)
    with pytest.raises(callbox.UsageError, match="transform would not be applied"):
        callbox.write_tfrecord(dataset.with_transform(lambda rows: rows), path)
