//! Which way a metric improves.

use crate::Choice;

/// Whether a lower or a higher value is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Choice)]
pub enum Direction {
    /// Lower is better.
    Min,
    /// Higher is better.
    Max,
}

const MAXIMISED: &str = "acc accuracy auc aucpr auroc auprc prc ap average_precision map ndcg \
    precision recall f1 f1_score fbeta_score r2 r2_score iou miou io_u dice bleu rouge1 rouge2 \
    rougel mcc matthews_correlation exact_match psnr ssim reward cosine_similarity auc_mu ams \
    interval-regression-accuracy";
const MINIMISED: &str = "loss logloss mlogloss error merror mae mse rmse rmsle msle mape smape \
    mphe l1 l2 huber quantile poisson nloglik nll deviance crossentropy cross_entropy hinge \
    logcosh kl_divergence kld perplexity ppl wer cer fid";

impl Direction {
    /// The direction of a well-known metric under any dataset prefix, as in `val_loss`,
    /// `train-ndcg@10` or `eval/f1_macro`.
    pub fn of(metric: &str) -> Option<Self> {
        let metric = metric.to_ascii_lowercase();
        let is_separator = |c: char| "_-/.: ".contains(c);
        // scikit-learn's `neg_` turns a name around.
        if metric.split(is_separator).any(|word| word == "neg") {
            return None;
        }
        let (name, cutoff) = metric.split_once('@').unwrap_or((&metric, ""));
        let mut name = name.trim_end_matches('-');
        while let Some((head, tail)) = name.rsplit_once('_') {
            let variant = ["binary", "macro", "micro", "weighted", "epoch", "step"].contains(&tail);
            // Keras numbers a repeated metric: `auc_1`.
            if !variant && !tail.bytes().all(|byte| byte.is_ascii_digit()) {
                break;
            }
            name = head;
        }
        let is = |known: &str| {
            let prefix = name.strip_suffix(known);
            prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(is_separator))
        };
        if MINIMISED.split(' ').any(is) {
            Some(Self::Min)
        } else if MAXIMISED.split(' ').any(is) || (is("pre") && !cutoff.is_empty()) {
            Some(Self::Max)
        } else {
            None
        }
    }

    /// Whether `value` is better than `other` by more than `margin`. NaN never is.
    pub fn beats(self, value: f64, other: f64, margin: f64) -> bool {
        match self {
            Self::Min => value + margin < other,
            Self::Max => value - margin > other,
        }
    }

    /// Whether `value` is a new best. Anything but NaN is the first.
    pub fn improves(self, value: f64, best: Option<f64>, margin: f64) -> bool {
        best.map_or(!value.is_nan(), |best| self.beats(value, best, margin))
    }
}

#[cfg(test)]
mod tests {
    use super::Direction::{self, Max, Min};

    #[test]
    fn knows_metrics_under_any_prefix() {
        for (name, expected) in [
            ("val_loss", Some(Min)),
            ("pred_error", Some(Min)),
            ("validation_0-mape", Some(Min)),
            ("auc-set-rmse", Some(Min)),
            ("val-tweedie-nloglik@1.5", Some(Min)),
            ("accuracy", Some(Max)),
            ("eval/F1_macro", Some(Max)),
            ("val_auc_1", Some(Max)),
            ("test-ndcg@10-", Some(Max)),
            ("val-pre@3", Some(Max)),
            ("val_pre", None),
            ("val_gloss", None),
            ("loss_scale", None),
            ("neg_log_loss", None),
        ] {
            assert_eq!(Direction::of(name), expected, "{name}");
        }
    }
}
