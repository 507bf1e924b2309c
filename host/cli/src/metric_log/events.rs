//! Groups a log's rows into the events that a trainer would have reported.

use std::collections::HashSet;

use anyhow::Result;

use super::Row;
use super::positions::{self, Placed};

/// What an iteration is followed by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Iteration,
    Evaluation,
    Epoch,
}

/// All that was logged at one step.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub kind: Kind,
    pub step: u64,
    pub metrics: Vec<(String, f64)>,
}

pub fn from_rows(rows: Vec<Row>, warn: &mut dyn FnMut(String)) -> Result<Vec<Event>> {
    let groups = group(positions::of(rows, warn)?);
    let has_epochs = groups.iter().any(|group| group.epoch.is_some());
    let has_steps = groups.iter().any(|group| group.step.is_some());
    let mut epochs: Vec<_> = groups.iter().filter_map(|group| group.epoch).collect();
    epochs.dedup();
    if let Some((index, epoch)) = (0..).zip(epochs).find(|(index, epoch)| index != epoch) {
        warn(format!(
            "epochs are counted from 0 without gaps, so the log's epoch {epoch} is epoch {index} here"
        ));
    }

    let (mut events, mut so_far) = (Vec::<Event>::new(), Vec::new());
    let mut groups = groups.into_iter().peekable();
    while let Some(Placed { epoch, step, mut metrics }) = groups.next() {
        let ends_epoch = epoch.is_some() && groups.peek().is_none_or(|next| next.epoch != epoch);
        let kind = if ends_epoch || (!has_epochs && !has_steps) {
            // A sparse log may have given its training metrics earlier in the epoch.
            metrics = merged(std::mem::take(&mut so_far), metrics);
            Kind::Epoch
        } else {
            so_far = merged(
                so_far,
                metrics.iter().filter(|(name, _)| !is_validation(name)).cloned().collect(),
            );
            if !has_epochs || metrics.iter().any(|(name, _)| is_validation(name)) {
                Kind::Evaluation
            } else {
                Kind::Iteration
            }
        };
        let step =
            step.unwrap_or(events.last().map_or(1, |last| last.step + u64::from(!has_steps)));
        events.push(Event { kind, step, metrics });
    }
    Ok(events)
}

/// Merges the rows of one step, as Lightning writes several.
fn group(rows: Vec<Placed>) -> Vec<Placed> {
    let mut groups = Vec::<Placed>::new();
    for row in rows {
        match groups.last_mut() {
            Some(last)
                if (row.epoch, row.step) != (None, None)
                    && last.step == row.step
                    && (row.epoch.is_none() || last.epoch.is_none() || last.epoch == row.epoch) =>
            {
                last.epoch = last.epoch.or(row.epoch);
                last.metrics = merged(std::mem::take(&mut last.metrics), row.metrics);
            }
            _ => groups.push(row),
        }
    }
    // A row without an epoch, such as a learning rate's, opens the next one that has it.
    let mut next = groups.iter().rev().find_map(|group| group.epoch);
    for group in groups.iter_mut().rev() {
        next = group.epoch.or(next);
        group.epoch = next;
    }
    groups
}

fn merged(mut earlier: Vec<(String, f64)>, later: Vec<(String, f64)>) -> Vec<(String, f64)> {
    let replaced: HashSet<_> = later.iter().map(|(name, _)| name).collect();
    earlier.retain(|(name, _)| !replaced.contains(name));
    earlier.extend(later);
    earlier
}

pub fn is_validation(metric: &str) -> bool {
    let dataset = metric.split(['_', '-', '/', '.']).next().unwrap_or_default().to_lowercase();
    ["val", "valid", "validation", "eval", "test"].contains(&dataset.as_str())
}
