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
    learner = json.loads(booster.save_config())["learner"]
    has_trees = learner["gradient_booster"]["name"] != "gblinear"
    # Trees with a vector in each leaf keep none of the statistics that these need.
    is_plain = learner["learner_train_param"].get("multi_strategy") != "multi_output_tree"
    if name == "feature_importance" and has_trees:
        kinds = _IMPORTANCES if is_plain else ["weight"]
        return importance_shares({kind: booster.get_score(importance_type=kind) for kind in kinds})
    if name == "trees" and has_trees and is_plain:
        return _trees(booster)
    # Only rank 0 is here, and making a DMatrix would wait for the others.
    if xgboost.collective.is_distributed() or rows == 0:
        return None
    if name in ("average_shap", "full_shap") and is_plain:
        return _shap(name, booster, _head(data[""], rows))
    if name == "predictions":
        return _by_set(name, {key: booster.predict(_head(data[key], rows)) for key in data})
    if name == "labels":
        return _by_set(name, {key: data[key].get_label()[:rows] for key in data})
    return None


def _by_set(name: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The bare name is the validation set's: the last one, as for early stopping, if any."""
    arrays = {key or "train": array for key, array in arrays.items()}
    last = next((key for key in reversed(arrays) if key != "train"), "train")
    return {name: arrays[last], **{f"{name}/{key}": array for key, array in arrays.items()}}


def _head(data: xgboost.DMatrix, rows: int) -> xgboost.DMatrix:
    if data.num_row() <= rows:
        return data
    if not isinstance(data, xgboost.QuantileDMatrix):
        return data.slice(range(rows), allow_groups=True)
    # A quantile matrix cannot be sliced. It gives each value as its bin's, which trees treat alike.
    names, types = data.feature_names, data.feature_types
    head = data.get_data()[:rows]
    return xgboost.DMatrix(head, feature_names=names, feature_types=types, enable_categorical=True)


def _shap(name: str, booster: xgboost.Booster, data: xgboost.DMatrix) -> dict[str, Any]:
    # The last column is the bias. Several classes add a dimension, which the means cover too.
    values = booster.predict(data, pred_contribs=True)[..., :-1]
    names = data.feature_names or [f"f{index}" for index in range(data.num_col())]
    if name == "full_shap":
        return {f"{name}/{feature}": values[..., index] for index, feature in enumerate(names)}
    values = values.reshape(-1, data.num_col())
    means = {"average_shap": values.mean(0), "average_abs_shap": numpy.abs(values).mean(0)}
    return {
        f"{kind}/{feature}": mean[index]
        for kind, mean in means.items()
        for index, feature in enumerate(names)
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
