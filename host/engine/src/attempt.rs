//! One launch of a run, from taking its folder to giving it up.

use std::sync::Arc;

use callbox_core::plugin::Call;
use callbox_core::process::{ForkGuard, Signal};
use callbox_core::{Best, Config, Error, Hook, Map, Options, Result, Trainer};
use callbox_store::folder::States;

use crate::ending;
use crate::events::{self, Event, Metrics};
use crate::opening::{Opening, Start};
use crate::progress::Progress;
use crate::schedule::Schedule;
use crate::setup::{Backends, Setup};
use crate::subscriptions::Subscriptions;
use crate::summary::Standing;
use crate::training::Training;
use crate::training::failure::{self, Cause};

/// After an error from a plugin, the trainer or the disk, the attempt is closed, and the run can be
/// resumed from its last checkpoint. So can one whose attempt is dropped.
pub struct Attempt {
    setup: Arc<Setup>,
    start: Start,
    schedule: Schedule,
    stage: Stage,
    /// Most runs have nothing to do at an iteration, and should not pay for what others do there.
    only_counts_iterations: bool,
    fork_guard: ForkGuard,
}

enum Stage {
    Opening(Box<Opening>),
    Training(Box<Training>),
    Closed(Box<Closed>),
}

/// What can still be asked of an attempt that has closed.
#[derive(Default)]
struct Closed {
    states: States,
    best: Option<(String, Best)>,
    subscriptions: Subscriptions,
}

impl Attempt {
    /// Starts the plugins, takes the folder and chooses the checkpoint. The first event loads that.
    pub fn choose(
        config: Config,
        options: Options,
        backends: Backends,
        trainer: &dyn Trainer,
    ) -> Result<Self> {
        let (opening, start, progress) = Opening::choose(config, options, backends, trainer)?;
        Ok(Self {
            setup: opening.setup(),
            start,
            schedule: Schedule::new(progress),
            stage: Stage::Opening(Box::new(opening)),
            only_counts_iterations: false,
            fork_guard: ForkGuard::here(),
        })
    }

    /// Loads the checkpoint, if that has not been done.
    pub fn load(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.open(trainer)?;
        self.serve(|_, _, _| Ok(()))
    }

    #[inline]
    pub fn end_iteration(
        &mut self,
        step: u64,
        metrics: Metrics<'_>,
        trainer: &mut dyn Trainer,
    ) -> Result {
        self.schedule.progress().check_step(step)?;
        if self.only_counts_iterations && self.fork_guard.is_same_process() {
            self.schedule.note_event();
            self.schedule.progress_mut().end_iteration(step);
            return Ok(());
        }
        self.serve_iteration(step, metrics, trainer)
    }

    pub fn handle(&mut self, event: Event<'_>, trainer: &mut dyn Trainer) -> Result {
        self.open(trainer)?;
        // A trainer that says it is being preempted has often had the very signal that waits here.
        if let Event::Terminate = event
            && let Some(signal) = self.waiting_signal()
        {
            return self.preempt(signal, trainer);
        }
        let signal = self.serve(|setup, schedule, training| {
            events::handle(event, setup, schedule, training, trainer)
        })?;
        signal.map_or(Ok(()), |signal| self.preempt(signal, trainer))
    }

    /// Tells the plugins that watch it of a moment that has no hook of its own, and returns the
    /// metrics that they added. It is no step of training, and may come on one rank alone.
    pub fn announce(
        &mut self,
        name: &str,
        values: Map,
        trainer: &mut dyn Trainer,
    ) -> Result<Vec<(String, f64)>> {
        self.open(trainer)?;
        self.serve(|_, schedule, training| {
            training.begin(schedule, trainer)?;
            let named = Some((name.into(), values.into()));
            training.dispatch(&[Call::Plain(Hook::Event)], &[], named, schedule, trainer)
        })
    }

    /// Tells the plugins that watch for it that the trainer has failed. The attempt stays open.
    pub fn announce_failure(&mut self, kind: &str, message: &str, trainer: &mut dyn Trainer) {
        self.tell_of(&Cause { kind, message, plugin: None }, trainer);
    }

