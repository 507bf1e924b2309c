"""The settings under which a resumed booster is known to equal an uninterrupted one."""

from collections.abc import Mapping
from typing import Any

from .._boosting import not_known_exact

_ANY_VALUE = """aft_loss_distribution aft_loss_distribution_scale alpha base_score
disable_default_eval_metric enable_categorical eta eval_metric gamma grow_policy huber_slope
interaction_constraints lambda lambdarank_bias_norm lambdarank_normalization
lambdarank_num_pair_per_sample lambdarank_score_normalization learning_rate max_bin
max_cached_hist_node max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_leaves
min_child_weight min_split_loss monotone_constraints multi_strategy n_jobs ndcg_exp_gain nthread
num_class num_parallel_tree num_target objective quantile_alpha random_state reg_alpha reg_lambda
sampling_method scale_pos_weight seed seed_per_iteration top_k tweedie_variance_power
validate_parameters verbosity"""
SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
_SOME_VALUES = {
    **dict.fromkeys(SAMPLING, "1"),
    "booster": "gbtree gblinear",
    # On a GPU, predicting sums the leaves in another order than training does.
    "device": "cpu",
    "feature_selector": "cyclic greedy thrifty",
    "lambdarank_pair_method": "topk",
    "lambdarank_unbiased": "0",
    "one_drop": "0",
    "process_type": "default",
    "rate_drop": "0",
    "tree_method": "auto exact approx hist",
    "updater": "coord_descent shotgun",
}


def inexact_settings(params: Mapping[str, Any], *, is_reseeded: bool) -> list[str]:
    any_value = " ".join([_ANY_VALUE, *(SAMPLING if is_reseeded else ())])
    return not_known_exact(params, any_value, _SOME_VALUES)
