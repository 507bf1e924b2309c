"""How fast a fit's data is hashed, which each launch does once."""

import hashlib

import numpy
import pandas
import pyarrow
import torch
import xgboost

from callbox._identity.identity import identify
from measure import interleave, row, seconds

GB = 1e9
VALUES = numpy.random.default_rng(0).random((2_000_000, 64), "float32")
TOKENS = numpy.random.default_rng(0).integers(50_000, size=(200_000, 256), dtype="int32")


def hashing(work: str, data: object, size: int) -> None:
    ours, theirs = interleave(
        3,
        lambda: seconds(identify, {}, {"training data": data}),
        lambda: seconds(hashlib.sha256, VALUES),
    )
    rate, peers = size / GB / ours, VALUES.nbytes / GB / theirs
    result = f"{rate / peers:.2f}× as fast"
    figures = f"{rate:.2f} GB/s", "SHA-256 of an array", f"{peers:.2f} GB/s"
    row(f"name a fit by {work}", *figures, result, "at least 1 GB/s", rate >= 1)


hashing("a NumPy array", VALUES, VALUES.nbytes)
hashing("a torch data set", torch.utils.data.TensorDataset(torch.from_numpy(VALUES)), VALUES.nbytes)
hashing("a data frame", pandas.DataFrame(VALUES), VALUES.nbytes)
starts = numpy.arange(0, TOKENS.size + 1, TOKENS.shape[1], "int32")
table = pyarrow.table({"input_ids": pyarrow.ListArray.from_arrays(starts, TOKENS.reshape(-1))})
hashing("an Arrow table of tokens", table, TOKENS.nbytes)
rows = [{"input_ids": each} for each in TOKENS[:20_000].tolist()]
hashing("a list of dicts of tokens", rows, TOKENS[:20_000].size * 8)
some = VALUES[:200_000]
hashing("an XGBoost `DMatrix`", xgboost.DMatrix(some), some.nbytes)