    /// Ends training, and closes the attempt.
    pub fn end(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.open(trainer)?;
        let resumed_from = self.start.resumed_from;
        let (states, best, _upload_helper) = self.serve(|setup, schedule, training| {
            ending::end_training(resumed_from, setup, schedule, training, trainer)?;
            let mut helper = None;
            let own = training.conclude(schedule).map(|concluded| {
                helper = concluded.1;
                (concluded.0, training.best())
            });
            // Every rank learns what rank 0's plugins have come to.
            let mut all = setup.group.all_gather("states", own)?;
            let (mut states, best) = all[0].clone();
            states.extend(all.swap_remove(setup.group.rank as usize).0);
            Ok((states, best, helper))
        })?;
        // Rank 0 is last, since it may upload what the others leave.
        let (group, ended) = (self.setup.group.clone(), Standing::Ended(states));
        let closed = group.leader_last("close", || self.close(&ended));
        if let (Stage::Closed(closed), Standing::Ended(states)) = (&mut self.stage, ended) {
            (closed.states, closed.best) = (states, best);
        }
        closed.inspect_err(|error| self.fail(error))
    }

    /// Closes the attempt without ending training.
    pub fn abandon(&mut self) {
        if self.fork_guard.is_same_process() {
            // There is nobody to tell, and a resume does not need the summary.
            let _ = self.close(&Standing::Interrupted);
        }
    }

    /// Each plugin's state, by its name.
    pub fn states(&mut self) -> Result<States> {
        match &self.stage {
            Stage::Opening(opening) => Ok(opening.stored_states()),
            Stage::Closed(closed) => Ok(closed.states.clone()),
            Stage::Training(_) => self.serve(|_, schedule, training| training.snapshot(schedule)),
        }
    }

    /// The best evaluation of the first plugin in the config that has reported one, and its name.
    pub fn best(&self) -> Option<(String, Best)> {
        match &self.stage {
            Stage::Opening(_) => None,
            Stage::Training(training) => training.best(),
            Stage::Closed(closed) => closed.best.clone(),
        }
    }

    #[inline]
    pub fn progress(&self) -> &Progress {
        self.schedule.progress()
    }

    /// For what the loop says of itself between events.
    #[inline]
    pub fn progress_mut(&mut self) -> &mut Progress {
        self.schedule.progress_mut()
    }

    #[inline]
    pub fn subscriptions(&self) -> &Subscriptions {
        match &self.stage {
            Stage::Opening(opening) => opening.subscriptions(),
            Stage::Training(training) => training.facts().subscriptions,
            Stage::Closed(closed) => &closed.subscriptions,
        }
    }

    /// Whether the next iteration is the first after a checkpoint or a resume.
    #[inline]
    pub fn wants_loss(&self) -> bool {
        match &self.stage {
            Stage::Opening(_) => self.start.resumed_from.is_some(),
            Stage::Training(training) => training.facts().wants_loss,
            Stage::Closed(_) => false,
        }
    }

    /// Whether the metrics of an iteration that ends at `step` will be read.
    #[inline]
    pub fn wants_iteration(&self, step: u64) -> bool {
        let from = self.progress().position().step;
        !self.only_counts_iterations
            && (self.subscriptions().wants_iteration(from, step) || self.wants_loss())
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed(_))
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    /// Kept apart, so that an iteration that is only counted has a short function.
    #[inline(never)]
    fn serve_iteration(
        &mut self,
        step: u64,
        metrics: Metrics<'_>,
        trainer: &mut dyn Trainer,
    ) -> Result {
        self.open(trainer)?;
        self.serve(|_, schedule, training| {
            events::end_iteration(step, metrics, schedule, training, trainer)
        })
    }

    /// Does the work of a call from the trainer. An error from it closes the attempt.
    #[inline(always)]
    fn serve<T>(
        &mut self,
        work: impl FnOnce(&Setup, &mut Schedule, &mut Training) -> Result<T>,
    ) -> Result<T> {
        self.check_process()?;
        let Self { stage: Stage::Training(training), setup, schedule, .. } = self else {
            let location = &self.setup.location;
            return Err(Error::Usage(format!(
                "the run in {location} has ended; open it again to go on"
            )));
        };
        let served = training.enter(schedule).and_then(|()| {
            let value = work(setup, schedule, training)?;
            self.only_counts_iterations = training.leave(schedule)?;
            Ok(value)
        });
        served.inspect_err(|error| self.fail(error))
    }

