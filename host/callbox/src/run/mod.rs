//! A run: the trainer's events in, the plugins' requests out.

mod agree;
mod aside;
mod audit;
mod cast;
mod choose;
mod dispatch;
mod ending;
mod events;
mod open;
mod plugin;
mod requests;
mod resume;
mod save;
mod shelf;
mod track;
mod weights;

use std::cell::Cell;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use agree::Wishes;
use audit::Audit;
pub(crate) use cast::Cast;
use plugin::Plugin;
use weights::Weights;

use crate::checkpoint::{Checkpoints, Identity, States};
use crate::event::Metrics;
use crate::group::Peers;
use crate::history::MetricLog;
use crate::outputs::Disk;
use crate::process::{Birth, Listener, Signal};
use crate::remote::Mirror;
use crate::{Config, Error, Hook, Map, Options, Position, Result, Stop};

/// A run folder with its plugins, open for training.
///
/// An event runs each plugin's hook and then that hook's requests, then at most one checkpoint.
/// After an error from an event the run is closed, and can be resumed from its last checkpoint.
/// So can one that is dropped without [`Run::train_end`].
pub struct Run {
    plugins: Vec<Plugin>,
    host: Host,
    stage: Stage,
    metrics: Metrics,
    /// A bit for each hook that some plugin wants.
    wanted: u32,
    /// Those that rank 0's plugins wanted at the start.
    wanted_by_leader: u32,
    progress: Progress,
    resumed_from: Option<Position>,
    /// The plugins' state, once the run has been closed.
    last_states: States,
    birth: Birth,
    /// Last, so that a signal it held back is passed on once all else is closed.
    listener: Option<Listener>,
}

/// What a plugin's requests act on.
struct Host {
    dir: PathBuf,
    config: Config,
    options: Options,
    identity: Identity,
    disk: Disk,
    mirror: Option<Mirror>,
    audit: Audit,
    metric_log: MetricLog,
    checkpoints: Checkpoints,
    weights: Weights,
    position: Position,
    stop: Option<Stop>,
    /// The metrics of the last epoch.
    epoch_metrics: Map,
    /// The hyperparameters that plugins have set.
    overrides: Map,
    wants_checkpoint: bool,
    /// Whether `run.json` is out of date.
    is_summary_stale: bool,
    peers: Peers,
    /// What waits until the ranks next agree.
    wishes: Wishes,
    failure: Option<Error>,
    /// A signal that the ranks have agreed on, and that waits for a resume point.
    signal: Option<Signal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Opened,
    Training,
    Closed,
}

/// What has happened since the last resume point.
#[derive(Default)]
struct Progress {
    /// Whether an event has come since.
    is_past_resume_point: bool,
    /// Whether an event has come since the newest checkpoint.
    is_unsaved: bool,
    /// Whether the loop has been told to stop inside this epoch.
    is_cut_short: Cell<bool>,
    /// Whether an epoch has ended as a resume point, and the next has not begun.
    is_between_epochs: bool,
    has_warned_of_stray_events: bool,
    has_warned_of_ignored_stop: bool,
}

impl Run {
    /// The local run folder. Each rank but 0 has one of its own, inside rank 0's.
    pub fn dir(&self) -> &Path {
        &self.host.dir
    }

    /// Where training is. After [`Run::open`], where it is to go on from.
    pub fn position(&self) -> Position {
        self.host.position
    }

    /// The position of the checkpoint that this attempt began from, if any.
    pub fn resumed_from(&self) -> Option<Position> {
        self.resumed_from
    }

    /// Whether a plugin has turned on checkpoints.
    pub fn is_resumable(&self) -> bool {
        self.host.disk.journal.is_some()
    }

    /// Whether the run has ended, in any way.
    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// Whether a plugin has asked training to stop.
    ///
    /// A loop that is told so inside an epoch is taken to have cut it short. Unless it reports
    /// another iteration, the [`Run::epoch_end`] that follows does not count.
    pub fn should_stop(&self) -> bool {
        let should_stop = self.host.stop.is_some();
        self.progress
            .is_cut_short
            .set(should_stop && self.host.position.batch > 0 && !self.host.options.boosting);
        should_stop
    }

    /// Which plugin asked training to stop, and why.
    pub fn stop(&self) -> Option<&Stop> {
        self.host.stop.as_ref()
    }

    /// Whether any plugin subscribes to a hook. If none does, its event needs no metrics or data.
    ///
    /// Until a plugin fails, the answer is the same on every rank.
    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.wanted >> hook as u32 & 1 == 1
    }

    /// Each plugin's state, by its name. It can still be read when the run has ended, and only
    /// then do other ranks see that of rank 0's plugins.
    pub fn state(&mut self) -> Result<IndexMap<String, Map>> {
        if self.is_closed() {
            return Ok(self.last_states.clone());
        }
        self.guarded(Self::snapshot)
    }
}
