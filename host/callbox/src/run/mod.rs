//! A run: the trainer's events in, the plugins' requests out.
//!
//! [`Run`]'s public methods are in `open`, `events`, `additions` and `ending`. They are a thin loop
//! over three parts that own their state: the [`Plugins`], the ranks' [`Agreement`], and the
//! [`Storage`].

mod additions;
mod agreement;
mod checkpointing;
mod commands;
mod ending;
mod epochs;
mod events;
mod identity;
mod launch;
mod member;
mod open;
mod plan;
mod plugins;
mod progress;
mod questions;
mod reload;
mod requests;
mod restore;
mod resume_check;
mod sharding;
mod storage;

use std::path::Path;

use indexmap::IndexMap;

use agreement::Agreement;
use open::Opening;
pub(crate) use plan::RunPlan;
use plugins::Plugins;
use resume_check::ResumeCheck;
use storage::Storage;

use crate::folder::{Identity, States};
use crate::process::ForkGuard;
use crate::{Config, Hook, Map, Options, Position, Result, Stop, Trainer};

/// A run folder with its plugins, open for training.
///
/// An event runs each plugin's hook and then that hook's requests, then at most one checkpoint.
/// After an error from an event the run is closed, and can be resumed from its last checkpoint.
/// So can one that is dropped without [`Run::train_end`].
pub struct Run {
    setup: Setup,
    plugins: Plugins,
    agreement: Agreement,
    storage: Storage,
    stage: Stage,
    resumed_from: Option<Position>,
    /// Rank 0's comparison with the earlier attempt, until it has its verdict.
    check: Option<ResumeCheck>,
    /// The number of the checkpoint whose first loss has been noted.
    first_loss_of: u64,
    fork_guard: ForkGuard,
}

/// What a launch was given, which does not change while it trains.
struct Setup {
    config: Config,
    options: Options,
    identity: Identity,
    has_model: bool,
    /// The run's folder or URL.
    location: String,
}

enum Stage {
    /// Training has not begun, and this much of opening is left to do.
    Opening(Box<Opening>),
    Training,
    /// With the plugins' last state.
    Closed(States),
}

/// What the plugins' requests act on, lent for the length of one call from the trainer.
struct Services<'a> {
    setup: &'a Setup,
    agreement: &'a mut Agreement,
    storage: &'a mut Storage,
    trainer: &'a mut dyn Trainer,
}

impl Run {
    /// The local run folder. Each rank but 0 has one of its own, inside rank 0's.
    pub fn dir(&self) -> &Path {
        self.storage.folder.layout.dir()
    }

    /// Where training is. After [`Run::open`], where it is to go on from.
    #[inline]
    pub fn position(&self) -> Position {
        self.agreement.progress.position()
    }

    /// The position of the checkpoint that this attempt began from, if any.
    pub fn resumed_from(&self) -> Option<Position> {
        self.resumed_from
    }

    /// Whether a plugin has turned on checkpoints.
    pub fn is_resumable(&self) -> bool {
        self.storage.is_resumable()
    }

    /// Whether the run has ended, in any way.
    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed(_))
    }

    /// Whether a plugin has asked training to stop.
    ///
    /// A loop that is told so inside an epoch is taken to have cut it short, and the
    /// [`Run::epoch_end`] that follows does not count. That is not so if it reports another
    /// iteration, if only some ranks asked, or if the epoch is known to have had its last batch:
    /// from [`Run::end_batches`], from [`Run::train_begin`], or from the length of all earlier ones.
    ///
    /// After a resume inside an epoch that the loop was still going on with, this is false until
    /// the loop is back in it.
    pub fn should_stop(&self) -> bool {
        self.agreement.progress.should_stop()
    }

    /// Which plugin asked training to stop, and why.
    pub fn stop(&self) -> Option<&Stop> {
        self.agreement.progress.stop()
    }

    /// Whether any plugin subscribes to a hook. If none does, its event needs no metrics or data.
    ///
    /// The answer is the same on every rank.
    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.plugins.wants(hook)
    }

    /// Whether the next iteration is the first after a checkpoint or a resume. Its `loss` is then
    /// recorded, or compared with what an earlier attempt recorded. It is the same on every rank.
    #[inline]
    pub fn wants_loss(&self) -> bool {
        self.first_loss_of != self.storage.checkpoints.last
    }

    /// Whether a plugin may ask for checkpoints by steps or seconds, and so inside an epoch. It is
    /// known on rank 0 alone.
    pub fn wants_checkpoints_inside_epochs(&self) -> bool {
        self.plugins.members.iter().any(|member| member.checkpoints_on_iterations())
    }

    /// Says which way a metric improves. That wins over what plugins would guess from its name.
    pub fn declare_direction(&mut self, metric: &str, is_higher_better: bool) {
        self.plugins.input.directions.insert(metric.into(), is_higher_better);
    }

    /// Each plugin's state, by its name. It can still be read when the run has ended, and only
    /// then do other ranks see that of rank 0's plugins.
    pub fn state(&mut self) -> Result<IndexMap<String, Map>> {
        match &self.stage {
            Stage::Closed(states) => Ok(states.clone()),
            Stage::Opening(opening) if !opening.is_loaded => Ok(self.stored_states()),
            _ => self.close_on_error(|run| {
                let mut no_trainer = ();
                let (plugins, mut services) = run.split(&mut no_trainer);
                plugins.snapshot(&mut services)
            }),
        }
    }

    /// The state that today's plugins had at the newest checkpoint.
    fn stored_states(&self) -> States {
        let mut states = self
            .storage
            .checkpoints
            .newest
            .as_ref()
            .map(|newest| newest.states.clone())
            .unwrap_or_default();
        states.retain(|name, _| self.plugins.members.iter().any(|member| member.name == *name));
        states
    }

    #[inline]
    fn split<'a>(&'a mut self, trainer: &'a mut dyn Trainer) -> (&'a mut Plugins, Services<'a>) {
        let Self { setup, plugins, agreement, storage, .. } = self;
        (plugins, Services { setup, agreement, storage, trainer })
    }
}
