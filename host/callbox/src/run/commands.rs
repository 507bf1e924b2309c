//! Commands from another process. Rank 0 takes them, and they wait in the pending set like any
//! request, so that every rank carries them out at the same resume point.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::checkpointing::{land_checkpoint, take_checkpoint_now};
use super::plugins::Plugins;
use super::{Services, reload, sharding};
use crate::folder::{Audit, Mailbox, RunFolder, Taken};
use crate::process::Periodic;
use crate::{Command, Position, Result, Stop};

/// How often a thread of ours looks in the mailbox. Training itself only reads a flag.
const POLL: Duration = Duration::from_millis(250);
/// The same thread has the summary rewritten after this many looks, so that `status` follows a job
/// whose evaluations and checkpoints are hours apart.
const LOOKS_PER_SUMMARY: u32 = 40;

/// What a command's caller is told: what was done, or why it was refused.
pub type Outcome = Result<String, String>;

pub struct Inbox {
    mailbox: Mailbox,
    attempt: String,
    /// Set for a summary that is due as well, so that training has only this flag to read.
    has_mail: Arc<AtomicBool>,
    is_summary_due: Arc<AtomicBool>,
    /// Those that wait for their answer, in the order that they will be carried out.
    taken: VecDeque<Taken>,
    _watcher: Periodic,
}

impl Inbox {
    pub fn open(run: &RunFolder) -> Result<Self> {
        let (mailbox, has_mail) = (Mailbox::new(&run.layout), Arc::new(AtomicBool::new(false)));
        let is_summary_due = Arc::new(AtomicBool::new(false));
        let (watched, flag, due) = (mailbox.clone(), has_mail.clone(), is_summary_due.clone());
        let mut looks = 0;
        let watch = move || {
            looks = (looks + 1) % LOOKS_PER_SUMMARY;
            if looks == 0 {
                due.store(true, Ordering::Relaxed);
            }
            if looks == 0 || watched.has_requests() {
                flag.store(true, Ordering::Relaxed);
            }
        };
        let watcher = Periodic::spawn("callbox-commands", POLL, watch)?;
        Ok(Self {
            mailbox,
            attempt: run.lease.token(),
            has_mail,
            is_summary_due,
            taken: VecDeque::new(),
            _watcher: watcher,
        })
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    /// True once each time that the summary falls due.
    pub fn take_summary_due(&self) -> bool {
        self.is_summary_due.swap(false, Ordering::Relaxed)
    }

    /// The commands that have come since the last call.
    pub fn take(&mut self) -> Vec<Command> {
        if !self.has_mail.swap(false, Ordering::Relaxed) {
            return Vec::new();
        }
        let taken = self.mailbox.take_requests(&self.attempt);
        let commands = taken.iter().map(|taken| taken.command).collect();
        self.taken.extend(taken);
        commands
    }

    /// Tells the callers that are still waiting that the run has closed.
    pub fn close(self) {
        for taken in &self.taken {
            // A caller also sees for itself that the job has ended.
            let _ = self
                .mailbox
                .answer(taken, Err("training ended before its next resume point".into()));
        }
    }
}

/// Carries out a command on every rank, at a resume point. A refusal is no error of the run's.
#[cold]
pub fn carry_out(command: Command, plugins: &mut Plugins, services: &mut Services<'_>) -> Result {
    let user =
        services.agreement.inbox.as_ref().and_then(|inbox| Some(inbox.taken.front()?.user.clone()));
    let user: String =
        services.agreement.ranks.broadcast("command", || Ok(user.unwrap_or_default()))?;
    land_checkpoint(plugins, services)?;
    let outcome = match command {
        Command::Checkpoint => checkpoint(plugins, services)?,
        Command::Stop => stop(&user, plugins, services)?,
        Command::Reload => {
            let outcome = reload::reload(plugins, services)?;
            sharding::share_needs(plugins, services)?;
            outcome
        }
    };

    let Some(inbox) = &mut services.agreement.inbox else { return Ok(()) };
    let run = &mut services.storage.folder;
    let answer = outcome.clone().unwrap_or_else(|refusal| format!("refused: {refusal}"));
    run.reporter.progress(&format!("`{command}` from {user}: {answer}"));
    run.audit(services.agreement.progress.position(), Audit::Command { command, user, answer })?;
    if let Some(Err(error)) =
        inbox.taken.pop_front().map(|taken| inbox.mailbox.answer(&taken, outcome))
    {
        run.reporter.warn(&error.to_string());
    }
    Ok(())
}

/// Takes a checkpoint, unless the newest is of this very moment.
pub fn checkpoint(plugins: &mut Plugins, services: &mut Services<'_>) -> Result<Outcome> {
    if !services.storage.is_resumable() {
        return Ok(Err("checkpoints are off, since the job has no `backup` plugin".into()));
    }
    let is_due = |services: &Services<'_>| {
        services.agreement.progress.is_unsaved() || services.storage.checkpoints.last == 0
    };
    if is_due(services) {
        take_checkpoint_now(plugins, services)?;
    }
    if let Some(why) =
        services.agreement.progress.why_no_more_checkpoints().filter(|_| is_due(services))
    {
        return Ok(Err(format!("no checkpoint was taken, because {why}")));
    }
    let Position { epoch, step, .. } = services.agreement.progress.position();
    Ok(Ok(format!(
        "saved checkpoint {} at epoch {epoch}, step {step}",
        services.storage.checkpoints.last
    )))
}

fn stop(user: &str, plugins: &mut Plugins, services: &mut Services<'_>) -> Result<Outcome> {
    let answer = match checkpoint(plugins, services)? {
        Ok(saved) => format!("{saved}; training is ending, and a relaunch goes on from there"),
        Err(why) => format!("training is ending, but {why}"),
    };
    let Position { epoch, step, .. } = services.agreement.progress.position();
    let stop = Stop { plugin: "callbox stop".into(), reason: format!("{user} asked"), epoch, step };
    services.agreement.progress.stop_on_command(stop);
    Ok(Ok(answer))
}
