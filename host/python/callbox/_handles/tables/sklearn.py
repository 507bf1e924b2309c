"""scikit-learn's metrics, which are functions of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._arrays import as_numpy
from ..rules import Refused, Table, call

if TYPE_CHECKING:
    from ..session import Session

_SCORES = """auc average_precision_score brier_score_loss det_curve explained_variance_score
log_loss max_error mean_absolute_error mean_absolute_percentage_error mean_squared_error
mean_squared_log_error median_absolute_error ndcg_score precision_recall_curve r2_score
root_mean_squared_error roc_curve top_k_accuracy_score accuracy_score hamming_loss"""
# The work of these grows with the square of the number of classes.
_BY_CLASS = """adjusted_rand_score balanced_accuracy_score classification_report cohen_kappa_score
confusion_matrix f1_score fbeta_score jaccard_score matthews_corrcoef multilabel_confusion_matrix
normalized_mutual_info_score precision_recall_fscore_support precision_score recall_score
roc_auc_score"""
_KEYWORDS = """average beta digits drop_intermediate k labels max_fpr multi_class multioutput
normalize output_dict pos_label sample_weight target_names weights y_pred y_proba y_score y_true
zero_division"""
_COPIES = 16
"""How many times the size of its input a metric may need as it works."""


def _score(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    import numpy

    if not 0 <= options.get("digits", 0) <= 20:
        raise Refused("a report can have at most 20 digits")
    arguments = [as_numpy(each) if hasattr(each, "shape") else each for each in arguments]
    arrays = [numpy.asarray(each) for each in (*arguments, *options.values()) if _is_many(each)]
    session.budget.check_memory(sum(each.nbytes for each in arrays) * _COPIES)
    if function.__name__ in _BY_CLASS.split():
        labels = (each for each in arrays if each.dtype.kind != "f" or (each % 1 == 0).all())
        count = sum(len(numpy.unique(each)) for each in labels)
        session.budget.check_memory(count**2 * 8)
        # Scores for one class against another take a pass for each pair.
        session.budget.check_time(count**2 * 1e-4 * (options.get("multi_class") == "ovo"))
    return function(*arguments, **options)


def _is_many(value: object) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


TABLE = Table(
    names=[
        call(
            "sklearn.metrics",
            f"{_SCORES} {_BY_CLASS}",
            "compute",
            keywords=_KEYWORDS,
            through=_score,
        )
    ]
)