    #[inline]
    fn check_process(&self) -> Result {
        if self.fork_guard.is_same_process() || self.is_closed() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "the run in {} belongs to the process that this one was forked from",
            self.setup.location
        )))
    }

    /// Goes from opening to training, unless it has. A failure on the way leaves the attempt closed.
    #[inline]
    fn open(&mut self, trainer: &mut dyn Trainer) -> Result {
        if !matches!(self.stage, Stage::Opening(_)) {
            return Ok(());
        }
        self.check_process()?;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Closed(Box::default())) {
            Stage::Opening(opening) => {
                Stage::Training(Box::new(opening.load(self.schedule.position(), trainer)?))
            }
            stage => stage,
        };
        Ok(())
    }

    fn waiting_signal(&self) -> Option<Signal> {
        let Stage::Training(training) = &self.stage else { return None };
        training.facts().listener?.pending()
    }

    /// Saves what can be saved, and then lets the signal go on, which may end the process.
    #[cold]
    fn preempt(&mut self, signal: Signal, trainer: &mut dyn Trainer) -> Result {
        let Stage::Training(training) = &self.stage else { return Ok(()) };
        let before = training.facts().checkpoints.last();
        let Some(listener) = training.facts().listener.cloned() else {
            return self.handle(Event::Terminate, trainer);
        };
        listener.handle(|| {
            let is_resumable = self.start.is_resumable;
            let result = self.serve(|setup, schedule, training| {
                let result = ending::terminate(setup, schedule, training, trainer);
                if setup.group.is_leader() || result.is_err() {
                    let has_saved = training.facts().checkpoints.last() > before;
                    let outcome =
                        ending::describe_preemption(has_saved, is_resumable, &result, schedule);
                    setup.reporter.warn(&format!("{signal}: {outcome}"));
                }
                result
            });
            if listener.is_fatal(signal) {
                self.abandon();
            }
            result
        })
    }

    /// The first error is the one to report, so any that comes of closing is dropped.
    #[cold]
    fn fail(&mut self, error: &Error) {
        let (kind, plugin) = match error {
            Error::Plugin { plugin, .. } => ("PluginError", Some(plugin.as_str())),
            Error::Interrupted => ("KeyboardInterrupt", None),
            _ => ("Error", None),
        };
        // The trainer may be what has failed, so the plugins cannot ask it for anything.
        self.tell_of(&Cause { kind, message: &error.to_string(), plugin }, &mut ());
        let _ = self.close(&Standing::after(error));
    }

    fn tell_of(&mut self, cause: &Cause<'_>, trainer: &mut dyn Trainer) {
        if let (Stage::Training(training), true) =
            (&mut self.stage, self.fork_guard.is_same_process())
        {
            failure::announce(training, cause, &mut self.schedule, trainer);
        }
    }

    fn close(&mut self, standing: &Standing) -> Result {
        self.only_counts_iterations = false;
        let (states, best, subscriptions) =
            (States::new(), self.best(), self.subscriptions().closed());
        let (mut closed, mut result) = (Box::new(Closed { states, best, subscriptions }), Ok(()));
        match std::mem::replace(&mut self.stage, Stage::Closed(Box::default())) {
            Stage::Closed(earlier) => closed = earlier,
            Stage::Opening(opening) => closed.states = opening.stored_states(),
            Stage::Training(training) => {
                // Dropping the listener passes on any signal that it holds back, so that comes last.
                let listener = training.facts().listener.cloned();
                (closed.states, result) = training.close(standing, &self.schedule);
                let unserved = listener.as_ref().and_then(|listener| listener.unserved());
                let is_lost = !matches!(standing, Standing::Ended(_)) && self.schedule.is_unsaved();
                if let Some(signal) = unserved.filter(|_| is_lost) {
                    self.setup.reporter.warn(&format!(
                        "{signal}: no checkpoint was taken, because training broke off before its \
                         next resume point; the one before stands"
                    ));
                }
            }
        }
        self.stage = Stage::Closed(closed);
        result
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.abandon();
    }
}
