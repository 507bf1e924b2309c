"""What is inside a booster, under SageMaker Debugger's names."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import xgboost

from .._boosting import importance_shares

_IMPORTANCES = ("weight", "gain", "cover", "total_gain", "total_cover")


def collect(
    name: str, booster: xgboost.Booster, data: Mapping[str, xgboost.DMatrix], rows: int
) -> dict[str, Any] | None:
    has_trees = (
        json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] != "gblinear"
    )
    if name == "feature_importance" and has_trees:
        return importance_shares(
            {kind: booster.get_score(importance_type=kind) for kind in _IMPORTANCES}
        )
    if name == "trees" and has_trees:
        return _trees(booster)
    # Only rank 0 is here, and making a DMatrix would wait for the others.
    if xgboost.collective.is_distributed() or rows == 0:
        return None
    if name == "average_shap":
        return _shap(booster, _head(data[""], rows))
    paths = {f"{name}/{label}".rstrip("/"): matrix for label, matrix in data.items()}
    if name == "predictions":
        return {path: booster.predict(_head(matrix, rows)) for path, matrix in paths.items()}
    if name == "labels":
        return {path: matrix.get_label()[:rows] for path, matrix in paths.items()}
    return None


def _head(data: xgboost.DMatrix, rows: int) -> xgboost.DMatrix:
    if data.num_row() <= rows:
        return data
    if not isinstance(data, xgboost.QuantileDMatrix):
        return data.slice(range(rows), allow_groups=True)
    # It cannot be sliced, and gives each value as its bin's, which the trees treat alike.
    names, types = data.feature_names, data.feature_types
    head = data.get_data()[:rows]
    return xgboost.DMatrix(head, feature_names=names, feature_types=types, enable_categorical=True)


def _shap(booster: xgboost.Booster, data: xgboost.DMatrix) -> dict[str, Any]:
    # The last column is the bias. Several classes add a dimension, which is averaged too.
    values = booster.predict(data, pred_contribs=True)[..., :-1].reshape(-1, data.num_col())
    names = data.feature_names or [f"f{index}" for index in range(data.num_col())]
    means = {"average_shap": values.mean(0), "average_abs_shap": numpy.abs(values).mean(0)}
    return {
        f"{kind}/{name}": mean[index]
        for kind, mean in means.items()
        for index, name in enumerate(names)
    }


def _trees(booster: xgboost.Booster) -> dict[str, Any]:
    """The columns of `trees_to_dataframe`, without needing pandas."""

    def rows(tree: int, node: dict[str, Any]) -> Iterator[dict[str, Any]]:
        def link(key: str) -> str:
            return f"{tree}-{node[key]}" if key in node else ""

        split = node.get("split_condition")
        yield {
            "Tree": tree,
            "Node": node["nodeid"],
            "ID": link("nodeid"),
            "Feature": str(node.get("split", "Leaf")),
            "Split": float(split) if isinstance(split, int | float) else numpy.nan,
            "Yes": link("yes"),
            "No": link("no"),
            "Missing": link("missing"),
            "Gain": float(numpy.mean(node.get("gain", node.get("leaf")))),
            "Cover": float(node["cover"]),
        }
        for child in node.get("children", ()):
            yield from rows(tree, child)

    dumps = enumerate(booster.get_dump(with_stats=True, dump_format="json"))
    table = [row for tree, dump in dumps for row in rows(tree, json.loads(dump))]
    table.sort(key=lambda row: (row["Tree"], row["Node"]))
    return {f"trees/{column}": [row[column] for row in table] for column in (table or [{}])[0]}
