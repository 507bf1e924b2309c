//! What a run's logs come to. Reading it takes about as long for a long run as for a short one.

use std::time::SystemTime;

use callbox_core::Result;
use callbox_store::folder::MetricDigest;
use indexmap::IndexMap;

use super::{CheckpointCost, Logs, Rate, Source, pace};

/// A run's latest and best metrics and its pace, without what a resume has undone.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Overview {
    /// In the order of their first appearance.
    pub metrics: IndexMap<String, MetricDigest>,
    /// The epoch and the step of the last evaluation.
    pub evaluated_at: Option<(u64, u64)>,
    /// Whether some epoch has evaluations at more than one step.
    pub divides_an_epoch: bool,
    /// `None` until the latest attempt has recorded two positions.
    pub rate: Option<Rate>,
    /// `None` until a checkpoint has been timed.
    pub checkpoint_cost: Option<CheckpointCost>,
    /// When the run last wrote to its logs, by its own machine's clock.
    pub updated: Option<SystemTime>,
}

impl Overview {
    pub(super) fn of(source: &Source) -> Result<Self> {
        let Logs { audit, latest_open, metrics } = source.logs()?;
        let digest = metrics.digest();
        let (latest, last) = (&audit[latest_open..], digest.as_ref().map(|digest| digest.last));
        let samples = match latest.first().zip(last) {
            Some((open, last)) => {
                metrics.samples_around(pace::window_start(open.time, last.time))?
            }
            None => Vec::new(),
        };
        Ok(Self {
            evaluated_at: last.map(|last| last.at()),
            divides_an_epoch: digest.as_ref().is_some_and(|digest| digest.divides_an_epoch),
            rate: pace::rate(&samples, latest),
            checkpoint_cost: pace::checkpoint_cost(&audit),
            updated: last.map(|last| last.time).max(audit.last().map(|line| line.time)),
            metrics: digest.map(|digest| digest.metrics).unwrap_or_default(),
        })
    }
}
