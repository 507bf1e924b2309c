"""LightGBM's settings, each of which has several names."""

from collections.abc import Mapping
from typing import Any

from .._boosting import not_known_exact
from ._private import aliases, aliases_by_priority

_ANY_VALUE = """alpha auc_mu_weights bagging_freq bagging_seed bin_construct_sample_cnt
boost_from_average cat_l2 cat_smooth categorical_feature data_random_seed deterministic device_type
drop_seed early_stopping_min_delta early_stopping_round enable_bundle eval_at extra_seed fair_c
feature_contri feature_fraction_seed feature_pre_filter first_metric_only force_col_wise
force_row_wise forcedbins_filename forcedsplits_filename group_column header histogram_pool_size
ignore_column interaction_constraints is_enable_sparse is_provide_training_metric is_unbalance
label_column label_gain lambda_l1 lambda_l2 lambdarank_norm lambdarank_truncation_level
learning_rate max_bin max_bin_by_feature max_cat_threshold max_cat_to_onehot max_delta_step
max_depth metric metric_freq min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split
min_sum_hessian_in_leaf monotone_constraints monotone_constraints_method monotone_penalty
multi_error_top_k num_class num_iterations num_leaves num_threads objective path_smooth
poisson_max_delta_step reg_sqrt scale_pos_weight seed sigmoid tweedie_variance_power two_round
use_missing verbosity weight_column zero_as_missing"""
_BAGGING = ("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction")
_SOME_VALUES = {
    **dict.fromkeys((*_BAGGING, "feature_fraction", "feature_fraction_bynode"), "1"),
    **dict.fromkeys(("extra_trees", "linear_tree", "use_quantized_grad"), "0"),
    "boosting": "gbdt gbrt",
    "data_sample_strategy": "bagging",
    "tree_learner": "serial",
}


def get(params: Mapping[str, Any], name: str, default: object = None) -> Any:
    given = (params.get(alias) for alias in aliases_by_priority(name))
    return next((value for value in given if value is not None), default)


def inexact_settings(params: Mapping[str, Any], *, has_positions: bool) -> list[str]:
    """Those under which a resumed booster is not known to equal an uninterrupted one."""
    names = {
        alias: name for name in (*_ANY_VALUE.split(), *_SOME_VALUES) for alias in aliases(name)
    }
    settings = {names.get(name, name): get(params, names.get(name, name)) for name in params}
    unused = () if int(settings.get("bagging_freq") or 0) else _BAGGING
    found = not_known_exact(settings, " ".join([_ANY_VALUE, *unused]), _SOME_VALUES)
    # One objective draws random numbers, and with positions another learns a bias for each.
    if "ndcg" in str(settings.get("objective")) or has_positions:
        found.append(f"objective={settings.get('objective')}")
    return found
