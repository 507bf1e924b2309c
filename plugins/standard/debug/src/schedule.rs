//! When a collection is recorded, and which of its tensors.

use std::num::NonZeroU64;
use std::ops::Range;

use regex_lite::Regex;

pub const INTERVAL: NonZeroU64 = NonZeroU64::new(10).unwrap();
/// What is recorded unless the settings say otherwise.
pub const COLLECTIONS: [&str; 8] = [
    "hyperparameters",
    "metrics",
    "feature_importance",
    "average_shap",
    "trees",
    "predictions",
    "labels",
    "weight_statistics",
];

/// What is recorded only on request, for its size.
pub const LARGE_COLLECTIONS: [&str; 2] = ["full_shap", "gradients"];

pub fn all_collections() -> impl Iterator<Item = &'static str> {
    COLLECTIONS.into_iter().chain(LARGE_COLLECTIONS)
}

#[derive(Clone)]
pub struct Schedule {
    pub collection: String,
    /// Whether the user named it, and so should hear if the trainer lacks it.
    pub is_named: bool,
    pub interval: Option<NonZeroU64>,
    pub steps: Vec<u64>,
    pub span: Range<u64>,
    /// If there are any, a tensor's name must match one.
    pub patterns: Vec<Regex>,
}

impl Schedule {
    pub fn new(collection: String, interval: NonZeroU64) -> Self {
        Self {
            collection,
            is_named: false,
            interval: Some(interval),
            steps: Vec::new(),
            span: 0..u64::MAX,
            patterns: Vec::new(),
        }
    }

    pub fn covers(&self, step: u64) -> bool {
        self.span.contains(&step)
    }

    pub fn is_due(&self, step: u64) -> bool {
        self.steps.contains(&step)
            || (self.covers(step) && self.interval.is_some_and(|interval| step % interval == 0))
    }

    /// The first part of a tensor's name is its collection's.
    pub fn owns(&self, tensor: &str) -> bool {
        match tensor.split('/').next().unwrap_or_default() {
            "average_abs_shap" => self.collection == "average_shap",
            first => self.collection == first,
        }
    }

    pub fn includes(&self, tensor: &str) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|pattern| pattern.is_match(tensor))
    }
}
