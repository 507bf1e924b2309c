"""Damaged input is refused, and never given fresh checksums."""

import os
import signal
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import callbox
from toy import cli, finish, start

TABLE = pa.table({"x": range(123_456_000, 123_457_000)})


@pytest.fixture
def refusal(tmp_path):
    def convert(data):
        (tmp_path / "in").write_bytes(data)
        message = cli("tfrecord", "write", tmp_path / "in", tmp_path / "out", code=1)
        assert f"cannot read {tmp_path / 'in'}" in message
        assert os.listdir(tmp_path) == ["in"]
        return message

    return convert


def as_parquet(table=TABLE, **options):
    pq.write_table(table, sink := pa.BufferOutputStream(), **options)
    return sink.getvalue().to_pybytes()


def as_arrow(new):
    with new(sink := pa.BufferOutputStream(), TABLE.schema) as writer:
        writer.write_table(TABLE, 500)
    return sink.getvalue().to_pybytes()


def thrift(number):
    """An integer field that follows the one before it, in Thrift's compact form."""
    groups = [2 * number >> shift & 0x7F for shift in range(0, (2 * number).bit_length(), 7)]
    return bytes([0x15, *(group | 0x80 for group in groups[:-1]), groups[-1]])


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_parquet_page_with_a_bad_checksum(refusal, use_dictionary):
    data = as_parquet(compression="none", use_dictionary=use_dictionary, write_page_checksum=True)
    damaged = data.replace(struct.pack("<q", 123_456_789), struct.pack("<q", 123_456_788))
    assert "checksum mismatch" in refusal(damaged)


@pytest.mark.parametrize("claim", [8000, 1000], ids=["bytes", "values"])
def test_a_parquet_page_that_claims_too_much(refusal, claim):
    damaged = as_parquet().replace(thrift(claim), thrift(2**31 - 1), 1)
    assert "a page's header is damaged" in refusal(damaged)


def test_a_parquet_page_that_claims_too_few_rows(refusal):
    damaged = as_parquet(use_dictionary=False).replace(thrift(1000), thrift(992), 1)
    assert "its pages hold 992 of 1000 rows" in refusal(damaged)


def test_parquet_values_that_look_like_a_damaged_header(tmp_path):
    lookalike = struct.unpack("<q", (thrift(1) + thrift(2**31 - 1)))[0]
    schema = pa.schema([("x", pa.list_(pa.int64()))])
    table = pa.table({"x": [[lookalike] * 3] * 20_000}, schema)
    options = {"compression": "none", "use_dictionary": False, "data_page_size": 999}
    (tmp_path / "in").write_bytes(as_parquet(table, write_page_checksum=True, **options))
    assert "wrote 20000 records" in cli("tfrecord", "write", tmp_path / "in", tmp_path / "out")


def test_a_cut_arrow_stream(refusal):
    data = as_arrow(pa.ipc.new_stream)
    second = data.rindex(b"\xff" * 4, 0, len(data) - 8)
    for end in [6, *(second + extra for extra in (0, 2, 4, 7, 20, 900)), -8, -5, -1]:
        assert "the stream is cut" in refusal(data[:end])
    assert "more bytes follow" in refusal(data + data)


def test_an_arrow_file_with_a_bad_length(refusal):
    data = as_arrow(pa.ipc.new_file)
    body = data.rindex(struct.pack("<q", 4000))
    for damaged in [
        data[:body] + struct.pack("<q", 4000 | 1 << 31) + data[body + 8 :],
        data[:-10] + struct.pack("<i", 2**31 - 1) + data[-6:],
        data[:-1],
        data[:7],
    ]:
        assert "its footer is damaged" in refusal(damaged)


def test_what_a_killed_writer_left_goes_when_the_same_file_is_written(tmp_path):
    source = """
        import os, callbox, pyarrow as pa

        def batches():
            yield batch
            os.kill(os.getpid(), 9)

        batch = pa.record_batch({"x": range(100_000)})
        stream = pa.RecordBatchReader.from_batches(batch.schema, batches())
        callbox.write_tfrecord(stream, sys.argv[1], threads=1)
        """
    for name in ("a.tfrecord", "b.tfrecord"):
        finish(start(source, tmp_path / name), -signal.SIGKILL)
    assert len(os.listdir(tmp_path)) == 2
    callbox.write_tfrecord(TABLE, tmp_path / "a.tfrecord")
    assert len(os.listdir(tmp_path)) == 2, "the other file's writer may be alive"
    callbox.write_tfrecord(TABLE, tmp_path / "b.tfrecord")
    assert sorted(os.listdir(tmp_path)) == ["a.tfrecord", "b.tfrecord"]
