//! What the times in a run's logs say: how fast it trains, and what checkpoints cost it.

use std::time::{Duration, SystemTime};

use callbox_store::folder::{Audit, AuditLine, Sample};
use callbox_store::storage::Timed;
use serde::Serialize;

const RATE_WINDOW: Duration = Duration::from_secs(300);
/// The least time that a run in a bucket may be silent and still count as running.
const MIN_SILENCE: Duration = Duration::from_secs(600);

/// How fast the latest attempt was going in its last five minutes, pauses included.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rate {
    /// 0 for a trainer that reports no steps.
    pub steps_per_second: f64,
    /// 0 if no epoch ended in that time.
    pub epochs_per_second: f64,
}

/// How long training has waited for checkpoints, over all attempts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CheckpointCost {
    /// How many were timed, whether or not they are still kept.
    pub count: u64,
    /// For all of them.
    pub seconds: f64,
    /// For the last one.
    pub last_seconds: f64,
}

/// From when on evaluations count towards the rate of an attempt, given the time of the last.
pub fn window_start(opened: SystemTime, last: SystemTime) -> SystemTime {
    last.checked_sub(RATE_WINDOW).map_or(opened, |start| start.max(opened))
}

/// `audit` is the latest attempt's part of the log, from its `open` on.
pub fn rate(evaluations: &[Sample], audit: &[Timed<AuditLine>]) -> Option<Rate> {
    let opened = audit.first()?.time;
    let evaluated = evaluations.iter().rev().take_while(|row| row.time >= opened).copied();
    // The two logs are not mixed, since an evaluation is inside the epoch that a checkpoint is after.
    let saved = audit.iter().rev().filter(|each| marks_progress(&each.line.event)).map(sample);
    rate_of(evaluated).or_else(|| rate_of(saved))
}

pub fn sample(Timed { time, line }: &Timed<AuditLine>) -> Sample {
    Sample { time: *time, epoch: line.epoch, step: line.step }
}

fn marks_progress(event: &Audit) -> bool {
    matches!(event, Audit::Open { .. } | Audit::Checkpoint { .. } | Audit::Close { .. })
}

/// The samples go back in time. The first one that is a whole window old is the last to count.
fn rate_of(mut samples: impl Iterator<Item = Sample>) -> Option<Rate> {
    let Sample { time: end, epoch: last_epoch, step: last_step } = samples.next()?;
    let mut rate = None;
    for Sample { time, epoch, step } in samples {
        let (Ok(span), Some(epochs), Some(steps)) =
            (end.duration_since(time), last_epoch.checked_sub(epoch), last_step.checked_sub(step))
        else {
            break;
        };
        if !span.is_zero() && (epochs > 0 || steps > 0) {
            let per_second = |count: u64| count as f64 / span.as_secs_f64();
            rate = Some(Rate {
                steps_per_second: per_second(steps),
                epochs_per_second: per_second(epochs),
            });
            if span >= RATE_WINDOW {
                break;
            }
        }
    }
    rate
}

pub fn checkpoint_cost(audit: &[Timed<AuditLine>]) -> Option<CheckpointCost> {
    let wait = |each: &Timed<AuditLine>| match each.line.event {
        Audit::Checkpoint { seconds, .. } => seconds,
        _ => None,
    };
    let waits: Vec<_> = audit.iter().filter_map(wait).collect();
    let (count, seconds) = (waits.len() as u64, waits.iter().sum());
    Some(CheckpointCost { count, seconds, last_seconds: *waits.last()? })
}

/// Whether a run in a bucket has missed several uploads. A job that is killed cannot say so there.
pub fn is_overdue(audit: &[Timed<AuditLine>], claimed: SystemTime, now: SystemTime) -> bool {
    let marks: Vec<_> = audit.iter().filter(|each| marks_progress(&each.line.event)).collect();
    let gap = |pair: &[&Timed<AuditLine>]| {
        let is_checkpoint = matches!(pair[1].line.event, Audit::Checkpoint { .. });
        pair[1].time.duration_since(pair[0].time).ok().filter(|_| is_checkpoint)
    };
    let longest = marks.windows(2).filter_map(gap).max().unwrap_or_default();
    let heard = audit.last().map_or(claimed, |last| last.time.max(claimed));
    now.duration_since(heard).is_ok_and(|silence| silence > (3 * longest).max(MIN_SILENCE))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn the_rate_is_of_the_last_minutes_or_else_of_the_last_interval() {
        let steps_per_second = |samples: &[(u64, u64)]| {
            let samples =
                samples.iter().rev().map(|&(time, step)| Sample { time: at(time), epoch: 0, step });
            rate_of(samples).map(|rate| rate.steps_per_second)
        };
        assert_eq!(steps_per_second(&[(0, 0), (700, 100), (900, 300), (1000, 700)]), Some(2.0));
        assert_eq!(steps_per_second(&[(0, 0), (4000, 1000), (5000, 1000)]), Some(0.2));
        assert_eq!(steps_per_second(&[(5, 1), (5, 2)]), None);
    }

    #[test]
    fn a_run_is_overdue_after_three_of_its_own_intervals() {
        let checkpoint = |seconds| {
            let event = Audit::Checkpoint {
                checkpoint: 1,
                in_epoch: false,
                seconds: None,
                background: false,
            };
            Timed { time: at(seconds), line: AuditLine { event, epoch: 0, step: 0 } }
        };
        let (hourly, frequent) = ([0, 3600].map(checkpoint), [0, 1].map(checkpoint));
        assert!(!is_overdue(&hourly, at(0), at(14_000)) && is_overdue(&hourly, at(0), at(15_000)));
        assert!(!is_overdue(&frequent, at(0), at(600)) && is_overdue(&frequent, at(0), at(602)));
        assert!(!is_overdue(&frequent, at(9000), at(9500)));
    }
}
