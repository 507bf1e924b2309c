"""From an Arrow table in memory to a closed TFRecord file, plain and as gzip."""

import gzip
import itertools
import os
import struct
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import crc32c
import numpy
import pyarrow
from ray.data._internal.datasource import tfrecords_datasink
from tfx_bsl.coders.example_coder import RecordBatchToExamples

import callbox
from measure import (
    DISK,
    MB,
    MEMORY,
    extra_memory,
    faster,
    interleave,
    memory,
    row,
    scratch,
    seconds,
    slower,
)

random = numpy.random.default_rng(0)


def tabular(rows: int = 10_000) -> pyarrow.Table:
    """The shape of a click log: 13 floats, 26 ids of 1 to 5 bytes, and a key."""
    floats = {f"f{index}": random.standard_normal(rows, numpy.float32) for index in range(13)}
    ids = {f"c{index}": random.integers(0, 64 << index, rows) for index in range(26)}
    keys = [f"user{number:08}" for number in random.integers(0, 10**8, rows)]
    return pyarrow.table({**floats, **ids, "key": keys})


def tokens(rows: int = 5_000) -> pyarrow.Table:
    ids = list(random.integers(0, 50_000, (rows, 512)))
    return pyarrow.table({"ids": ids, "label": random.integers(0, 1_000, rows)})


def images(rows: int = 500) -> pyarrow.Table:
    pictures = [random.bytes(100_000) for _ in range(rows)]
    return pyarrow.table({"image": pictures, "label": random.integers(0, 1_000, rows)})


def with_checksum(data: bytes) -> tuple[bytes, bytes]:
    crc = crc32c.crc32c(data)
    return data, struct.pack("<I", (((crc << 17) | (crc >> 15)) + 0xA282EAD8) % 2**32)


def with_tfx(table: pyarrow.Table, path: Path) -> None:
    """tfx-bsl only encodes, and only lists. Batches near 1 MiB suit it best."""

    def as_lists(column: pyarrow.Array) -> pyarrow.Array:
        if isinstance(column, pyarrow.ListArray):
            return column
        values = column.cast("binary") if column.type == "string" else column
        return pyarrow.ListArray.from_arrays(numpy.arange(len(column) + 1, dtype="int32"), values)

    with path.open("wb", buffering=64 << 10) as file:
        for batch in table.to_batches(min(1024, (len(table) << 20) // table.nbytes)):
            lists = pyarrow.record_batch(list(map(as_lists, batch.columns)), table.column_names)
            for record in RecordBatchToExamples(lists):
                file.writelines(with_checksum(len(record).to_bytes(8, "little")))
                file.writelines(with_checksum(record))


def with_ray(table: pyarrow.Table, path: Path) -> None:
    with pyarrow.OSFile(str(path), "wb") as file:
        for example in tfrecords_datasink._convert_arrow_table_to_examples(table):
            tfrecords_datasink._write_record(file, example)


def compare(name: str, table: pyarrow.Table, target: float, path: Path) -> None:
    callbox.write_tfrecord(table, path)
    written = path.read_bytes()

    def timed(write: Callable[[pyarrow.Table, Path], object]) -> float:
        path.unlink()
        time = seconds(write, table, path)
        assert path.stat().st_size == len(written)
        return time

    writers = (callbox.write_tfrecord, with_tfx, lambda _, path: path.write_bytes(written))
    ours, tfx, plain = interleave(31, *(partial(timed, write) for write in writers))
    [ray] = interleave(1, partial(timed, with_ray))
    faster(f"TFRecord, {name}: {len(table):,} rows", ours, "tfx-bsl", tfx, target)
    faster("", ours, "Ray's datasink", ray)
    slower("", ours, f"a plain write of the {len(written) / MB:.0f} MB", plain)


def compare_on_two(name: str, table: pyarrow.Table, target: float, path: Path) -> None:
    def timed(write: Callable[[pyarrow.Table, Path], object]) -> float:
        path.unlink()
        return seconds(write, table, path)

    rounds = 31 if len(table) <= 10_000 else 7
    ours, tfx = interleave(rounds, partial(timed, callbox.write_tfrecord), partial(timed, with_tfx))
    faster(f"TFRecord on two cores, {name}: {len(table):,} rows", ours, "tfx-bsl", tfx, target)


def compare_gzip(name: str, table: pyarrow.Table, target: float, path: Path) -> None:
    """The whole write, against nothing but the compression of its bytes in memory."""
    callbox.write_tfrecord(table, path)
    records = gzip.decompress(path.read_bytes())

    def write() -> float:
        path.unlink()
        return seconds(callbox.write_tfrecord, table, path)

    ours, theirs = interleave(7, write, partial(seconds, zlib.compress, records, 6))
    faster(f"TFRecord as gzip, {name}: all cores", ours, "zlib level 6 alone", theirs, target)
    sizes = path.stat().st_size, len(zlib.compress(records, 6))
    size, peer_size = (f"{each / MB:.2f} MB" for each in sizes)
    excess = sizes[0] / sizes[1] - 1
    row("", size, "its size", peer_size, f"{excess:+.1%}", "at most +5%", excess <= 0.05)


def stream(work: str, path: Path) -> None:
    [batch] = images().to_batches()
    batches = pyarrow.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch, 200))
    extra = extra_memory(lambda: callbox.write_tfrecord(batches, path))
    assert path.stat().st_size > 10**10
    path.unlink()
    memory(work, extra, 200 * MB)


cores = os.sched_getaffinity(0)
with scratch(MEMORY) as root:
    os.sched_setaffinity(0, {min(cores)})
    for make, target in ((tabular, 13), (tokens, 5), (images, 1.3)):
        compare(make.__name__, make(), target, root / "out.tfrecord")
    os.sched_setaffinity(0, sorted(cores)[:2])
    for make, rows, target in ((tabular, 10_000, 20), (tokens, 5_000, 6)):
        for table in (make(rows), make(10 * rows)):
            compare_on_two(make.__name__, table, target, root / "out.tfrecord")
    os.sched_setaffinity(0, cores)
    for make, target in ((tabular, 3), (tokens, 3), (images, 8)):
        compare_gzip(make.__name__, make(), target, root / "out.tfrecord.gz")
with scratch(DISK) as root:
    stream("extra memory to stream 10 GB of records", root / "large.tfrecord")
    stream("the same as gzip", root / "large.tfrecord.gz")
