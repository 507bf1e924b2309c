import os
import subprocess
import sys
from pathlib import Path

import pytest

from toy import ROOT, finish, start

pytestmark = pytest.mark.needs("ray", "server")

# A process of its own, since Ray installs signal handlers and threads.
PROGRAM = """
    import os, pathlib
    import callbox, numpy as np, pyarrow as pa, pyarrow.fs, ray, tensorflow as tf
    from ray.data.datasource import FilenameProvider
    from callbox.ray import TFRecordDatasink

    root = pathlib.Path(sys.argv[1])
    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1",
             object_store_memory=200_000_000)
    ray.data.DataContext.get_current().enable_progress_bars = False
    rows = [{"id": n, "name": f"n{n}", "tokens": [n, n + 1]} for n in range(100)]
    data = ray.data.from_items(rows, override_num_blocks=4)

    def read_back(folder, **options):
        found = ray.data.read_tfrecords(str(folder), **options).take_all()
        return sorted((r["id"], r["name"].decode(), list(r["tokens"])) for r in found)

    expected = [tuple(row.values()) for row in rows]

    class DiesOnce(TFRecordDatasink):
        def write_block_to_file(self, block, file):
            super().write_block_to_file(block, file)
            if not (root / "died").exists():
                (root / "died").touch()
                file.flush()
                os._exit(1)

    data.write_datasink(DiesOnce(root / "retried"))
    assert (root / "died").exists() and read_back(root / "retried") == expected

    class Names(FilenameProvider):
        def get_filename_for_task(self, write_uuid, task_index):
            return f"part-{task_index}.tfrecords.gz"

        def get_filename_for_block(self, block, write_uuid, task_index, block_index):
            # Older releases of Ray call this one.
            return self.get_filename_for_task(write_uuid, task_index)

    inside = pyarrow.fs.SubTreeFileSystem(str(root), pyarrow.fs.LocalFileSystem())
    gzip = {"compression": "gzip"}
    data.write_datasink(
        TFRecordDatasink(
            "named", filesystem=inside, filename_provider=Names(), open_stream_args=gzip
        )
    )
    assert sorted(os.listdir(root / "named")) == [f"part-{n}.tfrecords.gz" for n in range(4)]
    assert read_back(root / "named", arrow_open_stream_args=gzip) == expected

    wide = [{**row, "name": f"{row['id']:>9999}"} for row in rows]
    callbox.write_tfrecord(pa.Table.from_pylist(wide), root / "blocks/all.tfrecords.gz", threads=2)
    found = read_back(root / "blocks", arrow_open_stream_args=gzip)
    assert found == [tuple(row.values()) for row in wide]

    (root / "schema.pbtxt").write_text('feature { name: "data" type: BYTES }')
    tensors = ray.data.from_numpy(np.arange(12, dtype=np.float32).reshape(2, 2, 3))
    tensors.write_datasink(TFRecordDatasink(root / "ours", tf_schema=root / "schema.pbtxt"))
    tensors.write_tfrecords(str(root / "rays"))
    ours, rays = ([f.read_bytes() for f in (root / name).iterdir()] for name in ("ours", "rays"))
    assert ours == rays
    print("checked")
"""


@pytest.fixture(autouse=True)
def on_loopback(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file Ray asks cloud metadata addresses, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")


def test_on_a_local_cluster(tmp_path):
    assert "checked" in finish(start(PROGRAM, tmp_path))[0]


def test_a_killed_trial_of_a_sweep_resumes(tmp_path):
    example = [sys.executable, ROOT / "examples/tune.py", tmp_path]
    lines = subprocess.run(
        example, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()
    results = sorted(line for line in lines if line.startswith("depth"))
    assert [line.endswith("resumed") for line in results] == [True, False]
    assert len(list((tmp_path / "trials").iterdir())) == 2
