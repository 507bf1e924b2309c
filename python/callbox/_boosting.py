"""What the adapters for boosted trees share."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from ._log import warn


def booster_options(
    kind: str, shape: Sequence[int], labels: Any, hyperparameters: Mapping[str, object]
) -> dict[str, object]:
    """What tells one run from another. Other training data gets a warning, as the next fold's."""
    if len(shape) != 2:
        return {"hyperparameters": hyperparameters}
    labels = numpy.asarray([] if labels is None else labels, numpy.float32)
    data = f"{shape[0]} rows, labels {zlib.crc32(labels.tobytes()):08x}"
    return {
        "structure": f"{kind} on {shape[1]} features",
        "hyperparameters": {**hyperparameters, "training data": data},
    }


def importance_shares(kinds: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each feature's share of each kind of importance, under SageMaker Debugger's names."""
    shares = {}
    for kind, scores in kinds.items():
        total = sum(numpy.sum(score) for score in scores.values()) or 1
        for feature, score in scores.items():
            shares[f"feature_importance/{kind}/{feature}"] = numpy.sum(score) / total
    return shares


def warn_of_sampling(remedy: str = "") -> None:
    warn(
        "with row or column sampling, a resumed model is valid but not identical to an "
        f"uninterrupted one{remedy}"
    )
